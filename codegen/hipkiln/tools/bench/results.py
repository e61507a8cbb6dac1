"""What a benchmark measured."""

from dataclasses import dataclass, field
from statistics import median
from typing import Any

OURS = "hipkiln"


@dataclass
class Timing:
    contender: str
    is_peer: bool
    kernels: list[str] = field(default_factory=list)
    samples_us: list[float] = field(default_factory=list)  # Device time a call, one per round.
    refusal: str = ""  # Why it was not timed.
    wrong: bool = False  # The reason is its result.

    @property
    def median_us(self) -> float:
        return median(self.samples_us)

    @property
    def spread(self) -> float:
        """From the fastest round to the slowest, as a share of the median."""
        return (max(self.samples_us) - min(self.samples_us)) / self.median_us


@dataclass
class Measurement:
    name: str
    flags: list[str]
    flops: int
    bytes_moved: int
    timings: list[Timing]

    @property
    def best_peer(self) -> Timing | None:
        peers = [timing for timing in self.timings if timing.is_peer and timing.samples_us]
        return min(peers, key=lambda timing: timing.median_us, default=None)

    def figures(self, timing: Timing) -> dict[str, Any]:
        if not timing.samples_us:
            return {"contender": timing.contender, "refusal": timing.refusal, "wrong": timing.wrong}
        best = self.best_peer
        return {
            "contender": timing.contender,
            "kernels": timing.kernels,
            "median_us": timing.median_us,
            "spread": timing.spread,
            "tflops": self.flops / timing.median_us / 1e6,
            "gb_per_s": self.bytes_moved / timing.median_us / 1e3,
            "ratio_to_best_peer": best.median_us / timing.median_us if best else None,
        }
