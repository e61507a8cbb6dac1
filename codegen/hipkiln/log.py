"""The file that HIPKILN_LOG names: a line for each distinct problem that a program ran.

    v1 attention --heads=32 --seqlen-q=2048 --causal # attn_bf16_d128_...

Each line bears the version and is appended in one write, so processes may share a file.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from hipkiln.errors import InputError
from hipkiln.ops.flags import read_problem
from hipkiln.ops.problem import Problem

VERSION = "v1"


def line(problem: Problem, instances: Iterable[str]) -> str:
    return " ".join([VERSION, *problem.flags, "#", *instances]) + "\n"


def append(path: Path, text: str) -> None:
    try:
        file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            os.write(file, text.encode())
        finally:
            os.close(file)
    except OSError as error:
        raise InputError(f"cannot append to HIPKILN_LOG, {path}: {error.strerror}") from None


def read(path: Path) -> dict[str, Problem]:
    """The distinct problems, each under the name `FILE:LINE` of its first line."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    names: dict[Problem, str] = {}
    for number, each in enumerate(text.split("\n"), 1):
        if not (words := each.partition("#")[0].split()):
            continue
        try:
            if words[0] != VERSION:
                raise InputError(f"this hipkiln reads lines that start with {VERSION}")
            names.setdefault(read_problem(words[1:]), f"{path}:{number}")
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    if not names:
        raise InputError(f"{path} holds no problem")
    return {name: problem for problem, name in names.items()}
