"""Plants faults in real listings, to see if the gate notices, or else the simulator.

PYTHONPATH=tests python -m mutation.run_listings [--seed 0] [--count 10]
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from hipkiln import matrix, toolchain
from hipkiln.arches import ARCHES
from hipkiln.library.manifest import BuiltInstance, Manifest
from hipkiln.machine_code import gate
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance
from hipkiln.runtime.drivers.simulator import Simulator
from hipkiln.runtime.library import Library
from hipkiln.runtime.target import Target
from hipkiln.tools.formatting import aligned
from mutation.listing_mutants import KINDS, Mutant, mutants
from mutation.run import failure, representatives
from support.arches import AMD_ARCHES

GATE, SIMULATOR, UNREACHED, SURVIVED = COLUMNS = "gate", "simulator", "unreached", "survived"


class EditedSimulator(Simulator):
    def __init__(self, arch: str, listing: str) -> None:
        super().__init__(arch)
        self._listing = listing
        self.time_limit_s = 3  # A changed register can make a loop endless.

    def load(self, library: Path, manifest: Manifest, instance: BuiltInstance) -> dict[str, object]:
        self.loaded = self.load_listing(self._listing, instance.name, instance.kernels)
        return dict(self.loaded)


def verdict(folder: Path, instance: BuiltInstance, listing: str, line: int = 0) -> tuple[str, str]:
    """What caught a change of that line, and its words."""
    if faults := gate.faults_in(listing, gate.RULES[ARCHES[instance.arch].gate_rules]):
        return GATE, faults[0].rule
    simulator = EditedSimulator(instance.arch, listing)
    library = Library(Target(folder, Manifest.read(folder), simulator))
    for case in OPS[instance.op].edge_cases(instance.name, instance.axes):
        if reason := failure(library, case):
            return SIMULATOR, reason.partition("\n")[0]
    is_unreached = any(line in program.unreached_lines() for program in simulator.loaded.values())
    return UNREACHED if is_unreached else SURVIVED, ""


def trial(
    folder: Path, seed: int, count: int, instance: BuiltInstance
) -> list[tuple[Mutant, str, str]]:
    listing = instance.listing.read(folder).decode()
    if reason := verdict(folder, instance, listing)[1]:
        raise SystemExit(f"{instance.name} fails before any mutation: {reason}")
    return [
        (each, *verdict(folder, instance, each.planted_in(listing), each.instruction.line))
        for each in mutants(listing, count, Random(f"{seed} {instance.name}"))
    ]


def sample(random: Random) -> Sequence[Instance]:
    """For each arch, the smallest instances of two pipelines of attention, and of one GEMM."""
    offered = matrix.select(None, ["default"], AMD_ARCHES).instances
    small = representatives(offered)
    alike = defaultdict(list)
    for each in random.sample(small, len(small)):
        alike[each.arch, each.op].append(each)
    return [each for (_, op), group in alike.items() for each in group[: 1 + (op == "attention")]]


def main(folder: Path, seed: int, count: int, jobs: int | None) -> None:
    built = toolchain.build(sample(Random(seed)), folder, jobs=jobs, toolchain="bundled")
    instances = built.manifest.instances
    score: Counter[tuple[str, str]] = Counter()
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        trials = pool.map(partial(trial, folder, seed, count), instances)
        for instance, verdicts in zip(instances, trials, strict=True):
            for mutant, caught_by, reason in verdicts:
                score[mutant.kind, caught_by] += 1
                print(f"{instance.name} {mutant}: {caught_by} {reason}", flush=True)
    rows = [[kind, *(score[kind, column] for column in COLUMNS)] for kind in KINDS]
    print("", *aligned(["mutant", *COLUMNS], rows), sep="\n")
    caught = sum(number for (_, column), number in score.items() if column in (GATE, SIMULATOR))
    print(f"caught {caught} of {score.total()} mutants, on {len(instances)} instances")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10, help="of each kind, in each instance")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--folder", type=Path, help="keeps the listings, to look into survivors")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        main(options.folder or Path(name), options.seed, options.count, options.jobs)
