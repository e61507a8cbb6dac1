"""An op's declaration, its axes, and the instances that they make."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, TypeVar

from hipkiln.arches import KIB, Arch
from hipkiln.errors import InputError
from hipkiln.ops.parts import Given, Peer, Trial, Tuner, Workloads
from hipkiln.ops.problem import Problem
from hipkiln.ops.signature import Fields, Signature

AxisValue = str | int | Mapping[str, Any]

DTYPE_BYTES = {"fp16": 2, "bf16": 2, "fp8": 1}
DTYPE_ALIASES = {
    "float16": "fp16",
    "half": "fp16",
    "f16": "fp16",
    "bfloat16": "bf16",
    "float8": "fp8",
    "e4m3": "fp8",
    "fp8_e4m3": "fp8",
}


@dataclass(frozen=True)
class Axis:
    """One key of a matrix entry. A value is a word, a number, or a mapping of fields to numbers."""

    name: str
    help: str
    default: str | int | None  # None makes the axis required.
    words: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)  # Other spellings of the words.
    numbers: range | None = None  # What a number, or a field's value, may be.
    fields: tuple[str, ...] = ()  # If there are any, a mapping of some of them replaces the number.
    takes_variants: bool = False  # A variant's name then stands for all that is written of it.


class Unworkable(Exception):
    """A combination of axis values cannot work on its arch. The message is the reason."""


def too_much_lds(lds_bytes: int, arch: Arch) -> str:
    return f"needs {lds_bytes / KIB:.1f} KiB of LDS; {arch} has {arch.lds_bytes // KIB}"


def too_many_registers(estimate: int, budget: int) -> str:
    return f"needs about {estimate} registers; a wave has {budget}"


def resident_workgroups(arch: Arch, lds_bytes: int, waves: int, waves_per_simd: int) -> int:
    """How many workgroups of so many waves a CU holds at once, by its LDS and by its SIMDs."""
    on_four_simds = min(arch.lds_bytes_per_four_simds // lds_bytes, 4 * waves_per_simd // waves)
    return max(1, on_four_simds // arch.cus_per_four_simds)


@dataclass(frozen=True)
class Instance(ABC):
    """One compiled source. Symbol, file name, dispatch row and test cases all derive from it."""

    op: ClassVar[str]
    arch: Arch
    # What `auto` had to give up to make it fit.
    notes: tuple[str, ...] = field(default=(), compare=False, kw_only=True)

    @property
    @abstractmethod
    def name(self) -> str:
        """Its kernel's symbol. Equal names mean equal instances."""

    @property
    @abstractmethod
    def axes(self) -> dict[str, Any]:
        """Every axis, with `auto` and the like resolved. `Op.make` gives the instance back."""

    @property
    def kernels(self) -> tuple[str, ...]:
        """The symbols in its code object: its own, then those of any kernels that follow it."""
        return (self.name,)

    @property
    def rounds_as_written(self) -> bool:
        """Whether the compiler must not fuse products into sums. For clang, its source says so."""
        return False

    @property
    @abstractmethod
    def lds_bytes(self) -> int:
        """The LDS that a workgroup of its own kernel uses."""


Arranged = TypeVar("Arranged", bound=Instance)


def within_lds(arrangements: Sequence[Arranged], arch: Arch, waves: int) -> list[Arranged]:
    """The ways of sharing a tile among the waves that fit. Raises Unworkable if none does."""
    if not arrangements:
        raise Unworkable(
            f"does not divide evenly into {arch}'s matrix instructions over {waves} waves"
        )
    if fitting := [each for each in arrangements if each.lds_bytes <= arch.lds_bytes]:
        return fitting
    raise Unworkable(too_much_lds(min(each.lds_bytes for each in arrangements), arch))


@dataclass(frozen=True)
class _PlainInstance(Instance):
    op: str  # type: ignore[misc]  # One class serves every such op.
    values: tuple[tuple[str, Any], ...]
    threads = 256

    @property
    def name(self) -> str:
        return "_".join(map(str, (self.op, *self.axes.values(), self.arch.name)))

    @property
    def axes(self) -> dict[str, Any]:
        return dict(self.values)

    @property
    def lds_bytes(self) -> int:
        return 0


def plain_instances(op: str) -> Callable[[Arch, Mapping[str, Any]], Instance]:
    """`Op.make` for an op with nothing to resolve, and no LDS. It sorts the axes by name."""
    return lambda arch, axes: _PlainInstance(op=op, arch=arch, values=(*sorted(axes.items()),))


@dataclass(frozen=True, eq=False)
class Op:
    """All that hipkiln's Python knows of an op. Declaring one imports neither NumPy nor torch."""

    name: str
    _: KW_ONLY
    signature: Signature
    axes: tuple[Axis, ...]
    make: Callable[[Arch, Mapping[str, Any]], Instance]  # Given every axis. Raises Unworkable.
    problem: type[Problem]
    trial: Callable[[], Trial[Any]]  # A function, which may import NumPy.
    edge_cases: Callable[[str, Mapping[str, Any]], Iterable[Problem]]  # Given a name and its axes.

    # Given also a count of CUs. Without it, the soak runs the edge cases.
    soak_cases: Callable[[str, Mapping[str, Any], int], Iterable[Problem]] | None = None
    # By name, calls in which one workgroup goes round its loop many times, for the cycle model.
    steady_cases: Callable[[str, Mapping[str, Any]], Mapping[str, Problem]] = lambda name, axes: {}
    # A call as the fields of a problem, beside its scalar keywords. Without it, none is logged.
    logged: Callable[[Fields], dict[str, Any]] | None = None
    workloads: Workloads[Any] | None = None
    peers: Callable[[Given], Mapping[str, Peer]] = lambda given: {}  # Those that have this call.
    tuner: Tuner[Any, Any] | None = None

    @property
    def options(self) -> list[str]:
        """The scalar keywords that its problem has a field for, under the same name."""
        known = self.problem.__dataclass_fields__
        return [each.name for each in self.signature.scalars if each.name in known]

    def need_workloads(self) -> Workloads[Any]:
        if not self.workloads:
            raise InputError(f"{self.name} cannot be timed: it has no count of its work")
        return self.workloads

    def need_tuner(self) -> Tuner[Any, Any]:
        if not self.tuner:
            raise InputError(f"{self.name} has nothing to tune")
        return self.tuner
