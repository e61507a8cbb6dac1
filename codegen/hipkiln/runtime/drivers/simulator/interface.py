"""The C interface of templates/simulator/program.h, and the interpreter behind it.

Unlike the emulator, it comes from the installed package, so it runs libraries of any release.
"""

import ctypes
from ctypes import Structure, c_bool, c_char_p, c_int, c_uint8, c_uint16, c_uint32, c_uint64
from functools import cache
from importlib.resources import files
from itertools import count

from hipkiln.runtime.drivers.emulator.compiler import built_runtime
from hipkiln.runtime.drivers.emulator.interface import CKernel, open_compiled

NONE, CONSTANT, SCALAR, VECTOR = range(4)
ABSENT = 0xFF
MAX_KERNARG_BYTES, MAX_SCRATCH_BYTES, MAX_THREADS = 4096, 8192, 1024


def _each(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class COperand(Structure):
    _fields_ = (
        ("as_64_bits", c_uint64),
        *_each(c_uint32, "as_32_bits as_16_bits"),
        ("first", c_uint16),
        *_each(c_uint8, "size file msb_shift shift width"),
        *_each(c_bool, "sign_extended negated absolute keeps_rest"),
        *_each(c_bool, "low_from_high high_from_high negated_high"),
    )


class CInstruction(Structure):
    _fields_ = (
        ("execute", c_uint64),
        *_each(c_uint32, "line target"),
        *_each(c_int, "offset offset1"),
        *_each(c_uint8, "vmcnt lgkmcnt truth_table"),
        *_each(c_bool, "scales_offset writes_exec clamps"),
        ("operands", COperand * 6),
    )


class CPath(Structure):
    _fields_ = (("length", c_uint32), ("lines", c_uint32 * (1 << 20)))


class CProgram(Structure):
    _fields_ = (
        ("kernel", CKernel),
        ("listing", c_char_p),
        *_each(ctypes.c_void_p, "code reached executed path"),
        *_each(c_uint32, "vector_registers lds_bytes scratch_bytes kernarg_segment_bytes"),
        ("generation", c_uint8),
        *_each(c_bool, "is_cdna5 has_several_l2s fp8_is_fnuz"),
        *_each(c_bool, "matrix_flushes_denormals flushes_fp32_denormals checks_races"),
        *_each(c_uint8, "scratch_descriptor kernarg_address"),
        ("workgroup_id", c_uint8 * 3),
        ("scratch_offset", c_uint8),
    )


class _CMeaning(Structure):
    _fields_ = (("names", c_char_p), ("execute", c_uint64))


@cache
def interpreter() -> ctypes.CDLL:
    def read(path: str) -> bytes | None:
        file = files("hipkiln") / "templates" / path
        return file.read_bytes() if file.is_file() else None

    flags = ("-fwrapv", "-Wno-pass-failed", "-Wno-c++26-extensions")
    with built_runtime(read, "simulator/simulator.cpp", flags) as file:
        return open_compiled(file)


@cache
def meanings() -> dict[str, int]:
    """By an instruction's name, the address of the function that executes it."""
    found: dict[str, int] = {}
    row = _CMeaning()
    read_row = interpreter().hipkiln_simulator_meaning
    read_row.restype = c_bool
    for index in count():
        if not read_row(index, ctypes.byref(row)):
            break
        found |= dict.fromkeys(row.names.decode().split(), row.execute)
    return found
