"""Asks a dispatcher what it makes of a problem. Needs no GPU and no compiled kernel."""

from collections.abc import Sequence
from pathlib import Path

from hipkiln.arches import Arch
from hipkiln.errors import InputError
from hipkiln.matrix.tables import UNTUNED, Tuning
from hipkiln.ops import OPS
from hipkiln.ops.arrays import Placeholder
from hipkiln.ops.attention.variants import definition_of
from hipkiln.ops.base import Instance
from hipkiln.ops.problem import Problem
from hipkiln.ops.signature import Fields
from hipkiln.runtime.binding import unbacked_fields
from hipkiln.runtime.dispatcher import Dispatcher, Explanation
from hipkiln.runtime.tensors.base import DTYPES, Tensor
from hipkiln.toolchain import build_dispatcher
from hipkiln.tools.trial import placeholders

_ROOM_BYTES = 1 << 52  # For each tensor, at an address where there is nothing.


def dispatcher_for(
    instances: Sequence[Instance], folder: Path, tuning: Tuning = UNTUNED
) -> Dispatcher:
    file = build_dispatcher(instances, folder, tuning)
    return Dispatcher(file, (folder / "hipkiln.h").read_text())


def fields_of(problem: Problem, arch: Arch) -> Fields:
    """The fields of the op's C struct. Its tensors have addresses, but no memory."""
    given = placeholders(problem, arch)
    if "variant" in given:
        given["variant"] = definition_of(given["variant"]).name
    given = {**OPS[problem.op].signature.spread(given)}
    for place, (name, value) in enumerate(given.items(), 1):
        if isinstance(value, Placeholder):
            given[name] = _placed(name, value, place * _ROOM_BYTES)
    return unbacked_fields(OPS[problem.op], given)


def _placed(name: str, placeholder: Placeholder, address: int) -> Tensor:
    dtype = next(ours for ours, theirs in DTYPES.items() if theirs == placeholder.dtype.name)
    tensor = Tensor(
        address + placeholder.shift_bytes, dtype, placeholder.shape, placeholder.strides
    )
    if tensor.span[1] > address + _ROOM_BYTES:
        raise InputError(f"{name} would have shape {placeholder.shape}, over the limit of 4 PiB")
    return tensor


def explain(
    dispatcher: Dispatcher,
    problem: Problem,
    arch: Arch,
    compute_units: int | None = None,
    product: str = "",
) -> Explanation:
    units = compute_units or arch.compute_units
    return dispatcher.explain(problem.op, arch.name, units, fields_of(problem, arch), product)
