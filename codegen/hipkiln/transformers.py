"""Importing this registers `attn_implementation="hipkiln"` with transformers.

Eager attention is the definition: a model gets eager's masks, and the result that eager would give.
Where hipkiln cannot give that result, it raises an error that names the cause.
"""

from transformers import AttentionInterface, AttentionMaskInterface

from hipkiln.integrations.transformers import attention, continuous_batching, lazy_mask, model_check

__all__: list[str] = []

_NAME = "hipkiln"

AttentionInterface.register(_NAME, attention.attend)
AttentionMaskInterface.register(_NAME, lazy_mask.make_mask)
model_check.install(_NAME)
continuous_batching.install(_NAME)
