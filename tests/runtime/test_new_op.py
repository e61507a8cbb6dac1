"""A new op gets plans, repeats, a torch op, the tools and the log from its signature alone."""

from dataclasses import replace

import numpy as np
import pytest

from hipkiln import InputError
from hipkiln.arches import ARCHES
from hipkiln.generate import lookup
from hipkiln.matrix import make_instance
from hipkiln.ops import OPS
from hipkiln.ops.signature import Number, Signature
from hipkiln.runtime import repeats, tensors
from hipkiln.runtime.call import prepare
from hipkiln.runtime.library import plan_op, run_op
from hipkiln.tools.explain import fields_of
from hipkiln.tools.trial import attempt
from hipkiln.tools.tune.candidates import unforced
from runtime import toy_op
from runtime.toy_op import GRADIENTS, Gradients, GradientsProblem, OnGpu, reference


@pytest.fixture(scope="module")
def dispatcher(tmp_path_factory):
    return toy_op.compile_dispatcher(tmp_path_factory.mktemp("gradients"))


@pytest.fixture
def toy(dispatcher, monkeypatch):
    monkeypatch.setitem(OPS, "gradients", GRADIENTS)
    monkeypatch.setitem(tensors._FRAMEWORKS, OnGpu, toy_op.OnGpuFramework())
    return toy_op.library_of(dispatcher)


def arrays(seed, *names, kind=np.ndarray):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(5, np.float32).view(kind) for name in names}


def assert_right(result, given):
    expected = reference(*(np.asarray(given[name]) for name in "qk"), given.get("gain", 0))
    if not given.get("bias_grad"):
        expected = expected._replace(dbias=None)
    assert type(result) is Gradients
    for ours, theirs in zip(result, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("bias_grad", [False, True])
def test_a_plan_has_its_ops_results_by_name(toy, bias_grad):
    given = arrays(0, "q", "k", "dv") | {"gain": 2.0, "bias_grad": bias_grad}
    plan = plan_op(toy, GRADIENTS, given)
    result = plan.run()
    assert_right(result, given)
    assert all(getattr(plan, name) is value for name, value in result._asdict().items())
    assert plan.dv is given["dv"]


def test_a_repeat_pairs_addresses_with_fields_by_name(toy, monkeypatch):
    """Here the slow path meets the keywords in another order than the caller wrote them in."""
    slow_calls = []

    def backwards(target, op, operands, keywords):
        slow_calls.append(op)
        return prepare(target, op, operands, dict(reversed(keywords.items())))

    monkeypatch.setattr(repeats, "prepare", backwards)
    calls = [arrays(seed, "q", "k", "dk", "dv", kind=OnGpu) | {"gain": 2.0} for seed in range(6)]
    for given in calls:
        result = run_op(toy, GRADIENTS, given)
        assert_right(result, given)
        assert result.dk is given["dk"] and result.dv is given["dv"]
    assert len(slow_calls) == 2


def test_a_tensor_that_is_read_as_a_number_is_read_on_every_call(toy):
    class Gain(Number):
        check = staticmethod(lambda name, value: float(value[0]))

    parameters = [Gain("gain") if p.name == "gain" else p for p in GRADIENTS.signature.parameters]
    op = replace(GRADIENTS, signature=Signature(*parameters, returns=Gradients))
    given = arrays(0, "q", "k", "gain", kind=OnGpu)
    for gain in range(6):
        given["gain"][0] = gain
        assert_right(run_op(toy, op, given), given | {"gain": gain})


def test_its_torch_op_and_fake_kernel(toy, torch, monkeypatch):
    from hipkiln.integrations import torch_ops

    monkeypatch.setattr(torch_ops, "library_for", lambda name, tensor: toy)
    op = torch_ops.TorchOp(GRADIENTS)

    def call(given):
        return op.call({"gain": None, "bias_grad": False, "dk": None, "dv": None} | given)

    q, k, dk, dv = map(torch.from_numpy, arrays(0, "q", "k", "dk", "dv").values())
    for more in ({"bias_grad": True}, {"dk": dk, "dv": dv}):
        given = {"q": q, "k": k, "gain": 2.0} | more
        assert_right(result := call(given), given)
        fake = call({n: v.to("meta") if torch.is_tensor(v) else v for n, v in given.items()})
        for real, other in zip(result, fake, strict=True):
            assert real is other or (real.shape, real.dtype) == (other.shape, other.dtype)
    assert result.dk is dk and result.dv is dv
    with pytest.raises(InputError, match="pass all of dk, dv, or none"):
        call({"q": q, "k": k, "dv": dv})


def test_run_and_explain_need_no_optional_part(toy):
    outcome = attempt(toy, GradientsProblem(gain=3.0))
    assert outcome.passed and [each.name for each in outcome.comparisons] == ["dq", "dk", "dv"]
    fields = fields_of(GradientsProblem(gain=3.0), ARCHES["gfx942"])
    assert fields.pop("gain") == 3
    assert len({tensor.address for tensor in fields.values()}) == 5


def test_without_a_tuner_a_plan_considers_every_instance(toy):
    instances = [make_instance("gradients", "gfx942", dtype=d) for d in ("fp16", "fp32")]
    assert [each.name for each in instances] == ["gradients_fp16_gfx942", "gradients_fp32_gfx942"]
    assert [group.rows for group in lookup.index(GRADIENTS, instances).groups] == [[0], [1]]


def test_tune_and_bench_refuse_it_by_name(toy, torch):
    from hipkiln.tools.bench.measure import measure

    with pytest.raises(InputError, match="gradients has nothing to tune"):
        unforced(GradientsProblem())
    with pytest.raises(InputError, match="gradients cannot be timed"):
        measure(toy, "", GradientsProblem())


def test_the_log_takes_scalar_keywords_from_the_signature(
    dispatcher, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("HIPKILN_LOG", str(tmp_path / "log"))
    library, given = toy_op.library_of(dispatcher), arrays(0, "q", "k") | {"gain": 2.0}
    assert_right(run_op(library, GRADIENTS, given), given)
    assert "calls of gradients cannot be logged" in caplog.text
    run_op(library, replace(GRADIENTS, logged=lambda fields: {"length": 7}), given)
    assert (tmp_path / "log").read_text() == "v1 gradients --length=7 --gain=2.0 # gradients\n"
