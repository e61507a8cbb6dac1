"""Runs steps through Ninja, which skips those whose inputs and command have not changed."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

import ninja

from hipkiln.errors import InputError
from hipkiln.library import locks
from hipkiln.toolchain.compilers import ENVIRONMENT
from hipkiln.toolchain.steps import OUTPUT_FOLDER, TEMPORARY_FOLDER, Step

Progress = Callable[[int, int], None]  # Steps finished, and steps to do in all.

_SUPERVISOR = Path(__file__).with_name("_supervisor.py")
_STATUS = re.compile(r"\[hipkiln (\d+)/(\d+)\] (.*)")
_DIGESTS = ".sha256"  # Beside an output: of that and its by-products, as they were made.


@dataclass
class Report:
    succeeded: bool = False
    printed: dict[str, str] = field(default_factory=dict)  # By each step that ran.
    failed: list[str] = field(default_factory=list)
    ninja_printed: str = ""


def run(
    steps: Sequence[Step],
    folder: Path,
    lock: int,
    *,
    jobs: int | None = None,
    progress: Progress | None = None,
    whole_build: Sequence[Step] = (),
    keep_going: bool = False,
    keeps_others: bool = False,
) -> Report:
    """`lock` is a file descriptor that stays open for as long as any compiler runs.

    If `steps` is only a part of `whole_build`, the other steps keep their outputs. Any further
    outputs of earlier runs are removed, unless `keeps_others`.
    """
    (folder / "build.ninja").write_bytes(os.fsencode(_ninja_file(steps)))
    (folder / "compile_commands.json").write_text(_compile_commands(whole_build or steps, folder))
    if not keeps_others:
        _remove_other_outputs(whole_build or steps, folder)
    _remove_damaged_outputs(steps, folder)
    (folder / TEMPORARY_FOLDER).mkdir(exist_ok=True)
    program = shutil.which("ninja", path=ninja.BIN_DIR or None) or "ninja"
    jobs = jobs or len(os.sched_getaffinity(0))
    settings = {"NINJA_STATUS": "[hipkiln %f/%t] ", "TMPDIR": TEMPORARY_FOLDER}
    command = [program, f"-j{jobs}", "-k0" if keep_going else "-k1"]
    report = Report()
    with locks.start(
        [sys.executable, "-I", "-S", _SUPERVISOR, *command],
        cwd=folder,
        env=os.environ | ENVIRONMENT | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],
        start_new_session=True,  # It must outlive a signal to hipkiln's whole process group.
    ) as supervisor:
        assert supervisor.stdin and supervisor.stdout
        try:
            with locks.private(partial(_descriptor_of, supervisor.stdin)):
                _follow(supervisor.stdout, report, progress)
                report.succeeded = supervisor.wait() == 0
        finally:
            supervisor.stdout.close()
            supervisor.wait()
    shutil.rmtree(folder / TEMPORARY_FOLDER)
    return report


def _descriptor_of(pipe: IO[str]) -> int:
    """Closes the file object, and returns a descriptor that keeps the pipe open."""
    with pipe:
        return os.dup(pipe.fileno())


def _follow(lines: Iterator[str], report: Report, progress: Progress | None) -> None:
    """When a step ends, Ninja prints its status line and then all that it printed."""
    name = None
    for line in lines:
        if status := _STATUS.match(line):
            name = status[3]
            report.printed[name] = ""
            if progress:
                progress(int(status[1]), int(status[2]))
        elif name is None or line.startswith("ninja: "):
            report.ninja_printed += line
        elif line.startswith("FAILED: ") and name not in report.failed:
            report.failed.append(name)
            next(lines, "")  # The command.
        else:
            report.printed[name] += line


def _ninja_file(steps: Sequence[Step]) -> str:
    lines = ["rule step", "  command = $script", "  description = $name"]
    for step in steps:
        output = shlex.quote(step.output)
        record = f"sha256sum {shlex.join([f'{step.output}.part', *step.by_products])}"
        finish = f"{record} >{output}{_DIGESTS} && mv {output}.part {output}"
        script = f"rm -f {output} && {step.script} && {finish}"
        lines += [
            f"build {_paths([step.output, *step.by_products])}: step {_paths(step.inputs)}",
            f"  script = {_escape(script)}",
            f"  name = {_escape(step.name)}",
        ]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise InputError(f"Ninja cannot run a command with a line break in it: {text!r}")
    return text.replace("$", "$$")


def _paths(paths: Sequence[str]) -> str:
    return " ".join(_escape(path).replace(" ", "$ ").replace(":", "$:") for path in paths)


def _compile_commands(steps: Sequence[Step], folder: Path) -> str:
    directory = str(folder.absolute())
    by_name = {step.name: step for step in reversed(steps)}  # An instance's first compiler counts.
    return json.dumps(
        [
            {"directory": directory, "file": step.inputs[0], "arguments": step.compile_command}
            for step in reversed(by_name.values())
            if step.compile_command
        ]
    )


def _remove_other_outputs(steps: Sequence[Step], folder: Path) -> None:
    wanted = {folder / path for step in steps for path in (step.output, *step.by_products)}
    wanted |= {folder / f"{step.output}{_DIGESTS}" for step in steps}
    for path in sorted((folder / OUTPUT_FOLDER).rglob("*"), reverse=True):  # Contents first.
        if path.is_dir():
            if not any(path.iterdir()):
                path.rmdir()
        elif path not in wanted:
            path.unlink()


def _remove_damaged_outputs(steps: Sequence[Step], folder: Path) -> None:
    """Ninja judges by dates, which a crash or a careless copy leaves as they were."""
    for step in steps:
        if not _is_whole(step, folder):
            (folder / step.output).unlink(missing_ok=True)


def _is_whole(step: Step, folder: Path) -> bool:
    with suppress(FileNotFoundError):
        recorded = (folder / f"{step.output}{_DIGESTS}").read_bytes()
        contents = ((folder / path).read_bytes() for path in (step.output, *step.by_products))
        return all(hashlib.sha256(each).hexdigest().encode() in recorded for each in contents)
    return False
