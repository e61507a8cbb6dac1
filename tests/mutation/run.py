"""Breaks each barrier, wait and fence of the AMD kernels in turn, to see if `verify` notices.

    PYTHONPATH=tests python -m mutation.run [MATRIX]

The exit status is 1 if a mutant escapes that docs/emulator.md does not account for.
"""

import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from hipkiln import matrix, toolchain
from hipkiln.errors import DeviceError
from hipkiln.generate import render
from hipkiln.library.manifest import BuiltInstance, Manifest
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance
from hipkiln.ops.problem import Problem
from hipkiln.runtime.drivers.emulator import Emulator
from hipkiln.runtime.library import Library
from hipkiln.runtime.target import Target
from hipkiln.toolchain.includes import Includes
from hipkiln.tools.trial import attempt
from mutation.mutants import Call, Mutant, mutants, replaced

SETS = ("default", "training", "tuning")
ONE_ARCH_PER_FAMILY = ("gfx942", "gfx950", "gfx1151", "gfx1201", "gfx1250")
# With the parts that its source names, these axes decide how an instance synchronises.
PIPELINE_AXES = ("pipeline", "scales", "reduction", "passes")
PARTS = re.compile(r"\w+(?:Feed|Loop)(?=<)|kListsRoutes|kWavesV = 1;")
MANUAL = Path(__file__).parents[2] / "docs/emulator.md"

Trial = tuple[BuiltInstance, Problem]


def representatives(instances: Sequence[Instance]) -> list[Instance]:
    """Per arch and pipeline, the smallest instance in which waves have company."""
    sources = render.render(instances)
    alike = defaultdict(list)
    for each in (each for each in instances if hasattr(each, "waves")):
        parts = PARTS.findall(sources[render.instance_source(each)])
        alike[each.arch, each.op, *parts, *map(each.axes.get, PIPELINE_AXES)].append(each)
    return [
        min(group, key=lambda each: (each.waves == 1, each.lds_bytes, each.name))
        for group in alike.values()
    ]


def sources_of(folder: Path) -> dict[str, str]:
    return {path: f.read(folder).decode() for path, f in Manifest.read(folder).sources.items()}


def mutants_of(folder: Path) -> list[Mutant]:
    """Of the headers in use, less the primitives: the emulator has its own."""
    sources = sources_of(folder)
    includes = Includes(sources)
    used = {path for each in Manifest.read(folder).instances for path in includes.of(each.source)}
    return list(mutants({path: sources[path] for path in used if Path(path).stem != "primitives"}))


class EditedEmulator(Emulator):
    def __init__(self, arch: str, sources: Path) -> None:
        super().__init__(arch)
        self._sources = sources

    def load(self, library: Path, manifest: Manifest, instance: BuiltInstance) -> dict[str, object]:
        return self.load_source(self._sources, instance.source, instance.kernels)


@contextmanager
def edited(folder: Path, edits: Mapping[str, str]) -> Iterator[dict[str, Library]]:
    """By arch, the library as it runs from a copy of its sources, with these files replaced."""
    manifest = Manifest.read(folder)
    with TemporaryDirectory() as temporary:
        copy = shutil.copytree(folder / manifest.source_root, Path(temporary, "sources"))
        for path, text in edits.items():
            (copy / path).unlink()
            (copy / path).write_text(text)
        yield {
            arch: Library(Target(folder, manifest, EditedEmulator(arch, copy)))
            for arch in manifest.arches
        }


def failure(library: Library, case: Problem) -> str | None:
    try:
        return next((str(c) for c in attempt(library, case).comparisons if not c.passed), None)
    except DeviceError as error:
        return str(error)


def reach(folder: Path, calls: Sequence[Call], instance: BuiltInstance) -> dict[Problem, set[Call]]:
    """The calls that each of the instance's cases gets to. Each first sets a flag of its own."""
    flags = np.zeros(len(calls), np.uint8)
    probes = [
        (call, f"(*(volatile char*){address} = 1, {call.text})")
        for address, call in enumerate(calls, flags.ctypes.data)
    ]
    reached = {}
    with edited(folder, replaced(sources_of(folder), probes)) as libraries:
        for case in OPS[instance.op].edge_cases(instance.name, instance.axes):
            flags[:] = 0
            if reason := failure(libraries[instance.arch], case):
                raise SystemExit(f"{instance.name} fails before any mutation: {reason}")
            reached[case] = {calls[index] for index in np.flatnonzero(flags)}
    return reached


def first_failure(folder: Path, mutant: Mutant, trials: Sequence[Trial]) -> str | None:
    with edited(folder, mutant.edits(sources_of(folder))) as libraries:
        reasons = (failure(libraries[instance.arch], case) for instance, case in trials)
        return next(filter(None, reasons), None)


def main(file: Path | None, scratch: Path) -> int:
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    folder = scratch / "library"
    offered = matrix.select(file, [] if file else SETS, [], []).instances
    toolchain.build(
        representatives([each for each in offered if each.arch.name in ONE_ARCH_PER_FAMILY]), folder
    )
    instances, planted = Manifest.read(folder).instances, mutants_of(folder)
    calls = list({call for mutant in planted for call in mutant.calls})

    escaped = []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        reached = list(
            zip(instances, pool.map(partial(reach, folder, calls), instances), strict=True)
        )
        trials = [
            [
                (instance, case)
                for instance, cases in reached
                for case, seen in cases.items()
                if seen.issuperset(mutant.calls)
            ]
            for mutant in planted
        ]
        reasons = pool.map(partial(first_failure, folder), planted, trials)
        for mutant, tried, reason in zip(planted, trials, reasons, strict=True):
            escape = f"SURVIVED {len(tried)} cases" if tried else "NOT REACHED"
            print(f"{mutant} line {mutant.calls[0].line}: {reason or escape}", flush=True)
            if not reason:
                escaped.append(mutant)

    caught = len(planted) - len(escaped)
    print(f"\ncaught {caught} of {len(planted)} mutants, on {len(instances)} instances")
    unexplained = [mutant for mutant in escaped if str(mutant) not in MANUAL.read_text()]
    for mutant in unexplained:
        print(f"{MANUAL.name} gives no reason for {mutant}")
    return int(bool(unexplained))


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else None, Path(name)))
