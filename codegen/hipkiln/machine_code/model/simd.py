"""One SIMD, turn by turn.

The SIMDs of a CU run the same code side by side, so one stands for all, and has its share of LDS
and of the way to memory.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, inf

from hipkiln.arches import Rates
from hipkiln.machine_code.model.steps import VECTOR_PORT, Step

_MOST_LDS_PENDING = 16  # Of one wave: its counter holds no more.


@dataclass
class Tally:
    """In cycles."""

    at_peak: float = 0
    idle: Counter[tuple[str, int]] = field(default_factory=Counter)  # By cause and line.
    byte_cycles: float = 0  # The bytes in flight, summed over time.


@dataclass(eq=False, slots=True)
class Wave:
    steps: Sequence[Step]
    workgroup: int
    ready: float  # It issues nothing sooner. At a barrier, it is infinite.
    priority: int = 0
    cause: str = "barrier"  # What it waits for.
    held_for: int = 0  # Further barriers, before it starts.
    place: int = 0
    laps: int = 0
    # By counter, when its accesses will be done.
    pending: defaultdict[str, deque[float]] = field(default_factory=lambda: defaultdict(deque))


class Pipe:
    """Serves requests one after another, from a queue of limited depth."""

    def __init__(self, depth: float) -> None:
        self._ends = deque([0.0] * ceil(depth), maxlen=ceil(depth))

    @property
    def has_room_at(self) -> float:
        return self._ends[0]

    def serve(self, arrival: float, cycles: float) -> float:
        """Returns when it is done."""
        self._ends.append(max(self._ends[-1], arrival) + cycles)
        return self._ends[-1]


class Simd:
    def __init__(self, rates: Rates, waves: list[Wave], sharers: float, starves: bool) -> None:
        """With `starves`, a wave that wants the vector port keeps lower priorities off it, even
        while it waits for the matrix unit."""
        self.now = 0
        self.tally = Tally()
        self._rates, self._sharers, self._starves = rates, sharers, starves
        self._by_age, self._by_rank = waves, list(waves)
        self._matrix_free = self._vector_free = 0.0
        self._lds = Pipe(rates.lds_queue / sharers)
        self._cache = Pipe(rates.memory_queue / sharers)
        self._memory = Pipe(1)
        self._in_flight: deque[tuple[float, int]] = deque()  # When each load returns, and its size.
        self._bytes_in_flight = 0
        self._rank()

    def take_turn(self) -> None:
        """Issues what can be issued, and moves on to the next turn in which anything may."""
        now, used, claim = self.now, 0, 0
        for wave in self._by_rank:
            step = wave.steps[wave.place]
            port = step.port
            if self._starves and port == VECTOR_PORT and wave.ready < inf:
                claim = max(claim, wave.priority)
            if wave.ready <= now:
                if port & used or (port == VECTOR_PORT and wave.priority < claim):
                    wave.cause = step.cause
                elif not self._must_wait(wave, step):
                    self._issue(wave, step)
                    used |= port
        turn, soonest = self._rates.issue, min([wave.ready for wave in self._by_age])
        self.now = max(now + turn, ceil(soonest / turn) * turn)
        if self._matrix_free < self.now:
            self._blame(max(now, self._matrix_free))

    def _must_wait(self, wave: Wave, step: Step) -> bool:
        """If so, it tells the wave until when, and why."""
        match step.unit:
            case "vector":
                until, cause = self._vector_free, "vector"
            case "matrix":
                until, cause = max(self._vector_free, self._matrix_free), "vector"
            case "packed":
                until = max(self._vector_free, self._matrix_free + self._rates.packed_wait)
                cause = "packed fp32"
            case "lds":
                own = _all_but(wave.pending[step.counter], _MOST_LDS_PENDING - 1)
                until, cause = max(self._lds.has_room_at, own), "LDS issue"
            case "memory":
                until, cause = self._cache.has_room_at, "load issue"
            case "wait" if step.limits:
                until, name = max((_all_but(wave.pending[c], n), c) for c, n in step.limits)
                cause = "load wait" if name in ("vmcnt", "loadcnt") else "LDS wait"
            case _:
                return False
        if until > self.now:
            wave.ready, wave.cause = until, cause
        return until > self.now

    def _issue(self, wave: Wave, step: Step) -> None:
        now, rates = self.now, self._rates
        wave.ready, wave.cause = now + step.issue, step.cause
        match step.unit:
            case "vector" | "packed":
                self._vector_free = now + step.cycles
            case "matrix":
                self._matrix_free, self._vector_free = now + step.cycles, now + step.hold
                self.tally.at_peak += step.at_peak
                if step.cycles > step.at_peak:
                    self.tally.idle["slow shape", step.line] += int(step.cycles) - step.at_peak
            case "lds":
                served = max(self._lds.serve(now, step.cycles * self._sharers), wave.ready)
                wave.pending[step.counter].append(served + rates.lds_latency)
            case "memory":
                wave.pending[step.counter].append(self._load(step))
            case "scalar load":
                wave.pending[step.counter].append(now + rates.scalar_latency)
            case "barrier":
                self._arrive(wave)
            case "priority":
                wave.priority = step.priority
                self._rank()
        wave.place += 1
        if wave.place == len(wave.steps):
            wave.place, wave.laps = 0, wave.laps + 1

    def _load(self, step: Step) -> float:
        """When it returns. Loads return in order."""
        rates, flying, start = self._rates, self._in_flight, float(self.now)
        size = ceil(step.size * self._sharers)
        while flying and (
            flying[0][0] <= start or self._bytes_in_flight + size > rates.bytes_in_flight
        ):
            returned, freed = flying.popleft()
            start = max(start, returned)
            self._bytes_in_flight -= freed
        cycles = step.cycles * self._sharers
        sent = self._cache.serve(start, cycles)
        done = sent + (rates.memory_latency if step.streams else rates.cache_latency)
        if step.streams:
            done = max(done, self._memory.serve(sent - cycles, size / rates.memory_bytes))
        done = max(done, flying[-1][0] if flying else 0)
        flying.append((done, size))
        self._bytes_in_flight += size
        self.tally.byte_cycles += size * (done - sent + cycles)
        return done

    def _arrive(self, wave: Wave) -> None:
        wave.ready = inf
        workgroup = [each for each in self._by_age if each.workgroup == wave.workgroup]
        if all(each.ready == inf for each in workgroup):
            for each in workgroup:
                if each.held_for:
                    each.held_for -= 1
                else:
                    each.ready = self.now + self._rates.barrier

    def _rank(self) -> None:
        """The highest priority goes first, and then the oldest."""
        self._by_rank = sorted(self._by_age, key=lambda wave: -wave.priority)

    def _blame(self, since: float) -> None:
        """The vector unit while it works, and then the first wave that is not at a barrier."""
        wave = next((each for each in self._by_rank if each.ready < inf), self._by_rank[0])
        line = wave.steps[wave.place].line
        vector_end = min(max(self._vector_free, since), self.now)
        self.tally.idle["vector", line] += int(vector_end - since)
        self.tally.idle[wave.cause, line] += int(self.now - vector_end)


def _all_but(pending: deque[float], count: int) -> float:
    """When no more than `count` will be left. It forgets the others."""
    done = 0.0
    while len(pending) > count:
        done = max(done, pending.popleft())
    return done
