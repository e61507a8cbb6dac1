"""What this machine has: compilers and GPUs, and for a kind of GPU that it lacks, why."""

import os
import platform
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from hipkiln.arches import ARCHES, without_kernels
from hipkiln.errors import DeviceError, HipkilnError
from hipkiln.library.version import __version__
from hipkiln.runtime.drivers import gpus
from hipkiln.runtime.drivers.base import CPU_KINDS
from hipkiln.runtime.drivers.gpu import StartError
from hipkiln.toolchain.compilers import Compilers

_KINDS = ("hip", "cuda")
_PACKAGES = ("hip-python", "cuda-bindings", "numpy", "torch", "flash-attn", "amd-aiter")
_SETTINGS = ("HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK", "GPU_ENABLE_WGP_MODE")


def versions() -> dict[str, str]:
    """Of what is installed, with the settings that change what HIP takes a GPU for."""
    found = {
        "hipkiln": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    with suppress(OSError):
        found["amdgpu"] = Path("/sys/module/amdgpu/version").read_text().strip()
    for kind in _KINDS:
        with suppress(DeviceError):
            found[kind] = str(_driver(kind).version())
    return found | {name: os.environ[name] for name in _SETTINGS if name in os.environ}


def _driver(kind: str) -> Any:
    return import_module(f"hipkiln.runtime.drivers.{kind}")


def absences() -> dict[str, DeviceError]:
    """Why there is no GPU, for each kind ("hip" or "cuda") that has none."""
    found = {}
    for kind in _KINDS:
        try:
            if not _driver(kind).devices():
                raise DeviceError("no device")
        except DeviceError as error:
            found[kind] = error
    return found


def start_failures() -> dict[str, DeviceError]:
    """The absences in which a driver failed to start, so that there may be a GPU after all."""
    return {kind: error for kind, error in absences().items() if isinstance(error, StartError)}


def examine() -> dict[str, Any]:
    """What `hipkiln doctor --json` prints."""
    installed = Compilers()
    compilers: dict[str, dict[str, Any]] = {}
    for role in ("hipcc", "bundled", "nvcc", "host"):
        try:
            found = getattr(installed, role)
            compilers[role] = {"name": found.name, "path": found.path, "problem": None}
        except HipkilnError as error:
            compilers[role] = {"name": None, "path": None, "problem": str(error)}

    devices = gpus()
    arches = []
    for name, arch in ARCHES.items():
        try:
            choice = installed.choose(arch)
            compiler, note = choice.compiler.name, choice.passed_over
        except HipkilnError as error:
            compiler, note = None, str(error)
        runs_on = [str(device) for device in devices if device.arch == name]
        if arch.emulated and compilers["bundled"]["name"]:
            runs_on += [f"{kind}:{name}" for kind in CPU_KINDS]
        arches.append(
            {"arch": name, "compiler": compiler, "devices": runs_on, "note": note or None}
        )

    return {
        "hipkiln_version": __version__,
        "compilers": [{"role": role, **fields} for role, fields in compilers.items()],
        "gpus": [
            {
                "device": str(device),
                "arch": device.arch,
                "product": device.product,
                "compute_units": device.compute_units,
                "problem": None if device.arch in ARCHES else without_kernels(device.arch),
            }
            for device in devices
        ],
        "no_gpu": {kind: str(reason) for kind, reason in absences().items()},
        "arches": arches,
        "why_not_hipcc": installed.why_not_hipcc(ARCHES.values()) or None,
    }
