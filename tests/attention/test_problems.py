"""Problems: how they are written and read back, what they refuse, and their work."""

from dataclasses import replace

import pytest

from hipkiln.arches import find_arch
from hipkiln.errors import InputError
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.workloads import bytes_moved
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.flags import read_problem
from hipkiln.ops.problem import Numbers
from hipkiln.tools.trial import arguments


def test_lengths_are_written_as_they_are_read():
    assert Numbers.parse("2048,1x3,7") == (2048, 1, 1, 1, 7)
    problem = AttentionProblem(seqlen_q=(2048, 1, 1, 1), window=(-1, 0), causal=True)
    assert problem.flags == ["attention", "--seqlen-q=2048,1x3", "--causal", "--window=-1,0"]


def test_an_empty_value_is_read_back_but_a_missing_one_is_refused():
    problem = BackwardProblem(bias="bf16", bias_axes="")
    assert read_problem(problem.flags) == problem
    with pytest.raises(InputError, match="--bias-axes needs a value"):
        read_problem(["attention_backward", "--bias=bf16", "--bias-axes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--heads=3 --kv-heads=2", "--heads 3 is not a multiple of --kv-heads 2"),
        ("--heads=1 --kv-heads=2", "--heads 1 is not a multiple of --kv-heads 2"),
        ("--window=3", "--window takes two numbers"),
        ("--dropout-p=inf", "it must be from 0 to 1"),
    ],
)
def test_a_backward_problem_is_refused_before_the_reference_makes_its_inputs(flags, message):
    with pytest.raises(InputError, match=message):
        arguments(read_problem(["attention_backward", *flags.split()]), find_arch("gfx942"))


def test_an_fp8_result_counts_one_byte_for_each_element():
    problem = AttentionProblem(heads=2, seqlen_q=3, head_dim=64)
    assert bytes_moved(problem) - bytes_moved(replace(problem, out_scale=1.0)) == 2 * 3 * 64


def test_keys_before_every_window_do_not_count_as_read():
    windowed = AttentionProblem(seqlen_q=2, seqlen_k=4096, window=(127, 0))
    assert bytes_moved(windowed) == bytes_moved(replace(windowed, seqlen_k=129, window=None))
