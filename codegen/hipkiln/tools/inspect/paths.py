"""The ways that a wave really takes round its loop, as the simulator runs it on random inputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from hipkiln.arches import find_arch
from hipkiln.library.manifest import BuiltInstance, Manifest
from hipkiln.machine_code.listing import Instruction, read_kernel
from hipkiln.machine_code.loops import Loop
from hipkiln.ops import OPS
from hipkiln.ops.problem import Problem
from hipkiln.runtime.drivers.simulator import Simulator
from hipkiln.runtime.library import Library, run_op
from hipkiln.runtime.target import Target
from hipkiln.tools.trial import arguments

Trips = list[tuple[Loop, int]]  # Each way round, and how often it was taken.


def trips_by_call(folder: Path, manifest: Manifest, instance: BuiltInstance) -> dict[str, Trips]:
    cases = OPS[instance.op].steady_cases(instance.name, instance.axes)
    return {name: simulated_trips(folder, manifest, instance, each) for name, each in cases.items()}


def simulated_trips(
    folder: Path, manifest: Manifest, instance: BuiltInstance, problem: Problem
) -> Trips:
    code = _code(folder, instance)
    path = simulated_path(folder, manifest, instance, problem)
    following = {first.line: second.line for first, second in pairwise(code.values())}
    trips = []
    for lines, count in Counter(_laps(path, code)).items():
        jumps = (code[a] for a, b in pairwise((*lines, lines[0])) if following.get(a) != b)
        trips.append((Loop([code[line] for line in lines], 0, frozenset(jumps)), count))
    return trips


def simulated_path(
    folder: Path, manifest: Manifest, instance: BuiltInstance, problem: Problem
) -> list[int]:
    """The lines that the first wave runs, from the kernel's first to its last."""
    simulator = Simulator(instance.arch, compute_units=1)
    simulator.records_paths = True
    library = Library(Target(folder, manifest, simulator))
    run_op(library, OPS[instance.op], arguments(problem, find_arch(instance.arch)))
    return simulator.programs[instance.name][0].path


def _code(folder: Path, instance: BuiltInstance) -> dict[int, Instruction]:
    blocks = read_kernel(instance.listing.read(folder).decode(), instance.name)
    return {each.line: each for block in blocks for each in block.instructions}


def _laps(path: Sequence[int], code: dict[int, Instruction]) -> Iterator[tuple[int, ...]]:
    """From one run of the commonest matrix instruction to its next."""
    products = Counter(line for line in path if code[line].kind == "matrix")
    for start, _ in products.most_common(1):
        places = [place for place, line in enumerate(path) if line == start]
        yield from (tuple(path[first:end]) for first, end in pairwise(places))
