"""Plans attention from bare descriptions of tensors, with no memory and no compiled kernel."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from hipkiln.arches import ARCHES
from hipkiln.matrix import SHIPPED, select
from hipkiln.ops.attention import ATTENTION
from hipkiln.runtime.binding import unbacked_fields
from hipkiln.runtime.tensors import Tensor, contiguous_strides
from hipkiln.tools.explain import dispatcher_for


def attention_fields(q, k, v, **keywords):
    return unbacked_fields(ATTENTION, {"q": q, "k": k, "v": v} | keywords)


@cache
def default_selection(arch):
    return select(SHIPPED, ["default"], [arch])


def default_instances(arch):
    return default_selection(arch).instances


def dispatcher_of(instances, *tuning):
    with TemporaryDirectory() as folder:
        return dispatcher_for(instances, Path(folder), *tuning)


@cache
def default_dispatcher(arch):
    return dispatcher_of(default_instances(arch), default_selection(arch).tuning)


def tensor(slot, dtype, *shape, strides=None, offset_bytes=0):
    """Tensors in different slots do not overlap."""
    return Tensor(
        ((slot + 1) << 50) + offset_bytes, dtype, shape, strides or contiguous_strides(shape)
    )


def fp8_of(arch):
    return "fp8_e4m3fnuz" if ARCHES[arch].fp8 == "fnuz" else "fp8_e4m3fn"


def plan(arch, q, k, v, dispatcher=None, **keywords):
    dispatcher = dispatcher or default_dispatcher(arch)
    fields = attention_fields(q, k, v, **keywords)
    return dispatcher.plan("attention", arch, ARCHES[arch].compute_units, fields)


def call(arch, dtypes, dims, layout, shape, general=False, aligned=True, keys=4096):
    """The arguments of `plan`. `shape` is batch, heads, KV heads and the longest query count."""
    dtype, kv_dtype = (fp8_of(arch) if each == "fp8" else each for each in dtypes)
    batch, heads, kv_heads, queries = shape
    keywords = {"softcap": 30.0} if general else {}
    if general == "bias":
        keywords["bias"] = tensor(7, "fp32", 1, 1)
    rows, slots = (batch, queries), (batch, keys)
    if layout in ("packed", "packed over pages"):
        rows = (batch * queries,)
        keywords |= {"cu_seqlens_q": tensor(3, "int32", batch + 1), "max_seqlen_q": queries}
    if layout == "packed":
        slots = (batch * keys,)
        keywords["cu_seqlens_k"] = tensor(4, "int32", batch + 1)
    if layout in ("cache", "pages", "packed over pages"):
        keywords["seqlens_k"] = tensor(5, "int32", batch)
    if layout in ("pages", "packed over pages"):
        slots = (999, 16)
        keywords["block_table"] = tensor(6, "int32", batch, keys // 16)
    return {
        "q": tensor(0, dtype, *rows, heads, dims[0]),
        "k": tensor(1, kv_dtype, *slots, kv_heads, dims[0], offset_bytes=0 if aligned else 2),
        "v": tensor(2, kv_dtype, *slots, kv_heads, dims[1]),
        **keywords,
    }


LAYOUTS = ("dense", "packed", "cache", "pages", "packed over pages")
SIXTEEN_BIT = (("fp16", "fp16"), ("bf16", "bf16"))
FP8_CACHE = (("fp16", "fp8"), ("bf16", "fp8"))
ALL_FP8 = (("fp8", "fp8"),)
HEAD_DIMS = (*((dim, dim) for dim in range(8, 257, 8)), (512, 512), (192, 128), (576, 512))
