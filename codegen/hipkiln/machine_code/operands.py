"""The operands and modifiers of one instruction."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

# Vector, accumulation and scalar registers; a number; or a word such as `off` or a label.
File = Literal["v", "a", "s", "number", "word"]

# The special registers are scalar ones, numbered here as RDNA encodes them.
VCC, TTMP, NULL, M0, EXEC = 106, 108, 124, 125, 126
_SPECIAL = {
    "vcc": (VCC, 2),
    "vcc_lo": (VCC, 1),
    "vcc_hi": (VCC + 1, 1),
    "null": (NULL, 1),
    "m0": (M0, 1),
    "exec": (EXEC, 2),
    "exec_lo": (EXEC, 1),
    "exec_hi": (EXEC + 1, 1),
}
_REGISTER = re.compile(r"(v|a|s|ttmp)(?:(\d+)|\[(\d+):(\d+)\])(?:\.([lh]))?(?:@v\[?(\d+).*)?")
_NUMBER = re.compile(r"-?(0x[0-9a-fA-F]+|\d+)|(-?\d+\.\d+(?:e-?\d+)?)")
_WRAPPER = re.compile(r"(neg|abs|sext|lit|lit64)\((.*)\)")
_TOKEN = re.compile(r"(?:[^\s,(\[]|\((?:[^()]|\([^()]*\))*\)|\[[^\]]*\])+,?")
_CALL = re.compile(r"(?!hwreg|sendmsg)(\w+)\((.*)\)")
_ENCODING = re.compile(r"(.*?)(?:_(e32|e64_dpp|e64|sdwa|dpp))?")
_TWO_RESULTS = re.compile(r"v_(\w+_co(_ci)?_[ui]32|mad_(co_)?[ui]64_[ui]32|div_scale_f\d+)")

# gfx1250 has 1,024 vector registers, and an operand holds only the low 8 bits of one. The high
# bits are in these two-bit fields of the latest `s_set_vgpr_msb`, counted from the lowest.
SOURCE_0, SOURCE_1, SOURCE_2, DESTINATION = range(4)
NO_FIELD = 4  # Its bits of the mode are always zero, so the operand is among the first 256.


class Operand(NamedTuple):
    text: str
    file: File
    first: int = 0  # Of a register, as it is encoded.
    size: int = 0  # In registers.
    meant: int = 0  # `first`, or on gfx1250 the register that the compiler's comment names.
    value: int | float = 0  # Of a number.
    half: str = ""  # "l" or "h", of a 16-bit register.
    negated: bool = False
    absolute: bool = False
    sign_extended: bool = False

    @property
    def registers(self) -> range:
        """Those that the compiler meant, in `file`."""
        return range(self.meant, self.meant + self.size)


class Operation(NamedTuple):
    """An instruction, or one half of a `v_dual_` pair."""

    name: str  # The opcode without its encoding's suffix.
    encoding: str  # "e32", "e64", "sdwa", "dpp", "e64_dpp", or none.
    operands: tuple[Operand, ...]
    modifiers: Mapping[str, str]  # `offset:16` and `vmcnt(0)` have a value; `glc` has "".

    @property
    def results(self) -> int:
        """How many of a vector ALU operation's operands come before its sources."""
        if self.name.startswith("v_cmpx"):  # Only CDNA names a result beside EXEC.
            return len(self.operands) - 2
        return 2 if _TWO_RESULTS.fullmatch(self.name) else min(1, len(self.operands))

    @property
    def msb_fields(self) -> tuple[int, ...]:
        """For each operand that is a vector register, the field that holds its high bits.

        The source is LLVM's `getVGPRLoweringOperandTables`. Other operands' entries mean nothing.
        """
        count, name = len(self.operands), self.name
        if name.startswith("v_"):
            fields = [DESTINATION] * self.results + [SOURCE_0, SOURCE_1, SOURCE_2]
            if name.startswith("v_wmma_scale"):
                fields += [NO_FIELD, NO_FIELD]
        elif name.startswith("buffer_"):
            fields = [DESTINATION, SOURCE_0]
        elif "_store" in name or self._is_atomic_without_result:
            fields = [SOURCE_0, SOURCE_1, SOURCE_2]
        else:
            fields = [SOURCE_0] if "prefetch" in name else [DESTINATION, SOURCE_0, SOURCE_1]
        return (*fields, *[SOURCE_2] * count)[:count]

    @property
    def _is_atomic_without_result(self) -> bool:
        if self.name.startswith("ds_"):
            return not re.search("load|read|rtn|permute|swizzle", self.name)
        return "_atomic_" in self.name and "RETURN" not in self.modifiers.get("th", "")


@cache
def operations(opcode: str, operands: str) -> tuple[Operation, ...]:
    operands, _, other = operands.partition(" :: ")
    found = _operation(opcode, operands)
    return (found, *operations(*other.split(maxsplit=1))) if other else (found,)


def _operation(opcode: str, text: str) -> Operation:
    if "/*" in text:
        text = re.sub(r" /\*(.*?)\*/", r"@\1", text)
    operands: list[Operand] = []
    modifiers: dict[str, str] = {}
    expects_operand = True
    for token in _TOKEN.findall(text):
        word = token.removesuffix(",")
        operand = _operand(word) if expects_operand else None
        if operand:
            operands.append(operand)
        elif call := _CALL.fullmatch(word):
            modifiers[call[1]] = call[2]
        elif word not in "|&":
            name, _, value = word.partition(":")
            modifiers[name] = value
        expects_operand = token != word
    return Operation(*_name_and_encoding(opcode), tuple(operands), modifiers)


@cache
def _name_and_encoding(opcode: str) -> tuple[str, str]:
    parts = _ENCODING.fullmatch(opcode)
    assert parts
    return parts[1], parts[2] or ""


@cache
def _operand(text: str) -> Operand | None:
    """None for what can only be a modifier."""
    if register := _REGISTER.fullmatch(text):
        file, only, low, high, half, meant = register.groups()
        first, size = int(only or low), int(high) - int(low) + 1 if high else 1
        if file == "ttmp":
            file, first = "s", TTMP + first
        kind: File = "v" if file == "v" else "a" if file == "a" else "s"
        return Operand(text, kind, first, size, int(meant or first), half=half or "")
    if text in _SPECIAL:
        first, size = _SPECIAL[text]
        return Operand(text, "s", first, size, first)
    if number := _NUMBER.fullmatch(text):
        return Operand(text, "number", value=float(text) if number[2] else int(text, 0))
    if wrapped := _wrapped(text):
        return wrapped
    is_modifier = ":" in text or _CALL.fullmatch(text) or text in ("sc0", "sc1", "glc", "gds")
    return None if is_modifier else Operand(text, "word")


def _wrapped(text: str) -> Operand | None:
    """An operand under a source modifier, as in `-|v1|` or `sext(v1)`."""
    if call := _WRAPPER.fullmatch(text):
        wrapper, inner = call[1], call[2]
    elif text.startswith("-"):
        wrapper, inner = "neg", text[1:]
    elif text.startswith("|") and len(text) > 2:
        wrapper, inner = "abs", text.replace("|", "")
    else:
        return None
    found = _operand(inner)
    return found and found._replace(
        text=text,
        negated=found.negated or wrapper == "neg",
        absolute=found.absolute or wrapper == "abs",
        sign_extended=found.sign_extended or wrapper == "sext",
    )
