"""`load`: finds the library and the device that the caller means."""

import os
import shlex
from pathlib import Path

from hipkiln.arches import ARCHES, without_kernels
from hipkiln.errors import InputError, LibraryError
from hipkiln.library import installed
from hipkiln.library.manifest import Manifest, host_platform
from hipkiln.runtime.drivers import open_driver
from hipkiln.runtime.library import Library
from hipkiln.runtime.target import Target


def load(folder: str | os.PathLike[str] | None = None, device: str | None = None) -> Library:
    """Opens a library of kernels on one device, and returns it as a `Library`.

    A library is native code, so load only one that you trust.

    Args:
        folder: A folder that `hipkiln build` wrote, a folder of such folders, or the name of an
            installed wheel from `hipkiln pack`. The default is the value of HIPKILN_LIBRARY. If
            that is not set, each call compiles the kernels that it needs into the user's cache.
        device: A name such as "hip:0", "cuda:0", "emulator:gfx942" or "simulator:gfx942". The
            default is the value of HIPKILN_DEVICE, or else a GPU that the library was built for.

    Raises:
        InputError: There is no such device.
        LibraryError: The library is damaged, too new, or built for another device or host.
    """
    if device is None:
        device = os.environ.get("HIPKILN_DEVICE") or None
    if folder is None:
        folder = os.environ.get("HIPKILN_LIBRARY") or None
    if folder is None and (carrier := installed.carrier()):
        name = carrier.parent.name
        raise InputError(
            f"this hipkiln came with the wheel {name}, and cannot compile kernels on demand; "
            f'call hipkiln.load("{name}"), or set HIPKILN_LIBRARY={name}'
        )
    if folder is None:
        from hipkiln.runtime.on_demand import OnDemandTarget  # It brings the toolchain.

        # Any GPU that hipkiln knows will do. The first arch is the emulator's default.
        driver = open_driver(device, ["gfx942", *ARCHES])
        if driver.device.arch not in ARCHES:
            raise InputError(f"cannot use {driver.device}: {without_kernels(driver.device.arch)}")
        return Library(OnDemandTarget(driver))
    if not isinstance(folder, (str, os.PathLike)):
        raise InputError(f"folder must be a path, not {type(folder).__name__}")
    root = installed.locate(folder)
    libraries = _libraries(root)
    arches = list(dict.fromkeys(arch for each in libraries.values() for arch in each.arches))
    driver = open_driver(device, arches)
    arch = driver.device.arch
    fitting = [path for path, manifest in libraries.items() if arch in manifest.arches]
    if not fitting:
        raise LibraryError(
            f"{root} was built for {', '.join(arches) or 'no arch'}, but {driver.device} is "
            f"{arch}; {_way_to_get(arch, folder, root)}"
        )
    if len(fitting) > 1:
        names = ", ".join(path.name for path in fitting)
        raise LibraryError(f"{root} holds several libraries for {arch}: {names}; load one of them")
    return Library(Target(fitting[0], libraries[fitting[0]], driver))


def _libraries(root: Path) -> dict[Path, Manifest]:
    """The libraries in a folder that this host can run."""
    found = installed.manifests(root)
    here = host_platform()
    usable = {path: manifest for path, manifest in found.items() if manifest.host_platform == here}
    if not usable:
        platforms = ", ".join(sorted({manifest.host_platform for manifest in found.values()}))
        raise LibraryError(
            f"{root} was built on {platforms}, and this host is {here}; "
            "rebuild the library with `hipkiln build`"
        )
    return usable


def _way_to_get(arch: str, asked: str | os.PathLike[str], root: Path) -> str:
    """Advice on getting kernels for an arch. `asked` is what the caller wrote for `root`."""
    if arch not in ARCHES:
        return without_kernels(arch)
    if root != Path(asked).absolute():
        return f"install a wheel that was built with `--arch {arch}`"
    is_library = installed.library_folders(root) == [root]
    if is_library and root / arch in installed.inner_libraries(root):
        return f"load {root / arch} instead, which lies inside that library"
    output = shlex.quote(str(root if is_library else root / arch))
    return f"build for it with `hipkiln build --arch {arch} -o {output}`"
