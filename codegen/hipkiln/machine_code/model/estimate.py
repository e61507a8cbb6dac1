"""Plays a loop until it has settled, and sums up how the matrix unit spent its time."""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from hipkiln.arches import Arch, Rates
from hipkiln.machine_code.loops import Loop
from hipkiln.machine_code.model.simd import Simd, Tally, Wave
from hipkiln.machine_code.model.steps import Conditions, Step, steps_of

_SIMDS = 4
_SETTLING_LAPS, _COUNTED_LAPS = 2, 4
_CYCLES_BETWEEN_WORKGROUPS = 200  # They do not start together.


class Residents(NamedTuple):
    """The waves on four SIMDs. They are dealt to those in turn."""

    waves: int  # Of one workgroup.
    workgroups: int = 1
    staggered: int = 0  # By how many barriers the later half of a workgroup's waves runs behind.


class Stall(NamedTuple):
    cause: str
    line: int  # Of the instruction that was held up.
    share: float


@dataclass(frozen=True)
class Estimate:
    """Shares are of the time, from 0 to 1."""

    busy: float  # The products done, as a share of the arch's peak for their type.
    busy_at_best: float  # The same if priorities work out better. The others take the worse case.
    cycles: int  # In which each wave makes one trip round the loop, on average.
    stalls: list[Stall]  # The largest first. With `busy` and `vacant`, they make up the whole.
    vacant: float  # For lack of waves, on SIMDs that have fewer than others.
    bytes_in_flight: int  # Of the loads of four SIMDs, on average.

    @property
    def idle(self) -> dict[str, float]:
        """By cause, the largest first."""
        shares = {"no wave": self.vacant} if self.vacant else {}
        for cause, _, share in self.stalls:
            shares[cause] = shares.get(cause, 0) + share
        return dict(sorted(shares.items(), key=lambda item: -item[1]))


def estimate(
    arch: Arch,
    loop: Loop,
    residents: Residents,
    conditions: Conditions,
    later_loop: Loop | None = None,
) -> Estimate:
    """Hand-written kernels may give the later half of the waves a loop of its own, at priority 1.

    Nothing says whether a wave that waits for the matrix unit starves those of lower priority, so
    a loop with priorities is played both ways.
    """
    assert arch.rates
    loops = [steps_of(each, arch, arch.rates, conditions) for each in (loop, later_loop) if each]
    has_priorities = later_loop or any(step.unit == "priority" for step in loops[0])
    readings = (False, True) if has_priorities else (False,)
    found = [_play(arch.rates, loops, residents, starves) for starves in readings]
    worst = min(found, key=lambda each: each.busy)
    return replace(worst, busy_at_best=max(each.busy for each in found))


def _play(rates: Rates, loops: list[list[Step]], residents: Residents, starves: bool) -> Estimate:
    total = residents.waves * residents.workgroups
    waves = [_wave(loops, residents, index) for index in range(0, total, _SIMDS)]
    sharers = total / len(waves)  # How many SIMDs like this one the waves amount to.
    simd = Simd(rates, waves, sharers, starves)

    def run_to(laps: int) -> int:
        while waves[0].laps < laps:
            simd.take_turn()
        return simd.now

    def mean_laps() -> float:
        """The oldest wave wins every tie, and so may run ahead of other workgroups."""
        return sum(wave.laps + wave.place / len(wave.steps) for wave in waves) / len(waves)

    start = run_to(_SETTLING_LAPS)
    settled = mean_laps()
    simd.tally = tally = Tally()
    cycles = run_to(_SETTLING_LAPS + _COUNTED_LAPS) - start
    share_per_cycle = sharers / _SIMDS / cycles
    busy = tally.at_peak * share_per_cycle
    return Estimate(
        busy=busy,
        busy_at_best=busy,
        cycles=round(cycles / (mean_laps() - settled)),
        stalls=[Stall(*key, n * share_per_cycle) for key, n in (+tally.idle).most_common()],
        vacant=1 - sharers / _SIMDS,
        bytes_in_flight=round(tally.byte_cycles / cycles),
    )


def _wave(loops: list[list[Step]], residents: Residents, index: int) -> Wave:
    workgroup, place = divmod(index, residents.waves)
    is_later = 2 * place >= residents.waves
    wave = Wave(loops[0], workgroup, ready=workgroup * _CYCLES_BETWEEN_WORKGROUPS)
    if is_later and len(loops) > 1:
        wave.steps, wave.priority = loops[1], 1
    if is_later and residents.staggered and any(step.unit == "barrier" for step in wave.steps):
        wave.ready, wave.held_for = inf, residents.staggered - 1  # At barriers of its own.
    return wave
