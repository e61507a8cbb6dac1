"""The LDS and registers of attention_backward/baseline.h."""

from collections.abc import Iterator
from itertools import product

from hipkiln.arches import Arch
from hipkiln.ops.attention_backward.fitting import (
    first_that_fits,
    slice_words,
    slices,
    smallest_instruction,
)
from hipkiln.ops.attention_backward.instance import (
    BackwardInstance,
    Layout,
    Pass,
    Requested,
    Variant,
)
from hipkiln.ops.base import Unworkable
from hipkiln.ops.layout import (
    CHUNK_BYTES,
    ceil_div,
    line_pitch_bytes,
    round_up,
    transposed_pitch_bytes,
)

_WAVES = 4
_VARIANT_REGISTERS = 16


def resolve(arch: Arch, variant: Variant, requested: Requested) -> BackwardInstance:
    if requested.passes == 1:
        raise Unworkable("baseline has two passes")
    dims = round_up(variant.head_dim, 32), round_up(variant.head_dim_v, 32)
    budget = arch.registers_at(2)
    if budget > 256:  # They then come in banks, and not every value may go in each.
        budget = budget * 7 // 8
    if arch.platform == "nvidia" and variant.loads == "narrow":
        budget += 12  # This is the last resort for any call, so it may spill.

    def passes(owns_keys: bool) -> Iterator[tuple[Pass, int]]:
        """A variant gets registers of its own, if any pass has them to spare."""
        for spare in (_VARIANT_REGISTERS, 0) if variant.definition else (0,):
            yield from ((each, n + spare) for each, n in _passes(arch, variant, dims, owns_keys))

    keys = first_that_fits(arch, passes(owns_keys=True), budget, requested)
    queries = first_that_fits(arch, passes(owns_keys=False), budget)
    by_lds = arch.waves_per_simd_for_lds(_WAVES, max(keys.lds_bytes, queries.lds_bytes))
    return BackwardInstance(
        arch,
        variant,
        key_pass=keys,
        query_pass=queries,
        instruction=smallest_instruction(arch),
        padded_head_dim=dims[0],
        padded_head_dim_v=dims[1],
        waves=_WAVES,
        waves_per_eu=min(2, by_lds),
        speed=2 / (1 + keys.parts),
    )


def _passes(
    arch: Arch, variant: Variant, dims: tuple[int, int], owns_keys: bool
) -> Iterator[tuple[Pass, int]]:
    """Each candidate with its registers, the fastest first.

    What costs most is to compute scores twice, which `parts` over 1 does. Next is to load the own
    rows again in every step: `held` is how many quarters of them stay in registers.
    """
    instruction = smallest_instruction(arch)
    groups = arch.wave_size // instruction.rows
    transposed_rows = arch.transposed_read_bytes // 2 * groups
    bundle = 1 if transposed_rows else 2
    summed = dims if owns_keys else dims[:1]

    choices = product((1, 2, 4), (True, False), (4, 3, 2, 1, 0), (32, 16), (32, 16))
    for parts, ahead, held, wave_rows, step in choices:
        if step % max(instruction.depth, transposed_rows) or any(d % (16 * parts) for d in summed):
            continue
        if wave_rows > 16 and (held < 4 or not ahead):
            continue
        layouts = tuple(
            Layout(
                slices(arch, dim) * held // 4,
                line_pitch_bytes(arch, instruction, 2 * dim),
                transposed_pitch_bytes(instruction, 2 * dim)
                if transposed_rows
                else line_pitch_bytes(arch, instruction, 2 * step),
            )
            for dim in dims
        )
        lds_bytes = sum(step * each.row_pitch_bytes for each in layouts) + sum(
            (step if transposed_rows else dim) * each.column_pitch_bytes
            for dim, each in zip(summed, layouts, strict=False)
        )

        columns, length = wave_rows // instruction.rows, step // groups
        sums = columns * sum(summed) // parts // groups
        held_words = columns * sum(each.held_slices for each in layouts) * slice_words(arch)
        threads = _WAVES * arch.wave_size
        loads = sum(bundle * ceil_div(step // bundle * 2 * d // CHUNK_BYTES, threads) for d in dims)
        notes = variant.notes * (length if owns_keys else columns)
        rule = {"plain": 0, "computed": 16 + length, "general": 24 + 4 * length}[variant.scores]
        narrow = 32 * (variant.loads == "narrow")
        fetched = 4 * loads * ahead * (2 if narrow else 1)
        operands = (4 + 3 * (held < 4)) * slice_words(arch) + narrow
        busiest = max(operands, fetched + max(notes + rule, 5 * slice_words(arch)))
        registers = sums + held_words + 2 * columns * length + busiest + narrow // 2
        registers += (1 + ahead) * loads + 4 * columns + 24
        own = _WAVES * wave_rows // parts
        yield (
            Pass(
                owns_keys=owns_keys,
                own=own,
                step=step,
                parts=parts,
                lds_bytes=lds_bytes,
                layouts=layouts,
                constants=(("kBundle", bundle), ("kFetchesAhead", int(ahead))),
            ),
            registers,
        )
