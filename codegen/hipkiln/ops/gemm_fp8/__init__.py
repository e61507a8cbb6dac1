"""out = a @ b.T on FP8 inputs, with scales per tensor, per row and column, or per block."""

from hipkiln.ops.base import Op
from hipkiln.ops.gemm import tuning
from hipkiln.ops.gemm_fp8.axes import AXES, make
from hipkiln.ops.gemm_fp8.cases import edge_cases, soak_cases
from hipkiln.ops.gemm_fp8.logged import logged
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.ops.gemm_fp8.signature import SIGNATURE
from hipkiln.ops.gemm_fp8.workloads import WORKLOADS
from hipkiln.ops.parts import Given, Peer, Trial


def _trial() -> Trial[GemmProblem]:
    from hipkiln.ops.gemm.trial import written
    from hipkiln.ops.gemm_fp8.trial import arguments, judge

    return Trial(arguments, judge, written)


def _peers(given: Given) -> dict[str, Peer]:
    from hipkiln.ops.gemm_fp8.peers import peers

    return peers(given)


GEMM_FP8 = Op(
    "gemm_fp8",
    signature=SIGNATURE,
    axes=AXES,
    make=make,
    problem=GemmProblem,
    trial=_trial,
    edge_cases=edge_cases,
    soak_cases=soak_cases,
    logged=logged,
    workloads=WORKLOADS,
    peers=_peers,
    tuner=tuning,
)
