"""The `default` set on each device. Only the instances that a test reaches are compiled."""

from functools import cache

import pytest

import hipkiln
from hipkiln.arches import find_arch

GPU = pytest.param(None, marks=pytest.mark.gpu, id="gpu")


@cache
def library_on(arch):
    """On the emulator of that arch, or with None, on the GPU."""
    return hipkiln.load(device=arch and f"emulator:{arch}")


def arch_of(library):
    return find_arch(library.device.arch)
