"""The LDS and registers of attention_backward/warp_specialized.h."""

from collections.abc import Iterator
from itertools import product

from hipkiln.arches import Arch
from hipkiln.ops.attention.pipelines.wgmma import require_wgmma, tile_bytes
from hipkiln.ops.attention_backward.fitting import first_that_fits, smallest_instruction
from hipkiln.ops.attention_backward.instance import BackwardInstance, Pass, Requested, Variant
from hipkiln.ops.base import Unworkable
from hipkiln.ops.layout import round_up

_WAVES = 8
_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 24, 240
_BARRIER_BYTES = 256  # With the Work and the steps.
_DQ_BLOCKS = 2 * 64 * 64  # The results of a step's dQ, which the two warpgroups share.


def resolve(arch: Arch, variant: Variant, requested: Requested) -> BackwardInstance:
    require_wgmma(arch, variant.pipeline)
    if variant.loads != "wide":
        raise Unworkable("warp_specialized is for wide loads")
    dims = round_up(variant.head_dim, 32), round_up(variant.head_dim_v, 32)
    if requested.passes == 1 and max(dims) > 128:
        raise Unworkable("in one pass, warp_specialized serves head dims up to 128")
    is_fused = requested.passes != 2 and max(dims) <= 128
    keys = _passes(variant, dims, owns_keys=True, is_fused=is_fused)
    queries = _passes(variant, dims, owns_keys=False, is_fused=False)
    return BackwardInstance(
        arch,
        variant,
        key_pass=first_that_fits(arch, keys, _CONSUMER_REGISTERS, requested),
        query_pass=None if is_fused else first_that_fits(arch, queries, _CONSUMER_REGISTERS),
        instruction=smallest_instruction(arch),
        padded_head_dim=dims[0],
        padded_head_dim_v=dims[1],
        waves=_WAVES,
        waves_per_eu=3,
        speed=3,
    )


def _passes(
    variant: Variant, dims: tuple[int, int], owns_keys: bool, is_fused: bool
) -> Iterator[tuple[Pass, int]]:
    """The longer a step, the less of LDS's time goes into the own rows."""
    steps = (_DQ_BLOCKS // round_up(dims[0], 64),) if is_fused else (128, 96, 64, 48, 32)
    splits_roles = owns_keys and not is_fused
    for parts, step, stages in product((1, 2) if splits_roles else (1,), steps, (3, 2)):
        own = 128 // parts
        lds_bytes = sum(tile_bytes(own + stages * step, dim, variant.dtype) for dim in dims)
        lds_bytes += 4 * variant.notes * step * stages * owns_keys + _BARRIER_BYTES
        lds_bytes += is_fused * (2 * tile_bytes(own, step, variant.dtype) + 4 * _DQ_BLOCKS)
        summed = (sum(dims) if parts == 1 else max(dims)) if owns_keys else dims[0]
        rule = {"plain": 0, "computed": step // 4, "general": step * 3 // 4}[variant.scores]
        yield (
            Pass(
                owns_keys=owns_keys,
                own=own,
                step=step,
                parts=parts,
                lds_bytes=round_up(lds_bytes, 1024),
                constants=(
                    ("kStages", stages),
                    ("kProducerRegisters", _PRODUCER_REGISTERS),
                    ("kConsumerRegisters", _CONSUMER_REGISTERS),
                ),
            ),
            summed // 2 + step + rule + variant.extra_registers + 32 * (not is_fused),
        )
