"""Keywords that take a mapping. The struct and the torch op take it as plain parts."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hipkiln.errors import InputError
from hipkiln.ops import values
from hipkiln.ops.signature import Bundle, Fields, In, Number, Tensors, Text


class NameOrMapping(Bundle, Text):
    """A mapping goes as its JSON text."""

    def spread(self, value: Mapping[Any, Any]) -> dict[str, Any]:
        try:
            return {self.name: json.dumps({**value})}
        except (TypeError, ValueError):
            raise InputError(f"{self.name} may hold only text, and mappings of text") from None

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        if not isinstance(value, (str, Mapping)):
            raise values.wrong_type(self.name, "a name or a mapping", value)
        text = value if isinstance(value, str) else self.spread(value)[self.name]
        fields[self.name] = values.text(self.name, text)


class Arguments(Bundle):
    """A mapping of names to tensors and numbers, such as `variant_args`.

    The tensors go in one array and the numbers in another, each sorted by name. A text lists the
    names, as in `liking,table;reach`.
    """

    torch_type = ""

    def __init__(self, name: str, prefix: str, tensors: int, numbers: int) -> None:
        self.name, self._names = name, f"{prefix}_names"
        self._tensors = [f"{prefix}_tensors_{i}" for i in range(tensors)]
        self._numbers = [f"{prefix}_numbers_{i}" for i in range(numbers)]
        self._fields = self._names, f"{prefix}_tensors", f"{prefix}_numbers"
        own = (In(each, optional=True) for each in self._tensors)
        self.parts = Text(self._names), *own, *map(Number, self._numbers)

    @property
    def struct_fields(self) -> tuple[str, ...]:
        return self._fields

    def spread(self, value: Mapping[Any, Any]) -> dict[str, Any]:
        if not all(isinstance(name, str) for name in value):
            raise InputError(f"the keys of {self.name} must be names")
        tensors = sorted(name for name, each in value.items() if not _is_scalar(each))
        numbers = sorted(name for name, each in value.items() if _is_scalar(each))
        if len(tensors) > len(self._tensors) or len(numbers) > len(self._numbers):
            raise InputError(
                f"{self.name} may hold up to {len(self._tensors)} tensors and "
                f"{len(self._numbers)} numbers"
            )
        parts: dict[str, Any] = (
            {self._names: f"{','.join(tensors)};{','.join(numbers)}"} if value else {}
        )
        for places, names in ((self._tensors, tensors), (self._numbers, numbers)):
            for i, name in enumerate(names):
                if type(value[name]) in (type(None), str, bool, list, tuple):
                    raise values.wrong_type(
                        f"{self.name}[{name!r}]", "a tensor or a number", value[name]
                    )
                parts[places[i]] = value[name]
        return parts

    def bind(self, fields: Fields, value: Any, tensors: Tensors) -> None:
        if not isinstance(value, Mapping):
            raise values.wrong_type(self.name, "a mapping of names to tensors and numbers", value)
        spread = self.spread(value)
        for part in self.parts:
            if part.name in spread:
                part.bind(fields, spread[part.name], tensors)

    def named(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        """Undoes `spread`."""
        both = (names.split(",") for names in parts.get(self._names, ";").split(";"))
        return {
            name: parts[place]
            for names, places in zip(both, (self._tensors, self._numbers), strict=True)
            for name, place in zip(filter(None, names), places, strict=False)
        }

    def in_own_words(self, message: str, keywords: Mapping[str, Any]) -> str:
        """An error's message, with the caller's names in place of the parts'."""
        if isinstance(given := keywords.get(self.name), Mapping):
            with suppress(InputError):  # Then that is the message, and it names no part.
                keywords = self.spread(given)
        places = {each: each for each in (*self._tensors, *self._numbers)}
        names = keywords.get(self._names, ";")
        for name, place in self.named(places | {self._names: names}).items():
            message = message.replace(place, f"{self.name}[{name!r}]")
        return message


def _is_scalar(value: object) -> bool:
    """Under torch.compile, a number may be a symbol."""
    return values.is_number(value) or type(value).__name__ in ("SymInt", "SymFloat")
