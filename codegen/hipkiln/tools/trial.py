"""Runs a problem on random inputs, and judges the result against the op's reference."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hipkiln.arches import Arch, find_arch
from hipkiln.errors import InputError, suggest
from hipkiln.ops import OPS
from hipkiln.ops.accuracy import Comparison
from hipkiln.ops.arrays import Arrays, Placeholders
from hipkiln.ops.attention.variants import Definition, is_definition
from hipkiln.ops.problem import Problem
from hipkiln.runtime.drivers.emulator import Emulator
from hipkiln.runtime.library import Library, plan_op, target_of
from hipkiln.runtime.plan import Plan, results_of
from hipkiln.runtime.target import Target


@dataclass(frozen=True)
class Outcome:
    kernels: list[str]
    comparisons: list[Comparison]

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)


def defined(problem: Problem, variants: Mapping[str, Definition]) -> Problem:
    """The problem with its variant's definition in place of the name, as `arguments` needs."""
    name = getattr(problem, "variant", None)
    if name is None or is_definition(name):
        return problem
    if name not in variants:
        hint = f"; {suggest(name, variants)}" if variants else ""
        raise InputError(f"there is no variant {name!r}{hint}")
    return replace(problem, variant=variants[name].text)  # type: ignore[call-arg]


def arguments(problem: Problem, arch: Arch, filled: bool = True) -> dict[str, Any]:
    """The keywords of the problem's call. Its tensors are NumPy arrays, random if `filled`."""
    arrays = Arrays(arch, problem.views, np.random.default_rng(problem.seed), filled)
    try:
        return _arguments(problem, arrays)
    except InputError:
        raise
    except (MemoryError, OSError, OverflowError, ValueError) as error:
        raise InputError(f"the problem's tensors do not fit this machine: {error}") from None


def placeholders(problem: Problem, arch: Arch) -> dict[str, Any]:
    """Like `arguments`, with a Placeholder for each tensor."""
    return _arguments(
        problem, Placeholders(arch, problem.views, np.random.default_rng(problem.seed))
    )


def _arguments(problem: Problem, arrays: Arrays) -> dict[str, Any]:
    op = OPS[problem.op]
    options = {name: value for name in op.options if (value := getattr(problem, name)) is not None}
    return op.trial().arguments(problem, arrays) | options


def attempt(library: Library, problem: Problem) -> Outcome:
    """A problem that names its instance is planned for a few compute units, by its seed, so that a
    persistent workgroup takes several tiles. A GPU first runs it as it would any call."""
    target, arch, op = target_of(library), find_arch(library.device.arch), OPS[problem.op]
    trial, problem = op.trial(), defined(problem, target.variants)

    def run(compute_units: int) -> tuple[dict[str, Any], Plan]:
        given = arguments(problem, arch)
        written = {each.name: True for each in op.signature.results} | dict(trial.written(given))
        with _made_harder(target, problem, compute_units, written):
            plan = plan_op(library, op, given)
            for name, result in results_of(plan).items():
                if name not in given:
                    result.fill(np.nan)  # On a GPU, that shows an unwritten element.
            plan.run()
        return given, plan

    def judge(given: dict[str, Any], plan: Plan) -> list[Comparison]:
        return trial.judge(given, op.signature.returned(results_of(plan)), arch=arch)

    few = 1 + problem.seed % 16
    given, plan = run(few if problem.instance and not target.gpu else target.device.compute_units)
    comparisons = judge(given, plan)
    if problem.instance and target.gpu:
        given, crowded = run(few)
        if _bits(crowded) != _bits(plan):
            comparisons += [replace(c, name=f"{c.name} on few CUs") for c in judge(given, crowded)]
    return Outcome([launch.kernel for launch in plan.launches], comparisons)


def _bits(plan: Plan) -> list[bytes]:
    return [result.tobytes() for result in results_of(plan).values()]


@contextmanager
def _made_harder(
    target: Target, problem: Problem, compute_units: int, written: Mapping[str, Any]
) -> Iterator[None]:
    """Sets up an emulator from the problem alone, so that `hipkiln run` repeats what failed."""
    device, driver = target.device, target.driver
    target.device = replace(device, compute_units=compute_units)
    if isinstance(driver, Emulator):
        driver.seed, driver.must_write = zlib.crc32(ascii(problem.flags).encode()), written
    try:
        yield
    finally:
        target.device = device
        if isinstance(driver, Emulator):
            driver.must_write = {}
