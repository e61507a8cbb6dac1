import json
import sys
from dataclasses import replace

import pytest

from hipkiln.arches import ARCHES
from hipkiln.integrations.model_config import read_model
from hipkiln.matrix import select
from hipkiln.matrix.shipped import default_instances
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention_backward.problem import BackwardProblem
from hipkiln.tools.explain import dispatcher_for, explain
from integrations.helpers import framework
from support.commands import invoke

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
# What matters here of the configs of gpt-oss-20b, DeepSeek-V3 and DeepSeek-V4.
GPT_OSS = {
    "architectures": ["GptOssForCausalLM"],
    "hidden_size": 2880,
    "head_dim": 64,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]},
}
FP8_EXPERTS = {"n_routed_experts": 256, "num_experts_per_tok": 8, "quantization_config": BLOCK_FP8}
FP4_EXPERTS = FP8_EXPERTS | {"expert_dtype": "fp4"}
GPT2 = {"architectures": ["GPT2LMHeadModel"], "n_embd": 768, "n_head": 12}
FLOAT8 = {"type": "float", "num_bits": 8}
MODELOPT = {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_scheme": FLOAT8}
E4M3 = {"dtype": "fp8_e4m3", "qscheme": "per_tensor", "group_size": None}


def quark(weight, **others):
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}, **others}


def compressed(*weights, **others):
    groups = {f"group_{i}": {"weights": each} for i, each in enumerate(weights)}
    return {"quant_method": "compressed-tensors", "config_groups": groups, **others}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "config.json"


def init(*arguments, status=0):
    return invoke("init", *arguments, status=status)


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
    for _, call, _ in read_model(file).calls:
        found[call.seqlen_q[0] == 1].add((call.dtype, call.head_dim, call.head_dim_v))
    assert found == {False: prefill, True: decode}


@pytest.mark.parametrize(
    ("config", "arches", "count"),
    [
        (LLAMA, ["gfx942", "sm_90"], 2),
        (MULTIMODAL, ["gfx1151"], 2),
        (LATENT | {"quantization_config": BLOCK_FP8}, ["gfx950"], 4),
        (LATENT | {"quantization_config": MODELOPT, "index_topk": 64}, ["gfx942", "gfx1201"], 7),
        (GPT_OSS, ["gfx1100", "gfx950"], 3),
        (LATENT | FP8_EXPERTS, ["gfx942"], 5),
    ],
)
def test_the_instances_suffice_and_each_is_used(file, config, arches, count):
    file.write_text(json.dumps(config))
    init("--model", ".", *(f"--arch={arch}" for arch in arches))
    instances = select(None).instances
    both = select(None, ["default", "training"]).instances
    dispatcher = dispatcher_for(both, file.parent / "planner")
    prompt = read_model(file).calls[0].problem
    sparse = [call.problem for call in read_model(file).calls if "sparse" in call.purpose]
    trained = {name: getattr(prompt, name) for name in ("dtype", "head_dim", "head_dim_v")}
    trained |= {"bias": "bf16", "dropout_p": 0.1, "mask": "keys:64"}
    for arch in arches:
        used = set()
        for call in read_model(file).calls:
            verdicts = explain(dispatcher, call.problem, ARCHES[arch]).verdicts
            [name] = [each.instance for each in verdicts if each.chosen]
            assert "prefill" not in call.purpose or "d576" not in name
            used.add(name)
        own = {each.name for each in instances if each.arch.name == arch}
        assert used == own and len(own) == count
        prompts = [replace(each, seqlen_q=prompt.seqlen_q, seqlen_k=None) for each in sparse]
        for problem in (AttentionProblem(**trained), BackwardProblem(**trained), *prompts):
            assert explain(dispatcher, problem, ARCHES[arch]).planned


def test_uncommented_it_also_has_what_default_would_pick(file):
    file.write_text(json.dumps(LLAMA | {"head_dim": 96, "quantization_config": BLOCK_FP8}))
    init("--model", "config.json", "--arch=gfx942", "--arch=gfx1100")
    fewest = set(select(None).instances)
    assert sorted((i.op, i.arch.name, i.axes.get("head_dim")) for i in fewest) == [
        *[("attention", "gfx1100", 96)] * 2,
        *[("attention", "gfx942", 96)] * 2,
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
    ("quantization", "entries", "warning"),
    [
        (quark(E4M3), "row", None),
        (quark(E4M3 | {"qscheme": "per_block", "block_size": [128, 128]}), "block", None),
        (
            quark(
                E4M3,
                export={"kv_cache_group": ["*k_proj", "*v_proj"]},
                layer_quant_config={"*k_proj": {"weight": E4M3, "output_tensors": E4M3}},
            ),
            "row cache",
            None,
        ),
        (
            quark({"dtype": "fp4", "group_size": 32}, layer_quant_config={"*": {"weight": E4M3}}),
            "row",
            'weights of "fp4"',
        ),
        (quark([E4M3, {"dtype": "int4"}]), "", '"fp8_e4m3" and then "int4"'),
        (quark(E4M3 | {"qscheme": "per_group", "group_size": 32}), "", "each 32 values"),
        (MODELOPT, "row cache", None),
        (MODELOPT | {"quant_algo": "fp8_pb_wo", "kv_cache_scheme": "NVFP4"}, "block", "KV cache"),
        (MODELOPT | {"quant_algo": "MXFP8"}, "cache fp8", None),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "NVFP4"}},
            },
            "row",
            '"NVFP4"',
        ),
        (compressed(kv_cache_scheme=FLOAT8), "cache", None),
        (
            compressed(FLOAT8, FLOAT8 | {"strategy": "block", "block_structure": "128x128"}),
            "row block",
            None,
        ),
        (compressed(FLOAT8 | {"strategy": "block", "block_structure": [64, 64]}), "", "[64, 64]"),
        (compressed(FLOAT8 | {"strategy": "group", "group_size": 32}), "", "MX"),
        (compressed({"type": "int", "num_bits": 8}), "", '"int8"'),
        ({"quant_method": "fp8", "kv_cache_scheme": "static"}, "row cache", None),
        (BLOCK_FP8 | {"weight_block_size": [64, 64]}, "", "scale blocks of [64, 64]"),
        (BLOCK_FP8 | {"expert_dtype": "fp4"}, "block fp4", None),
        (BLOCK_FP8 | {"expert_dtype": "int4"}, "block", 'experts\' weights of "int4"'),
        ({"quant_method": "mxfp4"}, "fp4", None),
        ({"quant_method": "awq"}, "", '"awq"'),
        (quark({"dtype": "fp4", "group_size": 32, "scale_format": "e8m0"}), "fp4", None),
        (compressed({"type": "float", "num_bits": 4, "group_size": 32}), "fp4", None),
        (compressed({"type": "float", "num_bits": 4, "group_size": 16}), "", '"float4"'),
        (compressed(FLOAT8 | {"group_size": 32, "scale_dtype": "torch.uint8"}), "fp8", None),
    ],
)
def test_quantization_gives_entries_or_a_warning(file, quantization, entries, warning):
    file.write_text(json.dumps(LLAMA | {"quantization_config": quantization}))
    model = read_model(file)
    problems = [call.problem for call in model.calls]
    found = {getattr(each, name, None) for each in problems for name in ("scales", "b_dtype")}
    found |= {"cache" for each in problems if getattr(each, "kv_dtype", None)}
    assert found - {None} == set(entries.split())
    assert [warning in part for part in model.unserved] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("config", "entries"),
    [
        (GPT_OSS, ["{op: gemm_mx, dtype: bf16, b_dtype: fp4}"]),
        (
            LLAMA | FP8_EXPERTS,
            ["{op: gemm_fp8, scales: block}", "{op: gemm_fp8, scales: block, groups: with}"],
        ),
        (
            LLAMA | FP4_EXPERTS | {"num_experts_per_tok": [6, 8]},
            ["{op: gemm_fp8, scales: block}", "{op: gemm_mx, dtype: bf16, b_dtype: fp4}"],
        ),
    ],
)
def test_experts_get_their_own_entries(file, config, entries):
    file.write_text(json.dumps(config))
    assert init("--model", ".", "--arch=gfx942").stderr == ""
    lines = file.with_name("instances.yaml").read_text().splitlines()
    assert [line[6:] for line in lines if line.startswith("    - {op: gemm")] == entries


def test_modelopt_s_own_file_and_the_warnings(file):
    file.write_text(json.dumps(LATENT | {"index_topk": 2048}))
    settings = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    file.with_name("hf_quant_config.json").write_text(json.dumps(settings))
    warnings = init("--model", ".", "--arch=gfx942", "--arch=gfx1100").stderr
    instances = select(None).instances
    assert any(each.axes.get("kv_dtype") == "fp8" for each in instances)
    assert {each.axes["scales"] for each in instances if each.op == "gemm_fp8"} == {"row"}
    assert "sparse attention" in warnings and "index_topk" in warnings
    for part in ("an FP8 KV cache", "FP8 weights"):
        assert f"{part}, and there is no FP8 on gfx1100" in warnings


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


# As published: the head dim is 256, and not the width divided by the heads.
GEMMA_3_12B = {
    "model_type": "gemma3",
    "text_config": {"model_type": "gemma3_text", "hidden_size": 3840, "num_attention_heads": 16},
    "vision_config": {"hidden_size": 1152, "num_attention_heads": 16},
}
LLAVA = {
    "model_type": "llava",
    "text_config": {"model_type": "llama", "vocab_size": 32064},
    "vision_config": {"hidden_size": 1024, "num_attention_heads": 16},
}


@pytest.mark.parametrize(("config", "head_dims"), [(GEMMA_3_12B, {256, 72}), (LLAVA, {128, 64})])
def test_a_part_has_the_defaults_of_its_type(file, monkeypatch, config, head_dims):
    framework("transformers")
    file.write_text(json.dumps(config))
    assert {call.problem.head_dim for call in read_model(file).calls} == head_dims
    assert "warning" not in init("--model", str(file), "--arch=gfx942").output

    monkeypatch.setitem(sys.modules, "transformers", None)
    printed = init("--model", str(file), "--arch=gfx942", "--force").output
    assert "warning: text_config does not give its heads and their dim" in printed


def test_the_starter_keeps_a_family_that_was_named(file):
    init("--arch=RDNA3", "--arch=gfx942", "--arch=gfx1100")
    assert "arches: [rdna3, gfx942]" in file.with_name("instances.yaml").read_text()
