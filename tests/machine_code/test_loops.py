"""Finding the hot loop, on listings short enough to count by eye."""

import pytest

from hipkiln.machine_code.listing import read_kernel
from hipkiln.machine_code.loops import hottest, matrix_loops

MFMA = "v_mfma_f32_32x32x8_f16 v[0:15], v[16:17], v[18:19], v[0:15]"
MFMA_FLOPS = 2 * 32 * 32 * 8
ADD = "v_add_f32_e32 v1, v1, v2"


def kernel(*lines):
    """The first of `lines` is line 1."""
    text = "\n".join(["k: ; @k", *(f"\t{line} ; a comment" for line in lines), "\ts_endpgm"])
    blocks = read_kernel(f"{text}\n.Lfunc_end0:\nk_merge:\n\t{MFMA}\n.Lfunc_end1:\n", "k")
    for block in blocks:
        block.instructions[:] = [each._replace(line=each.line - 1) for each in block.instructions]
    return blocks


def hot_lines(*lines, **options):
    return [each.line for each in hottest(matrix_loops(kernel(*lines), **options)).instructions]


def test_counts_leave_out_what_a_branch_skips():
    (loop,) = matrix_loops(
        kernel(
            *(".LBB0_1:", "global_load_dword v0", MFMA, "s_cbranch_vccz .LBB0_2", ADD, ADD),
            *(".LBB0_2:", "v_exp_f32 v1", "scratch_load_dword v1", "s_cbranch_scc1 .LBB0_1"),
        )
    )
    assert [each.line for each in loop.instructions] == [2, 3, 4, 8, 9, 10]
    assert (loop.skipped, loop.flops, loop.scratch_accesses) == (2, MFMA_FLOPS, 1)
    assert loop.non_matrix_per_mflop == 5e6 / MFMA_FLOPS
    assert loop.vector_per_mflop == 1e6 / MFMA_FLOPS
    assert loop.load_widths == {4: 1}


def test_the_way_that_skips_the_multiply_is_no_trip():
    lines = (".LBB0_1:", "s_cbranch_scc0 .LBB0_2", MFMA, ".LBB0_2:", "s_cbranch_scc1 .LBB0_1")
    assert hot_lines(*lines) == [2, 3, 5]


@pytest.mark.parametrize("work", [MFMA, "global_load_dwordx4 v[0:3], v[4:5], off"])
def test_no_product_or_wide_load_hides_behind_a_branch(work):
    ahead = (".LBB0_1:", MFMA, "s_cbranch_scc0 .LBB0_2", work, ".LBB0_2:", "s_cbranch_scc1 .LBB0_1")
    assert hot_lines(*ahead) == [2, 3, 4, 6]
    back = (".LBB0_1:", "s_cbranch_scc0 .LBB0_2", MFMA, "s_cbranch_scc1 .LBB0_1", work)
    assert hot_lines(*back, "s_branch .LBB0_1", ".LBB0_2:") == [2, 3, 4, 5, 6]


def test_a_store_to_lds_that_some_waves_make_counts_for_the_busiest():
    guarded = ("s_cbranch_execz .LBB0_2", "ds_write_b32 v0, v1", ".LBB0_2:")
    lines = (".LBB0_1:", MFMA, *guarded, "s_cbranch_scc1 .LBB0_1")
    assert hot_lines(*lines) == [2, 3, 6]
    assert hot_lines(*lines, busiest_wave=True) == [2, 3, 4, 6]


def test_the_leanest_of_the_large_loops_is_hot():
    masked = (".LBB0_1:", *[MFMA] * 3, *[ADD] * 5, "s_cbranch_scc1 .LBB0_1")
    unmasked = (".LBB0_2:", *[MFMA] * 3, *[ADD] * 3, "s_cbranch_scc1 .LBB0_2")
    small = (".LBB0_3:", MFMA, "s_cbranch_scc1 .LBB0_3")
    assert hot_lines(*masked, *unmasked, *small) == list(range(12, 19))


def test_an_outer_loop_does_not_hide_the_inner_one():
    inner = (".LBB0_2:", MFMA, "s_cbranch_scc1 .LBB0_2")
    assert hot_lines(".LBB0_1:", ADD, *inner, "s_cbranch_scc1 .LBB0_1") == [4, 5]


def test_a_far_jump_closes_a_loop():
    jump = ("s_getpc_b64 s[0:1]", ".Lpost_getpc0:", "s_add_u32 s0, s0, (.LBB0_1-.Lpost_getpc0)&7")
    assert hot_lines(".LBB0_1:", MFMA, *jump, "s_setpc_b64 s[0:1]") == [2, 3, 5, 6]


def test_a_kernel_may_have_no_hot_loop():
    assert hottest(matrix_loops(kernel(MFMA, ".LBB0_1:", ADD, "s_cbranch_scc1 .LBB0_1"))) is None
