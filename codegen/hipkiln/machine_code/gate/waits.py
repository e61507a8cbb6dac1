"""Checks that a wave waits for a memory access before it does anything that depends on it.

A counter is what a wait names. Accesses that finish in order are covered by a wait for "at most N
pending" once N more of their own kind have followed, whatever else shares the counter. Others, such
as scalar loads, are covered only by a wait for none. The source is LLVM's `SIInsertWaitcnts`.
"""

from functools import cache
from itertools import zip_longest
from typing import NamedTuple

from hipkiln.machine_code.gate.effects import (
    ASYNCHRONOUS,
    BARRIER,
    CACHE_CONTROL,
    COPY,
    FLAT,
    GET_MODE,
    JUMP,
    LDS,
    LDS_STORE,
    LOAD,
    MEMORY,
    MESSAGE,
    SCALAR_LOAD,
    SET_HIGH_BITS,
    SET_MODE,
    STORE,
    UNCOUNTED,
    VECTORS,
    WAIT,
    Effect,
    name_of,
)
from hipkiln.machine_code.gate.paths import Fault, Kernel

# Two bits beyond those of the registers. They are pending while such a store is.
_STORED_TO_LDS, _STORED_TO_MEMORY = 1 << VECTORS.bit_length(), 2 << VECTORS.bit_length()
_ARRIVALS = ("s_barrier", "s_barrier_signal")


class Counters(NamedTuple):
    """An arch's name for the counter of each kind of access."""

    memory: str
    lds: str
    scalar: str
    wait: str  # The instruction, as a format.
    stores_count_as_loads: bool = False
    loads_write_in_order: bool = False  # So that one may overwrite the result of an earlier one.
    translation: str = ""  # Of accesses that may yet be replayed, and so still need their operands.


class _Pending(NamedTuple):
    """The registers that the accesses on one counter hold."""

    by_age: tuple[int, ...] = ()  # Entry N is for the latest N + 1 of those that finish in order.
    unordered: int = 0

    def after(self, registers: int) -> "_Pending":
        if not (registers or self.by_age):
            return self
        return _Pending((registers, *[registers | each for each in self.by_age]), self.unordered)

    def after_unordered(self, registers: int) -> "_Pending":
        return _Pending(self.by_age, self.unordered | registers)

    def after_wait(self, count: int) -> "_Pending":
        return _Pending(self.by_age[:count], self.unordered) if count else _NONE

    def count_that_frees(self, registers: int) -> int:
        ages = (age for age, each in enumerate(self.by_age) if each & registers)
        return 0 if self.unordered & registers else next(ages)

    @property
    def registers(self) -> int:
        return self.by_age[-1] | self.unordered if self.by_age else self.unordered

    def join(self, other: "_Pending") -> "_Pending":
        if self == other:
            return self
        shorter = min(self.by_age, other.by_age, key=len)
        pairs = zip_longest(self.by_age, other.by_age, fillvalue=shorter[-1] if shorter else 0)
        by_age = [ours | theirs for ours, theirs in pairs]
        while by_age and by_age[-1] == (by_age[-2] if len(by_age) > 1 else 0):
            by_age.pop()
        return _Pending(tuple(by_age), self.unordered | other.unordered)


_NONE = _Pending()
_LONGEST_WAIT = 14  # The most that every counter of every arch can tell from "do not wait".


def unwaited_results(kernel: Kernel, counters: Counters) -> list[Fault]:
    """Uses of a register that a load may yet write, and barriers with an LDS store pending."""
    effects = kernel.effects

    def through(
        state: dict[str, _Pending], places: range, faults: list[Fault]
    ) -> dict[str, _Pending]:
        state, held = dict(state), _held(state)
        for place in places:
            effect = effects[place]
            traits, needs = effect.traits, effect.reads | effect.writes
            if traits & BARRIER and effect.name in _ARRIVALS:
                needs = _STORED_TO_LDS
            if needs & held:
                overwrites_in_order = (
                    counters.loads_write_in_order and traits & (LOAD | FLAT) == LOAD
                )
                for counter, pending in state.items():
                    clash = needs & pending.registers
                    if overwrites_in_order and counter == counters.memory:
                        clash &= effect.reads | pending.unordered
                    if clash:
                        count = min(pending.count_that_frees(clash), _LONGEST_WAIT)
                        wait = counters.wait.format(counter, count)
                        faults.append(_unwaited(kernel, place, clash, wait))
                        state[counter] = pending.after_wait(count)
                held = _held(state)
            if traits & WAIT:
                for counter, count in effect.counts:
                    if counter in state:
                        state[counter] = state[counter].after_wait(count)
                held = _held(state)
            elif traits & (MEMORY | LDS | SCALAR_LOAD):
                results = _results(effect)
                for counter, in_order in _counted_by(counters, effect.name, traits):
                    issue = _Pending.after if in_order else _Pending.after_unordered
                    state[counter] = issue(state[counter], results)
                held |= results
        return state

    entry = dict.fromkeys((counters.memory, counters.lds, counters.scalar), _NONE)
    return kernel.flow(entry, through, lambda a, b: {key: a[key].join(b[key]) for key in a})


def _held(state: dict[str, _Pending]) -> int:
    held = 0
    for pending in state.values():
        held |= pending.registers
    return held


def _results(effect: Effect) -> int:
    return effect.writes | _STORED_TO_LDS if effect.traits & LDS_STORE else effect.writes


@cache
def _counted_by(counters: Counters, name: str, traits: int) -> tuple[tuple[str, bool], ...]:
    """Each counter, and whether the access finishes in order there."""
    if traits & (LDS | SCALAR_LOAD):
        return ((counters.lds, True),) if traits & LDS else ((counters.scalar, False),)
    if traits & FLAT:  # Either LDS or memory may serve it.
        return (counters.memory, False), (counters.lds, False)
    # A copy to LDS is no LDS instruction, though clang 22 counts it as one (pull request 179305).
    is_load = traits & (LOAD | COPY) or name == "global_inv"
    is_counted = is_load or (counters.stores_count_as_loads and traits & (STORE | CACHE_CONTROL))
    if traits & (UNCOUNTED | ASYNCHRONOUS) or not is_counted:
        return ()
    return ((counters.memory, True),)


def _unwaited(kernel: Kernel, place: int, clash: int, wait: str) -> Fault:
    def is_cause(effect: Effect) -> bool:
        return bool(effect.traits & (MEMORY | LDS | SCALAR_LOAD) and _results(effect) & clash)

    cause = kernel.nearest_before(place, is_cause)
    line = kernel.code[cause].line
    if clash == _STORED_TO_LDS:
        message = f"can be reached with no wait for the LDS store on line {line}"
        return kernel.fault(place, "LDS store at a barrier", message, wait)
    register = name_of(clash & kernel.effects[cause].writes)
    message = f"can use {register} with no wait for its load on line {line}"
    return kernel.fault(place, "load in flight", message, wait)


# The hardware ends all translations before these (pull requests 198823 and 219206).
_END_TRANSLATIONS = JUMP | BARRIER | MESSAGE | SET_MODE | GET_MODE | SET_HIGH_BITS


def overwritten_operands(kernel: Kernel, counters: Counters) -> list[Fault]:
    """Writes to an operand of an access that a page fault may yet make the hardware repeat."""
    effects = kernel.effects

    def through(pending: _Pending, places: range, faults: list[Fault]) -> _Pending:
        for place in places:
            effect = effects[place]
            traits = effect.traits
            is_access = traits & (LOAD | STORE)
            if pending is not _NONE:
                if traits & _END_TRANSLATIONS:
                    pending = _NONE
                elif traits & WAIT:
                    pending = _after_translations(pending, dict(effect.counts), counters)
                elif clash := effect.writes & pending.registers:
                    count = pending.count_that_frees(clash)
                    if not is_access:  # Those are translated in order.
                        count = min(count, _LONGEST_WAIT)
                        faults.append(_overwritten(kernel, place, clash, counters, count))
                    pending = pending.after_wait(count)
            # Between scalar and vector accesses, the hardware waits by itself.
            if is_access:
                stored = _STORED_TO_MEMORY if traits & STORE else 0
                pending = _Pending(pending.by_age).after(effect.reads | stored)
            elif traits & SCALAR_LOAD:
                pending = _Pending((), pending.unordered | effect.reads)
        return pending

    return kernel.flow(_NONE, through, _Pending.join) if counters.translation else []


def _after_translations(pending: _Pending, counts: dict[str, int], counters: Counters) -> _Pending:
    """An access that has finished was translated, and so were all before it."""
    if counters.translation in counts:
        pending = pending.after_wait(counts[counters.translation])
    by_age, unordered = pending
    if counts.get("storecnt") == 0:
        by_age = tuple(each & ~_STORED_TO_MEMORY for each in by_age)
    if counters.memory in counts and not (by_age and by_age[-1] & _STORED_TO_MEMORY):
        by_age = by_age[: counts[counters.memory]]
    if counts.get(counters.scalar) == 0:
        unordered = 0
    return _Pending(by_age, unordered) if by_age or unordered else _NONE


def _overwritten(kernel: Kernel, place: int, clash: int, counters: Counters, count: int) -> Fault:
    def is_cause(effect: Effect) -> bool:
        return bool(effect.traits & (LOAD | STORE | SCALAR_LOAD) and effect.reads & clash)

    line = kernel.code[kernel.nearest_before(place, is_cause)].line
    message = f"overwrites {name_of(clash)}, which a replay of the access on line {line} would need"
    wait = counters.wait.format(counters.translation, count)
    return kernel.fault(place, "operand of a replay", message, wait)
