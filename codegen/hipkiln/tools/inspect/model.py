"""Tells the cycle model how an instance runs."""

from collections.abc import Sequence

from hipkiln.arches import Arch
from hipkiln.library.manifest import BuiltInstance
from hipkiln.machine_code.loops import Loop
from hipkiln.machine_code.model import Conditions, Estimate, Residents, estimate
from hipkiln.tools.inspect.banks import BankUse

_MOST_DECODE_ROWS = 32  # Of a GEMM's tile.


def modelled(
    arch: Arch,
    instance: BuiltInstance,
    loop: Loop,
    waves: int,
    workgroups: int,
    banks: Sequence[BankUse] = (),
) -> Estimate:
    """With that many workgroups resident, of that many waves each."""
    staggered = instance.axes.get("pipeline") in ("persistent", "staggered")
    conditions = Conditions(
        streams=streams(instance),
        lds_reads=_slowdown([use for use in banks if use.access != "write"]),
        lds_writes=_slowdown([use for use in banks if use.access == "write"]),
    )
    return estimate(arch, loop, Residents(waves, workgroups, staggered), conditions)


def streams(instance: BuiltInstance) -> bool:
    """Whether it is for decode, where no other workgroup has brought the data into a cache."""
    axes = instance.axes
    if instance.op in ("gemm_fp8", "gemm_mx"):
        return bool(axes["tile"]["m"] <= _MOST_DECODE_ROWS)
    return axes.get("pipeline") in ("split_kv", "latent")


def _slowdown(uses: Sequence[BankUse]) -> float:
    """Only conflicts whose phases were measured count."""
    conflicts = sum(use.conflicts for use in uses if use.measured)
    return 1 + conflicts / max(1, sum(use.phases for use in uses))
