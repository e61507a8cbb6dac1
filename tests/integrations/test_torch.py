import inspect
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

import hipkiln
from hipkiln import InputError
from hipkiln.ops import OPS
from hipkiln.ops.signature import Scale
from hipkiln.runtime.repeats import Repeats
from integrations.helpers import assert_right, framework, ints, normal, qkv, run_example

torch = framework("torch")
ops = import_module("hipkiln.torch")


def fp8(device, *shapes):
    """Small whole numbers, whose sums of products are exact."""
    fnuz = hipkiln.load().device.arch == "gfx942"
    dtype = torch.float8_e4m3fnuz if fnuz else torch.float8_e4m3fn
    return [x.round().to(dtype) for x in normal(device, *shapes)]


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_every_argument_of_the_signature_reaches_the_library(emulator, monkeypatch, op):
    class Reached(Exception):
        pass

    def run(self, op, operands, keywords):
        raise Reached(op, operands, keywords)

    monkeypatch.setattr(Repeats, "run", run)
    function, signature = getattr(ops, op.name), op.signature
    examples = {"bool": True, "SymInt[]?": [1, 2], "str?": "fp16"}
    given = {
        each.name: torch.tensor(n)
        if "Tensor" in each.torch_type
        else examples.get(each.torch_type, n)
        for n, each in enumerate((*signature.operands, *signature.keywords.values()))
        if each.name not in ("stream", "workspace")
    }
    if "variant_args" in given:
        given["variant_args"] = {"gain": 2.5, "table": torch.tensor(99)}
    for_autograd = {"deterministic"} if op.name == "attention" else set()
    assert inspect.signature(function).parameters.keys() == given.keys() | for_autograd
    numbers = {each.name: 0.5 for each in signature.parameters if isinstance(each, Scale)}
    for operands, keywords in map(signature.split, (given, given | numbers)):
        with pytest.raises(Reached) as reached:
            function(*operands, **keywords)
        assert reached.value.args == (op, operands, signature.spread(keywords))


def test_the_released_schemas_can_only_grow():
    released = Path(__file__).with_name("released_schemas.txt").read_text().splitlines()
    for schema in released:
        name = schema.removeprefix("hipkiln::").partition("(")[0]
        arguments, returns = schema.split(") -> ")
        now = str(getattr(torch.ops.hipkiln, name).default._schema)
        assert now.startswith(arguments) and now.endswith(f") -> {returns}")
    assert len(released) == 4


def test_attention_passes_opcheck(device):
    q, k, v = qkv(device, queries=3)
    packed = {"cu_seqlens_q": ints(device, [0, 2, 6]), "max_seqlen_q": 4, "return_lse": True}
    for op, arguments, keywords in [
        (torch.ops.hipkiln.attention, (q, k, v), {"window": (5, 0), "return_lse": True}),
        (torch.ops.hipkiln.attention, (q.flatten(0, 1), k, v), packed),
        (torch.ops.hipkiln.attention_into, (torch.zeros_like(q), q, k, v), {}),
    ]:
        assert set(torch.library.opcheck(op.default, arguments, keywords).values()) == {"SUCCESS"}


def test_merged_parts_are_attention_over_all_the_keys(device):
    def in_halves(q, k, v):
        parts = zip(k.chunk(2, 1), v.chunk(2, 1), strict=True)
        outs, lses = zip(*[ops.attention(q, *kv, return_lse=True) for kv in parts], strict=True)
        return ops.merge_attention(torch.stack(outs), torch.stack(lses))

    q, k, v = qkv(device)
    whole = ops.attention(q, k, v, return_lse=True)
    for function in (in_halves, torch.compile(in_halves, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(function(q, k, v), whole, atol=0.02, rtol=0)

    stacked = tuple(torch.stack([each, each]) for each in whole)
    for op, arguments in [
        (torch.ops.hipkiln.merge_attention, stacked),
        (torch.ops.hipkiln.merge_attention_into, (torch.zeros_like(q), *stacked)),
    ]:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


def test_opcheck_cannot_compare_the_fp8_inputs_even_of_torchs_own_ops():
    """When this fails, the patch in the next test can go."""
    one = torch.ones(1).to(torch.float8_e4m3fn)
    with pytest.raises(Exception, match="not implemented for 'Float8_e4m3fn'"):
        torch.library.opcheck(torch.ops.aten.clone.default, (one,), test_utils="test_schema")


def test_gemm_passes_opcheck(device):
    def allclose(left, right, real=torch.allclose, **keywords):
        """torch/_subclasses/schema_check_mode.py looks for mutated inputs with this.

        torch's own multiplies an input by `rtol`, and FP8 has no multiplication.
        """
        if left.element_size() == 1:
            return torch.equal(left.view(torch.uint8), right.view(torch.uint8))
        return real(left, right, **keywords)

    a, b = fp8(device, (5, 128), (48, 128))
    keywords = {"a_scale": torch.ones(5, 1, device=device), "b_scale_value": 0.5}
    for op, arguments, dtype in [
        (torch.ops.hipkiln.gemm_fp8, (a, b), "fp32"),
        (torch.ops.hipkiln.gemm_fp8_into, (torch.zeros(5, 48, device=device), a, b), None),
    ]:
        check = partial(
            torch.library.opcheck, op.default, arguments, keywords | {"out_dtype": dtype}
        )
        verdicts = check(raise_exception=False)
        with patch("torch.allclose", allclose):
            verdicts |= check(test_utils="test_schema")
        assert set(verdicts.values()) == {"SUCCESS"}


def test_gemm(device):
    a, b = fp8(device, (5, 2048), (48, 2048))
    rows, bias = torch.arange(5.0, device=device)[:, None], torch.arange(48.0, device=device)
    expected = a.float() @ b.float().T * rows * 0.5 + bias
    half = torch.tensor(0.5, device=device)
    assert torch.equal(ops.gemm_fp8(a, b, rows, half, bias=bias, out_dtype="fp32"), expected)
    for gemm in (ops.gemm_fp8, torch.compile(ops.gemm_fp8, backend="eager", fullgraph=True)):
        assert gemm(a, b, rows, half, out_dtype=torch.float16).dtype == torch.float16
    out = torch.empty_like(expected)
    assert ops.gemm_fp8(a, b, rows, 0.5, bias=bias, out=out, split_k=2) is out
    assert torch.equal(out, expected)


@pytest.mark.parametrize("bias_shape", [None, (6, 6), (6,)])
def test_bounds_given_as_tensors_compile(emulator, bias_shape):
    q, bias = normal(emulator, (9, 2, 64), bias_shape or ())

    def attend(q, starts):
        longest = starts.diff().max()
        layout = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "bias": bias_shape and bias}
        return ops.attention(q, q, q, max_seqlen_q=longest, max_seqlen_k=longest, **layout)

    starts = torch.tensor([0, 4, 9])
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(q, starts), attend(q, starts))


def test_one_compiled_graph_serves_every_length(device):
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    @torch.compile(fullgraph=True, dynamic=True, backend=counting)
    def attend(q, k, v, out):
        return ops.attention(q, k, v, causal=True, out=out, return_lse=True)[1]

    for queries, keys in [(20, 33), (7, 50)]:
        q, k, v = qkv(device, queries, keys)
        out = torch.empty_like(q)
        lse = attend(q, k, v, out)
        assert_right((out, lse), q, k, v, causal=True, return_lse=True)
    assert len(graphs) == 1


def test_the_gemm_refuses_gradients_by_name(emulator):
    a, b = fp8(emulator, (5, 128), (48, 128))
    with pytest.raises(InputError, match="bias requires grad, and gemm_fp8 has no gradients"):
        ops.gemm_fp8(a, b, 1.0, 1.0, bias=torch.ones(48, requires_grad=True))


def test_the_cpu_is_never_a_silent_fallback(environment):
    with pytest.raises(InputError, match=r"q is on cpu.*HIPKILN_DEVICE=emulator:gfx942"):
        ops.attention(*qkv("cpu"))


def test_the_compile_example(device, capsys):
    run_example("torch_compile", device)
    assert "the compiled layer equals the eager one" in capsys.readouterr().out


def test_the_expert_layer_matches_transformers_and_compiles(device):
    framework("transformers")
    with torch.enable_grad():  # Restores the mode, which the example changes.
        example = run_example("experts", device)
        assert example["error"] < 0.01
        compiled = torch.compile(example["project"], fullgraph=True, backend="aot_eager")
        routing = ints(device, [0] * 15 + [3]), ints(device, [5, 0, 5])
        call = ("gate_up_proj", example["x"], *routing)
        assert torch.equal(compiled(*call), example["project"](*call))


def test_the_serving_example(device, capsys):
    run_example("serving_step", device)
    assert capsys.readouterr().out.count("are right") == 3


def test_a_cache_in_five_axes_is_refused(emulator):
    q, k, v = normal(emulator, (1, 4, 64), (3, 2, 8, 16, 8), (3, 2, 64, 16))
    layout = {"cu_seqlens_q": ints(emulator, [0, 1]), "block_table": ints(emulator, [[0]])}
    with pytest.raises(InputError, match=r"k has rank 5.*a paged cache must be"):
        hipkiln.load().attention(q, k, v, **layout)


@pytest.mark.gpu
def test_the_ops_run_on_the_current_stream(gpu):
    q, k, v = qkv(gpu)
    a, b = fp8(gpu, (5, 256), (48, 256))
    expected = ops.attention(q, k, v), ops.gemm_fp8(a, b, 1.0, 1.0)
    late_q, late_a = torch.zeros_like(q), torch.zeros_like(a.view(torch.uint8))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A launch on any other stream would find zeros.
        late_q.copy_(q), late_a.copy_(a.view(torch.uint8))
        results = ops.attention(late_q, k, v), ops.gemm_fp8(late_a.view(a.dtype), b, 1.0, 1.0)
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected))


@pytest.mark.gpu
def test_the_ops_can_be_captured_with_their_workspaces(gpu):
    q, k, v = qkv(gpu, queries=1, keys=2000)
    a, b = fp8(gpu, (5, 4096), (48, 4096))
    lengths, scale = ints(gpu, [1, 1]), torch.ones((), device=gpu)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.attention(q, k, v, seqlens_k=lengths)
        product = ops.gemm_fp8(a, b, scale, 1.0, out_dtype="fp32")
    for now in ([2000, 3], [0, 1234]):
        lengths.copy_(ints(gpu, now)), scale.mul_(2)
        graph.replay()
        assert_right(out, q, k, v, seqlens_k=lengths)
        assert torch.equal(product, a.float() @ b.float().T * scale)


@pytest.mark.gpu
def test_under_capture_a_first_use_is_refused_and_names_the_warm_up(gpu, environment):
    environment.delenv("HIPKILN_LIBRARY")
    lib = hipkiln.load()
    q, k, v = qkv(gpu, queries=1)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        q.neg_()  # An empty graph is warned of.
        for stream in (None, torch.cuda.current_stream()):
            with pytest.raises(InputError, match=r"cannot compile attn_.* capture; as a warm-up"):
                lib.attention(q, k, v, stream=stream)
    lib.attention(q, k, v)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = ops.attention(q, k, v)  # Another library, which finds the kernel in the cache.
    graph.replay()
    assert_right(out, q, k, v)
