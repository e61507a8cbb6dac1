"""What docs/python.md calls stable. Each list here may grow, and nothing in it may change."""

import inspect
from dataclasses import fields

import hipkiln
from hipkiln.runtime.keywords import AttentionKeywords, BackwardKeywords, GemmKeywords
from runtime.helpers import qkv


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return ", ".join(str(each.replace(annotation=each.empty)) for each in listed)


def test_the_modules_names():
    functions = {
        "load": "folder=None, device=None",
        "quantize": "x, scales, operand, encoding='ocp'",
        "to_fnuz": "x, scale",
    }
    bases = {
        "HipkilnError": ["RuntimeError"],
        "InputError": ["HipkilnError", "ValueError"],
        "UnsupportedError": ["InputError"],
        "LibraryError": ["InputError"],
        "BuildError": ["HipkilnError"],
        "DeviceError": ["HipkilnError"],
    }
    assert set(hipkiln.__all__) == {*functions, *bases, "Library", "Plan"}
    assert {name: parameters(getattr(hipkiln, name)) for name in functions} == functions
    assert {n: [base.__name__ for base in getattr(hipkiln, n).__bases__] for n in bases} == bases


def test_a_library_and_its_plans(lib):
    methods = dict.fromkeys(["attention", "plan_attention"], "q, k, v, **keywords")
    methods |= dict.fromkeys(["gemm_fp8", "plan_gemm_fp8"], "a, b, a_scale, b_scale, **keywords")
    methods |= dict.fromkeys(["gemm_mx", "plan_gemm_mx"], "a, b, a_scale, b_scale, **keywords")
    methods |= dict.fromkeys(["merge_attention", "plan_merge_attention"], "outs, lses, **keywords")
    backward = "dout, q, k, v, out, lse, **keywords"
    methods |= dict.fromkeys(["attention_backward", "plan_attention_backward"], backward)
    assert public(lib) == {*methods, "device", "folder"}
    assert {name: parameters(getattr(lib, name)) for name in methods} == methods
    assert public(lib.device) == {"kind", "index", "arch", "product", "compute_units"}

    plan = lib.plan_attention(*qkv())
    assert public(plan) == {"run", "out", "lse", "launches", "workspace_bytes"}
    launch = {field.name for field in fields(plan.launches[0])}
    assert launch == {"kernel", "code_object", "grid", "block", "lds_bytes", "kernarg"}


def test_the_keywords():
    shared = {"bias", "out", "workspace", "stream", "instance"}
    assert GemmKeywords.__annotations__.keys() == shared | {
        *("out_dtype", "split_k", "group_ends", "a_rows"),
    }
    assert AttentionKeywords.__annotations__.keys() == shared | {
        *("scale", "causal", "window", "softcap", "alibi_slopes", "sinks", "return_lse"),
        *("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k", "seqlens_k"),
        *("block_table", "q_descale", "k_descale", "v_descale", "num_splits"),
        *("batch_invariant", "out_scale", "dropout_p", "rng_state"),
        *("key_spans", "mask", "key_indices", "variant", "variant_args"),
    }
    assert BackwardKeywords.__annotations__.keys() == (shared - {"out"}) | {
        *("scale", "causal", "window", "softcap", "alibi_slopes", "sinks", "return_lse"),
        *("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k", "seqlens_k"),
        *("num_splits", "dropout_p", "rng_state", "dlse", "deterministic", "bias_grad"),
        *("dq", "dk", "dv", "key_spans", "mask", "variant", "variant_args"),
    }
