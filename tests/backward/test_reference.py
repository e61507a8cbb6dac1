"""The float64 references, against torch's autograd, and the judge against wrong gradients."""

import numpy as np
import pytest

from backward.helpers import mask_of
from hipkiln.arches import ARCHES
from hipkiln.ops.attention import reference
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.attention_backward.reference import Backward
from hipkiln.ops.attention_backward.trial import judge
from hipkiln.tools.trial import arguments

torch = pytest.importorskip("torch")

STATE = np.array([-5, 2**40 + 3])


@pytest.mark.parametrize("bias_shape", [(2, 4, 5, 9), (4, 1, 9), (2, 1, 5, 1)])
def test_gradients_are_those_of_autograd(bias_shape):
    shapes = {"q": (2, 5, 4, 8), "k": (2, 9, 2, 8), "v": (2, 9, 2, 16)}
    shapes |= {"bias": bias_shape, "sinks": (4,), "dout": (2, 5, 4, 16), "dlse": (2, 4, 5)}
    random = np.random.default_rng(0)
    given = {name: random.standard_normal(shape) for name, shape in shapes.items()}
    q, k, v, bias, sinks, dout, dlse = (torch.tensor(x, requires_grad=True) for x in given.values())
    slopes = random.uniform(0, 0.3, 4)

    scores = torch.einsum("bqhd,bkhd->bhqk", q, k.repeat_interleave(2, 2)) * -0.4
    distance = torch.arange(4, 9)[:, None] - torch.arange(9)
    scores = (
        1.5 * torch.tanh(scores / 1.5) + bias - torch.tensor(slopes)[:, None, None] * abs(distance)
    )
    scores = scores.masked_fill((distance > 3) | (distance < -1), -torch.inf)
    scores = torch.cat([scores, sinks[:, None, None].expand(2, 4, 5, 1)], -1)
    weights = scores.softmax(-1)[..., :-1] * torch.tensor(mask_of(STATE, 0.25, (2, 4, 5, 9))) / 0.75
    out, lse = (
        torch.einsum("bhqk,bkhd->bqhd", weights, v.repeat_interleave(2, 2)),
        scores.logsumexp(-1),
    )
    expected = torch.autograd.grad((out, lse), (q, k, v, bias, sinks), (dout, dlse))

    given |= {"scale": -0.4, "softcap": 1.5, "alibi_slopes": slopes, "window": (3, 1)}
    given |= {"dropout_p": 0.25, "rng_state": STATE}
    own_out, own_lse = reference.attention(
        **{n: x for n, x in given.items() if n[:2] not in ("do", "dl")}
    )
    assert own_out == pytest.approx(out.detach().numpy(), abs=1e-12)
    found = Backward(**given, out=own_out, lse=own_lse, bias_grad=True).gradients()
    for own, theirs in zip(found, expected, strict=True):
        assert own == pytest.approx(theirs.numpy(), abs=1e-12)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("wrong", range(3))
def test_the_judge_notices_a_tenth_too_much(wrong, sampled):
    problem = BackwardProblem(heads=2, seqlen_q=(40, 70), head_dim=32, causal=True)
    given = arguments(problem, ARCHES["gfx942"])
    inputs = {
        n: x for n, x in given.items() if n not in ("dq", "dk", "dv", "deterministic", "instance")
    }
    exact = Backward(**inputs).gradients()
    result = [
        (x * (1.1 if i == wrong else 1)).astype(given["q"].dtype) for i, x in enumerate(exact[:3])
    ]
    verdicts = [each.passed for each in judge(given, (*result, None, None), sampled)]
    assert verdicts == [i != wrong for i in range(3)]
