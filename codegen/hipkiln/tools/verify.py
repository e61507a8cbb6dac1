"""Tries every instance of a library at its own edges, in parallel, and remembers what passed."""

import hashlib
import multiprocessing
import os
import shlex
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hipkiln import __version__
from hipkiln.cache import cache_folder
from hipkiln.errors import DeviceError, InputError, LibraryError
from hipkiln.manifest import BuiltInstance, Manifest
from hipkiln.ops import OPS
from hipkiln.ops.problem import Problem
from hipkiln.runtime.library import Library, load
from hipkiln.tools.trial import attempt


@dataclass(frozen=True)
class Failure:
    reason: str
    command: str  # Runs the case again.


@dataclass(frozen=True)
class Verdict:
    instance: str
    device: str
    cases: int
    failures: list[Failure]
    resumed: bool = False  # It passed in an earlier run, and nothing has changed since.


def verify(
    folder: Path,
    manifest: Manifest,
    placed: Sequence[tuple[BuiltInstance, str]],
    jobs: int | None = None,
    resume: bool = False,
) -> Iterator[Verdict]:
    """Yields each instance's verdict, on the device that it is paired with, as it comes in."""
    passed = cache_folder("verified")
    shared = _digest_of_shared_files(manifest)
    pool = ProcessPoolExecutor(
        jobs or len(os.sched_getaffinity(0)),
        multiprocessing.get_context("spawn"),  # A GPU context does not survive a fork.
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        pending = {}
        for instance, device in placed:
            cases = list(OPS[instance.op].edge_cases(instance.name, instance.axes))
            own = instance.code_object.sha256, manifest.sources[instance.source].sha256
            record = passed / _digest(shared, own, device, cases)
            instance.code_object.read(folder)
            if resume and record.exists():
                yield Verdict(instance.name, device, len(cases), [], resumed=True)
            else:
                pending[pool.submit(_try_cases, folder, device, instance.name, cases)] = record
        for future in as_completed(pending):
            verdict = future.result()
            if verdict.failures:
                pending[future].unlink(missing_ok=True)
            else:
                pending[future].touch()
            yield verdict
    except BrokenProcessPool:
        raise DeviceError(
            "a worker of verify was killed, perhaps for lack of memory; "
            "continue with --resume and a lower --jobs"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _digest_of_shared_files(manifest: Manifest) -> str:
    own = {instance.source for instance in manifest.instances}
    shared = [file.sha256 for path, file in manifest.sources.items() if path not in own]
    return _digest(__version__, shared)


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@cache
def _library(folder: Path, device: str) -> Library:
    return load(folder, device)


def _try_cases(folder: Path, device: str, instance: str, cases: list[Problem]) -> Verdict:
    failures = []
    for case in cases:
        try:
            outcome = attempt(_library(folder, device), case)
            reasons = [str(each) for each in outcome.comparisons if not each.passed]
        except LibraryError:
            raise
        except (DeviceError, InputError) as error:
            reasons = [str(error)]
        if reasons:
            where = [f"--library={folder}", f"--device={device}"]
            command = shlex.join(["hipkiln", "run", *case.flags, *where])
            failures.append(Failure("\n".join(reasons), command))
            if "endless kernel" in reasons[0]:  # Each further case would take the whole time limit.
                break
    return Verdict(instance, device, len(cases), failures)
