"""hipkiln as the flash back end of torch's own attention."""

from functools import partial
from importlib import import_module

import pytest

from integrations.helpers import framework, ints, normal

torch = framework("torch")
import_module("hipkiln.torch")
backend = import_module("hipkiln.integrations.flash_backend")
plain = import_module("integrations.gradients")
attention = torch.nn.attention

pytestmark = pytest.mark.skipif(
    not hasattr(attention, "register_flash_attention_impl"), reason="needs a newer torch"
)


@pytest.fixture
def activated(device):
    """On the CPU, torch gives no calls to these ops, but they can be called directly."""
    if device == "cuda":
        attention.activate_flash_attention_impl("hipkiln")
        yield device
        attention.restore_flash_attention_impl()
    else:
        activation = backend.Activation("CPU")
        yield device
        activation.remove()


def test_importing_registers_but_does_not_activate():
    assert "hipkiln" in attention.list_flash_attention_impls()
    assert attention.current_flash_attention_impl() is None


def test_atens_flash_op_and_its_autograd_run_our_kernels(activated, library_calls):
    def flash(q, k, v):
        op = torch.ops.aten._scaled_dot_product_flash_attention
        out = op(q, k, v, 0.5, True)[0]
        assert out.stride() == q.stride()
        return out

    q, k = normal(activated, (1, 2, 40, 64), (1, 2, 64, 64))
    inputs = q, k, torch.eye(64).repeat(1, 2, 1, 1).to(q)
    found = plain.results_and_gradients(flash, inputs)
    assert [op for op, _ in library_calls] == ["attention", "attention_backward"]
    kept = found[0] != 0  # The result is the weights.
    assert 0.45 < kept[..., :24].float().mean() < 0.55

    def expected(*inputs):
        heads_last = (x.transpose(1, 2) for x in inputs)
        return plain.textbook(*heads_last, causal=True, kept=2 * kept)[0].transpose(1, 2)

    plain.assert_close_to(expected, inputs, found)


def test_atens_op_for_packed_sequences(activated, library_calls):
    starts = ints(activated, [0, 7, 30])

    def flash(q, k, v):
        arguments = starts, starts, 23, 23, 0.0, False, False
        window = {"window_size_left": 5, "window_size_right": 1}
        return torch.ops.aten._flash_attention_forward(q, k, v, *arguments, **window)[0]

    expected = partial(plain.one_by_one, starts_q=starts, starts_k=starts, window=(5, 1))
    plain.assert_gradients(flash, expected, *normal(activated, *[(30, 2, 64)] * 3))
    assert [op for op, _ in library_calls] == ["attention", "attention_backward"]


@pytest.mark.gpu
@pytest.mark.parametrize("is_compiled", [False, True])
def test_torchs_own_function_runs_ours_only_while_it_is_active(gpu, library_calls, is_compiled):
    def flash(*inputs):
        with attention.sdpa_kernel(attention.SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(
                *inputs, is_causal=True, enable_gqa=True
            )

    inputs = normal(gpu, (2, 4, 100, 59), *[(2, 2, 100, 59)] * 2)
    expected = partial(plain.torchs_sdpa, is_causal=True, enable_gqa=True)
    attention.activate_flash_attention_impl("hipkiln")
    try:
        function = torch.compile(flash, fullgraph=True) if is_compiled else flash
        plain.assert_gradients(function, expected, *inputs)
    finally:
        attention.restore_flash_attention_impl()
    plain.assert_gradients(flash, expected, *inputs)
    assert [op for op, _ in library_calls] == ["attention", "attention_backward"]
