"""Refuses, by name, what cannot be timed."""

from importlib import import_module
from importlib.util import find_spec

from hipkiln.errors import InputError
from hipkiln.runtime.drivers import gpus
from hipkiln.runtime.drivers.base import Device


def check_timeable(device: str | None) -> None:
    if device and device.partition(":")[0] == "emulator":
        raise InputError("the emulator cannot be timed: its speed says nothing of a GPU's")
    if not find_spec("torch"):
        raise InputError("timing needs torch, built for this GPU; install it")
    if not gpus():
        raise InputError("timing needs a GPU, and there is none here; the emulator cannot stand in")


def check_torch_can_use(device: Device) -> None:
    torch = import_module("torch")
    if not torch.cuda.is_available() or bool(torch.version.hip) != (device.kind == "hip"):
        raise InputError(f"torch {torch.__version__} cannot use {device}; install a build for it")
