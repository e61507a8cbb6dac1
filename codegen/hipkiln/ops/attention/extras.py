"""The axes `masks` and `variant`, which both passes of attention have."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from hipkiln.ops.attention.variants import Definition, definition_of
from hipkiln.ops.base import Axis

MASKS = Axis(
    "masks",
    "`spans` adds `key_spans`. `any` adds `mask` as well, and in `split_kv` and the even order, "
    "`key_indices`. Causal masks and windows need neither.",
    "none",
    ("none", "spans", "any"),
)
VARIANT = Axis(
    "variant",
    "The name of one of the matrix's `variants`. The instance then serves the calls that name it, "
    "and no others.",
    "none",
    ("none",),
    takes_variants=True,
)


@dataclass(frozen=True)
class WithExtras:
    """The base of each pass's `Variant`, with those two axes resolved."""

    masks: str = field(default="none", kw_only=True)
    definition: Definition | None = field(default=None, kw_only=True)

    @property
    def mask_level(self) -> int:
        """0 for `none`, 1 for `spans` and 2 for `any`: `kMasks`, in attention/config.h."""
        return MASKS.words.index(self.masks)

    @property
    def has_extras(self) -> bool:
        return bool(self.mask_level or self.definition)

    @property
    def extra_registers(self) -> int:
        """About how many of a lane's registers the mask and the variant take."""
        return 8 * (self.masks == "any") + 16 * bool(self.definition)

    @property
    def extra_words(self) -> list[str]:
        """What they add to an instance's name."""
        words = {"none": [], "spans": ["spans"], "any": ["masked"]}[self.masks]
        return [*words, f"with_{self.definition.name}"] if self.definition else words

    @property
    def axes(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        masks, definition, pipeline = map(own.pop, ("masks", "definition", "pipeline"))
        variant = definition.written if definition else "none"
        return own | {"masks": masks, "variant": variant, "pipeline": pipeline}


def extras_in(axes: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `WithExtras`, from the values of the axes."""
    return {"masks": axes["masks"], "definition": variant_in(axes)}


def variants_among(all_axes: Iterable[Mapping[str, Any]]) -> dict[str, Definition]:
    return {each.name: each for each in map(variant_in, all_axes) if each}


def variant_in(axes: Mapping[str, Any]) -> Definition | None:
    """The axes may be those of any op, or of an earlier release."""
    written = axes.get("variant", "none")
    return None if written == "none" else definition_of(written)
