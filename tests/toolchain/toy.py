"""A tiny op in place of the real ones, so that a build takes a moment and can be made to fail.

As a script, `toy.py FOLDER GENERATION [LAUNCHER...]` builds one generation of a toy library.
"""

import ctypes
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from hipkiln import toolchain
from hipkiln.arches import ARCHES, Arch
from hipkiln.generate import render
from hipkiln.library.manifest import Manifest
from hipkiln.ops.base import Instance

KERNEL_HEADER = """\
#include "constant.h"
struct Arguments { int* out; int count; char flag; };
#define KERNEL extern "C" __attribute__((global)) void
"""

# More values alive at once than 256 registers can hold.
SPILLING = """volatile int* out = arguments.out; int held[280];
_Pragma("unroll") for (int i = 0; i < 280; ++i) held[i] = out[i];
_Pragma("unroll") for (int i = 0; i < 280; ++i) out[i] = held[279 - i];"""


@dataclass(frozen=True)
class Toy(Instance):
    op = "toy"
    arch: Arch = ARCHES["gfx942"]
    label: str = "a"
    body: str = "*arguments.out = kGeneration;"
    header: str = "toy/kernel.h"

    @property
    def name(self):
        return f"toy_{self.label}_{self.arch}"

    @property
    def axes(self):
        return {"label": self.label}

    @property
    def lds_bytes(self):
        return 4096


PAIR = (Toy(label="a"), Toy(label="b"))


def _render(instances, tuning, overlay):
    sources = {
        render.instance_source(i): (
            f'#include "{i.header}"\nKERNEL {i.name}(Arguments arguments) {{ {i.body} }}\n'
        )
        for i in instances
    }
    names = " ".join(i.name for i in instances)
    rows = f'#include "hipkiln.h"\nEXPORT const char* names(void) {{ return "{names}"; }}\n'
    return sources | {"dispatch/toy/rows.c": rows}


def _shipped(generation):
    """The generation is in a nested kernel header, and in a header of the dispatcher."""
    return {
        "include/toy/constant.h": f"constexpr int kGeneration = {1000 + generation};\n",
        "include/toy/kernel.h": KERNEL_HEADER,
        "include/toy/fixed.h": KERNEL_HEADER.replace('#include "constant.h"', ""),
        "dispatch/hipkiln.h": (
            f"#define GENERATION {generation}\n"
            '#define EXPORT __attribute__((visibility("default")))\n'
        ),
        "dispatch/plan.c": (
            '#include <stdint.h>\n#include "hipkiln.h"\nint strcmp(const char*, const char*);\n'
            "int hidden(void) { return GENERATION; }\n"
            "EXPORT int32_t generation(void) { return hidden(); }\n"
            'EXPORT int is_toy(const char* text) { return !strcmp(text, "toy"); }\n'
        ),
    }


@contextmanager
def sources(generation=0):
    with (
        mock.patch.object(render, "render", _render),
        mock.patch.object(render, "shipped_sources", lambda: _shipped(generation)),
    ):
        yield


def build(folder, generation=0, instances=PAIR, **options):
    with sources(generation):
        return toolchain.build(instances, folder, **{"toolchain": "bundled"} | options)


def dispatcher(folder):
    library = ctypes.CDLL(str(folder / Manifest.read(folder).dispatcher.path))
    library.names.restype = ctypes.c_char_p
    return library


def check_whole(folder, manifest=None):
    """Checks that all of a library is there and of one generation, and returns that generation."""
    manifest = manifest or Manifest.read(folder)
    manifest.dispatcher.read(folder)
    generation = ctypes.CDLL(str(folder / manifest.dispatcher.path)).generation()
    texts = {path: file.read(folder).decode() for path, file in manifest.sources.items()}
    assert _shipped(generation).items() <= texts.items()
    for instance in manifest.instances:
        assert (1000 + generation).to_bytes(4, "little") in instance.code_object.read(folder)
        assert hex(1000 + generation).encode() in instance.listing.read(folder)
    return generation


def published(folder):
    """The bytes of every file outside the private folder."""
    files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {str(f): (folder / f).read_bytes() for f in files if f.parts[0] != ".hipkiln-build"}


if __name__ == "__main__":
    toolchain.BuildResult  # noqa: B018 (imports the builder, so that "started" is the real start)
    print("started", flush=True)
    build(
        Path(sys.argv[1]),
        int(sys.argv[2]),
        launcher=sys.argv[3:],
        on_wait=lambda: print("waiting", flush=True),
    )
