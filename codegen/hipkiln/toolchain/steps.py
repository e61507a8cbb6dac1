"""The commands that make each output.

They run in the private folder and name its files by relative paths of hipkiln's own making, since
hipcc and nvcc paste their arguments into further shell commands.
"""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hipkiln import machine_code
from hipkiln.arches import Arch
from hipkiln.ops.base import Instance
from hipkiln.toolchain import flags, sccache
from hipkiln.toolchain.compilers import Clang, Command, Compiler, HostCompiler
from hipkiln.toolchain.hashes import hash_of

OUTPUT_FOLDER = "objects"
TEMPORARY_FOLDER = "tmp"  # It is removed after each run.

_GATE = Path(__file__).with_name("_gate.py")


@dataclass(frozen=True)
class Step:
    """Its output appears by a last rename, so that one which exists is whole."""

    name: str
    output: str
    inputs: Sequence[str]
    script: str  # Shell text that writes `output` with the suffix `.part`.
    by_products: Sequence[str] = ()  # Of a kernel: the listing, then any report.
    compile_command: Command = ()  # For editors: how it compiles its first input.
    sccache_script: str = ""  # Must be in place before the step runs.


def kernel(
    instance: Instance,
    inputs: Sequence[str],
    compiler: Compiler,
    launcher: Command,
    may_refuse: bool = False,
) -> Step:
    """With `may_refuse`, a listing that the gate or the assembler refuses fails no build.

    The output is then empty, and the report says why.
    """
    if isinstance(compiler, Clang):
        return _amd_kernel(instance.name, instance.arch, inputs, compiler, launcher, may_refuse)
    return _nvidia_kernel(instance, inputs, compiler)


def _amd_kernel(
    name: str, arch: Arch, inputs: Sequence[str], clang: Clang, launcher: Command, may_refuse: bool
) -> Step:
    """The code object is assembled from the listing, so the source is compiled only once."""
    compiler = (*clang.device_compiler, *flags.amd_kernel(arch))
    assembler = (*clang.assembler, *flags.amd_assembler(arch))
    linker = (*clang.linker, *flags.AMD_LINKER)
    stem = f"{_folder(clang, compiler, assembler, linker, (_digest_of_gate(),))}/{name}"
    compile_command = (*compiler, "-S", inputs[0], "-o", f"{stem}.s")
    launched: Command = compile_command
    sccache_script = ""
    if sccache.is_launcher(launcher):
        sccache_script = sccache.script(compiler, clang.identity)
        launched = sccache.command(launcher, compiler, sccache_script, inputs[0], f"{stem}.s")
    elif launcher:
        # ccache judges a compiler by its file, but hipcc's stays the same when its clang changes.
        check = f"CCACHE_COMPILERCHECK=string:{hash_of(clang.identity)}"
        launched = ("env", check, *launcher, *compile_command)
    finish = _in_turn(
        _gate(arch, f"{stem}.s"),
        (*assembler, "-c", f"{stem}.s", "-o", f"{stem}.o"),
        (*linker, f"{stem}.o", "-o", f"{stem}.co.part"),
        ("rm", f"{stem}.o"),
    )
    by_products = [f"{stem}.s"]
    if may_refuse:
        by_products.append(f"{stem}.report")
        report, output = shlex.quote(f"{stem}.report"), shlex.quote(f"{stem}.co.part")
        finish = f"if {{ {finish}; }} 2>{report}; then cat {report}; else : >{output}; fi"
    script = f"{shlex.join(launched)} && {finish}"
    return Step(
        name,
        f"{stem}.co",
        inputs,
        script,
        by_products=by_products,
        compile_command=compile_command,
        sccache_script=sccache_script,
    )


def _gate(arch: Arch, listing: str) -> Command:
    return (sys.executable, "-I", "-S", str(_GATE), arch.gate_rules, listing)


@cache
def _digest_of_gate() -> str:
    """Nothing that passed other rules, or another parser, is taken to pass these."""
    folder = Path(machine_code.__file__).parent
    files = [folder / "listing.py", folder / "operands.py", *sorted(folder.glob("gate/*.py"))]
    return hash_of([file.read_text() for file in files])


def _nvidia_kernel(instance: Instance, inputs: Sequence[str], nvcc: Compiler) -> Step:
    name, arch = instance.name, instance.arch
    rounding = flags.NVIDIA_ROUNDING_AS_WRITTEN if instance.rounds_as_written else ()
    compiler = (nvcc.path, "-x", "cu", *flags.nvidia_kernel(arch), *rounding)
    assembler = (nvcc.path, *flags.nvidia_assembler(arch), *rounding)
    stem = f"{_folder(nvcc, compiler, assembler)}/{name}"
    report = shlex.quote(f"{stem}.report")
    # nvcc hashes its main file's absolute path into symbols, and lets a shell expand that path.
    # So the main file is an empty one, with the source included ahead of it.
    script = _in_turn(
        (*compiler, "-ptx", "-include", inputs[0], "/dev/null", "-o", f"{stem}.ptx"),
        (*assembler, "-cubin", f"{stem}.ptx", "-o", f"{stem}.cubin.part"),
    )
    return Step(
        name,
        f"{stem}.cubin",
        inputs,
        f"{script} >{report} 2>&1 || {{ cat {report} 2>/dev/null; false; }}",
        by_products=[f"{stem}.ptx", f"{stem}.report"],
        compile_command=(*compiler, "-ptx", inputs[0]),
    )


def dispatcher(
    inputs_of_each: Sequence[Sequence[str]], host: HostCompiler, identity: str
) -> list[Step]:
    """A step for each C file, given with its headers, and then the step that links them.

    Its symbols bear `identity` as their version. So where a process holds several dispatchers, the
    loader binds each caller to the one that it was linked against, and not to the first.
    """
    compiler = (*host.compiler, *flags.DISPATCHER)
    linker = (*host.linker, *flags.DISPATCHER_LINKER)
    folder = _folder(host, compiler, linker)
    steps = []
    for inputs in inputs_of_each:
        output = f"{folder}/{inputs[0]}.o"
        command = (*compiler, "-c", inputs[0], "-o", f"{output}.part")
        take_seed = _in_turn(("mv", seed_of(output), f"{output}.part"))
        script = f"{{ {take_seed} 2>/dev/null || {_in_turn(command)}; }}"
        steps.append(Step(inputs[0], output, inputs, script, compile_command=command))
    objects = [step.output for step in steps]
    output = f"{folder}/libhipkiln-{hash_of(objects)}.so"
    linker_script = f"{TEMPORARY_FOLDER}/versions.ld"
    versions = shlex.quote(f"VERSION {{ HIPKILN_{identity} {{ global: *; }}; }}")
    # The linker records its output's name, and `output` depends on where the compiler is installed.
    linked = f"{TEMPORARY_FOLDER}/libhipkiln.so"
    link = f"echo {versions} >{shlex.quote(linker_script)} && " + _in_turn(
        (*linker, *objects, linker_script, "-o", linked), ("mv", linked, f"{output}.part")
    )
    return [*steps, Step("the dispatcher", output, objects, link)]


def seed_of(output: str) -> str:
    """Where a step of the dispatcher looks for its output, before it compiles."""
    return f"{TEMPORARY_FOLDER}/{hash_of(output)}.o"


def _folder(compiler: Compiler, *commands: Command) -> str:
    """Each compiler and set of flags has its own, so no output is ever taken for another's."""
    return f"{OUTPUT_FOLDER}/{hash_of((compiler.identity, commands))}"


def _in_turn(*commands: Command) -> str:
    return " && ".join(map(shlex.join, commands))
