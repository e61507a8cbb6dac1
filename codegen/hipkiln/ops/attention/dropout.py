"""Dropout's mask, as docs/training.md defines it. attention/dropout.h computes the same."""

from typing import Any

import numpy as np

_WORD = 2**32 - 1


def _philox(counter: list[Any], key: list[Any]) -> list[Any]:
    """Philox4x32-10, of Salmon, Moraes, Dror and Shaw, on uint64 arrays that hold 32 bits each."""
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [
            (second >> 32) ^ counter[1] ^ key[0],
            second & _WORD,
            (first >> 32) ^ counter[3] ^ key[1],
            first & _WORD,
        ]
        key = [(key[0] + 0x9E3779B9) & _WORD, (key[1] + 0xBB67AE85) & _WORD]
    return counter


def row_words(seed: int, offset: int, sequence: Any, head: Any, query: Any) -> tuple[Any, Any]:
    """The stride and the start of each row's counter, as int64. The indices broadcast."""

    def halves(value: int) -> list[Any]:
        return [np.uint64(int(value) >> shift & _WORD) for shift in (0, 32)]

    sequence, head, query = (np.asarray(each, np.uint64) for each in (sequence, head, query))
    of_head = _philox([*halves(offset), sequence, head], halves(seed))
    stride, start, *_ = _philox([query, np.uint64(0), *of_head[2:]], of_head[:2])
    return (stride | 1).astype(np.int64), start.astype(np.int64)


def threshold(p: float) -> int:
    return min(int(float(np.float32(p)) * 2**32), _WORD)


def kept(words: tuple[Any, Any], key: Any, threshold: int) -> Any:
    """Whether each weight stays. The arguments may be int64 tensors of NumPy or of torch."""
    stride, start = words
    bits = (stride * key + start) & _WORD
    bits = (bits ^ bits >> 16) * 0x7FEB352D & _WORD
    bits = (bits ^ bits >> 15) * 0x346CA68B & _WORD
    return bits > threshold
