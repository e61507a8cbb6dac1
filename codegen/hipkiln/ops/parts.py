"""What the tools ask of an op. A tool refuses an op that lacks a part which it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from hipkiln.arches import Arch

if TYPE_CHECKING:  # They import NumPy.
    from hipkiln.ops.accuracy import Comparison
    from hipkiln.ops.arrays import Arrays

P = TypeVar("P")
P_in = TypeVar("P_in", contravariant=True)
I_in = TypeVar("I_in", contravariant=True)

Given = Mapping[str, Any]  # A call's arguments, by name.
Peer = Callable[[Given], Any]  # Another library's form of a call, on torch tensors.


class Judge(Protocol):
    def __call__(
        self, given: Given, result: Any, sampled: bool = False, arch: Arch | None = None
    ) -> list["Comparison"]:
        """Compares what the call returned, as NumPy arrays, with the reference.

        If `sampled`, it may compare only a part, to be quick at any size.
        """


@dataclass(frozen=True)
class Trial(Generic[P]):
    """For `run`, `verify`, `explain` and `bench`."""

    # The call's tensors. A scalar keyword that the problem has a field for is added to them.
    arguments: Callable[[P, "Arrays"], dict[str, Any]]
    judge: Judge
    # By result, a mask of the elements that the call must write, if that is not all of them.
    written: Callable[[Given], Mapping[str, Any]] = lambda given: {}


@dataclass(frozen=True)
class Workloads(Generic[P]):
    """For `bench`, `report` and `diff`."""

    suites: Mapping[str, Mapping[str, P]]
    flops: Callable[[P], int]
    bytes_moved: Callable[[P], int]
    are_standard: bool = True  # Whether the suite `standard` includes these suites,
    except_for: tuple[str, ...] = ()  # but for these.


class Tuner(Protocol[I_in, P_in]):
    """For `tune`, and for the dispatcher's index and tables. A module with these names is one."""

    SPLITS: str  # The keyword whose count is tuned.
    MOST_RANKED: int  # How many instances of one series and size a plan compares.

    def series(self, instance: I_in, /) -> tuple[str, ...]:
        """Equal for instances that serve the same calls, but for their sizes."""

    def size(self, instance: I_in, /) -> tuple[int, ...]:
        """Within a series, the smallest that serves a call pads least."""

    def keeps_splits(self, problem: P_in, /) -> bool:
        """Whether the dispatcher uses a table's split count."""

    def kind_of(self, problem: P_in, /) -> tuple[int, ...]:
        """A table's row applies only to problems of its own kind,"""

    def sizes_of(self, problem: P_in, /) -> tuple[int, ...]:
        """and to those that are nearest to it in these sizes."""
