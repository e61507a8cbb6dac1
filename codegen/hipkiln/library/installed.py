"""Where libraries are: in a folder, in a folder of folders, or in a wheel from `hipkiln pack`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hipkiln.errors import LibraryError
from hipkiln.library.manifest import FILE_NAME, PRIVATE_FOLDER, BuiltInstance, Manifest

GROUP = "hipkiln.libraries"  # The entry point that marks a wheel, and names its package.
FOLDER = "library"  # Within that package.
RUNTIME = "_runtime"  # Beside that: it holds a copy of hipkiln, which can only load and run.

_PACKAGE = Path(__file__).parents[1]


class Found(NamedTuple):
    folder: Path
    manifest: Manifest


def locate(folder_or_name: str | os.PathLike[str]) -> Path:
    """A string with no slash names an installed wheel, unless it leads to a library itself."""
    folder = Path(folder_or_name).absolute()
    if not isinstance(folder_or_name, str) or "/" in folder_or_name or library_folders(folder):
        return folder
    from importlib.metadata import distributions  # Slow to import.

    for wheel in distributions(name=folder_or_name) if folder_or_name else ():
        for entry in wheel.entry_points.select(group=GROUP):
            return Path(str(wheel.locate_file(f"{entry.value}/{FOLDER}"))).absolute()
    return folder


def carrier() -> Path | None:
    """The library of the wheel that this hipkiln came in, if it did."""
    return _PACKAGE.parent.with_name(FOLDER) if _PACKAGE.parent.name == RUNTIME else None


def own_files() -> Iterator[tuple[str, bytes]]:
    """This package's files, sorted by path. In a checkout, the templates are behind a link."""
    walk = os.walk(_PACKAGE, followlinks=True)
    for file in sorted(Path(at, name) for at, _, names in walk for name in names):
        if file.parent.name != "__pycache__" and not file.name.startswith("."):
            yield file.relative_to(_PACKAGE).as_posix(), file.read_bytes()


def manifests(folder: Path) -> dict[Path, Manifest]:
    """Of the library in the folder, or else of each library directly inside it."""
    return {path: Manifest.read(path) for path in library_folders(folder) or [folder]}


def by_arch(folder: Path) -> dict[str, Found]:
    """The one library for each arch, in a library or a folder of them. None may be half built."""
    for begun in () if (folder / FILE_NAME).exists() else _holders(folder, PRIVATE_FOLDER):
        if not (begun / FILE_NAME).exists():
            raise LibraryError(f"the build of {begun} has not finished; finish it, or remove it")
    found: dict[str, Found] = {}
    for path, manifest in manifests(folder).items():
        for arch in manifest.arches:
            if arch in found:
                raise LibraryError(
                    f"{folder} holds several libraries for {arch}: {found[arch].folder.name} and "
                    f"{path.name}; name one of them, or keep only one"
                )
            found[arch] = Found(path, manifest)
    return found


def instances(libraries: Mapping[str, Found]) -> list[BuiltInstance]:
    return [
        instance
        for arch, library in libraries.items()
        for instance in library.manifest.instances
        if instance.arch == arch
    ]


def library_folders(folder: Path) -> list[Path]:
    return [folder] if (folder / FILE_NAME).exists() else inner_libraries(folder)


def inner_libraries(folder: Path) -> list[Path]:
    return _holders(folder, FILE_NAME)


def _holders(folder: Path, name: str) -> list[Path]:
    """The folders directly inside this one that hold something of that name."""
    return [path.parent for path in sorted(folder.glob(f"[!.]*/{name}"))]
