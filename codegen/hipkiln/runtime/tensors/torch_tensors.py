"""torch tensors. This module is imported only once the caller has passed one."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import torch

from hipkiln.errors import InputError
from hipkiln.runtime.tensors.base import (
    DTYPES,
    HOST,
    Allocator,
    StreamedFramework,
    Tensor,
    Wanted,
    unsupported_dtype,
)

# torch has e8m0 from version 2.7.
_TORCH_DTYPES = {ours: getattr(torch, n) for ours, n in DTYPES.items() if hasattr(torch, n)}
_OUR_DTYPES = {dtype: ours for ours, dtype in _TORCH_DTYPES.items()}

# torch calls a GPU "cuda" on ROCm too. Its device index is 8 bits wide.
_GPUS = [f"{'hip' if torch.version.hip else 'cuda'}:{index}" for index in range(128)]


class Torch(StreamedFramework):
    address = staticmethod(torch.Tensor.data_ptr)

    def describe(self, name: str, value: Any, stream: int | None) -> Tensor:
        if value.requires_grad and torch.is_grad_enabled():
            raise InputError(
                f"{name} requires grad, and a library's methods know nothing of autograd; use "
                "hipkiln.torch, or call it under torch.no_grad() or torch.inference_mode()"
            )
        if value.is_neg():
            raise InputError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")
        if value.is_cuda:
            device = _GPUS[value.get_device()]
        else:
            device = HOST if value.is_cpu else str(value.device)
        try:
            dtype = _OUR_DTYPES[value.dtype]
            return Tensor(value.data_ptr(), dtype, value.shape, value.stride(), device, value)
        except KeyError:
            raise unsupported_dtype(name, value.dtype) from None
        except RuntimeError as error:
            raise InputError(f"{name} is not a plain strided tensor: {error}") from None

    def new(self, wanted: Wanted, stream: int | None, allocate: Allocator) -> Tensor:
        _, like, shape, dtype, zeroed = wanted
        if like.device == HOST:
            make = like.value.new_zeros if zeroed else like.value.new_empty
            value = make(shape, dtype=_TORCH_DTYPES[dtype])
        elif stream is None:
            value = like.value.new_empty(shape, dtype=_TORCH_DTYPES[dtype])
        else:
            # The allocator reuses memory in the order of the stream that it was allocated on.
            with torch.cuda.stream(_wrap(stream, like.value.device)):
                value = like.value.new_empty(shape, dtype=_TORCH_DTYPES[dtype])
        return Tensor(value.data_ptr(), dtype, shape, value.stride(), like.device, value)

    def current_stream(self, index: int) -> Callable[[], int]:
        # What torch's own compiled graphs call. The public function takes microseconds.
        return partial(torch._C._cuda_getCurrentRawStream, index)

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def layout(self, value: Any) -> Hashable:
        return (
            value.shape,
            value.stride(),
            value.dtype,
            value.is_cuda,
            value.get_device(),
            value.is_neg(),
            value.requires_grad and torch.is_grad_enabled(),
        )

    def recogniser(self, values: Sequence[Any]) -> Callable[..., bool]:
        """The guard of torch's compiled graphs, which takes a fifth of the time of `layout`."""
        try:
            guards: Any = torch._C._dynamo.guards.TensorGuards
            check: Callable[..., bool] = guards(
                *values, dynamic_dims_sizes=None, dynamic_dims_strides=None
            ).check
        except (AttributeError, TypeError):  # It is private, and so may change.
            return super().recogniser(values)
        if any(value.requires_grad for value in values):
            return lambda *others: not torch.is_grad_enabled() and check(*others)
        return check

    def maker(self, like: Tensor, result: Tensor) -> Callable[[Any], Any]:
        if (like.shape, like.strides, like.dtype) != (result.shape, result.strides, result.dtype):
            return methodcaller("new_empty", result.shape, dtype=_TORCH_DTYPES[result.dtype])
        quickest: Callable[[Any], Any] = torch.empty_like  # It has no sizes to parse.
        return quickest

    def share(self, tensor: Tensor) -> None:
        tensor.value.record_stream(torch.cuda.current_stream(tensor.value.device))


def _wrap(stream: int, device: Any) -> Any:
    if stream == 0:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(stream, device)
