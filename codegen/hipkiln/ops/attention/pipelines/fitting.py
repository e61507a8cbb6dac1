"""What the specialised prefill pipelines share: their tile order, and how they settle `auto`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from hipkiln.arches import Arch, MatrixInstruction
from hipkiln.ops.attention.instance import Requested, Variant
from hipkiln.ops.attention.pipelines.baseline import BaselineInstance
from hipkiln.ops.attention.pipelines.speeds import modelled_speed
from hipkiln.ops.base import (
    DTYPE_BYTES,
    Unworkable,
    resident_workgroups,
    too_many_registers,
    too_much_lds,
)


@dataclass(frozen=True)
class FittedInstance(BaselineInstance):
    """Tiles that pass through registers are laid out as `baseline` lays them out."""

    tile_orders: ClassVar[tuple[str, ...]] = ("xcd", "linear", "even")

    @property
    def own_speed(self) -> float:
        return modelled_speed(self) or self.guessed_speed

    @property
    def guessed_speed(self) -> float:
        """For an instance that the table in speeds.py lacks."""
        return self.speed

    @property
    def workgroups_per_cu(self) -> int:
        return resident_workgroups(self.arch, self.lds_bytes, self.waves, self.waves_per_eu)

    def obstacle(self) -> str:
        """Why it cannot be built, if it cannot."""
        arch, budget = self.arch, self.arch.registers_at(self.waves_per_eu)
        if self.lds_bytes > arch.lds_bytes:
            return too_much_lds(self.lds_bytes, arch)
        if self.register_estimate > budget:
            return too_many_registers(self.register_estimate, budget)
        return ""


Fitted = TypeVar("Fitted", bound=FittedInstance)


def require_lean(variant: Variant) -> None:
    if variant.scores == "general" or variant.loads != "wide":
        raise Unworkable(f"{variant.pipeline} is for plain or computed scores, and wide loads")


def require(variant: Variant, axis: str, asked: int | None, *values: int) -> tuple[int, ...]:
    """The values to try, in order: the one that the matrix gives, or else all."""
    if asked is not None and asked not in values:
        options = " or ".join(map(str, sorted(values)))
        raise Unworkable(
            f"{variant.pipeline} needs {axis} {options} in this configuration, not {asked}"
        )
    return (asked,) if asked else values


def require_shape(
    variant: Variant, requested: Requested, *, tile_q: int, waves: int, waves_per_eu: int
) -> None:
    require(variant, "tile.q", requested.tile_q, tile_q)
    require(variant, "waves", requested.waves, waves)
    require(variant, "waves_per_eu", requested.waves_per_eu, waves_per_eu)


def fastest_instruction(
    arch: Arch, variant: Variant, wave_rows: int, tile_kv: int
) -> MatrixInstruction | None:
    return next(
        (
            instruction
            for instruction in arch.instructions
            if instruction.element_bytes == DTYPE_BYTES[variant.dtype]
            and wave_rows % instruction.rows == 0
            and tile_kv % instruction.depth == 0
        ),
        None,
    )


def first_that_fits(candidates: Iterable[Fitted]) -> Fitted:
    """Its notes say why each earlier tile did not."""
    given_up: dict[str, str] = {}
    for instance in candidates:
        if not (obstacle := instance.obstacle()):
            return replace(instance, notes=tuple(given_up.values()))
        tile = f"tile {instance.tile_q}x{instance.tile_kv}"
        given_up[tile] = f"{tile} {obstacle}"
    raise Unworkable(given_up.popitem()[1] if given_up else "the tile suits no matrix instruction")


def within_lds_occupancy(instance: Fitted, requested: Requested) -> Fitted:
    """Lowers an `auto` waves_per_eu to what LDS allows. More would only take registers away."""
    by_lds = instance.arch.waves_per_simd_for_lds(instance.waves, instance.lds_bytes)
    waves_per_eu = requested.waves_per_eu or min(instance.waves_per_eu, by_lds)
    return replace(instance, waves_per_eu=waves_per_eu)
