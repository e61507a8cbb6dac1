"""A call's regions, as the runtime checks them, and the record of what its kernels wrote."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hipkiln.errors import DeviceError, InputError
from hipkiln.ops.memory import lazy_zeros
from hipkiln.runtime.drivers.base import Region
from hipkiln.runtime.drivers.emulator.interface import ROLES, CAxis, CRegion


class CheckedRegion:
    """One region during one call. It must hold at least one element."""

    def __init__(self, region: Region, must_write: ArrayLike | None) -> None:
        self._region = region
        self._must_write = None if must_write is None else _mask(must_write, region)
        self._strides_bytes = [stride * region.element_bytes for stride in region.strides]
        steps = list(zip(self._strides_bytes, region.shape, strict=True))
        self._origin = sum(-stride * (count - 1) for stride, count in steps if stride < 0)

        # The innermost axes merge into one run of consecutive bytes. The others stay axes.
        run_bytes = extent_bytes = region.element_bytes
        axes: list[CAxis] = []
        for stride, count in sorted((abs(stride), count) for stride, count in steps if count > 1):
            if stride <= run_bytes and not axes:
                run_bytes += stride * (count - 1)
            else:
                axes.insert(0, CAxis(count, stride, extent_bytes))
            extent_bytes += stride * (count - 1)

        tracked = region.role == "workspace" or must_write is not None
        self._writers = lazy_zeros(extent_bytes) if tracked else None
        self.description = CRegion(
            name=region.name.encode(),
            address=region.address - self._origin,
            extent_bytes=extent_bytes,
            run_bytes=run_bytes,
            axes=(CAxis * len(axes))(*axes),
            rank=len(axes),
            role=ROLES.index(region.role),
            writers=None if self._writers is None else self._writers.ctypes.data,
        )

    def check_written(self, kernels: str) -> None:
        if self._must_write is None or self._writers is None:
            return
        region = self._region
        writers = np.lib.stride_tricks.as_strided(
            self._writers[self._origin :],
            shape=(*region.shape, region.element_bytes),
            strides=(*self._strides_bytes, 1),
        )
        missed = self._must_write & ~writers.all(axis=-1)
        if missed.any():
            first = [int(index) for index in np.unravel_index(missed.argmax(), region.shape)]
            raise DeviceError(
                f"{kernels}: unwritten output: nothing wrote {region.name}{first} "
                f"({missed.sum()} of {missed.size} elements)"
            )


def _mask(must_write: ArrayLike, region: Region) -> NDArray[np.bool_]:
    mask = np.asarray(must_write, dtype=bool)
    try:
        return np.broadcast_to(mask, region.shape)
    except ValueError:
        raise InputError(
            f"must_write has shape {mask.shape} for {region.name}, which has {region.shape}"
        ) from None
