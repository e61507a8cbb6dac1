"""Packs a call's fields into the dispatcher's problem struct, by the layouts in its header."""

import ctypes
import struct
from typing import Any

from hipkiln.errors import InputError, LibraryError
from hipkiln.ops.signature import Fields
from hipkiln.runtime.header import ADDRESS_BYTES, Header, Layout
from hipkiln.runtime.tensors import Tensor
from hipkiln.runtime.tensors.base import KERNEL_DTYPES, unsupported_dtype

_PAGED_LAYOUT = "; a paged cache must be [pages, page_size, kv_heads, dim]"


class ProblemWriter:
    """For one op. The elements of an array in its struct are the fields NAME_0, NAME_1, ..."""

    def __init__(self, header: Header, layout: Layout) -> None:
        self._blank = layout.blank_maker()
        self._offsets: dict[str, int] = {}
        self._scalars: dict[str, struct.Struct] = {}
        for name, field in layout.fields.items():
            size_bytes = getattr(layout.ctype, name).size // field.length
            for i in range(field.length):
                element = f"{name}_{i}" if field.length > 1 else name
                self._offsets[element] = field.offset + i * size_bytes
                if field.type not in header.structs:
                    self._scalars[element] = struct.Struct("=" + layout.codec(name).format[-1])
        tensor = header.structs["hipkiln_tensor"]
        self._tensors = [  # By rank.
            tensor.codec("data", "dtype", "rank", "shape", "stride", length=rank)
            for rank in range(header.constants["HIPKILN_MAX_RANK"] + 1)
        ]
        names = {dtype: f"HIPKILN_{dtype.upper()}" for dtype in KERNEL_DTYPES}
        self._dtypes = {d: header.constants[n] for d, n in names.items() if n in header.constants}
        self._workspace = header.structs["hipkiln_workspace"].codec("data", "bytes")

    def problem(self, fields: Fields) -> Any:
        problem = self._blank()
        try:
            for name, value in fields.items():
                offset = self._offsets[name]
                if name == "workspace":
                    self.set_workspace(problem, value.address, _workspace_bytes(value))
                elif type(value) is Tensor:
                    rank, dtype = len(value.shape), self._dtypes[value.dtype]
                    self._tensors[rank].pack_into(
                        problem, offset, value.address, dtype, rank, *value.shape, *value.strides
                    )
                elif type(value) is str:
                    text = ctypes.create_string_buffer(value.encode(errors="backslashreplace"))
                    setattr(problem, name, text)  # Lives as long as the pointer to it.
                    self._scalars[name].pack_into(problem, offset, ctypes.addressof(text))
                else:
                    self._scalars[name].pack_into(problem, offset, value)
        except (LookupError, OverflowError, struct.error):
            raise self._misfit(name, value) from None
        return problem

    def address_word(self, name: str) -> int:
        """Which of the struct's 64-bit words holds the address of that tensor or workspace."""
        return self._offsets[name] // ADDRESS_BYTES

    def set_workspace(self, problem: Any, address: int, size_bytes: int) -> None:
        self._workspace.pack_into(problem, self._offsets["workspace"], address, size_bytes)

    def _misfit(self, name: str, value: object) -> InputError:
        """Says why a value could not be packed."""
        if name not in self._offsets:
            keyword = name.removeprefix("has_").removesuffix("_value")
            return LibraryError(
                f"this library is too old to support {keyword}; rebuild it with `hipkiln build`"
            )
        if isinstance(value, Tensor):
            if value.dtype not in KERNEL_DTYPES:
                return unsupported_dtype(name, value.dtype)
            if value.dtype not in self._dtypes:
                return LibraryError(
                    f"{name} is {value.dtype}, which this library is too old to support; "
                    f"convert {name}, or rebuild the library with `hipkiln build`"
                )
            if len(value.shape) >= len(self._tensors):
                most = len(self._tensors) - 1
                hint = _PAGED_LAYOUT if name in ("k", "v") else ""
                return InputError(
                    f"{name} has rank {len(value.shape)}, and the limit is {most}{hint}"
                )
        return InputError(f"{name} is out of range")


def _workspace_bytes(workspace: Tensor) -> int:
    if not workspace.contiguous:
        raise InputError("workspace must be contiguous")
    start, end = workspace.span
    return end - start
