"""From the arguments of a call to the fields of its problem struct, by the op's signature."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Protocol

from hipkiln.errors import InputError, UnsupportedError, suggest
from hipkiln.ops.base import Op
from hipkiln.ops.signature import Fields, Tensors
from hipkiln.runtime.fast_tuple import fast_tuple
from hipkiln.runtime.tensors import Tensor, contiguous_strides, framework_of, unbacked_address
from hipkiln.runtime.tensors.base import Wanted


class Memory(Tensors, Protocol):
    """Describes a call's tensors, and allocates the results that the caller did not pass."""

    def result(self, wanted: Wanted) -> Tensor: ...


def bind(op: Op, memory: Memory, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Fields:
    signature = op.signature
    fields: Fields = {}
    for i, operand in enumerate(signature.operands):
        operand.bind(fields, operands[i], memory)
    for name, value in keywords.items():
        if not (keyword := signature.keywords.get(name) or signature.parts.get(name)):
            _refuse(op, name, value)
        elif value is not None:
            keyword.bind(fields, value, memory)

    like = fields[signature.operands[0].name]
    for result in signature.results:
        if result.name not in fields and result.exists(fields):
            shape, dtype = result.shape(fields), result.dtype_in(fields)
            zeroed = result.partly_written_with in fields
            wanted = fast_tuple(Wanted, (result.name, like, shape, dtype, zeroed))
            fields[result.name] = memory.result(wanted)
    if signature.finish:
        signature.finish(fields)
    for name in signature.not_in_struct:
        fields.pop(name, None)
    return fields


def unbacked_fields(op: Op, given: Mapping[str, Any]) -> Fields:
    """A problem for `Dispatcher.plan`, from bare descriptions of tensors below address 2**60."""
    return bind(op, _Unbacked(), *op.signature.split(given))


def _refuse(op: Op, name: str, value: Any) -> None:
    """For a keyword that the op lacks. One that it refuses by name may still be None or False."""
    signature = op.signature
    if name not in signature.refused:
        hint = suggest(signature.aliases.get(name, name), signature.keywords)
        raise InputError(f"{op.name} has no keyword {name!r}; {hint}")
    if value is not None and value is not False:
        raise UnsupportedError(f"{op.name} refuses {name}: {signature.refused[name]}")


class _Unbacked:
    """A `Memory` for planning with no device: results get addresses with nothing behind them."""

    def __init__(self) -> None:
        self._addresses = map(unbacked_address, count(1))

    def input(self, name: str, value: Any) -> Tensor:
        if type(value) is Tensor:
            return value
        return framework_of(name, value).describe(name, value, 0)

    output = input

    def result(self, wanted: Wanted) -> Tensor:
        shape = wanted.shape
        return Tensor(next(self._addresses), wanted.dtype, shape, contiguous_strides(shape))
