"""The simulator behind the driver interface."""

from collections.abc import Sequence
from pathlib import Path

from hipkiln.arches import Arch
from hipkiln.library.manifest import BuiltInstance, Manifest
from hipkiln.runtime.drivers.emulator import Emulator
from hipkiln.runtime.drivers.simulator.program import Program


class Simulator(Emulator):
    """With the emulator's memory, checks and settings, it runs a listing in place of a source."""

    kind = "simulator"
    product = "machine code simulator"
    address_tag = 0  # Machine code has no way round the checks.
    needs = "listings"

    def __init__(self, arch: str | Arch, compute_units: int | None = None) -> None:
        super().__init__(arch, compute_units)
        self.programs: dict[str, list[Program]] = {}  # By instance.
        self.records_paths = False  # Of the programs that it loads from now on.

    def load_listing(
        self, listing: str, file: str, kernels: Sequence[str], checks_races: bool = True
    ) -> dict[str, Program]:
        """Like `load`, for a compiler's listing or a disassembly. Faults name it as `file`.

        Without `checks_races`, waves take turns at each instruction. That runs code which counts on
        their keeping abreast, where it could have had a barrier.
        """
        return {name: Program(self.arch, listing, file, name, checks_races) for name in kernels}

    def coverage(self, instance: str) -> tuple[int, int] | None:
        """How many of its instructions have been reached, and of how many, if it was loaded."""
        counts = [program.coverage for program in self.programs.get(instance, ())]
        if not counts:
            return None
        return sum(reached for reached, _ in counts), sum(total for _, total in counts)

    def _kernels(
        self, library: Path, manifest: Manifest, instance: BuiltInstance
    ) -> dict[str, object]:
        listing, file = instance.listing.read(library).decode(), library / instance.listing.path
        programs = self.load_listing(listing, str(file), instance.kernels)
        self.programs[instance.name] = list(programs.values())
        if self.records_paths:
            for program in programs.values():
                program.record_path()
        return dict(programs)
