"""The LDS and registers of attention_backward/interleaved.h."""

from collections.abc import Iterator
from itertools import product

from hipkiln.arches import Arch
from hipkiln.ops.attention_backward.fitting import first_that_fits, slices, smallest_instruction
from hipkiln.ops.attention_backward.instance import (
    BackwardInstance,
    Layout,
    Pass,
    Requested,
    Variant,
)
from hipkiln.ops.base import Unworkable
from hipkiln.ops.layout import line_pitch_bytes, round_up, transposed_pitch_bytes

_WAVES = 4


def resolve(arch: Arch, variant: Variant, requested: Requested) -> BackwardInstance:
    if arch.family != "cdna":
        raise Unworkable(f"interleaved needs the 512 registers of CDNA, which {arch} lacks")
    if (variant.scores, variant.loads) != ("plain", "wide"):
        raise Unworkable("interleaved is for plain scores and wide loads")
    if variant.dtype == "fp16" and arch.matrix_flushes_denormals:
        raise Unworkable(f"{arch} takes fp16 denormals for zeros, which only baseline allows for")
    dims = round_up(variant.head_dim, 64), round_up(variant.head_dim_v, 64)
    is_fused = requested.passes != 2
    keys = _passes(arch, variant, dims, owns_keys=True, is_fused=is_fused)
    queries = _passes(arch, variant, dims, owns_keys=False, is_fused=False)
    return BackwardInstance(
        arch,
        variant,
        key_pass=first_that_fits(arch, keys, arch.registers, requested),
        query_pass=None if is_fused else first_that_fits(arch, queries, arch.registers),
        instruction=smallest_instruction(arch),
        padded_head_dim=dims[0],
        padded_head_dim_v=dims[1],
        waves=_WAVES,
        waves_per_eu=1,
        speed=1.7,
    )


def _passes(
    arch: Arch, variant: Variant, dims: tuple[int, int], owns_keys: bool, is_fused: bool
) -> Iterator[tuple[Pass, int]]:
    """The more rows a wave owns, the fewer reads of LDS and atomic additions a product takes."""
    instruction = smallest_instruction(arch)
    layouts = tuple(
        Layout(slices(arch, d), line_pitch_bytes(arch, instruction, 2 * d)) for d in dims
    )
    for columns, step in product((4, 3, 2, 1), (32, 16)):
        if step % instruction.depth:
            continue
        own = _WAVES * 16 * columns
        if arch.transposed_read_bytes:
            pitch, rows = transposed_pitch_bytes(instruction, 2 * step), own
        else:
            pitch, rows = line_pitch_bytes(arch, instruction, 2 * own), step
        buffer_bytes = (
            sum(step * each.row_pitch_bytes for each in layouts) + is_fused * rows * pitch
        )

        scores = columns * step // 4
        sums = columns * (sum(dims) if owns_keys else dims[0]) // 4
        results = sums + 2 * scores + is_fused * step * dims[0] // 256
        operands = columns * (sum(dims) + is_fused * dims[0]) // 8
        notes = variant.notes * (step // 4 if owns_keys else columns)
        others = 2 * scores + step * sum(dims) // 512 + notes + 48
        yield (
            Pass(
                owns_keys=owns_keys,
                own=own,
                step=step,
                lds_bytes=2 * buffer_bytes,
                layouts=layouts,
                constants=(("kGradientPitch", pitch),) if is_fused else (),
            ),
            # Either half of the registers may be the one that runs out.
            max(2 * results, sums + operands + others + 24),
        )
