"""What a C program builds against: the launch layer, and the files for CMake and pkg-config.

The headers lie in a folder named by their hash. Each package file names that folder and the
dispatcher, so whichever version of it a reader finds describes one whole library.
"""

import zlib
from collections.abc import Mapping, Sequence

from hipkiln.arches import ARCHES
from hipkiln.generate import render
from hipkiln.library.manifest import BuiltInstance, StoredFile
from hipkiln.library.version import __version__
from hipkiln.toolchain.hashes import hash_of
from hipkiln.toolchain.publisher import HEADER, Publisher

_HEADERS = ("hipkiln_launch.h", "hipkiln_private/launch.h", "hipkiln_private/files.h")
_TABLE = "hipkiln_private/code_objects.h"
_PACKAGE_FILES = ("hipkiln-config.cmake", "hipkiln-config-version.cmake", "hipkiln.pc")


def add(
    publisher: Publisher,
    header: str,
    dispatcher: StoredFile,
    instances: Sequence[BuiltInstance],
    overlay: Mapping[str, str],
) -> list[StoredFile]:
    fill = render.renderer(overlay)
    facts = {
        "version": __version__,
        "known_arches": ARCHES.values(),
        "dispatcher": dispatcher.path,
        "arches": sorted({instance.arch for instance in instances}),
        "code_object_paths": sorted(instance.code_object.path for instance in instances),
    }
    launchable = [instance for instance in instances if ARCHES[instance.arch].platform == "amd"]
    code_objects = []
    for instance in sorted(launchable, key=lambda instance: instance.name):
        content = publisher.read(instance.code_object)
        code_objects.append((instance, len(content), zlib.crc32(content)))
    most_kernels = max((len(instance.kernels) for instance in launchable), default=1)

    headers = {HEADER: header} | {
        path: render.template_text(f"c/{path}", overlay) for path in _HEADERS
    }
    headers[_TABLE] = fill(
        f"c/{_TABLE}.j2", code_objects=code_objects, most_kernels=most_kernels, **facts
    )
    folder = f"c/{hash_of(headers)}"
    return [
        *(publisher.add(f"{folder}/{path}", text.encode()) for path, text in headers.items()),
        *(
            publisher.add_unhashed(name, fill(f"c/{name}.j2", headers=folder, **facts).encode())
            for name in _PACKAGE_FILES
        ),
    ]
