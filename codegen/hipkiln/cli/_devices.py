"""Where the commands that check results run their kernels."""

from collections.abc import Sequence

from hipkiln.arches import ARCHES
from hipkiln.errors import InputError

DEVICE_HELP = (
    "hip:0, cuda:0 or emulator:ARCH. By default a GPU of the right arch, else the emulator."
)


def default_device(arches: Sequence[str]) -> str:
    from hipkiln.runtime.drivers import gpus

    on_gpu = [str(gpu) for gpu in gpus() if gpu.arch in arches]
    emulated = [f"emulator:{name}" for name in arches if name in ARCHES and ARCHES[name].emulated]
    if not on_gpu + emulated:
        raise InputError(f"there is no GPU here for {', '.join(arches)}, and no emulator of it")
    return (on_gpu + emulated)[0]


def evidence(device: str) -> str:
    return "emulated" if device.startswith("emulator") else "ran on hardware"
