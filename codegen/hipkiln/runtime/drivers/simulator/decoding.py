"""From a parsed operation to the record that the interpreter executes.

A modifier is either read here, or known to change no value, or else becomes part of the name that
is looked up in the instruction tables. So none is ever passed over.
"""

import re
import struct
from functools import lru_cache
from typing import NamedTuple

from hipkiln.machine_code.operands import NULL, Operand, Operation, operations
from hipkiln.runtime.drivers.simulator import interface as c

_CACHE_POLICIES = {"glc", "slc", "dlc", "nt", "nv", "sc0", "sc1", "th", "scope"}
_CACHE_CONTROL = re.compile(r"(buffer|global)_(inv|wb|wbl2)")
_FLOAT_ARITHMETIC = re.compile(r"v_[a-z0-9]+(_num)?_f(16|32)")
_ONLY_TIMING = ("s_delay_alu", "s_wait_alu", "s_waitcnt_depctr")
_NUMBERS = {
    "offset": "offset",
    "offset0": "offset",
    "offset1": "offset1",
    "bitop3": "truth_table",
    "vmcnt": "vmcnt",
    "lgkmcnt": "lgkmcnt",
}
_SWIZZLE = re.compile(r"swizzle\((SWAP|REVERSE),(\d+)\)")
_PARTS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16)}
_PARTS |= {f"BYTE_{i}": (8 * i, 8) for i in range(4)}
_ELEMENT_BITS = {"0": 8, "4": 4, "MATRIX_FMT_FP8": 8, "MATRIX_FMT_FP4": 4}


class Unknown(Exception):
    """What the simulator has no meaning for."""


class Context(NamedTuple):
    generation: int
    first_accumulator: int


@lru_cache(1 << 15)
def decode(opcode: str, operands: str, context: Context) -> tuple[bytes, ...]:
    """One CInstruction; or for a `v_dual_` pair, one that issues the two that follow it."""
    decoded = [_decode(each, context) for each in operations(opcode, operands)]
    if len(decoded) > 1:
        decoded.insert(0, c.CInstruction(c.meanings()["v_dual"]))
    return tuple(map(bytes, decoded))


def _decode(operation: Operation, context: Context) -> c.CInstruction:
    instruction = c.CInstruction(vmcnt=c.ABSENT, lgkmcnt=c.ABSENT)
    operands = [
        _operand(operand, field, context)
        for operand, field in zip(operation.operands, operation.msb_fields, strict=True)
    ]
    modifiers = {} if operation.name in _ONLY_TIMING else dict(operation.modifiers)
    _take_fields(operation.name, modifiers, instruction)
    if operation.name.startswith("v_") and operands:
        _take_selections(operation, modifiers, operands)
    if operation.name.startswith("v_cmpx"):
        instruction.writes_exec = True
        operands = [c.COperand(), *operands][-3:]
    operands = _data_first(operation, operands)
    if len(operands) > len(instruction.operands) or "dpp" in operation.encoding:
        raise Unknown(f"{operation.name}_{operation.encoding}")
    instruction.operands[:] = (operands + [c.COperand(width=32)] * 6)[:6]

    name = _table_name(operation, modifiers)
    meanings = c.meanings()
    instruction.execute = meanings.get(f"{name}@{context.generation}") or meanings.get(name, 0)
    if not instruction.execute:
        raise Unknown(name)
    return instruction


def _table_name(operation: Operation, modifiers: dict[str, str]) -> str:
    name = operation.name.replace("v_dual_", "v_").replace("v_cmpx_", "v_cmp_")
    name = name.replace("ds_read", "ds_load").replace("ds_write", "ds_store")
    words = [each.text.replace(" ", "") for each in operation.operands if _is_word(each)]
    if name.startswith(("s_branch", "s_cbranch")):
        words = []
    words += [f"{key}:{value}" if value else key for key, value in modifiers.items()]
    return ":".join([name, *words])


def _is_word(operand: Operand) -> bool:
    """A word becomes part of the name. A far jump's labels do not: the parser has its target."""
    return operand.file == "word" and operand.text != "off" and ".LBB" not in operand.text


def _operand(operand: Operand, msb_field: int, context: Context) -> c.COperand:
    decoded = c.COperand(
        size=operand.size,
        width=32,
        negated=operand.negated,
        absolute=operand.absolute,
        sign_extended=operand.sign_extended,
    )
    if operand.file == "number":
        decoded.file = c.CONSTANT
        decoded.as_64_bits, decoded.as_32_bits, decoded.as_16_bits = _bits(operand.value)
    elif operand.file == "s" and operand.first != NULL:
        decoded.file, decoded.first = c.SCALAR, operand.first
    elif operand.file in ("v", "a"):
        decoded.file, decoded.msb_shift = c.VECTOR, 2 * msb_field
        decoded.first = operand.first + context.first_accumulator * (operand.file == "a")
    if operand.half:
        _select_half(decoded, operand.half == "h")
    return decoded


def _bits(value: float) -> tuple[int, ...]:
    """As a 64-bit, a 32-bit and a 16-bit operand."""
    if isinstance(value, int):
        return (value,) * 3
    return struct.unpack("<QIH", struct.pack("<dfe", value, value, value))


def _select_half(operand: c.COperand, upper: bool) -> None:
    operand.shift, operand.width, operand.keeps_rest = 16 * upper, 16, True


def _take_fields(name: str, modifiers: dict[str, str], instruction: c.CInstruction) -> None:
    """Removes the modifiers that become fields of the instruction, and those with no effect."""
    for key, value in list(modifiers.items()):
        if swizzle := _SWIZZLE.fullmatch(value):
            flipped = int(swizzle[2]) - (swizzle[1] == "REVERSE")
            instruction.offset = flipped << 10 | 0x1F
        elif key in _NUMBERS and not value.startswith("swizzle"):
            setattr(instruction, _NUMBERS[key], int(value, 0))
        elif key == "scale_offset":
            instruction.scales_offset = True
        elif key == "clamp" and _FLOAT_ARITHMETIC.fullmatch(name):
            instruction.clamps = True
        elif key in ("offen", "expcnt"):  # The address operand says as much; there are no exports.
            pass
        elif key not in _CACHE_POLICIES or _CACHE_CONTROL.fullmatch(name):
            continue
        del modifiers[key]


def _take_selections(
    operation: Operation, modifiers: dict[str, str], operands: list[c.COperand]
) -> None:
    """Removes the modifiers that select part of a register, and applies them to the operands."""

    def flags(key: str, default: bool = False) -> list[bool]:
        return [digit == "1" for digit in modifiers.pop(key, "")[1::2]] + [default] * 4

    name, result, sources = operation.name, operands[0], operands[operation.results :]
    if operation.encoding == "sdwa":
        for key, operand in zip(("src0_sel", "src1_sel"), sources, strict=False):
            operand.shift, operand.width = _PARTS[modifiers.pop(key, "DWORD")]
        result.shift, result.width = _PARTS[modifiers.pop("dst_sel", "DWORD")]
        if modifiers.get("dst_unused") in ("UNUSED_PAD", "UNUSED_PRESERVE"):
            result.keeps_rest = modifiers.pop("dst_unused") == "UNUSED_PRESERVE"
    elif name.startswith("v_pk_"):
        selections = flags("op_sel"), flags("op_sel_hi", True), flags("neg_lo"), flags("neg_hi")
        for source, *chosen in zip(sources, *selections, strict=False):
            source.low_from_high, source.high_from_high, source.negated, source.negated_high = (
                chosen
            )
    elif name.startswith("v_fma_mix"):
        for source, upper, is_half in zip(
            sources, flags("op_sel"), flags("op_sel_hi"), strict=False
        ):
            if is_half:
                _select_half(source, upper)
    elif name == "v_cvt_f32_fp8":
        sources[0].shift, sources[0].width = _PARTS[f"BYTE_{modifiers.pop('byte_sel', 0)}"]
    elif name.startswith("v_cvt_scalef32_pk") and name.endswith("_fp4"):
        low, high, *_ = flags("op_sel")
        sources[0].shift, sources[0].width = _PARTS[f"BYTE_{low + 2 * high}"]
    elif name.startswith("v_mfma_scale"):
        _take_formats(name, modifiers, ("cbsz", "blgp"), sources)
        for scale, low, high in zip(sources[3:], flags("op_sel"), flags("op_sel_hi"), strict=False):
            scale.shift = low + 2 * high
    elif name.startswith("v_wmma_scale"):
        _take_formats(name, modifiers, ("matrix_a_fmt", "matrix_b_fmt"), sources)
        for scale, key in zip(sources[3:], ("matrix_a_scale", "matrix_b_scale"), strict=True):
            scale.shift = modifiers.pop(key, "") == "MATRIX_SCALE_ROW1"
    elif not name.startswith(("v_permlane", "v_mfma", "v_wmma")):
        for operand, upper in zip([*sources, result], flags("op_sel"), strict=False):
            if upper:
                _select_half(operand, upper)


def _take_formats(
    name: str, modifiers: dict[str, str], keys: tuple[str, str], sources: list[c.COperand]
) -> None:
    for key, factor in zip(keys, sources, strict=False):
        if (format := modifiers.pop(key, "0")) not in _ELEMENT_BITS:
            raise Unknown(f"{name}:{key}:{format}")
        factor.width = _ELEMENT_BITS[format]


def _data_first(operation: Operation, operands: list[c.COperand]) -> list[c.COperand]:
    """Every access then has its data, its address and any base, in that order."""
    name = operation.name
    if "lds" in operation.modifiers or "_load_lds_" in name:
        return [c.COperand(width=32), *operands]
    if name.startswith("global_atomic") and len(operands) == 4:
        old_value, address, data, base = operands
        return [data, address, base, old_value]
    if re.match("(global|scratch|ds)_(store|write|atomic)", name):
        address, data, *rest = operands
        return [data, address, *rest]
    return operands
