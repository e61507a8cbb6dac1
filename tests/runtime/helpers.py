import ctypes
import hashlib
import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from hipkiln.library.manifest import Manifest
from hipkiln.ops.attention import reference
from hipkiln.runtime.drivers.emulator.interface import ADDRESS_TAG
from hipkiln.runtime.header import Header
from support.needs import needs

HERE = Path(__file__).parent
HEADER_TEXT = (files("hipkiln") / "templates/dispatch/hipkiln.h").read_text()


def qkv(seed=0, queries=5, keys=9, heads=2):
    random = np.random.default_rng(seed)
    shapes = [(2, queries, heads, 64), (2, keys, 1, 64), (2, keys, 1, 64)]
    return [random.standard_normal(shape).astype(np.float16) for shape in shapes]


def assert_right(out, q, k, v, **keywords):
    """These tests are of plumbing, whose faults are gross. Accuracy is tested with the kernels."""
    expected, _ = reference.attention(q, k, v, **keywords)
    np.testing.assert_allclose(np.asarray(out, np.float64), expected, atol=0.02, equal_nan=False)


class Foreign:
    """Another framework's tensor: nothing but DLPack."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


def with_namespace(from_dlpack):
    class Array(Foreign):
        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=lambda offer: Array(from_dlpack(offer)))

    return Array


def compile_c(output, source, *flags):
    needs(shutil.which("cc"), "needs a C compiler")
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-O1", "-Wall", "-Werror", *flags, source, "-o", output], check=True)
    return output


def python(*arguments, first_on_path=(), **environment):
    """What a fresh interpreter prints. It must succeed, and say nothing on stderr."""
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, [*first_on_path, *sys.path]))}
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def keep_arch(folder, arch):
    def edit(manifest):
        manifest["instances"] = [each for each in manifest["instances"] if each["arch"] == arch]

    edit_manifest(folder, edit)
    return folder


def with_stand_in_dispatcher(built, folder):
    """A copy of a library that shows what Python passes on, and what it refuses by itself."""
    shutil.copytree(built, folder, ignore=shutil.ignore_patterns(".*"))
    source = HERE / "stand_in/dispatcher.c"
    file = compile_c(folder / "stand_in.so", source, "-shared", "-fPIC", f"-I{folder}")
    stored = {"path": file.name, "sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
    edit_manifest(folder, lambda manifest: manifest.update(dispatcher=stored))
    return folder


def last_problem(library):
    """The struct that the stand-in dispatcher last received, in plain Python values."""
    dispatcher = ctypes.CDLL(library.folder / Manifest.read(library.folder).dispatcher.path)
    layout = Header(HEADER_TEXT).structs["hipkiln_attention_problem"]
    problem = layout.ctype.in_dll(dispatcher, "last_problem")
    seen = {name: _plain(getattr(problem, name)) for name in layout.fields if name != "instance"}
    return seen | {"instance": (ctypes.c_char * 256).in_dll(dispatcher, "last_instance").value}


def _plain(value):
    if isinstance(value, ctypes.Structure):
        fields = {name: _plain(getattr(value, name)) for name, _ in value._fields_}
        if "data" in fields:  # A call on the emulator is planned last at tagged addresses.
            fields["data"] &= ~ADDRESS_TAG
        return fields
    if isinstance(value, ctypes.Array):
        return _plain(value[0]) if len(value) == 1 else [*map(_plain, value)]
    return value or 0
