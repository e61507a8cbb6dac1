"""Builds the candidates in the user's cache, and times them on the GPU."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from hipkiln import toolchain
from hipkiln.generate.overlay import Overlay
from hipkiln.library.cache import entry, mended
from hipkiln.library.locks import file_lock
from hipkiln.matrix.tables import Tuning
from hipkiln.ops.base import Instance
from hipkiln.ops.problem import Problem
from hipkiln.runtime.drivers.base import Device
from hipkiln.runtime.loading import load
from hipkiln.tools.bench.results import Measurement
from hipkiln.tools.tune.session import Timer

_ROUNDS = 7
_CUTOFF = 1.15  # A candidate that takes this many times as long as the best is timed only once.


class Built(NamedTuple):
    time: Timer
    compiler: str


@contextmanager
def built(
    instances: Sequence[Instance],
    device: Device,
    *,
    tuning: Tuning,
    overlay: Overlay,
    origins: Mapping[str, str],
    jobs: int | None,
    progress: Callable[[int, int], None],
) -> Iterator[Built]:
    """Holds the device: a second run on it would spoil the timings of both."""
    from hipkiln.tools.bench.measure import measure

    def time(name: str, problem: Problem, keywords: Mapping[str, Mapping[str, Any]]) -> Measurement:
        return measure(
            library, name, problem, keywords, with_peers=False, rounds=_ROUNDS, cutoff=_CUTOFF
        )

    with entry("tune", f"{device.arch}-{device.index}") as root, file_lock(root / "lock"):
        folder = root / "library"
        build = partial(
            toolchain.build,
            instances,
            folder,
            tuning=tuning,
            overlay=overlay,
            origins=origins,
            jobs=jobs,
            progress=progress,
        )
        result = mended(build, folder)
        library = load(folder, str(device))
        yield Built(time, result.choices[device.arch].compiler.name)
