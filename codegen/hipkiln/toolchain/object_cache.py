"""Keeps the dispatcher's objects in the user's cache, since most are the same in every library.

A build works without it: whatever goes wrong here only leaves a file to be compiled.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hipkiln.errors import BuildError
from hipkiln.library.cache import entry
from hipkiln.toolchain.steps import Step, seed_of

_GENERATED = "rows.c", "lookup.c"  # These differ from one library to the next.
_DIGEST_BYTES = hashlib.sha256().digest_size


class ObjectCache:
    def __init__(self, steps: Sequence[Step], sources: Mapping[str, str], work: Path) -> None:
        self._work, self._lacking = work, list[Step]()
        self._steps = [s for s in steps if s.compile_command and not s.name.endswith(_GENERATED)]
        facts = [(step.output, [sources[path] for path in step.inputs]) for step in self._steps]
        self._name = hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    def seed(self) -> None:
        """Gives each step that has no output yet the one that it would make."""
        for step in self._steps:  # A build that was killed may have left one of other sources.
            (self._work / seed_of(step.output)).unlink(missing_ok=True)
        missing = [step for step in self._steps if not (self._work / step.output).exists()]
        for step, file in self._files(missing):
            if content := _read(file):
                (seed := self._work / seed_of(step.output)).parent.mkdir(exist_ok=True)
                seed.write_bytes(content)
            else:
                self._lacking.append(step)

    def keep(self, printed: Mapping[str, str]) -> None:
        """After a build. A step that warned is left out, so that it warns the next time too."""
        for step, file in self._files([s for s in self._lacking if not printed.get(s.name)]):
            with suppress(OSError):
                content = (self._work / step.output).read_bytes()
                file.write_bytes(content + hashlib.sha256(content).digest())

    def _files(self, steps: Sequence[Step]) -> Iterator[tuple[Step, Path]]:
        if steps:
            with suppress(BuildError), entry("dispatcher", self._name) as folder:
                yield from ((step, folder / Path(seed_of(step.output)).name) for step in steps)


def _read(file: Path) -> bytes:
    """It ends in the digest of the rest, so one that is damaged counts as absent."""
    stored = b""
    with suppress(OSError):
        stored = file.read_bytes()
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else b""
