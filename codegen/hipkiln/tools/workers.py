"""Runs tasks in other processes, since a kernel may abort its own, or hang it."""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

from hipkiln.errors import DeviceError, HipkilnError

Key = TypeVar("Key")
Result = TypeVar("Result")

# A task tells what it is about to do, and the seconds after which that counts as hung, if any.
Tell = Callable[[Any, float | None], None]

_PR_SET_PDEATHSIG = 1
_LAST_LINES = 5
_EXIT_S = 10  # A process that is stuck in a GPU's driver may not end even when it is killed.


@dataclass(frozen=True)
class Lost:
    """A task that cost its process: by a crash, a hang, or a DeviceError, which may be lasting."""

    doing: Any  # What it last said that it was about to do.
    reason: str
    killed: bool = False  # From outside, so the task may not be to blame.


def run(
    tasks: Mapping[Key, Callable[[Tell], Result]], jobs: int
) -> Generator[tuple[Key, Result | Lost], None, None]:
    """Yields each task's result as it comes in. A task's other HipkilnErrors are raised here."""
    waiting, busy, idle = deque(tasks), dict[_Worker, Key](), list[_Worker]()
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                worker = idle.pop() if idle else _Worker()
                busy[worker] = waiting.popleft()
                worker.begin(tasks[busy[worker]])
            wait([worker.pipe for worker in busy], timeout=0.5)
            for worker in [worker for worker in busy if worker.has_finished()]:
                key = busy.pop(worker)
                if isinstance(worker.result, Lost):
                    worker.end()
                else:
                    idle.append(worker)
                yield key, worker.result
    finally:
        for worker in (*busy, *idle):
            worker.end()


class _Worker:
    def __init__(self) -> None:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The workers fill the cores already.
        context = multiprocessing.get_context("spawn")  # A GPU context does not survive a fork.
        self.pipe, theirs = context.Pipe()
        self._log = NamedTemporaryFile("r", errors="replace")  # noqa: SIM115 (`end` closes it)
        self._process = context.Process(
            target=_serve, args=(theirs, self._log.name, os.getpid()), daemon=True
        )
        self._process.start()
        theirs.close()
        self.result: Any = None

    def begin(self, task: Callable[[Tell], Any]) -> None:
        self._hear(None, None)
        with suppress(ConnectionError):  # `has_finished` will say why.
            self.pipe.send(task)

    def has_finished(self) -> bool:
        """If so, `result` is the task's, or a Lost."""
        while self.pipe.poll():
            try:
                kind, value = self.pipe.recv()
            except (EOFError, ConnectionError):
                self.result = self._death()
                return True
            if kind == "told":
                self._hear(*value)
                continue
            sys.stderr.write(self._log.read())
            if kind == "raised" and not isinstance(value, DeviceError):
                raise value
            self.result = Lost(self._doing, str(value)) if kind == "raised" else value
            return True
        if self._limit_s is None or time.monotonic() - self._since < self._limit_s:
            return False
        self.result = self._lost(f"it hung: there was no result after {self._limit_s:g} seconds")
        return True

    def end(self) -> None:
        self._process.kill()
        self._process.join(_EXIT_S)
        self.pipe.close()
        self._log.close()

    def _hear(self, doing: Any, limit_s: float | None) -> None:
        self._doing, self._limit_s, self._since = doing, limit_s, time.monotonic()

    def _death(self) -> Lost:
        self._process.join(_EXIT_S)
        status = self._process.exitcode or 0
        if status >= 0:
            return self._lost(f"its process ended with status {status}")
        killed = -status in (signal.SIGKILL, signal.SIGTERM)
        return self._lost(f"its process died ({signal.strsignal(-status)})", killed)

    def _lost(self, reason: str, killed: bool = False) -> Lost:
        """With the process's last words: that is where HIP reports a kernel's fault."""
        last_words = self._log.read().strip().splitlines()[-_LAST_LINES:]
        return Lost(self._doing, "\n".join([reason, *last_words]), killed)


def _serve(pipe: Connection, log: str, parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # However the parent ends,
    if os.getppid() != parent:  # and even if it has already.
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    printed = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(printed, stream.fileno())
    while True:
        task = pipe.recv()
        try:
            pipe.send(("returned", task(lambda *told: pipe.send(("told", told)))))
        except HipkilnError as error:
            pipe.send(("raised", error))
