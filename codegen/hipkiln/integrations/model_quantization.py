"""What a checkpoint's `quantization_config` asks of hipkiln, whichever tool wrote it."""

import json
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

Settings = Mapping[str, Any]


class Need(Enum):
    """A kind of kernel that a checkpoint needs. The first four are values of a GEMM's axes."""

    ROW_SCALES = "row"  # Per tensor, too.
    BLOCK_SCALES = "block"
    MXFP4 = "fp4"
    MXFP8 = "fp8"
    MXFP4_EXPERTS = "experts"  # Whatever the other weights are.
    FP8_CACHE = "cache"


Findings = Iterator[Need | str]  # A str names a part that no kernel serves.

_MODELOPT_WEIGHTS = {
    "FP8": Need.ROW_SCALES,
    "FP8_PER_CHANNEL_PER_TOKEN": Need.ROW_SCALES,
    "FP8_PB_WO": Need.BLOCK_SCALES,
    "MXFP4": Need.MXFP4,
    "MXFP8": Need.MXFP8,
}
_MX_METHODS = {"mxfp4": Need.MXFP4, "mxfp8": Need.MXFP8}
_LONGEST_QUOTE = 60


def findings(settings: object) -> Findings:
    """Reads a `quantization_config`, or the contents of ModelOpt's `hf_quant_config.json`."""
    if not isinstance(settings, dict) or not settings:
        return
    settings = _mapping(settings.get("quantization")) or settings  # As in hf_quant_config.json.
    method = settings.get("quant_method")
    if "quant_algo" in settings:
        yield from _modelopt(settings)
    elif "global_quant_config" in settings:
        yield from _quark(settings)
    elif "config_groups" in settings or method == "compressed-tensors":
        yield from _compressed_tensors(settings)
    elif method in ("fp8", "fbgemm_fp8"):
        yield from _plain_fp8(settings)
    else:
        yield _MX_METHODS.get(str(method), f"weights that are quantized by {_quoted(method)}")
    if scheme := settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo"):
        # Tools that know only FP8 say no more than how they found its scales.
        is_fp8 = _is_fp8(scheme) or str(scheme).lower() in ("fp8", "static", "dynamic")
        yield Need.FP8_CACHE if is_fp8 else f"a KV cache of {_format(scheme)}"


def _plain_fp8(settings: Settings) -> Findings:
    if settings.get("fmt") not in (None, "e4m3"):
        yield f"weights of {_quoted(settings['fmt'])}"
    else:
        yield _by_blocks(size) if (size := settings.get("weight_block_size")) else Need.ROW_SCALES
    yield from of_experts(settings.get("expert_dtype"))


def of_experts(dtype: object) -> Findings:
    """Reads an FP8 model's `expert_dtype`."""
    if dtype not in (None, "fp8"):
        yield Need.MXFP4_EXPERTS if dtype == "fp4" else f"experts' weights of {_quoted(dtype)}"


def _modelopt(settings: Settings) -> Findings:
    for layer in _values(settings.get("quantized_layers")) or [settings]:
        if algorithm := layer.get("quant_algo"):
            yield _MODELOPT_WEIGHTS.get(str(algorithm).upper(), f"weights of {_quoted(algorithm)}")


def _quark(settings: Settings) -> Findings:
    layers = [_mapping(settings["global_quant_config"])]
    layers += _values(settings.get("layer_type_quant_config"))
    layers += _values(settings.get("layer_quant_config"))
    for weight in filter(None, (layer.get("weight") for layer in layers)):
        yield _weights(weight, "qscheme", ("per_tensor", "per_channel"), "block_size")
    # The cache holds the outputs of the K and V projections.
    cached = _values(settings.get("kv_cache_quant_config"))
    if _mapping(settings.get("export")).get("kv_cache_group"):
        cached = cached or _values(settings.get("layer_quant_config"))
    for output in filter(None, (layer.get("output_tensors") for layer in cached)):
        yield Need.FP8_CACHE if _is_fp8(output) else f"a KV cache of {_format(output)}"


def _compressed_tensors(settings: Settings) -> Findings:
    groups = _values(settings.get("config_groups"))
    for weights in filter(None, (group.get("weights") for group in groups)):
        yield _weights(weights, "strategy", (None, "tensor", "channel"), "block_structure")


def _weights(spec: Any, scheme: str, by_rows: tuple[str | None, ...], block: str) -> Need | str:
    """Reads one description of weights, in which each tool has its own names.

    `scheme` is the key that says how the scales are shared, and `by_rows` are its values that mean
    per tensor or per row. `block` is the key of the size of a block.
    """
    if format := _mx_format(_mapping(spec)):
        return format
    if not _is_fp8(spec):
        return f"weights of {_format(spec)}"
    if spec.get(scheme) in ("block", "per_block"):
        return _by_blocks(spec.get(block) or [128, 128])
    if spec.get("group_size") not in (None, -1):
        return f"FP8 weights with a scale for each {_quoted(spec['group_size'])} values, but not MX"
    if spec.get(scheme) in by_rows:
        return Need.ROW_SCALES
    return f"FP8 weights whose {scheme} is {_quoted(spec.get(scheme))}"


def _mx_format(spec: Settings) -> Need | None:
    """Quark names the scales' format. compressed-tensors has no other FP4 in groups of 32."""
    if spec.get("group_size") != 32:
        return None
    if (spec.get("type"), spec.get("num_bits")) == ("float", 4):
        return Need.MXFP4
    if spec.get("scale_format") != "e8m0" and spec.get("scale_dtype") != "torch.uint8":
        return None
    return Need.MXFP4 if spec.get("dtype") == "fp4" else Need.MXFP8 if _is_fp8(spec) else None


def _by_blocks(size: object) -> Need | str:
    if size in ([128, 128], "128x128"):
        return Need.BLOCK_SCALES
    return f"FP8 weights with scale blocks of {_quoted(size)}, not [128, 128]"


def _is_fp8(spec: object) -> bool:
    fields = _mapping(spec)
    kind = str(fields.get("type")).lower(), fields.get("num_bits")
    return fields.get("dtype") == "fp8_e4m3" or kind == ("float", 8)


def _format(spec: object) -> str:
    if isinstance(spec, list):  # Quark quantizes in stages.
        return " and then ".join(map(_format, spec))
    if isinstance(spec, dict):
        return _quoted(spec.get("dtype") or f"{spec.get('type')}{spec.get('num_bits')}")
    return _quoted(spec)


def _mapping(value: object) -> Settings:
    return value if isinstance(value, dict) else {}


def _values(value: object) -> list[Settings]:
    return [_mapping(each) for each in _mapping(value).values()]


def _quoted(value: object) -> str:
    return json.dumps(value)[:_LONGEST_QUOTE]
