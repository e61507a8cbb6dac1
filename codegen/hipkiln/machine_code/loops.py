"""Finds a kernel's hot loop. docs/inspect.md states the rule."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from hipkiln.machine_code.listing import KINDS, Block, Instruction, Kind

_WIDE_BYTES = 16


@dataclass(frozen=True)
class Loop:
    """One wave's trip round a loop, by the shortest way that does all of its work."""

    instructions: list[Instruction]  # As they run, from the backward branch's target.
    skipped: int  # How many more lie between its first and its last line.
    jumps: frozenset[Instruction]  # The branches that it takes.

    @cached_property
    def mix(self) -> dict[Kind, int]:
        counts = Counter(each.kind for each in self.instructions)
        return {kind: counts[kind] for kind in KINDS}

    @cached_property
    def flops(self) -> int:
        return sum(each.flops for each in self.instructions)

    @property
    def non_matrix_per_mflop(self) -> float:
        return (len(self.instructions) - self.mix["matrix"]) * 1e6 / self.flops

    @property
    def vector_per_mflop(self) -> float:
        """Transcendentals included."""
        return (self.mix["vector"] + self.mix["transcendental"]) * 1e6 / self.flops

    @property
    def instructions_per_matrix(self) -> float:
        return len(self.instructions) / self.mix["matrix"]

    @property
    def load_widths(self) -> dict[int, int]:
        """How many loads from global memory it has, by bytes a lane, the widest first."""
        widths = Counter(filter(None, (each.load_bytes for each in self.instructions)))
        return dict(sorted(widths.items(), reverse=True))

    @property
    def scratch_accesses(self) -> int:
        return sum(each.opcode.startswith("scratch_") for each in self.instructions)

    @property
    def lines(self) -> tuple[int, int]:
        """The first and the last, in the listing."""
        return min(self.instructions).line, max(self.instructions).line


def matrix_loops(blocks: Sequence[Block], busiest_wave: bool = False) -> list[Loop]:
    """The shortest first. Of those with the same matrix instructions, it gives only that one.

    With `busiest_wave`, loops include the LDS accesses that only some waves have lanes for.
    """
    multiplies = [any(each.kind == "matrix" for each in block.instructions) for block in blocks]
    blocks = [_without_skip(blocks, block, busiest_wave) for block in blocks]
    spans = [
        (sum(len(block.instructions) for block in blocks[head : tail + 1]), tail, head)
        for tail, head in enumerate(block.target for block in blocks)
        if head is not None and head <= tail
    ]
    loops: dict[int, Loop] = {}
    for _, tail, head in sorted(spans):
        way = _shortest_way(blocks, multiplies, head, tail, inner_tails=set(loops))
        if way and len(set(way)) == len(way):
            instructions = [each for index in way for each in blocks[index].instructions]
            spanned = sum(len(block.instructions) for block in blocks[min(way) : max(way) + 1])
            turns = pairwise((*way, head))
            jumps = frozenset(blocks[a].instructions[-1] for a, b in turns if b != blocks[a].next)
            loops[tail] = Loop(instructions, spanned - len(instructions), jumps)
    by_products: dict[frozenset[Instruction], Loop] = {}
    for loop in sorted(loops.values(), key=lambda loop: len(loop.instructions)):
        by_products.setdefault(frozenset(each for each in loop.instructions if each.flops), loop)
    return list(by_products.values())


def hottest(loops: Sequence[Loop]) -> Loop | None:
    """The leanest of the loops that do much work. An unmasked loop thus beats its masked copy."""
    most_flops = max((loop.flops for loop in loops), default=0)
    large = [loop for loop in loops if 2 * loop.flops >= most_flops]
    return min(large, key=lambda loop: loop.non_matrix_per_mflop, default=None)


def _without_skip(blocks: Sequence[Block], block: Block, busiest_wave: bool) -> Block:
    """Drops an edge that only skips work: that of a loop's last trips, or of some of its waves."""
    by_lanes = busiest_wave and block.instructions[-1].opcode.startswith("s_cbranch_exec")

    def is_work(each: Instruction) -> bool:
        return each.flops > 0 or each.load_bytes == _WIDE_BYTES or (by_lanes and each.kind == "lds")

    if any(map(is_work, _detour(blocks, block.next, block.target))):
        return block._replace(target=None)
    if any(map(is_work, _detour(blocks, block.target, block.next))):
        return block._replace(next=None)
    return block


def _detour(blocks: Sequence[Block], start: int | None, goal: int | None) -> list[Instruction]:
    """What lies from `start` up to `goal`, if it leads there with no choice on the way."""
    way: list[int] = []
    while start is not None and start != goal and start not in way:
        way.append(start)
        if len(onward := blocks[start].successors) != 1:
            return []
        start = onward[0]
    return [each for index in way for each in blocks[index].instructions] if start == goal else []


def _shortest_way(
    blocks: Sequence[Block], multiplies: Sequence[bool], head: int, tail: int, inner_tails: set[int]
) -> tuple[int, ...]:
    """From `head` to `tail`, through a block that multiplies and round no inner loop."""
    ways: list[tuple[int, tuple[int, ...], bool]] = [(0, (head,), multiplies[head])]
    reached: set[tuple[int, bool]] = set()
    while ways:
        length, way, has_multiplied = heapq.heappop(ways)
        here = way[-1]
        if here == tail and has_multiplied:
            return way
        if here == tail or (here, has_multiplied) in reached:
            continue
        reached.add((here, has_multiplied))
        block = blocks[here]
        length += len(block.instructions)
        for onward in block.successors:
            if onward > here or here not in inner_tails:
                heapq.heappush(ways, (length, (*way, onward), has_multiplied or multiplies[onward]))
    return ()
