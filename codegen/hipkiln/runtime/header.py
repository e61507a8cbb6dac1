"""Reads constants and struct layouts from a library's own `hipkiln.h`, where they are declared."""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from struct import Struct
from typing import Any

ADDRESS_BYTES = 8  # Hosts are 64-bit.

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_CONSTANT = re.compile(r"\b(HIPKILN_\w+) = (\d+)")
_STRUCT = re.compile(r"typedef struct (\w+) \{(.*?)\} \1;", re.DOTALL)
_FIELD = re.compile(r"(?P<type>[\w ]+\*?) (?P<name>\w+)(?:\[(?P<length>\w+)\])?")

# Each C type, with its code for the struct module.
_SCALARS: dict[str, tuple[Any, str]] = {
    "char": (ctypes.c_char, "s"),
    "uint8_t": (ctypes.c_uint8, "s"),
    "int32_t": (ctypes.c_int32, "i"),
    "uint32_t": (ctypes.c_uint32, "I"),
    "int64_t": (ctypes.c_int64, "q"),
    "uint64_t": (ctypes.c_uint64, "Q"),
    "float": (ctypes.c_float, "f"),
    "double": (ctypes.c_double, "d"),
    "void*": (ctypes.c_void_p, "Q"),
    "const void*": (ctypes.c_void_p, "Q"),
    "const char*": (ctypes.c_char_p, "Q"),
}


@dataclass(frozen=True)
class Field:
    type: str
    length: int  # 1, unless it is an array.
    offset: int


@dataclass(frozen=True)
class Layout:
    ctype: Any
    fields: dict[str, Field]

    @property
    def size_bytes(self) -> int:
        return ctypes.sizeof(self.ctype)

    def blank_maker(self) -> Callable[[], Any]:
        """A function that makes this struct, all zero but for `size`. C gets it as a pointer."""
        buffer = ctypes.c_uint64 * -(-self.size_bytes // 8)
        blank = self.codec("size").pack(self.size_bytes).ljust(ctypes.sizeof(buffer), b"\0")
        return partial(buffer.from_buffer_copy, blank)

    def codec(self, *names: str, length: int | None = None) -> Struct:
        """Packs or unpacks these fields in one step. Of an array, it takes the first `length`."""
        format = "="
        for name in names:
            field = self.fields[name]
            count = field.length if length is None or field.length == 1 else length
            format += f"{field.offset - Struct(format).size}x{count}{_SCALARS[field.type][1]}"
        return Struct(format)


class Header:
    """Understands `NAME = number` in enums, and structs of one plain field per declaration."""

    def __init__(self, text: str) -> None:
        text = _COMMENT.sub("", text)
        self.constants = {name: int(value) for name, value in _CONSTANT.findall(text)}
        self.structs: dict[str, Layout] = {}
        for name, body in _STRUCT.findall(text):
            self.structs[name] = self._layout(name, body.split(";")[:-1])

    def _layout(self, name: str, declarations: list[str]) -> Layout:
        members = [self._member(declaration) for declaration in declarations]
        # Every field is an array, a plain one being of length 1.
        ctypes_fields = [(field, self._ctype(of) * length) for field, of, length in members]
        ctype = type(name, (ctypes.Structure,), {"_fields_": ctypes_fields})
        return Layout(
            ctype,
            {field: Field(of, n, getattr(ctype, field).offset) for field, of, n in members},
        )

    def _member(self, declaration: str) -> tuple[str, str, int]:
        match = _FIELD.fullmatch(" ".join(declaration.split()))
        if not match:
            raise ValueError(f"cannot read the field `{declaration.strip()}`")
        length = match["length"] or "1"
        return match["name"], match["type"], self.constants.get(length) or int(length)

    def _ctype(self, name: str) -> Any:
        return self.structs[name].ctype if name in self.structs else _SCALARS[name][0]
