"""The float64 references, against torch's autograd and against what dropout promises."""

import numpy as np
import pytest

from hipkiln.arches import ARCHES
from hipkiln.ops.attention import dropout, reference
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.ops.attention_backward.reference import Backward
from hipkiln.ops.attention_backward.trial import judge
from hipkiln.tools.trial import arguments

torch = pytest.importorskip("torch")

STATE = np.array([-5, 2**40 + 3])


def mask_of(state, p, shape):
    b, h, i, j = np.ix_(*map(np.arange, shape))
    return dropout.kept(dropout.row_words(*state, b, h, i), j, dropout.threshold(p))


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


def test_philox_gives_its_published_answers():
    """From the file of known answers in Random123."""
    zeros, ones = np.uint64(0), np.uint64(2**32 - 1)
    assert dropout._philox([zeros] * 4, [zeros] * 2) == [
        0x6627E8D5,
        0xE169C58D,
        0xBC57AC4C,
        0x9B00DBD8,
    ]
    assert dropout._philox([ones] * 4, [ones] * 2) == [
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    ]


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5])
def test_the_mask_looks_independent_along_every_axis_and_between_states(p):
    def standardised(state):
        return (mask_of(state, p, (2, 3, 256, 1024)) - (1 - p)) / np.sqrt(p * (1 - p))

    z = standardised(STATE)
    others = [np.roll(z, lag, axis) for axis in range(4) for lag in (1, 7)]
    others += [standardised(STATE + step) for step in ([1, 0], [0, 1], [0, 4], [0, 2**32])]
    assert max(abs((z * other).sum()) for other in [1, *others]) < 4.5 * np.sqrt(z.size)
    assert (z.sum(-1).var() / 1024, z.sum(-2).var() / 256) == pytest.approx((1, 1), abs=0.15)


def test_no_row_of_the_mask_resembles_itself():
    z = 2.0 * mask_of(STATE, 0.5, (1, 1, 1024, 2048))[0, 0] - 1
    spectrum = abs(np.fft.rfft(z)) ** 2
    assert abs(np.fft.irfft(spectrum)[:, 1:1024]).max() < 6.5 * np.sqrt(2048)
