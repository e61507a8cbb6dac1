"""Describes each call as a problem, and writes it to the file that HIPKILN_LOG names."""

import logging
from contextlib import suppress
from pathlib import Path

from hipkiln.errors import InputError
from hipkiln.library.locks import ThreadLock
from hipkiln.ops.base import Op
from hipkiln.ops.problem import Problem
from hipkiln.ops.signature import Fields
from hipkiln.runtime import log
from hipkiln.runtime.plan_reader import Planned

_MOST_REMEMBERED = 1 << 15  # Lines. One that was forgotten is written again, and read only once.


class Recorder:
    """Once it is made, nothing that goes wrong with the log fails a call."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._written: set[int] = set()  # The lines' hashes.
        self._has_warned = False
        self._lock = ThreadLock()
        try:
            log.append(self._path, "")
        except OSError as error:
            raise InputError(f"cannot append to HIPKILN_LOG, {path}: {error.strerror}") from None
        with suppress(InputError):
            for line in log.lines(self._path) if self._path.is_file() else ():
                self._remember(line)

    def record(self, op: Op, fields: Fields, planned: Planned) -> None:
        if not planned.launches:
            return
        instances = dict.fromkeys(launch.instance for launch in planned.launches)
        with self._lock:
            try:
                line = log.line(_problem(op, fields), instances)
                if hash(line) not in self._written:
                    log.append(self._path, line)
                    self._remember(line)
            except (OSError, InputError) as error:
                if not self._has_warned:
                    logging.getLogger("hipkiln").warning(
                        "HIPKILN_LOG, %s, will lack some calls: %s", self._path, error
                    )
                self._has_warned = True

    def _remember(self, line: str) -> None:
        if len(self._written) >= _MOST_REMEMBERED:
            self._written.clear()
        self._written.add(hash(line))


def _problem(op: Op, fields: Fields) -> Problem:
    if not op.logged:
        raise InputError(f"calls of {op.name} cannot be logged")
    options = {name: fields[name] for name in op.options if fields.get(name)}
    return op.problem(**options | op.logged(fields))
