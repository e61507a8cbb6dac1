"""Runs the edge cases of a library's instances, in parallel, and remembers what passed.

On a GPU, an instance that passes is then soaked. One that was built before hipkiln had the gate
is also put through the gate.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

from hipkiln.errors import BuildError, DeviceError, InputError, LibraryError
from hipkiln.library.cache import kept_entry
from hipkiln.library.manifest import BuiltInstance, Manifest
from hipkiln.library.version import __version__
from hipkiln.machine_code import gate
from hipkiln.ops import OPS
from hipkiln.ops.problem import Problem
from hipkiln.runtime.drivers import gpus
from hipkiln.runtime.drivers.base import CPU_KINDS, Device
from hipkiln.runtime.drivers.simulator import Simulator
from hipkiln.runtime.header import Header
from hipkiln.runtime.library import Library, target_of
from hipkiln.runtime.loading import load
from hipkiln.runtime.target import header_text
from hipkiln.tools import workers
from hipkiln.tools.soak import build_kernels, soak
from hipkiln.tools.trial import attempt

_GATE_FAILURE = "its machine code has faults; build it again"
# After a failure with these words, the other cases would fail alike, and are skipped.
_SAME_FOR_EVERY_CASE = ("endless kernel", "could not be simulated")
_GPU_JOBS = 4  # Enough to hide the reference's time. Each has a context, and memory, on the GPU.


@dataclass(frozen=True)
class Failure:
    reason: str
    command: str  # Runs the case again.


@dataclass(frozen=True)
class Coverage:
    """Counts of distinct instructions."""

    reached: int
    total: int


@dataclass(frozen=True)
class Verdict:
    instance: str
    device: str
    cases: int
    failures: list[Failure]
    resumed: bool = False  # It passed in an earlier run, and nothing has changed since.
    soak_runs: int = 0  # Of all its soak cases together.
    coverage: Coverage | None = None  # On the simulator.

    @property
    def gate_failed(self) -> bool:
        return any(each.reason.startswith(_GATE_FAILURE) for each in self.failures)

    @property
    def cases_passed(self) -> bool:
        return all(each.reason.startswith(_GATE_FAILURE) for each in self.failures)


def verify(
    folder: Path,
    manifest: Manifest,
    placed: Sequence[tuple[BuiltInstance, str]],
    *,
    jobs: int | None = None,
    resume: bool = False,
    soak_runs: int = 0,
    timeout_s: float | None = None,
) -> Iterator[Verdict]:
    """Yields a verdict for each pair of an instance and a device, as it comes in.

    `soak_runs` and `timeout_s` apply to each case on a GPU.
    """
    devices = {device for _, device in placed}
    on_gpu = {str(gpu): gpu for gpu in gpus() if str(gpu) in devices}
    soak_kernels = {name: _soak_kernels(gpu.arch) for name, gpu in on_gpu.items() if soak_runs}
    records = _folder_of_records(manifest)

    # The gate's verdict does not depend on the device, so only an instance's last check has it.
    last_devices = {instance.name: device for instance, device in placed}
    header = Header(header_text(folder, manifest))
    later_keywords = {op: _later_keywords(header, op) for op in {each.op for each, _ in placed}}

    checks: dict[Path, _Check] = {}
    for instance, device in placed:
        op, gpu = OPS[instance.op], on_gpu.get(device)
        cases = _cases(instance, later_keywords[instance.op])
        # `pack` applies the gate before it leaves listings out.
        ungated = instance.mends is None and "listings" not in manifest.left_out
        needs_gate = ungated and device == last_devices[instance.name]
        check = _Check(folder, instance, device, cases, timeout_s if gpu else None, needs_gate)
        if gpu and soak_runs:
            soaked = cases
            if op.soak_cases:
                soaked = list(op.soak_cases(instance.name, instance.axes, gpu.compute_units))
            check = replace(check, soaked=soaked, runs=soak_runs, kernels=soak_kernels[device])
        # A damaged file is refused even if its instance passed before.
        if device.startswith("simulator"):
            instance.listing.read(folder)
        instance.code_object.read(folder)
        record = records / _name_of_record(check, manifest, gpu)
        if resume and (earlier := _recalled(record)):
            yield earlier
        else:
            checks[record] = check

    cores = len(os.sched_getaffinity(0))
    jobs = jobs or (min(cores, _GPU_JOBS) if on_gpu else cores)
    with closing(workers.run(checks, jobs)) as results:
        for record, result in results:
            verdict = checks[record].lost(result) if isinstance(result, workers.Lost) else result
            with suppress(OSError):  # Then `resume` only has more to do.
                record.unlink(missing_ok=True)
                if not verdict.failures:
                    record.write_text(json.dumps(asdict(verdict)))
            yield verdict


def _later_keywords(header: Header, op: str) -> set[str]:
    """The op's keywords that hipkiln gained after the library was built."""
    known = header.structs[f"hipkiln_{op}_problem"].fields.keys()
    keywords = OPS[op].signature.keywords
    return {name for name, each in keywords.items() if not known >= {*each.struct_fields}}


def _cases(instance: BuiltInstance, without: set[str]) -> list[Problem]:
    cases = OPS[instance.op].edge_cases(instance.name, instance.axes)
    return [case for case in cases if not any(getattr(case, name, None) for name in without)]


def _soak_kernels(arch: str) -> Path:
    try:
        return build_kernels(arch)
    except BuildError as error:
        raise BuildError(f"cannot soak: {error}\nTo verify without that, pass --soak 0") from None


def _name_of_record(check: "_Check", manifest: Manifest, gpu: Device | None) -> str:
    """A digest of all that the check depends on, except the files that instances share."""
    instance, is_simulated = check.instance, check.device.startswith("simulator")
    own = [instance.code_object.sha256, manifest.sources[instance.source].sha256]
    if is_simulated:
        own.append(instance.listing.sha256)
    asked = check.cases, check.soaked, check.runs, check.needs_gate
    return _digest(own, check.device, _digest_of_simulator() if is_simulated else gpu, asked)


def _recalled(record: Path) -> Verdict | None:
    with suppress(OSError, ValueError):
        fields = json.loads(record.read_text())
        coverage = fields["coverage"] and Coverage(**fields["coverage"])
        return Verdict(**fields | {"resumed": True, "coverage": coverage})
    return None


def _folder_of_records(manifest: Manifest) -> Path:
    """It is named by the files that the instances share. A read-only cache may lack it."""
    own = {instance.source for instance in manifest.instances}
    shared = [file.sha256 for path, file in manifest.sources.items() if path not in own]
    name = _digest(__version__, shared)
    with suppress(BuildError):
        return kept_entry("verified", name)
    return Path(os.devnull)  # Nothing is found there, and nothing can be written.


@cache
def _digest_of_simulator() -> str:
    """Unlike the emulator, it is no part of a library."""
    package = Path(str(files("hipkiln")))
    found = [*package.glob("runtime/drivers/simulator/*.py")]
    found += [package / "machine_code" / name for name in ("listing.py", "operands.py")]
    found += [file for name in CPU_KINDS for file in (package / "templates" / name).rglob("*.*")]
    return _digest([file.read_bytes() for file in sorted(found)])


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@cache
def _library(folder: Path, device: str) -> Library:
    return load(folder, device)


@dataclass(frozen=True)
class _Check:
    """One instance on one device: a worker's task."""

    folder: Path
    instance: BuiltInstance
    device: str
    cases: list[Problem]
    timeout_s: float | None  # The emulator and the simulator have a limit of their own.
    needs_gate: bool
    soaked: list[Problem] = field(default_factory=list)
    runs: int = 0
    kernels: Path = Path()

    def __call__(self, tell: workers.Tell) -> Verdict:
        failures = self._gate_failures() if self.needs_gate else []
        for case in self.cases:
            tell((failures, command := self._command(case)), self.timeout_s)
            if reason := self._try(case):
                failures.append(Failure(reason, command))
                if any(words in reason for words in _SAME_FOR_EVERY_CASE):
                    break
        soaked = [] if failures else self.soaked
        for case in soaked:
            command = self._command(case, f"--soak={self.runs}")
            tell_again = partial(tell, (failures, command), self.timeout_s)
            tell_again()
            if reason := self._soak(case, tell_again):
                failures.append(Failure(reason, command))
        verdict = Verdict(self.instance.name, self.device, len(self.cases), failures)
        return replace(verdict, soak_runs=len(soaked) * self.runs, coverage=self._coverage())

    def lost(self, lost: workers.Lost) -> Verdict:
        if lost.killed:
            raise DeviceError(
                f"a worker of verify was killed at {self.instance.name}, perhaps for lack of "
                "memory; continue with --resume and a lower --jobs"
            )
        earlier, command = lost.doing or ([], self._command(self.cases[0]))
        failures = [*earlier, Failure(lost.reason, command)]
        return Verdict(self.instance.name, self.device, len(self.cases), failures)

    def _gate_failures(self) -> list[Failure]:
        words = ["hipkiln", "inspect", str(self.folder), f"--filter={self.instance.name}"]
        try:
            faults = gate.faults_of(self.folder, self.instance)
        except LibraryError as error:
            return [Failure(f"its machine code cannot be checked: {error}", shlex.join(words))]
        lines = [_GATE_FAILURE, *gate.describe(self.folder / self.instance.listing.path, faults)]
        return [Failure("\n".join(lines), shlex.join(words))] if faults else []

    def _try(self, case: Problem) -> str:
        library = _library(self.folder, self.device)
        try:
            comparisons = attempt(library, case).comparisons
        except LibraryError:
            raise
        except (DeviceError, InputError) as error:
            if isinstance(error, DeviceError) and target_of(library).gpu:
                raise  # After a fault, a GPU may refuse this process everything.
            return str(error)
        return "\n".join(str(each) for each in comparisons if not each.passed)

    def _soak(self, case: Problem, on_progress: Callable[[], None]) -> str:
        library = _library(self.folder, self.device)
        try:
            return soak(library, case, self.runs, self.kernels, on_progress)
        except InputError as error:
            return str(error)

    def _coverage(self) -> Coverage | None:
        driver = target_of(_library(self.folder, self.device)).driver
        counts = driver.coverage(self.instance.name) if isinstance(driver, Simulator) else None
        return Coverage(*counts) if counts else None

    def _command(self, case: Problem, *options: str) -> str:
        where = [f"--library={self.folder}", f"--device={self.device}"]
        return shlex.join(["hipkiln", "run", *case.flags, *options, *where])
