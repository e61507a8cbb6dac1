"""The types of the elements that matrix instructions multiply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Element:
    name: str  # As a matrix gives it.
    bits: int

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        """Its C++ type, in prelude.h."""
        return self.name.capitalize()

    def bytes_of(self, count: int) -> int:
        return count * self.bits // 8


FP16, BF16 = Element("fp16", 16), Element("bf16", 16)
FP8, FP4 = Element("fp8", 8), Element("fp4", 4)  # e4m3 and e2m1.
ELEMENTS = {each.name: each for each in (FP16, BF16, FP8, FP4)}
