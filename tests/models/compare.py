"""Runs one type of model with eager attention and with hipkiln's, and says how they compare.

The model is in fp32, and Q, K and V are rounded to bf16 for both. Each call of hipkiln is compared
with eager's, and the model then goes on from eager's result. So rounding neither builds up nor tips
a router's choice, the limits can be tight, and the model's outputs must come out the same.
"""

import copy
import inspect
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import torch
from transformers import CONFIG_MAPPING, AttentionInterface, PreTrainedModel

import hipkiln.transformers  # noqa: F401
from hipkiln import InputError
from models import inputs, tiny

ROW_ERROR, OUTPUT_ERROR = 0.02, 1e-4
MOST_SCORES = 500_000  # Of one call. The emulator is slow.

RIGHT = "right"
RIGHT_IN_PART = "right, but some kind of attention layer was not reached"
REFUSED = "refused by name"
WRONG = "wrong"
NO_INTERFACE = "has no layer that uses the attention interface"
NO_MODEL = "only configures a part of another type"
NOT_BUILT = "could not be built tiny, or fed"
OUTCOMES = (RIGHT, RIGHT_IN_PART, REFUSED, WRONG, NO_INTERFACE, NO_MODEL, NOT_BUILT)


class Verdict(NamedTuple):
    outcome: str
    detail: str = ""
    padded: bool = False
    cached: bool = False


@contextmanager
def around_attention(wrapper):
    """`wrapper(layer, call)` stands in for whichever attention function a layer looks up."""
    look_up, item = AttentionInterface.get_interface, AttentionInterface.__getitem__

    def subscripted(interface, name):
        """A layer that subscripts the interface has no eager function, so sdpa stands in."""
        return wrapped(interface, name, item(interface, "sdpa"))

    def wrapped(interface, name, default):
        with patch.object(AttentionInterface, "__getitem__", item):
            function = look_up(interface, name, default)
        dtype = torch.bfloat16 if name == "hipkiln" else torch.float32

        def attention(layer, *arguments, **keywords):
            named = [keywords.pop(n) for n in ("query", "key", "value") if n in keywords]
            q, k, v, *rest = *arguments, *named
            if q.shape[:-1].numel() * max(k.shape[-2], 64) > MOST_SCORES:
                raise ValueError(f"attention of {list(q.shape)} on {list(k.shape)} is not tiny")
            if name != "hipkiln" and rest:
                rest[0] = additive(rest[0])
            rounded = [x.bfloat16().to(dtype) for x in (q, k, v)]
            return wrapper(layer, function(layer, *rounded, *rest, **keywords))

        return attention

    with patch.multiple(AttentionInterface, get_interface=wrapped, __getitem__=subscripted):
        yield


def additive(mask):
    """Eager attention would add a boolean mask as 0 and 1. sdpa and hipkiln hide keys by it."""
    is_boolean = mask is not None and mask.dtype == torch.bool
    return torch.where(mask, 0.0, torch.finfo().min) if is_boolean else mask


def floats_in(result):
    if isinstance(result, torch.Tensor):
        return [result.nan_to_num(0, 0, 0).clamp(-1e9, 1e9)] if result.is_floating_point() else []
    if isinstance(result, dict):  # Only eager attention has weights to show.
        result = [value for name, value in result.items() if "attentions" not in name]
    return [x for each in result for x in floats_in(each)] if type(result) in (tuple, list) else []


def record(model, given):
    """For each pass that eager attention completes: its attention calls, and its outputs."""
    passes, calls = [], []

    def keep(layer, result):
        calls.append((type(layer), result[0].clone()))
        return result

    with around_attention(keep):
        try:
            for result in inputs.passes(model, copy.deepcopy(given)):
                passes.append((calls[:], floats_in(result)))
                calls.clear()
        except Exception as error:
            return passes, describe(error)
    return passes, ""


def replay(model, given, passes):
    def check(layer, result):
        kind, expected = calls.pop(0)
        assert (type(layer), result[0].shape) == (kind, expected.shape), f"{kind.__name__} differs"
        sizes = expected.norm(dim=-1)
        errors = (result[0] - expected).norm(dim=-1) / (sizes + sizes.nanmean() + 1e-30)
        worst = errors[sizes.isfinite()].max() if sizes.isfinite().any() else 0
        assert worst <= ROW_ERROR, f"a row of {kind.__name__} is off by {worst:.2g}"
        return expected.clone(), result[1]

    with around_attention(check):
        results = inputs.passes(model, copy.deepcopy(given))
        for calls, outputs in passes:
            for ours, theirs in zip(floats_in(next(results)), outputs, strict=True):
                assert (ours - theirs).norm() <= OUTPUT_ERROR * theirs.norm(), "the outputs differ"
            assert not calls, "an attention call is missing"


def describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def layers_of(model):
    return set(filter(tiny.calls_the_interface, {type(layer) for layer in model.modules()}))


def scenarios(eager):
    """Inputs for the whole model, and then for each part with layers that those did not reach."""
    found, unreached, why = [], layers_of(eager), ""
    for name, part in eager.named_modules():
        if not isinstance(part, PreTrainedModel) or not layers_of(part) & unreached:
            continue
        torch.manual_seed(0)
        for guess in inputs.guesses(part):
            passes, failure = record(part, guess)
            why = why or failure
            if not (reached := {kind for calls, _ in passes for kind, _ in calls}) & unreached:
                continue
            unreached -= reached
            found.append((name, guess, "no mask", passes))
            for side in inputs.PADDINGS:
                if masks := inputs.padding(part, guess, side):
                    given = guess | masks
                    found.append((name, given, f"{side} padding", record(part, given)[0]))
            break
    return [each for each in found if each[3]], unreached, why


def attempt(model_class, config):
    try:
        outline = tiny.outline(model_class, config)
        if not layers_of(outline):
            return Verdict(NO_INTERFACE)
        if (size := outline.num_parameters()) > tiny.MOST_PARAMETERS:
            return Verdict(NOT_BUILT, f"it still has {size} parameters")
        eager = tiny.build(model_class, config, "eager")
        found, unreached, why = scenarios(eager)
    except Exception as error:
        return Verdict(NOT_BUILT, describe(error))
    if not found:
        return Verdict(NOT_BUILT, why or "no inputs are known")
    where = "when built"
    try:
        ours = tiny.build(model_class, config, "hipkiln")
        for name, given, masking, passes in found:
            where = f"in {name or 'the model'}, with {masking}"
            replay(ours.get_submodule(name), given, passes)
    except InputError as error:
        return Verdict(REFUSED, str(error))
    except Exception as error:
        return Verdict(WRONG, f"{where}: {describe(error)}")
    return Verdict(
        RIGHT_IN_PART if unreached else RIGHT,
        " ".join([*sorted(kind.__name__ for kind in unreached), why]) if unreached else "",
        padded=any(masking != "no mask" for _, _, masking, _ in found),
        cached=any(len(passes) > 1 for *_, passes in found),
    )


@torch.no_grad()
def judge(kind):
    try:
        if (model_class := tiny.model_class(kind)) is None:
            return Verdict(NO_MODEL)
        sources = [inspect.getmodule(base) for base in model_class.__mro__]
        sources = set(sources) - {inspect.getmodule(PreTrainedModel)}
        uses_it = any("ALL_ATTENTION_FUNCTIONS" in vars(each) for each in sources)
        if not uses_it and not CONFIG_MAPPING[kind].sub_configs:
            return Verdict(NO_INTERFACE)
        failures = []
        for config in tiny.configs(kind):
            if (verdict := attempt(model_class, config)).outcome != NOT_BUILT:
                return verdict
            failures.append(verdict)
            if verdict.detail.startswith(("ImportError", "ModuleNotFoundError", "no inputs")):
                break  # No other size would help.
        return failures[0]
    except Exception as error:
        return Verdict(NOT_BUILT, describe(error))
