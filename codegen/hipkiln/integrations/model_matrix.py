"""The matrix for a model: the fewest instances that serve its calls.

A paged instance with general scores serves any call of its dtype, up to its head dims. Calls with
masks have one of their own, and so has latent decode: each would be slow for the others. The faster
ones that `default` would pick follow as comments. A second set adds the backward pass and dropout.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from hipkiln.arches import find_arch
from hipkiln.errors import InputError
from hipkiln.integrations.model_config import Call, Model
from hipkiln.matrix import make_instance
from hipkiln.matrix.shipped import default_instances
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.base import Instance, Unworkable
from hipkiln.ops.gemm_fp8.problem import GemmProblem
from hipkiln.ops.gemm_mx.problem import MxProblem
from hipkiln.tools.explain import dispatcher_for, explain

_HEAD = """\
# The fewest kernels that serve one model. `hipkiln build -o lib` compiles them.
version: 1
arches: [{arches}]
sets:
  default:
"""
_TRAINING = """
  # The backward pass and dropout. To train, run `hipkiln build --set default --set training`.
  training:
"""
_LINE_COLUMNS = 1000
_BACKWARD_DIMS = (64, 128, 256)  # Those of the shipped set, which every arch builds.


def warnings_for(model: Model, arches: Sequence[str]) -> Iterator[str]:
    """Yields a warning for each part of the model that its matrix does not serve."""
    for part in model.unserved:
        yield f"the model has {part}; hipkiln has no kernel for that"
    for part in model.guessed:
        yield (
            f"{part} does not give its heads and their dim, so the matrix may not serve it; "
            "add num_attention_heads and head_dim there, or install a transformers that knows "
            "this type of model"
        )
    if without_fp8 := ", ".join(name for name in arches if not find_arch(name).fp8):
        for part in dict.fromkeys(filter(None, map(_fp8_part, model.calls))):
            yield f"the model has {part}, and there is no FP8 on {without_fp8}"


def _fp8_part(call: Call) -> str | None:
    if isinstance(call.problem, AttentionProblem):
        return "an FP8 KV cache" if call.problem.kv_dtype else None
    return "FP8 weights" if isinstance(call.problem, GemmProblem) else None


def matrix_for(calls: Sequence[Call], arches: Sequence[str]) -> str:
    lines, needed = [], set()
    for op, axes, where in _covering(calls, arches):
        needed |= {_instance(op, arch, axes) for arch in where}
        lines.append(_entry(op, axes, where, arches))

    purposes: dict[Instance, list[str]] = {}
    for arch in arches:
        for purpose, instance in _fastest(calls, arch):
            if instance not in needed:
                purposes.setdefault(instance, []).append(purpose)
    if purposes:
        lines += ["", "# Optional, for speed. Uncomment the entries that you want."]
    for each, served in purposes.items():
        lines.append(f"# For {'; '.join(dict.fromkeys(served))}:")
        lines.append(f"# {_entry(each.op, _fewest_axes(each), [each.arch.name], arches)}")
    text = _HEAD.format(arches=", ".join(arches)) + _indented(lines)
    training = [_entry(op, axes, arches, arches) for op, axes in _training(calls)]
    return text + _TRAINING + _indented(training) if training else text


def _indented(lines: Sequence[str]) -> str:
    return "".join(f"    {line}".rstrip() + "\n" for line in lines)


def _training(calls: Sequence[Call]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the entries for the backward pass and for dropout, up to the head dims that train."""
    problems = [call.problem for call in calls if isinstance(call.problem, AttentionProblem)]
    for dtype in dict.fromkeys(problem.dtype for problem in problems):
        dims = [max(p.head_dim, p.head_dim_v or 0) for p in problems if p.dtype == dtype]
        if largest := max((dim for dim in dims if dim <= _BACKWARD_DIMS[-1]), default=0):
            head_dim = next(dim for dim in _BACKWARD_DIMS if dim >= largest)
            axes = {"dtype": dtype, "head_dim": head_dim, "scores": "general", "dropout": "with"}
            axes["masks"] = "any"
            yield "attention_backward", axes
            yield "attention", axes | {"kv_layout": "paged", "pipeline": "baseline"}


def _covering(
    calls: Sequence[Call], arches: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any], Sequence[str]]]:
    """Yields an op, its axes and its arches for each kind of attention and of GEMM."""
    with_fp8 = [name for name in arches if find_arch(name).fp8]
    kinds: dict[tuple[str, str | None, bool, bool], list[AttentionProblem]] = {}
    for _, problem, latent in calls:
        if isinstance(problem, AttentionProblem):
            kind = problem.dtype, problem.kv_dtype, latent, problem.has_extras
            kinds.setdefault(kind, []).append(problem)
    for (dtype, kv_dtype, latent, has_masks), alike in kinds.items():
        head_dim = max(problem.head_dim for problem in alike)
        head_dim_v = max(problem.head_dim_v or problem.head_dim for problem in alike)
        axes = {
            "dtype": dtype,
            "kv_dtype": kv_dtype,
            "head_dim": head_dim,
            "head_dim_v": None if head_dim_v == head_dim else head_dim_v,
            "kv_layout": "paged",
            "scores": "general",
            "masks": "any" if has_masks else None,
            "pipeline": "split_kv" if latent else "baseline" if has_masks else None,
        }
        if where := (with_fp8 if kv_dtype else arches):
            yield "attention", {name: value for name, value in axes.items() if value}, where
    if with_fp8:
        gemms = [call.problem for call in calls if isinstance(call.problem, GemmProblem)]
        for scales, grouped in sorted({(each.scales, each.is_grouped) for each in gemms}):
            yield "gemm_fp8", {"scales": scales} | ({"groups": "with"} if grouped else {}), with_fp8
    of_mx = [call.problem for call in calls if isinstance(call.problem, MxProblem)]
    for dtype, b_dtype in sorted({(each.dtype, each.b_dtype) for each in of_mx}):
        yield "gemm_mx", {"dtype": dtype, "b_dtype": b_dtype}, arches


def _instance(op: str, arch: str, axes: dict[str, Any]) -> Instance:
    try:
        return make_instance(op, arch, **axes)
    except (InputError, Unworkable) as error:
        raise InputError(f"cannot serve this model's {op} on {arch}: {error}") from None


def _entry(op: str, axes: dict[str, Any], where: Sequence[str], arches: Sequence[str]) -> str:
    entry = {"op": op, **({} if where == arches else {"arches": list(where)}), **axes}
    text = yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=_LINE_COLUMNS)
    return f"- {text.strip()}"


def _fastest(calls: Sequence[Call], arch: str) -> Iterator[tuple[str, Instance]]:
    """Yields each call's purpose with each instance of the `default` set that it would launch."""
    instances = default_instances(arch)
    with TemporaryDirectory() as folder:
        dispatcher = dispatcher_for(list(instances.values()), Path(folder))
    for call in calls:
        if _fp8_part(call) and not find_arch(arch).fp8:
            continue
        try:
            planned = explain(dispatcher, call.problem, find_arch(arch)).planned
        except InputError as error:
            raise InputError(f"cannot serve this model's {call.purpose}: {error}") from None
        for launch in planned.launches if planned else ():
            yield call.purpose, instances[launch.instance]


def _fewest_axes(instance: Instance) -> dict[str, Any]:
    """Leaves out each axis whose default gives the same instance."""
    axes = instance.axes
    for name in reversed(instance.axes):
        fewer = {key: value for key, value in axes.items() if key != name}
        with suppress(InputError, Unworkable):
            if make_instance(instance.op, instance.arch.name, **fewer) == instance:
                axes = fewer
    return axes
