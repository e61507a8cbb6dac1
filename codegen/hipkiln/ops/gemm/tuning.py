"""How the dispatcher finds a GEMM's instances and tuned shapes. See dispatch/gemm/tuned.c."""

from hipkiln.arches.elements import ELEMENTS
from hipkiln.ops.gemm.instance import GemmInstance
from hipkiln.ops.gemm.problem import AnyGemm

SPLITS = "split_k"
MOST_RANKED = 12  # Of one series. It bounds the time of a plan.


def series(instance: GemmInstance) -> tuple[str, ...]:
    return *map(str, instance.variant), instance.pipeline, instance.reduction


def size(instance: GemmInstance) -> tuple[int, ...]:
    return ()  # Each serves every size.


def keeps_splits(_: AnyGemm) -> bool:
    return True


def kind_of(p: AnyGemm) -> tuple[int, ...]:
    elements = (list(ELEMENTS).index(getattr(p, name, "fp8")) for name in ("dtype", "b_dtype"))
    return getattr(p, "scales", "") == "block", p.is_grouped, *elements


def sizes_of(p: AnyGemm) -> tuple[int, ...]:
    return p.n, p.k, p.m, p.sequences
