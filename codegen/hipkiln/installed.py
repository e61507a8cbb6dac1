"""Where libraries are: in a folder, in a folder of folders, or in a wheel from `hipkiln pack`."""

import os
from pathlib import Path

from hipkiln.manifest import FILE_NAME, Manifest

GROUP = "hipkiln.libraries"  # The entry point that marks a wheel, and names its package.
FOLDER = "library"  # Within that package.


def locate(folder_or_name: str | os.PathLike[str]) -> Path:
    """A string with no slash names an installed wheel, unless it leads to a library itself."""
    folder = Path(folder_or_name).absolute()
    if not isinstance(folder_or_name, str) or "/" in folder_or_name or _library_folders(folder):
        return folder
    from importlib.metadata import distributions  # Slow to import.

    for wheel in distributions(name=folder_or_name) if folder_or_name else ():
        for entry in wheel.entry_points.select(group=GROUP):
            return Path(str(wheel.locate_file(f"{entry.value}/{FOLDER}"))).absolute()
    return folder


def manifests(folder: Path) -> dict[Path, Manifest]:
    """Of the library in the folder, or else of each library directly inside it."""
    return {path: Manifest.read(path) for path in _library_folders(folder) or [folder]}


def _library_folders(folder: Path) -> list[Path]:
    if (folder / FILE_NAME).exists():
        return [folder]
    return [file.parent for file in sorted(folder.glob(f"[!.]*/{FILE_NAME}"))]
