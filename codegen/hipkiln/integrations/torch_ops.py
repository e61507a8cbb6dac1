"""Makes the ops of `torch.ops.hipkiln` from their signatures, for `hipkiln.torch`.

Beside each op NAME is NAME_into, which writes to the results that the caller passes and returns the
others. A schema's argument has one type, so a scale that may be a tensor or a number takes two.
A schema's results are fixed too, so one that does not exist is an empty tensor.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from string import ascii_lowercase
from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.ops.base import Op
from hipkiln.ops.signature import Out, Parameter, Scale, Signature
from hipkiln.ops.values import is_number, wrong_type
from hipkiln.runtime import tensors
from hipkiln.runtime.library import Library, run_op
from hipkiln.runtime.loading import load
from hipkiln.runtime.tensors.base import DTYPES

_OUR_DTYPES = {theirs: ours for ours, theirs in DTYPES.items()}
_REGISTRY = torch.library.Library("hipkiln", "DEF")

Composite = Callable[[dict[str, Any], bool], Any]


def requiring_grad(arguments: dict[str, Any]) -> str | None:
    """The name of the first argument that autograd would follow."""
    if torch.is_grad_enabled():
        for name, tensor in arguments.items():
            if tensor is not None and isinstance(tensor, Tensor) and tensor.requires_grad:
                return name
    return None


def refuse_gradients(function: str, arguments: dict[str, Any]) -> None:
    if name := requiring_grad(arguments):
        raise InputError(
            f"{name} requires grad, and {function} has no gradients; "
            "call it under torch.no_grad() or torch.inference_mode()"
        )


class TorchOp:
    """Creating one registers the torch ops NAME and NAME_into.

    Each argument costs time, so those from `first_rare` on are passed only in a call that has one.
    """

    def __init__(self, op: Op, first_rare: str = "") -> None:
        self._name = op.name
        self._signature = signature = op.signature
        self._passable = [each.name for each in signature.results if each.keyword]
        self._scales = [
            (p.name, p.number_name) for p in signature.parameters if isinstance(p, Scale)
        ]
        self._allocating = _Overload(op, op.name, [], first_rare)
        self._into = (
            _Overload(op, f"{op.name}_into", self._passable, first_rare) if self._passable else None
        )

    def call(self, given: dict[str, Any]) -> Any:
        """Takes the arguments by name, and returns what the library's method does."""
        refuse_gradients(self._name, given)
        return self.run(given)

    def run(self, given: dict[str, Any]) -> Any:
        """`call`, for a caller that handles gradients itself. It changes `given`.

        torch.compile traces this. An eager call pays for it each time, hence the plain loops.
        """
        self._move_numbers(given)
        overload = self._allocating
        for name in self._passable:
            if given.get(name) is not None and self._into is not None:
                overload = self._into
        for name in overload.passed:
            if given.get(name) is None:
                raise InputError(f"pass all of {', '.join(self._passable)}, or none of them")

        names = overload.usual_names if overload.rare_names.isdisjoint(given) else overload.names
        returned = overload.function(*map(given.get, names, overload.defaults))
        if isinstance(returned, Tensor):
            returned = (returned,)
        results = {}
        for each, place in overload.places:
            if not each.when or each.exists(given):
                results[each.name] = given[each.name] if place is None else returned[place]
        return self._signature.returned(results)

    def composite(self, name: str, function: Composite, flag: str) -> Composite:
        """Makes an op of `function`, which takes this op's arguments and one more flag.

        torch.compile keeps such an op whole while it reads Python, and then runs `function` to
        record the ops that it and its gradient call.
        """
        like = self._allocating

        def kernel(is_set: bool, *values: Any) -> Any:
            return function(like.given(values), is_set)

        _REGISTRY.define(f"{name}(bool {flag}, {like.schema}", tags=torch.Tag.pt2_compliant_tag)
        _REGISTRY.impl(name, kernel, "CompositeImplicitAutograd")
        op = getattr(torch.ops.hipkiln, name).default

        def call(given: dict[str, Any], is_set: bool) -> Any:
            self._move_numbers(given)
            return op(is_set, *map(given.get, like.names, like.defaults))

        return call

    def _move_numbers(self, given: dict[str, Any]) -> None:
        """Moves each scale that is a number to the schema's argument for a number."""
        for name, number_name in self._scales:
            if (scale := given.get(name)) is not None and not isinstance(scale, Tensor):
                if not (is_number(scale) or isinstance(scale, (torch.SymFloat, torch.SymInt))):
                    raise wrong_type(name, "a number or a torch tensor", scale)
                given[name], given[number_name] = None, scale


class _Overload:
    """One op of `torch.ops.hipkiln`. It writes to the results that `passed` names."""

    def __init__(self, op: Op, name: str, passed: list[str], first_rare: str) -> None:
        self._op, self.passed = op, passed
        self._first = op.signature.operands[0].name
        self._returned = [each for each in op.signature.results if each.name not in passed]
        places = {each.name: place for place, each in enumerate(self._returned)}
        # Each result, with its place among those that are returned, or None if it is passed.
        self.places = [(each, places.get(each.name)) for each in op.signature.results]
        arguments = _arguments(op.signature, passed)
        self.names, self._parameters, declarations = zip(*arguments, strict=True)
        self.usual_names = self.names[: self.names.index(first_rare)] if first_rare else self.names
        self.rare_names = {*self.names} - {*self.usual_names}
        self.defaults = [False if each.endswith("=False") else None for each in declarations]

        # `torch.library.custom_op` would do, but wraps each call in more layers of Python.
        declared, returned = ", ".join(declarations), ", ".join("Tensor" for _ in self._returned)
        tags = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order)
        self.schema = f"{declared}) -> ({returned})"  # From its first argument on.
        _REGISTRY.define(f"{name}({self.schema}", tags=tags)
        _REGISTRY.impl(name, self._real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"hipkiln::{name}", self._fake, lib=_REGISTRY)
        self.function = getattr(torch.ops.hipkiln, name).default

    def given(self, values: Sequence[Any]) -> dict[str, Any]:
        """Names the values that a kernel gets. torch leaves out trailing defaults."""
        given = {}
        for name, value in zip(self._parameters, values):  # noqa: B905  A keyword slows each call.
            if value is not None:
                given[name] = value
        return given

    def _real(self, *values: Any) -> Any:
        given, signature = self.given(values), self._op.signature
        first = given[self._first]
        returned = run_op(library_for(self._first, first), self._op, given)
        rest, results = iter(returned if isinstance(returned, tuple) else (returned,)), []
        for each, place in self.places:
            is_there = signature.returns or not each.when or each.exists(given)
            result = next(rest) if is_there else None
            if place is not None:
                results.append(_nothing(first) if result is None else result)
        return _one_or_tuple(results)

    def _fake(self, *values: Any) -> Any:
        given = self.given(values)
        first, fields = given[self._first], {name: _described(v) for name, v in given.items()}

        def new(result: Out) -> Tensor:
            if not result.exists(fields):
                return _nothing(first)
            dtype = _torch_dtype(result.dtype_in(fields))
            return first.new_empty(result.shape(fields), dtype=dtype)

        return _one_or_tuple([new(each) for each in self._returned])


def _arguments(signature: Signature, passed: list[str]) -> Iterator[tuple[str, str, str]]:
    """For each argument of a schema: its name, the parameter it is for, and its declaration."""
    for alias, name in zip(ascii_lowercase, passed, strict=False):
        # To torch, an argument called `out` marks another kind of op.
        yield name, name, f"Tensor({alias}!) {'result' if name == 'out' else name}"
    parameters: tuple[Parameter, ...] = (*signature.parameters, *signature.parts.values())
    for each in parameters:
        if each.torch_type and not isinstance(each, Out):
            default = {"Tensor": "", "bool": "=False"}.get(each.torch_type, "=None")
            yield each.name, each.name, f"{each.torch_type} {each.name}{default}"
        if isinstance(each, Scale):
            yield each.number_name, each.name, f"float? {each.number_name}=None"


def _one_or_tuple(results: list[Tensor]) -> Any:
    """As torch has a kernel return them: None if there are none."""
    return results[0] if len(results) == 1 else tuple(results) or None


def library_for(name: str, tensor: Tensor) -> Library:
    """Returns the library for the tensor's device. `name` is the tensor's, for an error."""
    device = os.environ.get("HIPKILN_DEVICE")
    if not device and not tensor.is_cuda:
        raise InputError(
            f"{name} is on {tensor.device}; move it to a GPU, or to check results on the CPU, "
            "set HIPKILN_DEVICE=emulator:gfx942"
        )
    own = f"{'hip' if torch.version.hip else 'cuda'}:{tensor.get_device()}"
    return _loaded(os.environ.get("HIPKILN_LIBRARY") or None, device or own)


_loaded = cache(load)


def _nothing(like: Tensor) -> Tensor:
    return like.new_empty(0, dtype=torch.float32)


def _described(value: Any) -> Any:
    """A dtype that hipkiln does not know keeps torch's name. The real call will refuse it."""
    if not isinstance(value, Tensor):
        return value
    return tensors.Tensor(0, dtype_name(value.dtype), value.shape, value.stride())


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    return _OUR_DTYPES.get(name, name)


def _torch_dtype(name: str) -> Any:
    return getattr(torch, DTYPES.get(name, name))
