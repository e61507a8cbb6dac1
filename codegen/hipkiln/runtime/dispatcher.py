"""Calls a library's C dispatcher, which checks a problem, selects kernels and fills in arguments.

It needs no driver, and no memory behind the tensors.
"""

import ctypes
import os
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hipkiln.errors import InputError, LibraryError, UnsupportedError
from hipkiln.ops.signature import Fields
from hipkiln.runtime.drivers.base import Device
from hipkiln.runtime.first_release import with_zeroed_bytes
from hipkiln.runtime.header import Header
from hipkiln.runtime.native import why_not_loaded
from hipkiln.runtime.plan_reader import MovingParts, Planned, PlanReader, decoded
from hipkiln.runtime.problem_writer import ProblemWriter
from hipkiln.runtime.tensors import unbacked_address

ABI_VERSION = 1

_VERDICT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int32, ctypes.c_char_p)


class Verdict(NamedTuple):
    instance: str
    chosen: bool
    reason: str


class Explanation(NamedTuple):
    planned: Planned | None  # None if no instance serves the problem.
    message: str  # Why not.
    verdicts: list[Verdict]


def _unbacked_workspace(size_bytes: int) -> int:
    return unbacked_address(0)


class Dispatcher:
    """Safe to share between threads: every call has buffers of its own."""

    def __init__(self, shared_library: Path, header_text: str) -> None:
        path = os.fspath(Path(shared_library).absolute())
        if token := re.search(r"\$\{?(ORIGIN|LIB|PLATFORM)\b", path):
            raise LibraryError(
                f"cannot load {path}: the system's loader expands {token[0]} in a path; "
                "move the library to a path without it"
            )
        try:
            # Planning takes microseconds, less than handing the GIL over would: hence PyDLL.
            self._c = ctypes.PyDLL(path)
            header = Header(header_text)
            for version in (self._c.hipkiln_abi_version(), header.constants["HIPKILN_ABI_VERSION"]):
                if version != ABI_VERSION:
                    raise ValueError(f"its ABI is {version}, and this hipkiln's is {ABI_VERSION}")
            self._reader = PlanReader(header)
            self._ops = {
                op[1]: (self._c[f"hipkiln_plan_{op[1]}"], ProblemWriter(header, layout))
                for name, layout in header.structs.items()
                if (op := re.fullmatch(r"hipkiln_(\w+)_problem", name))
            }
        except (OSError, AttributeError, KeyError, ValueError, struct.error) as error:
            cause = why_not_loaded(Path(path)) or (
                f"{error}; rebuild the library with `hipkiln build`"
            )
            raise LibraryError(f"cannot use the dispatcher {shared_library}: {cause}") from None
        self.constants = header.constants
        self.recounted: Mapping[tuple[str, int], int] = {}  # See `first_release.tuned_counts`.
        self._device_type = header.structs["hipkiln_device"].ctype
        self._devices: dict[tuple[str, int, str], Any] = {}
        self._ok = header.constants["HIPKILN_OK"]
        self._unsupported = header.constants["HIPKILN_UNSUPPORTED"]
        self._needs_workspace = header.constants["HIPKILN_NEEDS_WORKSPACE"]

    def plan(
        self,
        op: str,
        arch: str,
        compute_units: int,
        fields: Fields,
        allocate: Callable[[int], int] = _unbacked_workspace,
        product: str = "",
    ) -> Planned:
        """If the plan needs a workspace and `fields` has none, `allocate(bytes)` is its address."""
        device = self._device(arch, compute_units, product)
        status, _, plan = self._plan(op, device, fields, allocate)
        return self._planned(op, status, plan)

    def replanner(
        self, op: str, on: Device, fields: Fields, allocate: Callable[[int], int]
    ) -> "Replanner":
        """Plans as `plan` does, and keeps the structs, to plan again at other addresses."""
        device = self._device(on.arch, on.compute_units, on.product)
        status, problem, plan = self._plan(op, device, fields, allocate)
        planned = self._planned(op, status, plan)
        function, writer = self._ops[op]
        call = partial(function, device, ctypes.byref(problem), ctypes.byref(plan))
        return Replanner(planned, call, problem, plan, writer, self._reader)

    def explain(
        self, op: str, arch: str, compute_units: int, fields: Fields, product: str = ""
    ) -> Explanation:
        """Raises only if the problem is malformed."""
        device = self._device(arch, compute_units, product)
        _, problem, plan = self._plan(op, device, fields, _unbacked_workspace)
        verdicts: list[Verdict] = []

        def add_verdict(_: int, instance: bytes, chosen: int, reason: bytes | None) -> None:
            verdicts.append(Verdict(instance.decode(), bool(chosen), decoded(reason or b"")))

        explain = self._c[f"hipkiln_explain_{op}"]
        status = explain(device, problem, plan, _VERDICT(add_verdict), None)
        if status == self._ok:
            return Explanation(self._reader.planned(plan), "", verdicts)
        if status == self._unsupported:
            return Explanation(None, self._reader.message(plan), verdicts)
        raise self._error(status, plan)

    def _plan(
        self, op: str, device: Any, fields: Fields, allocate: Callable[[int], int]
    ) -> tuple[int, Any, Any]:
        if op not in self._ops:
            raise LibraryError(
                f"this library is too old to support {op}; rebuild it with `hipkiln build`"
            )
        function, writer = self._ops[op]
        problem, plan = writer.problem(fields), self._reader.blank()
        status = function(device, problem, plan)
        if status == self._needs_workspace and "workspace" not in fields:
            size_bytes = self._reader.workspace_bytes(plan)
            writer.set_workspace(problem, allocate(size_bytes), size_bytes)
            status = function(device, problem, plan)
        return status, problem, plan

    def _planned(self, op: str, status: int, plan: Any) -> Planned:
        if status != self._ok:
            raise self._error(status, plan)
        planned = self._reader.planned(plan)
        if planned.workspace_bytes and not self._reader.has_zeroed_bytes:
            return with_zeroed_bytes(op, planned, self.constants)
        return planned

    def _device(self, arch: str, compute_units: int, product: str) -> Any:
        key = arch, compute_units, product
        if key not in self._devices:
            if not -(2**31) <= compute_units < 2**31:
                raise InputError(f"compute_units is out of range: {compute_units}")
            device = self._device_type()
            device.size[0] = ctypes.sizeof(device)
            device.compute_units[0] = self.recounted.get((arch, compute_units), compute_units)
            device.arch[0] = arch.encode()
            device.product = (ctypes.c_char_p * 1)(product.encode(errors="replace"))
            self._devices[key] = ctypes.byref(device)
        return self._devices[key]

    def _error(self, status: int, plan: Any) -> InputError:
        if status == self._needs_workspace:
            size_bytes = self._reader.workspace_bytes(plan)
            return InputError(f"workspace is too small: this call needs {size_bytes} bytes")
        kind = UnsupportedError if status == self._unsupported else InputError
        return kind(self._reader.message(plan))


class Replanner:
    """Plans one problem again at other addresses, in buffers of its own: one thread at a time."""

    def __init__(
        self,
        planned: Planned,
        call: Callable[[], int],
        problem: Any,
        plan: Any,
        writer: ProblemWriter,
        reader: PlanReader,
    ) -> None:
        """`call` plans from `problem` into `plan`, and has given `planned`."""
        self.planned, self._call, self._problem, self._plan = planned, call, problem, plan
        self._writer, self._reader = writer, reader
        self._read_fixed = reader.fixed_reader(planned)
        self._fixed = self._read_fixed(self._plan)

    def follow(self, moving: Sequence[str]) -> list[MovingParts]:
        """Names the tensors for `plans_alike_at`. It returns views that show each new plan."""
        self._words = memoryview(self._problem).cast("B").cast("Q")  # Quicker than ctypes.
        self._places = [*enumerate(map(self._writer.address_word, moving))]
        return self._reader.moving_parts(self._plan, self.planned)

    def plans_alike_at(self, addresses: Sequence[int]) -> bool:
        """False if the problem is now refused, or more than the moving parts have changed."""
        words = self._words
        for i, word in self._places:
            words[word] = addresses[i]
        return not self._call() and self._read_fixed(self._plan) == self._fixed
