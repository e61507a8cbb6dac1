"""An op's arguments and results, by name.

Binding a call, a plan's results, repeated calls, the torch op and the log all read this. Each
argument fills the field of the same name in the op's problem struct, in `hipkiln.h`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from hipkiln.ops import values

# Of a problem struct, by name: a number, a str, or a tensor with `shape`, `strides` and `dtype`.
Fields = dict[str, Any]


class Tensors(Protocol):
    """Turns the caller's tensors into the descriptions that go in the fields."""

    def input(self, name: str, value: Any) -> Any: ...

    def output(self, name: str, value: Any) -> Any: ...


class Parameter:
    """An operand is required, and comes first, by position. Any other parameter is a keyword."""

    torch_type = "Tensor?"
    is_operand = False

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def struct_fields(self) -> tuple[str, ...]:
        """Those that it may fill."""
        return (self.name,)

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        """Checks a value, and adds it to the fields. A keyword's value is never None here."""
        fields[self.name] = tensors.input(self.name, value)


class Bundle(Parameter):
    """A keyword that may be a mapping. `spread` turns that into plain, private keywords."""

    parts: tuple[Parameter, ...] = ()  # Those keywords, unless it is its own.

    def spread(self, value: Mapping[Any, Any]) -> dict[str, Any]:
        raise NotImplementedError


class In(Parameter):
    """A tensor that the op reads."""

    def __init__(self, name: str, optional: bool = False) -> None:
        self.name, self.is_operand = name, not optional
        self.torch_type = "Tensor?" if optional else "Tensor"


class Indices(Parameter):
    """An optional tensor of integers, whose contents `Signature.check_indices` judges."""


class Scale(Parameter):
    """A tensor, or a number. The struct and the torch op take the number as NAME_value."""

    def __init__(self, name: str, optional: bool = False) -> None:
        self.name, self.is_operand = name, not optional
        self.number_name, self._has_number = f"{name}_value", f"has_{name}_value"

    @property
    def struct_fields(self) -> tuple[str, ...]:
        return self.name, self.number_name, self._has_number

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        if values.is_number(value):
            fields[self._has_number] = True
            fields[self.number_name] = values.number(self.name, value)
        elif isinstance(value, (str, bool)):
            raise values.wrong_type(self.name, "a number or a tensor", value)
        else:
            fields[self.name] = tensors.input(self.name, value)


class Scalar(Parameter):
    """A keyword that is no tensor. `check(name, value)` gives the value for its field.

    Leaving it out leaves that field zero. If zero is a value like any other, `flagged` also sets
    has_NAME. One that only decides the results has no field, and is not `in_struct`.
    """

    check: Callable[[str, Any], Any]

    def __init__(self, name: str, *, flagged: bool = False, in_struct: bool = True) -> None:
        self.name, self.in_struct = name, in_struct
        self._flag = f"has_{name}" if flagged else ""

    @property
    def struct_fields(self) -> tuple[str, ...]:
        if not self.in_struct:
            return ()
        return (self.name, self._flag) if self._flag else (self.name,)

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        fields[self.name] = self.check(self.name, value)
        if self._flag:
            fields[self._flag] = True


class Flag(Scalar):
    check, torch_type = staticmethod(values.flag), "bool"

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        """False is the same as leaving it out, even to a library that is older than the flag."""
        if self.check(self.name, value):
            fields[self.name] = True


class Number(Scalar):
    check, torch_type = staticmethod(values.number), "float?"


class Probability(Number):
    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        """0 is the same as leaving it out, even to a library that is older than the keyword."""
        if number := self.check(self.name, value):
            fields[self.name] = number


class Size(Scalar):
    check, torch_type = staticmethod(values.integer), "SymInt?"


class Splits(Scalar):
    check, torch_type = staticmethod(values.splits), "int?"


class Text(Scalar):
    check, torch_type = staticmethod(values.text), "str?"


class Writable(Parameter):
    """A keyword for a tensor that the op writes."""

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        fields[self.name] = tensors.output(self.name, value)


@dataclass
class Out(Writable):
    """A result. Unless the caller passes one, it is allocated like the first operand.

    Its functions are given the fields. The dispatcher judges ranks later, so they must not fail
    on a wrong one: slice shapes, and never index them.
    """

    name: str
    shape: Callable[[Fields], tuple[int, ...]]
    dtype: str | Callable[[Fields], str]
    when: str = ""  # If set, the result exists only if that flag is true, or that tensor is given.
    keyword: bool = False  # Whether the caller may pass a tensor for it.
    partly_written_with: str = ""  # With that argument, some elements may be left alone.

    def exists(self, arguments: Mapping[str, Any]) -> bool:
        condition = arguments.get(self.when) if self.when else True
        return condition is not None and condition is not False

    def dtype_in(self, fields: Fields) -> str:
        return self.dtype if isinstance(self.dtype, str) else self.dtype(fields)


class _Stream(Parameter):
    """The call reads it before any tensor."""

    struct_fields = ()

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        pass


class Signature:
    """The parameters, in the order of the torch op. Every op also takes `workspace` and `stream`.

    Args:
        finish: Makes the last checks and changes to the fields, once the results are among them.
            It may change a tensor's shape, strides and dtype, but not its name or address.
        check_indices: Is given the fields and the contents of the `Indices` that can be read.
        returns: A named tuple of all the results, with None for those that do not exist. Without
            it, a call returns its one result, or a tuple of those that exist.
        aliases: By another library's name for a keyword, ours. Errors suggest it.
        refused: By keyword, why the op does not serve it. It may still be None or False.
    """

    def __init__(
        self,
        *parameters: Parameter,
        finish: Callable[[Fields], None] | None = None,
        check_indices: Callable[[Fields, Mapping[str, Any]], None] | None = None,
        returns: Callable[..., tuple[Any, ...]] | None = None,
        aliases: Mapping[str, str] | None = None,
        refused: Mapping[str, str] | None = None,
    ) -> None:
        self.parameters = parameters
        self.finish, self.check_indices, self.returns = finish, check_indices, returns
        self.aliases, self.refused = aliases or {}, refused or {}

        self.operands = tuple(each for each in parameters if each.is_operand)
        self.keywords = {
            each.name: each
            for each in (*parameters, Writable("workspace"), _Stream("stream"))
            if (each.keyword if isinstance(each, Out) else not each.is_operand)
        }
        self.results = tuple(each for each in parameters if isinstance(each, Out))
        self.scalars = tuple(each for each in parameters if isinstance(each, Scalar))
        self.indices = frozenset(each.name for each in parameters if isinstance(each, Indices))
        self._bundles = tuple(each for each in parameters if isinstance(each, Bundle))
        self.parts = {part.name: part for each in self._bundles for part in each.parts}
        self.not_in_struct = tuple(each.name for each in self.scalars if not each.in_struct)

    def split(self, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Arguments by name, as the operands and the keywords."""
        operands, keywords = [], {**given}
        for each in self.operands:
            operands.append(keywords.pop(each.name, None))
        return operands, keywords

    def spread(self, keywords: Mapping[str, Any]) -> Mapping[str, Any]:
        """With the parts of each mapping in its place. If there is none, it is the same object."""
        for each in self._bundles:
            if isinstance(value := keywords.get(each.name), Mapping):
                others = {name: own for name, own in keywords.items() if name != each.name}
                keywords = others | each.spread(value)
        return keywords

    def returned(self, results: Mapping[str, Any]) -> Any:
        """What a call returns, from the results that exist, in their order."""
        if self.returns:
            return self.returns(**{each.name: results.get(each.name) for each in self.results})
        existing = (*results.values(),)
        return existing[0] if len(existing) == 1 else existing
