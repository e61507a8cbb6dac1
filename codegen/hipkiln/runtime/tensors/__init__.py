"""Turns the tensors of NumPy, torch and other frameworks into one plain description."""

import sys

import numpy as np

from hipkiln.errors import InputError
from hipkiln.runtime.tensors.base import HOST, Framework, Tensor, contiguous_strides
from hipkiln.runtime.tensors.described import Described
from hipkiln.runtime.tensors.dlpack import DLPack
from hipkiln.runtime.tensors.numpy_arrays import NumPy

__all__ = ["HOST", "Framework", "Tensor", "contiguous_strides", "framework_of", "unbacked_address"]

_FRAMEWORKS: dict[type, Framework] = {}


def framework_of(name: str, value: object) -> Framework:
    kind = type(value)
    return _FRAMEWORKS.get(kind) or _FRAMEWORKS.setdefault(kind, _recognise(name, value))


def _recognise(name: str, value: object) -> Framework:
    if isinstance(value, np.ndarray):
        return NumPy()
    if type(value) is Tensor:
        return Described()
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        from hipkiln.runtime.tensors.torch_tensors import Torch

        # A jagged tensor has its own class, so no other call pays for this check.
        if getattr(value, "is_nested", False):
            raise InputError(f"{name} is a nested tensor; pack its sequences into a plain one")
        return Torch()
    if hasattr(type(value), "__dlpack__"):
        return DLPack()
    of_tensors = isinstance(value, list | tuple) and any(hasattr(each, "shape") for each in value)
    raise InputError(
        f"{name} must be a NumPy array, a torch tensor or a DLPack tensor, "
        f"not {type(value).__name__}{'; stack its tensors into one' * of_tensors}"
    )


def unbacked_address(place: int) -> int:
    """For planning with no memory: where the workspace (0) or a result (1 to 15) is said to be."""
    return (1 << 60) + (place << 56)
