"""out = a @ b.T on MX weights, with 16-bit or MX activations."""

from hipkiln.ops.base import Op
from hipkiln.ops.gemm import tuning
from hipkiln.ops.gemm_mx.axes import AXES, make
from hipkiln.ops.gemm_mx.cases import edge_cases, soak_cases, steady_cases
from hipkiln.ops.gemm_mx.problem import MxProblem
from hipkiln.ops.gemm_mx.signature import SIGNATURE, logged
from hipkiln.ops.gemm_mx.workloads import WORKLOADS
from hipkiln.ops.parts import Trial


def _trial() -> Trial[MxProblem]:
    from hipkiln.ops.gemm.trial import written
    from hipkiln.ops.gemm_mx.trial import arguments, judge

    return Trial(arguments, judge, written)


GEMM_MX = Op(
    "gemm_mx",
    signature=SIGNATURE,
    axes=AXES,
    make=make,
    problem=MxProblem,
    trial=_trial,
    edge_cases=edge_cases,
    soak_cases=soak_cases,
    steady_cases=steady_cases,
    logged=logged,
    workloads=WORKLOADS,
    tuner=tuning,
)
