"""The calls that the manual shows for SGLang compute each request's attention."""

from pathlib import Path

from integrations.helpers import assert_right, framework
from manual.page import blocks

torch = framework("torch")

PAGE = Path(__file__).parents[2] / "docs/serving.md"


def test_the_manuals_calls(emulator):
    exec("\n".join(each.text for each in blocks(PAGE) if "k_buffer" in each.text), names := {})
    queries, results = (names[each].split([20, 1]) for each in ("q", "out"))
    for q, out, request, length in zip(queries, results, [2, 0], [40, 9], strict=True):
        slots = names["req_to_token"][request, :length]
        k, v = names["k_buffer"][slots], names["v_buffer"][slots]
        assert_right(out[None], q[None], k[None], v[None], causal=True)

    for row, (request, length) in enumerate([(2, 40), (0, 9)]):
        slots = names["req_to_token"][request, :length]
        k, v = (names[each][None, slots] for each in ("k_buffer", "v_buffer"))
        bias = torch.nn.functional.pad(names["tree"].log(), (length - 3, 0))
        drafts = names["q"][None, 3 * row : 3 * row + 3]
        assert_right(names["verified"][None, row], drafts, k, v, bias=bias)
        chosen = [key for key in names["topk_indices"][row].tolist() if key >= 0]
        query = names["q"][None, None, row]
        assert_right(names["sparse"][None, row], query, k[:, chosen], v[:, chosen])
