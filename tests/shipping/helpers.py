"""Runs hipkiln's commands and other programs, and emulates the launches of a C program."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

from hipkiln.library.manifest import PRIVATE_FOLDER, Manifest
from hipkiln.runtime.drivers.base import Launch, Region
from hipkiln.runtime.drivers.emulator import Emulator
from support.commands import invoke
from support.needs import needs

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ONE_INSTANCE = (ROOT / "instances.yaml", "--set", "quickstart", "--filter", "*bf16_d64*")


def hipkiln(*arguments, status=0):
    return invoke(*arguments, status=status).output


def run(*command, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def needs_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    needs(not missing, f"needs {' and '.join(missing)}")


def shipped_copy(library, folder):
    return shutil.copytree(library, folder, ignore=shutil.ignore_patterns(PRIVATE_FOLDER))


def serve(command, library, **variables):
    """Runs a program that links hip_for_c.c, emulating its launches. Returns its other output."""
    printed = ""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as program:
        while line := program.stdout.readline().decode():
            if line.startswith("launch "):
                _emulate(line.split()[1:], library, program)
            else:
                printed += line
    assert program.returncode == 0, printed
    return printed


def _emulate(words, library, program):
    kernel, geometry = words[0], tuple(map(int, words[1:8]))
    kernarg, memory = bytes.fromhex(words[8]), []
    for allocation in words[9:]:
        address, size = (int(number, 0) for number in allocation.split(":"))
        memory.append(np.frombuffer(program.stdout.read(size), np.uint8).copy())
        pointers = (each.to_bytes(8, "little") for each in (address, memory[-1].ctypes.data))
        kernarg = kernarg.replace(*pointers)
    manifest = Manifest.read(library)
    instance = next(each for each in manifest.instances if kernel in each.kernels)
    emulator = Emulator(instance.arch)
    handle = emulator.load(library, manifest, instance)[kernel]
    launch = Launch(kernel, Path(), geometry[:3], geometry[3:6], geometry[6], kernarg)
    regions = [Region("memory", "output", m.ctypes.data, 1, m.shape, (1,)) for m in memory]
    emulator.prepare([(handle, launch)], regions)(0)
    program.stdin.write(b"".join(memory))
    program.stdin.flush()
