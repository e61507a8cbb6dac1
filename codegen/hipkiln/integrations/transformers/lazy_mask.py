"""The mask that transformers gives eager attention, computed only if a model looks at it.

A model may edit its mask in any way, and sees exactly what it would under eager attention. If the
mask reaches attention untouched, it still means what it was made to mean, and needs no memory.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import masking_utils as stock
from transformers.utils.import_utils import is_tracing

from hipkiln.integrations.transformers.mask_functions import band_of, packing_of, spans_of
from hipkiln.integrations.transformers.packing import sequences_of
from hipkiln.integrations.transformers.visibility import (
    Visibility,
    visibility_of_band,
    visibility_of_spans,
    visibility_of_values,
)

# A model may call these without the mask's values being computed.
_METADATA_FUNCTIONS = (
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
    *(getattr(Tensor, name).__get__ for name in ("requires_grad", "is_cpu", "is_meta")),
    *(Tensor.get_device, Tensor.requires_grad.__set__),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__),
    *(Tensor.is_floating_point, torch.is_floating_point),
)


class LazyMask(Tensor):  # type: ignore[misc]
    # It is None once the values have been computed, since the model may then edit them in place.
    visibility: Visibility | None
    _values: Tensor | Callable[[], Tensor]
    _at_first_run: dict[int, Visibility | None]  # By the layer's id.

    def visibility_at_first_run(self, layer: object) -> Visibility | None:
        """A checkpointed layer runs again in the backward pass, and must then make the same calls,
        even if a later layer has looked at the values since."""
        if torch._C._current_graph_task_id() < 0:  # This is not a backward pass.
            self._at_first_run[id(layer)] = self.visibility
        return self._at_first_run.get(id(layer), self.visibility)

    def computed(self) -> Tensor:
        if not isinstance(self._values, Tensor):
            self._values, self.visibility = self._values(), None
        return self._values

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function in _METADATA_FUNCTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **keywords)
        if function is Tensor.detach:  # Checkpointing does this to a layer's arguments.
            return arguments[0]
        if function is Tensor.to and isinstance(mask := arguments[0], cls):
            alike = torch.empty(0, dtype=mask.dtype, device=mask.device)
            if alike.to(*arguments[1:], **keywords) is alike:
                return mask
        return cls.__torch_dispatch__(function, types, arguments, keywords)

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        arguments, keywords = tree_map_only(cls, cls.computed, (arguments, keywords or {}))
        return function(*arguments, **keywords)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: Any = 0,
    mask_function: Any = stock.causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    device: Any = "cpu",
    **options: Any,
) -> Tensor | None:
    """Stands in for transformers' `eager_mask`. It runs once a forward pass, not in each layer."""
    shape = (batch_size, 1, q_length, kv_length)
    eager = partial(stock.eager_mask, batch_size, q_length, kv_length, dtype=dtype, device=device)
    options = {**options, "mask_function": mask_function, "kv_offset": kv_offset}
    may_be_none = options.get("allow_is_bidirectional_skip")
    may_be_skipped = options.get("allow_is_causal_skip", True) or may_be_none
    # transformers forbids skipping a decode step's mask if the step is bound for a compiled graph.
    is_compiled_decode = q_length == 1 and not may_be_skipped
    if is_tracing(attention_mask) or is_compiled_decode or 0 in shape:
        return eager(q_offset=q_offset, attention_mask=attention_mask, **options)

    # A static cache goes on to change its offset in place, and a caller may change the padding.
    q_offset, kv_offset = int(q_offset), int(kv_offset)
    padding = stock.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    padding = None if padding is None else padding.to(torch.bool, copy=True)
    values = partial(eager, q_offset=q_offset, attention_mask=padding, **options)
    if may_be_none and stock._ignore_bidirectional_mask_sdpa(
        padding, kv_length, options.get("local_size")
    ):
        return None

    visibility = None
    if padding is None or padding.shape[:-1] == shape[:1]:
        unpadded = None if padding is None else padding[:, kv_offset:]
        visibility = _visibility_of_function(
            mask_function, shape, q_offset, kv_offset, unpadded, device
        )
    if visibility is None:
        if q_length == 1:  # Then there is too little to gain by waiting for the device.
            return values()
        visible = values() == 0
        visibility, values = visibility_of_values(visible), partial(_as_eager, visible, dtype)
    device = torch.empty(0, device=device).device  # This gives "cuda" its index.
    mask = Tensor._make_wrapper_subclass(LazyMask, shape, dtype=dtype, device=device)
    mask.visibility, mask._values, mask._at_first_run = visibility, values, {}
    return mask


def _visibility_of_function(
    function: Any,
    shape: tuple[int, int, int, int],
    q_offset: int,
    kv_offset: int,
    unpadded: Tensor | None,
    device: Any,
) -> Visibility | None:
    """Works in linear memory, from the function's parts. Returns None if it cannot."""
    batch, _, queries, keys = shape
    if band := band_of(function):
        shift = q_offset - kv_offset
        return visibility_of_band(queries, keys, (band[0] + shift, band[1] + shift), unpadded)
    is_whole = unpadded is None and q_offset == kv_offset == 0 and queries == keys
    if is_whole and (packing := packing_of(function)) and packing.numbers.shape == (batch, queries):
        visibility = visibility_of_band(queries, keys, packing.band, None)
        if visibility and (sequences := sequences_of(packing.numbers, packing.positions)):
            return replace(visibility, sequences=sequences)
    query = torch.arange(q_offset, q_offset + queries, device=device).expand(batch, -1)
    if spans := spans_of(function, query, kv_offset + keys):
        return visibility_of_spans(spans[0] - kv_offset, spans[1] - kv_offset, keys, unpadded)
    return None


def _as_eager(visible: Tensor, dtype: torch.dtype) -> Tensor:
    zero = torch.zeros((), dtype=dtype, device=visible.device)
    return torch.where(visible, zero, torch.finfo(dtype).min)
