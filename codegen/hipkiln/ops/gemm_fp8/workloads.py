"""The standard shapes of `gemm_fp8`."""

from hipkiln.ops.gemm import workloads
from hipkiln.ops.gemm.workloads import even, skewed
from hipkiln.ops.gemm_fp8.problem import SCALE_MODES, GemmProblem
from hipkiln.ops.parts import Workloads

_DECODE = (
    (16, 1536, 7168),
    (16, 7168, 2048),
    (16, 7168, 16384),
    (16, 7168, 18432),
    (16, 6144, 16384),
    (16, 36864, 7168),
    (1, 4096, 7168),
    (64, 1536, 7168),
)
_M256 = ((256, 7168, 2048), (256, 36864, 7168))
_LARGE = ((4096, 7168, 16384), (4096, 7168, 2048))
_EXPERTS = (
    even(32, 16, 4096, 7168),
    even(32, 16, 7168, 2048),
    even(128, 16, 1536, 2048),
    even(32, 256, 4096, 7168),
    skewed(4096, 7168),
)


def _suite(shapes: tuple[tuple[int, int, int], ...], *modes: str) -> dict[str, GemmProblem]:
    return {
        f"{m}x{n}x{k}-{mode}": GemmProblem(m=m, n=n, k=k, scales=mode)
        for mode in modes
        for m, n, k in shapes
    }


SUITES = {f"gemm-{mode}": _suite(_DECODE, mode) for mode in SCALE_MODES} | {
    "gemm-m256": _suite(_M256, *SCALE_MODES),
    "gemm-large": _suite(_LARGE, *SCALE_MODES),
    "gemm-experts": {f"{name}-row": GemmProblem(**fields) for name, fields in _EXPERTS},
}


def bytes_moved(p: GemmProblem) -> int:
    return workloads.bytes_moved(p, p.k, p.k)


WORKLOADS = Workloads(
    SUITES, workloads.flops, bytes_moved, except_for=("gemm-large", "gemm-experts")
)
