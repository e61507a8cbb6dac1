"""Runs a problem on random inputs, and judges the result against the op's reference."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from hipkiln.arches import Arch, find_arch
from hipkiln.errors import InputError
from hipkiln.ops.accuracy import Comparison
from hipkiln.ops.arrays import Arrays
from hipkiln.ops.problem import Problem
from hipkiln.runtime.drivers.emulator import Emulator
from hipkiln.runtime.library import Library, target_of
from hipkiln.runtime.target import Target


@dataclass(frozen=True)
class Outcome:
    kernels: list[str]
    comparisons: list[Comparison]

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)


def arguments(problem: Problem, arch: Arch, filled: bool = True) -> dict[str, Any]:
    arrays = Arrays(arch, problem.views, np.random.default_rng(problem.seed), filled)
    try:
        given: dict[str, Any] = _trial_of(problem).arguments(problem, arrays)
    except (MemoryError, OSError, OverflowError) as error:
        raise InputError(f"the problem's tensors do not fit this machine: {error}") from None
    return given


def attempt(library: Library, problem: Problem) -> Outcome:
    arch, trial = find_arch(library.device.arch), _trial_of(problem)
    given = arguments(problem, arch)
    with _made_harder(target_of(library), problem, trial.written(given)):
        plan = getattr(library, f"plan_{problem.op}")(**given)
        if plan.lse is not None:
            plan.lse.fill(np.nan)  # As `out` is: on a GPU, that is what shows an unwritten element.
        result = plan.run()
    kernels = [launch.kernel for launch in plan.launches]
    return Outcome(kernels, trial.judge(given, result, arch=arch))


@contextmanager
def _made_harder(target: Target, problem: Problem, written: Mapping[str, Any]) -> Iterator[None]:
    """Sets up an emulator from the problem alone, so that `hipkiln run` repeats what failed."""
    device, driver = target.device, target.driver
    if not isinstance(driver, Emulator):
        yield
        return
    driver.seed, driver.must_write = zlib.crc32(ascii(problem.flags).encode()), written
    if problem.instance:  # Even on a small problem, a persistent workgroup takes several tiles.
        target.device = replace(device, compute_units=1)
    try:
        yield
    finally:
        target.device, driver.must_write = device, {}


def _trial_of(problem: Problem) -> Any:
    return import_module(f"hipkiln.ops.{problem.op}.trial")
