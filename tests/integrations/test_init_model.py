import json

import pytest
from click.testing import CliRunner

from hipkiln.arches import ARCHES
from hipkiln.cli import main
from hipkiln.integrations.model_config import calls_of
from hipkiln.integrations.shipped import default_instances
from hipkiln.matrix import select
from hipkiln.tools.explain import dispatcher_for, explain

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "torch_dtype": "bfloat16",
}
VIT = {
    "architectures": ["ViTForImageClassification"],
    "hidden_size": 768,
    "num_attention_heads": 12,
}
MULTIMODAL = {
    "architectures": ["Gemma3ForConditionalGeneration"],
    "dtype": "float16",
    "text_config": {"hidden_size": 2560, "num_attention_heads": 8, "head_dim": 256},
    "vision_config": {"hidden_size": 1152, "num_attention_heads": 16},
}
LATENT = LLAMA | {
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "kv_lora_rank": 512,
}
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
GPT2 = {"architectures": ["GPT2LMHeadModel"], "n_embd": 768, "n_head": 12}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "config.json"


def init(*arguments, status=0):
    result = CliRunner().invoke(main, ["init", *arguments])
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    ("config", "prefill", "decode"),
    [
        (LLAMA, {("bf16", 128, 128)}, {("bf16", 128, 128)}),
        (GPT2, {("bf16", 64, 64)}, {("bf16", 64, 64)}),
        (
            {"encoder": VIT, "decoder": LLAMA},
            {("bf16", 64, 64), ("bf16", 128, 128)},
            {("bf16", 128, 128)},
        ),
        (
            GPT2 | {"per_layer_config": {"05": {"head_dim": 512}}},
            *[{("bf16", 64, 64), ("bf16", 512, 512)}] * 2,
        ),
        (VIT, {("bf16", 64, 64)}, set()),
        (MULTIMODAL, {("fp16", 256, 256), ("fp16", 72, 72)}, {("fp16", 256, 256)}),
        (LATENT, {("bf16", 192, 128)}, {("bf16", 192, 128), ("bf16", 576, 512)}),
    ],
)
def test_the_calls_of_a_model(file, config, prefill, decode):
    file.write_text(json.dumps(config))
    found = {True: set(), False: set()}
    for _, call, _ in calls_of(file):
        found[call.seqlen_q[0] == 1].add((call.dtype, call.head_dim, call.head_dim_v))
    assert found == {False: prefill, True: decode}


@pytest.mark.parametrize(
    ("config", "arches", "count"),
    [
        (LLAMA, ["gfx942", "sm_90"], 1),
        (MULTIMODAL, ["gfx1151"], 1),
        (LATENT | {"quantization_config": BLOCK_FP8}, ["gfx950"], 2),
    ],
)
def test_the_instances_suffice_and_each_is_needed(file, config, arches, count):
    file.write_text(json.dumps(config))
    init("--model", ".", *(f"--arch={arch}" for arch in arches))
    instances = select(None).instances
    dispatcher = dispatcher_for(instances, file.parent / "planner")
    for arch in arches:
        servers = []
        for _, problem, optional in calls_of(file):
            verdicts = explain(dispatcher, problem, ARCHES[arch]).verdicts
            if not optional:
                servers.append([v.instance for v in verdicts if v.chosen or "would" in v.reason])
        assert all(len(names) == 1 for names in servers)
        own = {each.name for each in instances if each.arch.name == arch}
        assert {name for [name] in servers} == own and len(own) == count


def test_uncommented_it_also_has_what_default_would_pick(file):
    file.write_text(json.dumps(LLAMA | {"head_dim": 96, "quantization_config": BLOCK_FP8}))
    init("--model", "config.json", "--arch=gfx942", "--arch=gfx1100")
    fewest = set(select(None).instances)
    assert sorted((i.op, i.arch.name, i.axes.get("head_dim")) for i in fewest) == [
        ("attention", "gfx1100", 96),
        ("attention", "gfx942", 96),
        ("gemm_fp8", "gfx942", None),  # gfx1100 has no FP8.
    ]
    matrix = file.with_name("instances.yaml")
    matrix.write_text(matrix.read_text().replace("# - {", "- {"))
    for arch in ("gfx942", "gfx1100"):
        added = set(select(None, arches=[arch]).instances) - fewest
        assert added <= set(default_instances(arch).values())
        attention = [i.axes for i in added if i.op == "attention"]
        kinds = {(axes["pipeline"] == "split_kv", axes["scores"]) for axes in attention}
        assert kinds == {(False, "plain"), (False, "general"), (True, "general")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read config.json"),
        ("{", "not a config.json that hipkiln understands"),
        ("[]", "no JSON object"),
        ('{"hidden_size": 64}', "describes no attention"),
        ('{"num_heads": [3, 6]}', "num_heads must be one whole number"),
        ('{"num_heads": 3}', "none of head_dim"),
        ('{"num_heads": 3, "head_dim": 1024}', "cannot serve this model's attention on gfx942"),
    ],
)
def test_a_bad_config_writes_nothing(file, text, message):
    if text:
        file.write_text(text)
    assert message in init("--model", "config.json", "--arch", "gfx942", status=2).stderr
    assert not file.with_name("instances.yaml").exists()
