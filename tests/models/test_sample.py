"""A seeded sample of what `make models` checks."""

import random
from importlib import import_module

import pytest

from integrations.helpers import framework

framework("torch"), framework("transformers")
compare, sweep = import_module("models.compare"), import_module("models.sweep")

pytestmark = [pytest.mark.xdist_group("models"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module", autouse=True)
def library(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in sweep.build_library(tmp_path_factory.mktemp("models")).items():
            patch.setenv(name, value)
        yield


def test_a_sample_of_all_types():
    verdicts = {kind: compare.judge(kind) for kind in random.Random(0).sample(sweep.KINDS, 16)}
    assert {k: each.detail for k, each in verdicts.items() if each.outcome == compare.WRONG} == {}
    assert sum(each.outcome == compare.RIGHT for each in verdicts.values()) >= 6


@pytest.mark.parametrize(
    "kind",
    [
        "clap_text_model",  # An encoder with no `is_causal`.
        "phi4_multimodal_vision",  # An encoder whose `is_causal` is true.
        "pegasus_x",  # A decoder that only its mask makes causal.
        "granite_speech",  # Queries of batch 1, and a part that computes attention itself.
        "git",  # Layers that are looked up in a table.
        "idefics",  # Cross attention, by a mask that the model makes itself.
        "qwen2_5_omni_dit",  # A boolean mask, and no eager attention.
    ],
)
def test_types_with_unusual_ways(kind):
    assert compare.judge(kind)[:2] == (compare.RIGHT, "")


def test_the_comparison_notices_padding_that_is_ignored(monkeypatch):
    lazy_mask = import_module("hipkiln.integrations.transformers.lazy_mask")
    right = lazy_mask.visibility_of_band
    monkeypatch.setattr(lazy_mask, "visibility_of_band", lambda *given: right(*given[:-1], None))
    assert compare.judge("llama").outcome == compare.WRONG
