"""What the gate needs to know of an instruction: its traits, and the registers that it touches.

A set of registers is an integer with a bit for each, and so is a set of traits.
"""

import re
from functools import cache
from typing import NamedTuple

from hipkiln.machine_code import operands
from hipkiln.machine_code.operands import Operand, Operation, operations

_FIRST_BIT = {"s": 0, "v": 128, "a": 128 + 1024}
SCALARS = (1 << _FIRST_BIT["v"]) - 1
VECTORS = (1 << _FIRST_BIT["a"] + 256) - 1 - SCALARS
VCC, M0, EXEC = 0b11 << operands.VCC, 1 << operands.M0, 0b11 << operands.EXEC
_VCC_LO, _NULL = 1 << operands.VCC, 1 << operands.NULL

# An instruction has one of these traits, or none if the gate does not know it,
(
    ARITHMETIC, TRANSCENDENTAL, MATRIX, V_NOP,
    SCALAR, S_NOP, WAIT,
    SCALAR_LOAD, LDS, LOAD, STORE, COPY, CACHE_CONTROL,
    # and any of these.
    DPP, DOT, PERMLANE, READ_LANE, WRITE_LANE, DIV_FMAS, PARTIAL_WRITE,
    BUFFER, FLAT, ASYNCHRONOUS, UNCOUNTED, LDS_STORE, OVERWRITES_OWN_OPERAND,
    BARRIER, MESSAGE, RELEASE, SET_MODE, GET_MODE, SET_HIGH_BITS, JUMP,
) = (1 << bit for bit in range(33))  # fmt: skip
VECTOR = ARITHMETIC | TRANSCENDENTAL
MEMORY = LOAD | STORE | COPY | CACHE_CONTROL


class Effect(NamedTuple):
    name: str
    traits: int
    reads: int = 0
    writes: int = 0
    wait_states: int = 1  # How many it counts as.
    factors: int = 0  # A and B, of a matrix instruction or a dot product.
    addend: int = 0  # C.
    wide_data: int = 0  # Of a store of more than 8 bytes a lane.
    lane: int = 0  # The operand that selects a lane, of `v_readlane` or `v_writelane`.
    counts: tuple[tuple[str, int], ...] = ()  # Of a wait: the most that it leaves on each counter.

    @property
    def touches(self) -> int:
        return self.reads | self.writes


def name_of(registers: int) -> str:
    """Of the lowest of them."""
    bit = (registers & -registers).bit_length() - 1
    file = max((first, file) for file, first in _FIRST_BIT.items() if first <= bit)[1]
    special = {VCC: "vcc", M0: "m0", EXEC: "exec"}
    named = (name for mask, name in special.items() if mask >> bit & 1)
    return next(named, f"{file}{bit - _FIRST_BIT[file]}")


@cache
def effect_of(opcode: str, text: str) -> Effect:
    first, *second = operations(opcode, text)
    effect = _effect(first)
    for other in map(_effect, second):
        traits = effect.traits and other.traits and effect.traits | other.traits
        effect = Effect(opcode, traits, effect.reads | other.reads, effect.writes | other.writes)
    return effect


class _Form(NamedTuple):
    """What follows from an opcode alone."""

    traits: int
    results: int = 1  # How many operands it writes. They come first.
    reads_results: bool = False
    also_reads: int = 0
    also_writes: int = 0


def _effect(operation: Operation) -> Effect:
    name, encoding, listed, modifiers = operation
    traits, results, reads_results, reads, writes = _form(name)
    if traits & WAIT:
        counts = _counts(operation)
        return Effect(name, 0) if counts is None else Effect(name, WAIT, counts=counts)
    if traits & S_NOP:  # Later arches read more bits of the count, and never fewer than these.
        return Effect(name, S_NOP, wait_states=1 + (int(listed[0].value) & 15))
    if traits & VECTOR:
        results = max(results, operation.results)
        if modifiers:
            traits |= DPP if encoding.endswith("dpp") else 0
            traits |= PARTIAL_WRITE if _writes_part(operation) else 0
            reads_results |= bool(traits & DPP) or modifiers.get("dst_unused") == "UNUSED_PRESERVE"
    elif traits & MEMORY and "lds" in modifiers:
        traits, results, reads = traits ^ LOAD | COPY, 0, reads | M0
    elif "_atomic_" in name and _returns(operation):
        traits, results, reads_results = traits & ~STORE | LOAD, 1, bool(traits & BUFFER)
    registers = [_registers(operand) for operand in listed]
    if -1 in registers or "gds" in modifiers:
        return Effect(name, 0)
    for each in registers[:results]:
        writes |= each
    for each in registers[0 if reads_results else results :]:
        reads |= each
    if traits & (MATRIX | DOT):
        _, a, b, c, *scales = *registers, 0
        return Effect(name, traits, reads, writes, factors=a | b | sum(set(scales)), addend=c)
    if traits & STORE:
        data = registers[0 if traits & BUFFER else 1]
        return Effect(name, traits, reads, wide_data=data if data.bit_count() > 2 else 0)
    if traits & (READ_LANE | WRITE_LANE):
        return Effect(name, traits, reads, writes, lane=sum(registers[2:]))
    if traits & MESSAGE and "DEALLOC_VGPRS" in listed[0].text:
        traits |= RELEASE
    if traits & (LOAD | SCALAR_LOAD) and reads & writes:
        traits |= OVERWRITES_OWN_OPERAND
    return Effect(name, traits, reads, writes)


# The other hardware registers and sources have hazards of their own, for which there is no rule.
_PLAIN_WORD = re.compile(
    r"off|(src_)?scc|src_(shared|private)_(base|limit)|sendmsg.*|.*\.LBB.*|.*@(rel32|gotpc).*"
    r"|hwreg\(HW_REG_(WAVE_)?(MODE|IB_STS2|HW_ID\d?|XCC_ID)\b.*"
)


@cache
def _registers(operand: Operand) -> int:
    """-1 if the gate does not know the operand."""
    if operand.file in _FIRST_BIT:
        return (1 << operand.size) - 1 << _FIRST_BIT[operand.file] + operand.meant & ~_NULL
    return 0 if operand.file == "number" or _PLAIN_WORD.fullmatch(operand.text) else -1


def _returns(atomic: Operation) -> bool:
    modifiers = atomic.modifiers
    return "glc" in modifiers or "sc0" in modifiers or "RETURN" in modifiers.get("th", "")


def _writes_part(operation: Operation) -> bool:
    """The last entry of `op_sel` is the result's, except where each half has its own operands."""
    if operation.modifiers.get("dst_sel", "DWORD") != "DWORD":
        return True
    is_packed = operation.name.startswith("v_pk_") or "_mix" in operation.name
    return not is_packed and operation.modifiers.get("op_sel", "").endswith("1]")


# The fields of `s_wait_alu` that a rule asks for, by their masks.
_ALU_COUNTERS = {"sa_sdst": 0x1, "va_vcc": 0x2, "va_sdst": 0xE00, "va_vdst": 0xF000}


def _counts(wait: Operation) -> tuple[tuple[str, int], ...] | None:
    """None if the count is in a register, or in an encoding that differs between arches."""
    if wait.modifiers:
        return tuple((key.removeprefix("depctr_"), int(n)) for key, n in wait.modifiers.items())
    if not wait.operands or any(map(_registers, wait.operands)):
        return None
    count = int(wait.operands[-1].value)
    match wait.name.split("_")[2:]:
        case []:
            return None if count else (("vmcnt", 0), ("lgkmcnt", 0))
        case ["alu" | "depctr"]:
            return tuple((field, 0) for field, mask in _ALU_COUNTERS.items() if not count & mask)
        case [high, low]:
            return (high, count >> 8 & 63), (low, count & 63)
        case [counter]:
            return ((counter, count),)
    return None


def _forms(table: dict[str, _Form]) -> dict[str, _Form]:
    return {stem: form for stems, form in table.items() for stem in stems.split()}


# By the start of the opcode, in whole words after its prefix. The longest that fits counts.
_VECTOR_FORMS = _forms({
    """add add3 addc sub subb subrev subbrev mul mad madak madmk fma fmaak fmamk div sad
    min min3 max max3 med3 minmax maxmin minimum minimum3 maximum maximum3
    and or or3 xor xor3 xnor xad not bitop2 bitop3 lshl lshlrev lshrrev ashr ashrrev
    bfe bfi bfm bfrev alignbit alignbyte perm_b32 pack bcnt mbcnt ffbh ffbl clz cls ctz
    cvt ldexp frexp fract floor ceil trunc rndne mov accvgpr cndmask cmp""": _Form(ARITHMETIC),
    "cmpx": _Form(ARITHMETIC, 0, also_writes=EXEC),
    "mac fmac cvt_pk_fp8 cvt_pk_bf8": _Form(ARITHMETIC, reads_results=True),
    "fma_mixlo fma_mixhi cvt_sr cvt_scalef32": _Form(ARITHMETIC | PARTIAL_WRITE, 1, True),
    "div_fmas": _Form(ARITHMETIC | DIV_FMAS, also_reads=_VCC_LO),
    "dot2 dot4 dot8": _Form(ARITHMETIC | DOT),
    "dot2c dot4c dot8c dot2acc": _Form(ARITHMETIC | DOT, reads_results=True),
    "readlane readfirstlane": _Form(ARITHMETIC | READ_LANE),
    "writelane": _Form(ARITHMETIC | WRITE_LANE, reads_results=True),
    "swap": _Form(ARITHMETIC, 2, True),
    "permlane16 permlanex16 permlane64": _Form(ARITHMETIC | PERMLANE, reads_results=True),
    "permlane16_swap permlane32_swap": _Form(ARITHMETIC | PERMLANE, 2, True),
    "exp log rcp rsq sqrt sin cos tanh": _Form(TRANSCENDENTAL),
    "mfma wmma": _Form(MATRIX),
    "nop": _Form(V_NOP),
})  # fmt: skip
_SCALAR_FORMS = _forms({
    """add addc sub subb mul fmaak fmamk abs absdiff min max minimum maximum
    and andn2 or orn2 xor xnor nand nor not lshl lshl1 lshl2 lshl3 lshl4 lshr ashr
    bfe bfm brev bcnt0 bcnt1 ff0 ff1 flbit clz cls ctz sext pack cvt floor ceil trunc rndne
    mov movk cselect getpc get_pc""": _Form(SCALAR),
    "addk mulk fmac cmov cmovk bitset0 bitset1": _Form(SCALAR, reads_results=True),
    """cmp cmpk bitcmp0 bitcmp1 cbranch clause delay_alu setprio sleep endpgm trap sethalt
    denorm_mode round_mode inst_prefetch set_inst_prefetch""": _Form(SCALAR, 0),
    "cbranch_vccz cbranch_vccnz": _Form(SCALAR, 0, also_reads=_VCC_LO),
    "branch setpc set_pc add_pc": _Form(SCALAR | JUMP, 0),
    "barrier": _Form(SCALAR | BARRIER, 0),
    "barrier_signal_isfirst": _Form(0),
    "sendmsg": _Form(SCALAR | MESSAGE, 0, also_reads=M0),
    "getreg": _Form(SCALAR | GET_MODE),
    "setreg": _Form(SCALAR | SET_MODE, 0),
    "set_vgpr_msb": _Form(SCALAR | SET_HIGH_BITS, 0),
    "load buffer_load memtime memrealtime sendmsg_rtn": _Form(SCALAR_LOAD),
    "wait waitcnt": _Form(WAIT),
    "nop": _Form(S_NOP),
})  # fmt: skip
_LDS_FORMS = _forms({
    "read read2 read2st64 load permute bpermute swizzle": _Form(LDS),
    "write write2 write2st64 store add sub inc dec min max and or xor": _Form(LDS | LDS_STORE, 0),
    """add_rtn sub_rtn inc_rtn dec_rtn min_rtn max_rtn
    and_rtn or_rtn xor_rtn""": _Form(LDS | LDS_STORE),
    "read_addtid write_addtid load_addtid store_addtid min_num_rtn max_num_rtn": _Form(0),
})  # fmt: skip
_MEMORY_FORMS = _forms({
    "load": _Form(LOAD, also_reads=EXEC),
    "store atomic": _Form(STORE, 0, also_reads=EXEC),
    "load_lds": _Form(COPY, 0, also_reads=EXEC | M0),
    "load_async_to_lds": _Form(COPY | ASYNCHRONOUS, 0),
    "inv wb wbinv wbl2": _Form(CACHE_CONTROL, 0),
    "prefetch gl0_inv gl1_inv wbinvl1 invl2": _Form(CACHE_CONTROL | UNCOUNTED, 0),
})  # fmt: skip
_FORMS = {"v": _VECTOR_FORMS, "s": _SCALAR_FORMS, "ds": _LDS_FORMS}
_FORMS |= dict.fromkeys(("global", "scratch", "buffer", "flat"), _MEMORY_FORMS)


@cache
def _form(name: str) -> _Form:
    prefix, *words = name.split("_")
    if prefix == "v" and words[:1] in (["dual"], ["pk"], ["s"]):
        words = words[1:]
    stems = ("_".join(words[:count]) for count in range(len(words), 0, -1))
    form = next(filter(None, map(_FORMS.get(prefix, {}).get, stems)), _Form(0))
    if not form.traits:
        return form
    if name == "v_dual_cndmask_b32":
        return form._replace(also_reads=_VCC_LO)
    if "saveexec" in words:
        return form._replace(also_reads=EXEC, also_writes=EXEC)
    uncounted = UNCOUNTED if name == "buffer_inv" else 0
    return form._replace(
        traits=form.traits | uncounted | {"buffer": BUFFER, "flat": FLAT}.get(prefix, 0)
    )
