"""Attention's forward pass."""

from hipkiln.ops.attention import tuning
from hipkiln.ops.attention.axes import AXES, make
from hipkiln.ops.attention.cases import edge_cases, steady_cases
from hipkiln.ops.attention.logged import logged
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.signature import SIGNATURE
from hipkiln.ops.attention.soak import soak_cases
from hipkiln.ops.attention.workloads import WORKLOADS
from hipkiln.ops.base import Op
from hipkiln.ops.parts import Given, Peer, Trial


def _trial() -> Trial[AttentionProblem]:
    from hipkiln.ops.attention.trial import arguments, judge, written

    return Trial(arguments, judge, written)


def _peers(given: Given) -> dict[str, Peer]:
    from hipkiln.ops.attention.peers import peers

    return peers(given)


ATTENTION = Op(
    "attention",
    signature=SIGNATURE,
    axes=AXES,
    make=make,
    problem=AttentionProblem,
    trial=_trial,
    edge_cases=edge_cases,
    soak_cases=soak_cases,
    steady_cases=steady_cases,
    logged=logged,
    workloads=WORKLOADS,
    peers=_peers,
    tuner=tuning,
)
