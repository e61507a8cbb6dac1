"""Attention's backward pass. docs/training.md describes it."""

from hipkiln.ops.attention_backward import tuning
from hipkiln.ops.attention_backward.axes import AXES, make
from hipkiln.ops.attention_backward.cases import edge_cases, soak_cases, steady_cases
from hipkiln.ops.attention_backward.problem import BackwardProblem, logged
from hipkiln.ops.attention_backward.signature import SIGNATURE
from hipkiln.ops.attention_backward.workloads import WORKLOADS
from hipkiln.ops.base import Op
from hipkiln.ops.parts import Given, Peer, Trial


def _trial() -> Trial[BackwardProblem]:
    from hipkiln.ops.attention_backward.trial import arguments, judge

    return Trial(arguments, judge)


def _peers(given: Given) -> dict[str, Peer]:
    from hipkiln.ops.attention_backward.peers import peers

    return peers(given)


ATTENTION_BACKWARD = Op(
    "attention_backward",
    signature=SIGNATURE,
    axes=AXES,
    make=make,
    problem=BackwardProblem,
    trial=_trial,
    edge_cases=edge_cases,
    soak_cases=soak_cases,
    steady_cases=steady_cases,
    logged=logged,
    workloads=WORKLOADS,
    peers=_peers,
    tuner=tuning,
)
