import json

import pytest
from click.testing import CliRunner

from hipkiln.cli import main
from hipkiln.integrations.model_config import calls_of
from hipkiln.integrations.shipped import default_instances
from hipkiln.matrix import select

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
        (VIT, {("bf16", 64, 64)}, set()),
        (MULTIMODAL, {("fp16", 256, 256), ("fp16", 72, 72)}, {("fp16", 256, 256)}),
        (LATENT, {("bf16", 192, 128)}, {("bf16", 192, 128), ("bf16", 576, 512)}),
    ],
)
def test_the_calls_of_a_model(file, config, prefill, decode):
    file.write_text(json.dumps(config))
    found = {True: set(), False: set()}
    for _, call in calls_of(file):
        found[call.seqlen_q[0] == 1].add((call.dtype, call.head_dim, call.head_dim_v))
    assert found == {False: prefill, True: decode}


def test_a_matrix_holds_instances_of_default_and_few(file):
    file.write_text(json.dumps(LLAMA))
    init("--model", ".", "--arch", "gfx942", "--arch", "sm_90")
    for arch in ("gfx942", "sm_90"):
        instances = select(None, arches=[arch]).instances
        assert set(instances) <= set(default_instances(arch).values())
        assert {(i.axes["dtype"], i.axes["head_dim"]) for i in instances} == {("bf16", 128)}
        kinds = sorted((i.axes["pipeline"] == "split_kv", i.axes["scores"]) for i in instances)
        assert kinds == [(False, "general"), (False, "plain"), (True, "general")]


def test_softcap_leaves_no_plain_instance_and_fp8_weights_add_gemm(file):
    quantization = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    config = LLAMA | {"attn_logit_softcapping": 50.0, "quantization_config": quantization}
    file.write_text(json.dumps(config))
    init("--model", "config.json", "--arch", "gfx950")
    instances = select(None).instances
    assert [i.axes["scores"] for i in instances if i.op == "attention"] == ["general"] * 2
    assert {i.axes["scales"] for i in instances if i.op == "gemm_fp8"} == {"block"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read config.json"),
        ("{", "not a model's config.json"),
        ("[]", "no JSON object"),
        ('{"hidden_size": 64}', "describes no attention"),
        ('{"num_heads": [3, 6]}', "num_heads must be one whole number"),
        ('{"num_heads": 3}', "none of head_dim"),
        ('{"num_heads": 3, "head_dim": 1024}', "cannot serve this model's prefill on gfx942"),
    ],
)
def test_a_bad_config_writes_nothing(file, text, message):
    if text:
        file.write_text(text)
    assert message in init("--model", "config.json", "--arch", "gfx942", status=2).stderr
    assert not file.with_name("instances.yaml").exists()
