"""Where the commands that check results run their kernels."""

from collections.abc import Sequence

from hipkiln.arches import ARCHES
from hipkiln.errors import InputError

# By kind of device: what a pass there is evidence of.
ON_CPU = {"emulator": "emulated", "simulator": "simulated"}


def default_devices(arch: str) -> list[str]:
    """A GPU of that arch, or else every device that stands in for one."""
    first = default_device([arch])
    return [first] if is_gpu(first) else [f"{kind}:{arch}" for kind in ON_CPU]


def default_device(arches: Sequence[str]) -> str:
    from hipkiln.runtime.drivers import gpus, rank
    from hipkiln.tools.machine import start_failures

    if on_gpu := [gpu for gpu in gpus() if gpu.arch in arches]:
        return str(min(on_gpu, key=lambda gpu: rank(gpu, arches)))
    emulated = [name for name in arches if name in ARCHES and ARCHES[name].emulated]
    if not emulated:
        raise InputError(f"{why_no_gpu(arches)}, and {', '.join(arches)} has no emulator")
    if failure := start_failures().get("hip"):  # Its owner would take any pass for the GPU's.
        raise InputError(f"{failure}\nTo use the CPU instead, pass --device emulator or simulator")
    return f"emulator:{emulated[0]}"


def why_no_gpu(arches: Sequence[str]) -> str:
    from hipkiln.runtime.drivers import gpus
    from hipkiln.tools.machine import absences

    kinds = {"hip" if ARCHES[name].emulated else "cuda" for name in arches if name in ARCHES}
    facts = [f"{gpu} is {gpu.arch}" for gpu in gpus()]
    facts += [f"{kind}: {reason}" for kind, reason in absences().items() if kind in kinds]
    return f"there is no GPU here for {', '.join(arches)} ({'; '.join(facts)})"


def is_gpu(device: str) -> bool:
    return device.partition(":")[0] not in ON_CPU


def evidence(device: str) -> str:
    return ON_CPU.get(device.partition(":")[0], "ran on hardware")
