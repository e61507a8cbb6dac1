"""Checks the result of each contender, so that no wrong one is timed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from hipkiln.arches import Arch
from hipkiln.ops import OPS
from hipkiln.ops.parts import Given
from hipkiln.ops.problem import Problem

_PEER_DISAGREEMENT = 0.05  # Relative to our result, in the 2-norm: beyond any rounding.


class Checker:
    """Judges a sample of our first result against float64, and all of any other against that."""

    def __init__(self, problem: Problem, given: Given, arch: Arch) -> None:
        op = OPS[problem.op]
        self._trial = op.trial()
        self._name = op.signature.results[0].name  # Of the result that contenders are compared by.
        self._judge = partial(self._trial.judge, arch=arch)
        self._given = given
        self._trusted: Any = None
        self._written: Any = None  # Elsewhere, a peer's result may hold anything.
        # FP8 attention rounds its weights to three bits, and each tiling rounds them differently.
        self._allowed = _PEER_DISAGREEMENT * (3 if getattr(problem, "dtype", "") == "fp8" else 1)

    def fault_of_ours(self, run: Callable[[], Any]) -> str:
        if self._name in self._given:
            self._given[self._name].fill_(torch.nan)
        result = run()
        out = result[0] if isinstance(result, tuple) else result
        if self._trusted is not None:
            return self._disagreement(out)
        on_host = {name: _on_host(value) for name, value in self._given.items()}
        result = tuple(map(_on_host, result)) if isinstance(result, tuple) else _on_host(result)
        faults = [str(c) for c in self._judge(on_host, result, sampled=True) if not c.passed]
        if not faults:
            self._trusted = out.clone()
            written = self._trial.written(on_host).get(self._name, True)
            self._written = torch.as_tensor(written, device=out.device)
        return "; ".join(faults)

    def fault_of_peer(self, out: Any) -> str:
        if self._trusted is None:
            return ""
        return self._disagreement(out.where(self._written, self._trusted))

    def _disagreement(self, out: Any) -> str:
        trusted = self._trusted.float()
        if not torch.equal(out.isnan(), trusted.isnan()):
            return "its result is NaN in other places than the checked one"
        difference = (out.float() - trusted).nan_to_num().norm(dim=-1)
        worst = float((difference / trusted.norm(dim=-1)).nan_to_num().max())
        if worst > self._allowed:
            return f"a row differs from the checked result by {worst:.0%}"
        return ""


def _on_host(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _on_host(each) for name, each in value.items()}
    if not isinstance(value, torch.Tensor):
        return value
    raw = value.contiguous().view(-1).view(torch.uint8).cpu().numpy()
    return raw.view(str(value.dtype).removeprefix("torch.")).reshape(value.shape)
