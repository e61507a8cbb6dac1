"""Reads a Hugging Face `config.json`, and lists the calls that its model makes."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hipkiln.errors import InputError
from hipkiln.integrations.model_defaults import with_defaults
from hipkiln.integrations.model_quantization import Need, findings, of_experts
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.ops.gemm_mx.problem import MxProblem
from hipkiln.ops.layout import round_up
from hipkiln.ops.problem import Numbers, Problem

MAX_CONFIG_BYTES = 16 << 20


class Call(NamedTuple):
    purpose: str
    problem: Problem
    latent: bool = False  # A serving engine makes it, but transformers does not.


class Model(NamedTuple):
    calls: list[Call]
    unserved: list[str]  # The parts that hipkiln has no kernel for.
    guessed: list[str]  # The parts whose sizes may be defaults that only transformers knows.


Config = Mapping[str, Any]
Calls = Iterator[Call]

# What model families call the same thing, the likeliest first.
_HEADS = (
    "num_attention_heads",
    "n_head",
    "n_heads",
    "num_heads",
    "encoder_attention_heads",
    "attention_heads",
)
_KV_HEADS = ("num_key_value_heads", "num_kv_heads")
_HEAD_DIM = ("head_dim", "attention_head_dim", "d_kv", "kv_channels")
_WIDTH = ("embed_dim", "hidden_size", "n_embd", "n_embed", "d_model", "dim")
_EXPERTS = ("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")
_EXPERTS_PER_TOKEN = ("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k")
_DECODERS = ("CausalLM", "ConditionalGeneration", "LMHeadModel", "WithLMHead")
_SPARSE = ("index_topk", "index_topk_blocks", "index_head_dim", "sparse_attention_config")

_PROMPT_TOKENS = 2048
_DECODE_BATCH = 16
_LARGEST_NUMBER = 1 << 20


def read_model(file: Path) -> Model:
    config = _read(file)
    modelopt = file.with_name("hf_quant_config.json")
    if not config.get("quantization_config") and modelopt.exists():
        config["quantization_config"] = _read(modelopt)
    try:
        guessed = list(_incomplete_parts(config))
        if guessed and (completed := with_defaults(config)):
            config, guessed = completed, []
        found = dict.fromkeys(_calls(config, dtype="bf16", decodes=None, needs=set()))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a config.json that hipkiln understands: {error}") from None
    calls = [each for each in found if isinstance(each, Call)]
    if not calls:
        raise InputError(f"{file} describes no attention: it has none of {', '.join(_HEADS)}")
    return Model(calls, [each for each in found if isinstance(each, str)], guessed)


def _parts(config: Config) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, part in config.items():
        is_part = key.endswith("_config") or key in ("encoder", "decoder")
        if is_part and isinstance(part, dict) and key != "quantization_config":
            yield key, part


def _incomplete_parts(config: Config) -> Iterator[str]:
    """transformers saves a part, unlike a whole model, without the values that are its defaults."""
    for key, part in _parts(config):
        has_sizes = _number(part, *_HEADS) and _number(part, *_HEAD_DIM, "qk_nope_head_dim")
        if "model_type" in part and not has_sizes:
            yield key
        yield from _incomplete_parts(part)


def _read(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"it is over {MAX_CONFIG_BYTES >> 20} MiB")
        config = json.loads(file.read_bytes())
        if not isinstance(config, dict):
            raise InputError("it holds no JSON object")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a config.json that hipkiln understands: {error}") from None
    return config


def _calls(
    config: Config, dtype: str, decodes: bool | None, needs: set[Need]
) -> Iterator[Call | str]:
    """Yields the calls of a model and its parts, and a description of each part that has no kernel.

    A part inherits `dtype`, `decodes` and `needs` unless its own config says otherwise. `decodes`
    is None if no config has said.
    """
    if stated := config.get("dtype") or config.get("torch_dtype"):
        dtype = "fp16" if stated == "float16" else "bf16"
    if classes := config.get("architectures"):
        decodes = any(ending in str(classes) for ending in _DECODERS)
    if found := list(findings(config.get("quantization_config"))):
        needs = {each for each in found if isinstance(each, Need)}
        yield from (each for each in found if isinstance(each, str))
    if needs and (found := list(of_experts(config.get("expert_dtype")))):
        needs = needs | {each for each in found if isinstance(each, Need)}
        yield from (each for each in found if isinstance(each, str))
    if sparse := next((name for name in _SPARSE if config.get(name)), None):
        yield f"an indexer, which picks each query's keys for sparse attention ({sparse})"
    if heads := _number(config, *_HEADS):
        for layer in _kinds_of_layer(config):
            own_heads = _number(layer, *_HEADS) or heads
            for call in _attention(layer, own_heads, dtype, decodes is not False):
                yield call
                if Need.FP8_CACHE in needs and decodes is not False:
                    yield _with_fp8_cache(call)
        yield from _gemms(config, dtype, needs)
    for key, part in _parts(config):
        if key in ("vision_config", "audio_config"):
            yield from _calls(part | {"architectures": None}, dtype, False, set())
        else:
            yield from _calls(part, dtype, decodes, needs)


def _kinds_of_layer(config: Config) -> Iterator[Config]:
    yield config
    per_layer = config.get("per_layer_config")
    for changes in per_layer.values() if isinstance(per_layer, dict) else ():
        if isinstance(changes, dict):
            yield {**config, **changes}


def _attention(config: Config, heads: int, dtype: str, decodes: bool) -> Calls:
    kv_heads = 1 if config.get("multi_query") is True else _number(config, *_KV_HEADS) or heads
    for head_dim, head_dim_v in _head_dims(config, heads):
        prefill = AttentionProblem(
            heads=heads,
            kv_heads=kv_heads,
            seqlen_q=Numbers([_PROMPT_TOKENS]),
            head_dim=round_up(head_dim, 8),
            head_dim_v=round_up(head_dim_v, 8),
            dtype=dtype,
            kv_layout="paged" if decodes else "dense",
            causal=decodes,
            softcap=50.0 if config.get("attn_logit_softcapping") else None,
            alibi=bool(config.get("alibi")) or config.get("model_type") == "bloom",
        )
        biased = replace(prefill, bias="bf16")
        yield Call("prefill", prefill)
        yield Call("prefill with a bias", biased)
        yield Call("prefill with right padding or images", replace(prefill, key_spans="causal"))
        if not decodes:
            continue
        decode = replace(biased, seqlen_q=Numbers([1] * _DECODE_BATCH), seqlen_k=prefill.seqlen_q)
        yield Call("decode", decode)
        if latent := _number(config, "kv_lora_rank"):
            width = latent + _number(config, "qk_rope_head_dim")
            absorbed = replace(decode, kv_heads=1, head_dim=width, head_dim_v=latent)
            absorbed = replace(absorbed, bias=None, v_in_k=True)
            if listed := _number(config, "index_topk"):
                sparse = replace(absorbed, causal=False, key_indices=listed)
                yield Call("sparse latent attention", sparse, latent=True)
            else:
                yield Call("latent decode", absorbed, latent=True)


def _head_dims(config: Config, heads: int) -> list[tuple[int, int]]:
    """Returns pairs of `head_dim` and `head_dim_v`. Global layers may have larger ones."""
    head_dim = _number(config, "qk_nope_head_dim")
    if head_dim:
        head_dim += _number(config, "qk_rope_head_dim")
    head_dim = head_dim or _number(config, *_HEAD_DIM) or _number(config, *_WIDTH) // heads
    if not head_dim:
        raise InputError(f"it has none of {', '.join(_HEAD_DIM + _WIDTH)}")
    dims = [(head_dim, _number(config, "v_head_dim") or head_dim)]
    if larger := _number(config, "global_head_dim"):
        dims.append((larger, larger))
    return dims


def _with_fp8_cache(call: Call) -> Call:
    assert isinstance(call.problem, AttentionProblem)
    problem = replace(call.problem, kv_dtype="fp8")
    return call._replace(purpose=f"{call.purpose}, on an FP8 cache", problem=problem)


def _gemms(config: Config, dtype: str, needs: set[Need]) -> Calls:
    """Every GEMM instance serves every shape, so one projection stands for all."""
    width = round_up(_number(config, *_WIDTH), 128) or 4096
    scales = [need.value for need in (Need.ROW_SCALES, Need.BLOCK_SCALES) if need in needs]
    mx = [need.value for need in (Need.MXFP4, Need.MXFP8) if need in needs]
    experts, chosen = _largest(config, *_EXPERTS), _largest(config, *_EXPERTS_PER_TOKEN) or 1
    in_experts = ([], ["fp4"]) if Need.MXFP4_EXPERTS in needs else (scales, mx)
    for phase, rows in (("prefill", _PROMPT_TOKENS), ("decode", _DECODE_BATCH)):
        dense: dict[str, Any] = {"m": rows, "n": width, "k": width}
        parts = [("projections", dense, scales, mx)]
        if experts > 1 or Need.MXFP4_EXPERTS in needs:
            routed = dense | {"m": rows * chosen, "groups": experts or 1, "gather_from": rows}
            parts.append(("experts", routed, *in_experts))
        for part, sizes, kinds_of_scales, b_dtypes in parts:
            for each in kinds_of_scales:
                yield Call(f"FP8 {part} in {phase}", GemmProblem(scales=each, **sizes))
            for each in b_dtypes:
                problem = MxProblem(dtype=dtype, b_dtype=each, **sizes)
                yield Call(f"MX{each.upper()} {part} in {phase}", problem)


def _largest(config: Config, *names: str) -> int:
    """Like `_number`, for what some models give as a list, with a number for each layer."""
    for name in names:
        if (value := config.get(name)) is not None:
            listed = value if isinstance(value, list) else [value]
            return max((_number({name: each}, name) for each in listed), default=0)
    return 0


def _number(config: Config, *names: str) -> int:
    """The first of these that is set, or 0."""
    for name in names:
        if (value := config.get(name)) is not None:
            if type(value) is not int or not 0 <= value <= _LARGEST_NUMBER:
                raise InputError(f"{name} must be one whole number, up to {_LARGEST_NUMBER}")
            return value
    return 0
