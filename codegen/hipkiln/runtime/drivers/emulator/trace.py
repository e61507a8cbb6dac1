"""A record of each lane's LDS loads and stores."""

import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hipkiln.runtime.drivers.emulator.interface import LDS_ACCESS_KINDS, CLdsAccess, CLdsTrace

_OF_SITE = ("file", "line", "kind", "bytes")


class Site(NamedTuple):
    file: str
    line: int
    access: str
    bytes: int


class LdsTrace:
    """Gathers the accesses of every run while it is the emulator's `lds_trace`.

    A step takes one wave from one thing that its lanes do together to the next. Within a step the
    lanes' accesses come one lane after another. Copies are not listed.
    """

    def __init__(self, capacity: int = 1 << 23) -> None:
        self._accesses = np.empty(capacity, CLdsAccess)  # Only the pages written cost memory.
        self.description = CLdsTrace(self._accesses.ctypes.data, capacity, 0)

    def by_site(self) -> Iterator[tuple[Site, NDArray[Any]]]:
        """Each site's accesses in order, with the fields `step`, `lane` and `offset`."""
        rest = self._accesses[: self.description.count]
        while rest.size:
            first = rest[0]
            here = np.logical_and.reduce([rest[field] == first[field] for field in _OF_SITE])
            name = ctypes.string_at(int(first["file"])).decode(errors="replace")
            access = LDS_ACCESS_KINDS[first["kind"]]
            yield Site(name, int(first["line"]), access, int(first["bytes"])), rest[here]
            rest = rest[~here]
