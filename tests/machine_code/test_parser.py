"""The parser, on lines as the compiler and the disassembler print them."""

import pytest

from hipkiln.errors import LibraryError
from hipkiln.machine_code.listing import kernel_names, read_descriptor, read_kernel
from hipkiln.machine_code.operands import EXEC, TTMP, VCC, operations

DISASSEMBLY = """
Disassembly of section .rodata:
0000000000000100 <first.kd>:
.amdhsa_kernel first
	.amdhsa_next_free_vgpr 8
.end_amdhsa_kernel
.amdhsa_kernel second
	.amdhsa_next_free_vgpr 16
.end_amdhsa_kernel
Disassembly of section .text:
0000000000001000 <first>:
	s_mov_b32 s1, 0xffff                 // 000000001000: BE8100FF 0000FFFF
0000000000001008 <again>:
	s_cbranch_scc0 1                     // 000000001008: BF840001 <again+0x8>
	s_branch again                       // 00000000100C: BF82FFFE
	s_endpgm                             // 000000001010: BF810000
0000000000001100 <second>:
	s_endpgm                             // 000000001100: BF810000
"""


def parse(text):
    return operations(*text.partition(" ")[::2])


def test_a_disassembly_has_blocks_and_descriptors():
    blocks = read_kernel(DISASSEMBLY, "first")
    assert [(block.next, block.target) for block in blocks] == [
        (1, None),
        (2, 3),
        (None, 1),
        (None, None),
    ]
    first = blocks[0].instructions[0]
    assert (first.line, str(first)) == (12, "s_mov_b32 s1, 0xffff")
    assert kernel_names(DISASSEMBLY) == ["first", "second"]
    assert read_descriptor(DISASSEMBLY, "second") == {"next_free_vgpr": "16"}


@pytest.mark.parametrize(
    ("text", "file", "registers"),
    [
        ("v7", "v", [7]),
        ("a[2:3]", "a", [2, 3]),
        ("-|v1 /*v257*/|", "v", [257]),
        ("v[2:3] /*v[514:515]*/", "v", [514, 515]),
        ("v3.h /*v259.h*/", "v", [259]),
        ("vcc", "s", [VCC, VCC + 1]),
        ("exec_lo", "s", [EXEC]),
        ("ttmp9", "s", [TTMP + 9]),
        ("-1", "number", []),
        ("off", "word", []),
    ],
)
def test_an_operand(text, file, registers):
    (operation,) = parse(f"v_add_f32_e64 v0, {text}, 0.5 clamp")
    assert (operation.name, operation.encoding) == ("v_add_f32", "e64")
    _, operand, number = operation.operands
    assert (operand.file, list(operand.registers), number.value) == (file, registers, 0.5)
    assert operand.negated == operand.absolute == ("|" in text)
    assert operation.modifiers == {"clamp": ""}


@pytest.mark.parametrize(
    ("text", "operands", "modifiers"),
    [
        ("s_waitcnt vmcnt(1) lgkmcnt(0)", 0, {"vmcnt": "1", "lgkmcnt": "0"}),
        ("v_pk_mul_f32 v[0:1], v[0:1], s[2:3] op_sel_hi:[1,0]", 3, {"op_sel_hi": "[1,0]"}),
        ("ds_swizzle_b32 v1, v0 offset:swizzle(SWAP,16)", 2, {"offset": "swizzle(SWAP,16)"}),
        ("s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1", 2, {}),
        ("buffer_wbl2 sc1", 0, {"sc1": ""}),
        ("global_inv scope:SCOPE_DEV", 0, {"scope": "SCOPE_DEV"}),
    ],
)
def test_modifiers(text, operands, modifiers):
    (operation,) = parse(text)
    assert (len(operation.operands), operation.modifiers) == (operands, modifiers)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("v_dual_mov_b32 v0, v1 :: v_dual_fmamk_f32 v2, v3, 0x41, v4", [(3, 0), (3, 0, 1, 2)]),
        ("v_add_co_u32 v0, vcc_lo, v1, v2", [(3, 3, 0, 1)]),
        ("v_cmpx_gt_i32_e64 s1, v2", [(0, 1)]),
        ("ds_store_2addr_b32 v0, v1, v2", [(0, 1, 2)]),
        ("ds_bpermute_b32 v0, v1, v2", [(3, 0, 1)]),
        ("global_load_async_to_lds_b128 v0, v[2:3], off", [(3, 0, 1)]),
    ],
)
def test_which_field_holds_an_operands_high_bits(text, fields):
    assert [operation.msb_fields for operation in parse(text)] == fields


@pytest.mark.parametrize(
    ("opcode", "kind", "flops", "load_bytes"),
    [
        ("v_mfma_f32_16x16x16bf16_1k", "matrix", 8192, 0),
        ("v_mfma_scale_f32_32x32x64_f8f6f4", "matrix", 131072, 0),
        ("v_wmma_f32_16x16x128_fp8_fp8", "matrix", 65536, 0),
        ("v_exp_f32_e32", "transcendental", 0, 0),
        ("v_s_rcp_f32", "transcendental", 0, 0),
        ("v_ldexp_f32", "vector", 0, 0),
        ("v_nop", "hint", 0, 0),
        ("s_set_vgpr_msb", "hint", 0, 0),
        ("s_wait_alu", "wait", 0, 0),
        ("s_barrier_wait", "barrier", 0, 0),
        ("s_load_b128", "scalar", 0, 0),
        ("ds_load_b128", "lds", 0, 0),
        ("buffer_load_dwordx4", "memory", 0, 16),
        ("global_load_lds_dword", "memory", 0, 4),
        ("global_load_async_to_lds_b128", "memory", 0, 16),
        ("global_load_ushort", "memory", 0, 2),
        ("global_load_short_d16_hi", "memory", 0, 2),
        ("global_load_d16_hi_u8", "memory", 0, 1),
        ("buffer_load_sbyte", "memory", 0, 1),
        ("global_store_b64", "memory", 0, 0),
        ("scratch_load_dword", "memory", 0, 0),
    ],
)
def test_an_instruction(opcode, kind, flops, load_bytes):
    instruction = read_kernel(f"k:\n\t{opcode} v0 ; a comment\n.Lfunc_end0:", "k")[0].instructions[
        0
    ]
    assert (instruction.kind, instruction.flops) == (kind, flops)
    assert instruction.load_bytes == load_bytes


def test_a_missing_kernel_is_named():
    with pytest.raises(LibraryError, match="lacks k;"):
        read_kernel("k_merge:\n.Lfunc_end0:\n", "k")


def test_a_label_of_inline_assembly_starts_a_block_if_a_branch_names_it():
    lines = ["k:", "s_cbranch_scc0 skip0", "s_nop 0", "unused:", "s_nop 1", "skip0:", "s_endpgm"]
    blocks = read_kernel("\n".join([*lines, ".Lfunc_end0:"]), "k")
    assert [(len(each.instructions), each.target) for each in blocks] == [
        (1, 2),
        (2, None),
        (1, None),
    ]
