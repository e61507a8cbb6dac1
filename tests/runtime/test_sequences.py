"""The contents of index tensors on the host are checked before each run."""

import numpy as np
import pytest

from hipkiln import InputError

DENSE = {"q": (2, 3, 1, 64), "k": (2, 20, 1, 64)}
PACKED = {"q": (10, 1, 64), "k": (20, 1, 64), "cu_seqlens_q": [0, 4, 9], "cu_seqlens_k": [2, 2, 20]}
PAGED = {"q": (2, 3, 1, 64), "k": (6, 8, 1, 64), "seqlens_k": [24, 9]}
PAGED |= {"block_table": [[0, 1, 2], [5, 4, 3]]}
MIXED = PAGED | {"q": (10, 1, 64), "cu_seqlens_q": [0, 4, 5]}


def plan(library, q, k, **keywords):
    for name, value in keywords.items():
        if isinstance(value, list):
            keywords[name] = np.array(value, np.int32).repeat(2, axis=-1)[..., ::2]
    q, k = np.zeros(q, np.float16), np.zeros(k, np.float16)
    return library.plan_attention(q, k, k, **keywords)


@pytest.mark.parametrize(
    "call",
    [
        DENSE | {"seqlens_k": [0, 20], "max_seqlen_k": 20},
        PACKED | {"max_seqlen_q": 5, "max_seqlen_k": 18},
        PACKED | {"cu_seqlens_q": [0], "cu_seqlens_k": [0]},
        PACKED | {"seqlens_k": [0, 17], "max_seqlen_k": 17},
        PAGED,
        PAGED | {"block_table": [[0, 1, 2], [5, 4, -1]]},
        PAGED | {"block_table": [[0, 1, 2], [5, 99, 99]], "seqlens_k": [24, 8]},
        PAGED | {"block_table": [[-1, 1, 2], [5, 4, 3]], "window": (13, 0)},
        MIXED | {"block_table": [[0, 1, 2], [-1, 4, 3]], "window": (0, 0)},
        MIXED | {"block_table": [[0, 1, 2], [-1, -1, -1]], "cu_seqlens_q": [0, 4, 4]},
    ],
)
def test_accepted(permissive, call):
    assert plan(permissive, **call).run().shape == call["q"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (PACKED | {"cu_seqlens_q": [-1, 4, 9]}, r"cu_seqlens_q\[0\] is -1"),
        (PACKED | {"cu_seqlens_q": [0, 5, 4]}, r"cu_seqlens_q is out of order: \[1\] is 5, then 4"),
        (PACKED | {"cu_seqlens_k": [0, 2**31 - 1, -(2**31)]}, "cu_seqlens_k is out of order"),
        (PACKED | {"cu_seqlens_q": [0, 4, 11]}, "cu_seqlens_q ends at 11, .* only 10 tokens"),
        (PACKED | {"cu_seqlens_k": [0, 4, 21]}, "cu_seqlens_k ends at 21, .* only 20 tokens"),
        (PACKED | {"max_seqlen_q": 4}, "sequence 1 has length 5, but max_seqlen_q is 4"),
        (PACKED | {"max_seqlen_k": 17}, "sequence 1 has length 18, but max_seqlen_k is 17"),
        (PACKED | {"seqlens_k": [1, 5]}, r"seqlens_k\[0\] is 1; it must be from 0 to 0"),
        (DENSE | {"seqlens_k": [3, 21]}, r"seqlens_k\[1\] is 21; .* to 20"),
        (DENSE | {"seqlens_k": [-1, 3]}, r"seqlens_k\[0\] is -1"),
        (PAGED | {"seqlens_k": [25, 9]}, r"seqlens_k\[0\] is 25; .* to 24"),
        (PAGED | {"max_seqlen_k": 23}, "max_seqlen_k is 23"),
        (PAGED | {"block_table": [[0, 1, 6], [5, 4, 3]]}, r"block_table\[0, 2\] is 6, .* 6 pages"),
        (PAGED | {"block_table": [[0, 1, 2], [5, -1, 3]]}, r"block_table\[1, 1\] is -1"),
        (PAGED | {"block_table": [[-1, 1, 2], [5, 4, 3]], "window": (14, 0)}, r"\[0, 0\] is -1"),
        (PAGED | {"block_table": [[-1, 1, 2]] * 2, "window": (2**63 - 1, 0)}, r"\[0, 0\] is -1"),
        (MIXED | {"block_table": [[0, 1, 2], [-1, 4, 3]], "window": (1, 0)}, r"\[1, 0\] is -1"),
    ],
)
def test_refused(permissive, call, message):
    with pytest.raises(InputError, match=message):
        plan(permissive, **call).run()


def test_each_run_checks_what_the_tensors_hold_then(permissive):
    lengths = np.array([99, 99], np.int32)
    planned = plan(permissive, **DENSE, seqlens_k=lengths)
    lengths[:] = 20
    planned.run()
    lengths[1] = 21
    with pytest.raises(InputError, match="is 21"):
        planned.run()


@pytest.mark.parametrize("base", [DENSE | {"seqlens_k": [3, 3]}, PACKED, PAGED, MIXED])
@pytest.mark.parametrize("name", ["cu_seqlens_q", "cu_seqlens_k", "seqlens_k", "block_table"])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (7, 2), (2, 1, 1)])
def test_misshapen_index_tensors_never_reach_these_checks(lib, base, name, shape):
    with pytest.raises(InputError):
        plan(lib, **base | {name: np.zeros(shape, np.int32)})
