"""Dropout's mask is Philox's, and looks random."""

import numpy as np
import pytest

from backward.helpers import mask_of
from hipkiln.ops.attention import dropout

STATE = np.array([-5, 2**40 + 3])


@pytest.mark.parametrize(
    ("word", "answer"),
    [
        (0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (2**32 - 1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_philox_gives_its_published_answers(word, answer):
    """From the file of known answers in Random123."""
    assert dropout._philox([np.uint64(word)] * 4, [np.uint64(word)] * 2) == answer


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
