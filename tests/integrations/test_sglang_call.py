"""The call that the manual shows for SGLang computes each request's attention."""

from pathlib import Path

from integrations.helpers import assert_right, framework
from manual.page import blocks

torch = framework("torch")

PAGE = Path(__file__).parents[2] / "docs/serving.md"


def test_the_manuals_call(emulator):
    [block] = [each for each in blocks(PAGE) if "req_to_token" in each.text]
    exec(block.text, names := {})
    queries, results = (names[each].split([20, 1]) for each in ("q", "out"))
    for q, out, request, length in zip(queries, results, [2, 0], [40, 9], strict=True):
        slots = names["req_to_token"][request, :length]
        k, v = names["k_buffer"][slots], names["v_buffer"][slots]
        assert_right(out[None], q[None], k[None], v[None], causal=True)
