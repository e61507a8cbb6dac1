"""Small faults to plant in a listing: of the kinds that a compiler's bug makes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from hipkiln.machine_code.listing import Instruction, kernel_names, read_kernel

Edits = Mapping[int, str]  # New text, by line.


@dataclass(frozen=True)
class Mutant:
    kind: str
    instruction: Instruction
    edits: Edits

    def __str__(self) -> str:
        line = self.instruction.line
        return f"line {line}: `{self.instruction}` -> `{self.edits[line]}`"

    def planted_in(self, listing: str) -> str:
        lines = enumerate(listing.split("\n"), 1)
        return "\n".join(self.edits.get(line, text) for line, text in lines)


def _loosened(code: Sequence[Instruction], place: int, random: Random) -> Edits:
    """One of a wait's counts is one more."""
    wait = code[place]
    if not re.fullmatch(r"s_wait\w*cnt", wait.opcode):
        return {}
    count = random.choice(list(re.finditer(r"0x\w+|\d+", wait.operands)))
    more = random.choice([1, 0x100]) if wait.opcode.count("cnt_ds") else 1
    operands = wait.operands[: count.start()] + str(int(count[0], 0) + more)
    return {wait.line: f"{wait.opcode} {operands}{wait.operands[count.end() :]}"}


def _no_op_removed(code: Sequence[Instruction], place: int, random: Random) -> Edits:
    is_no_op = code[place].opcode in ("s_nop", "v_nop", "s_wait_alu", "s_waitcnt_depctr")
    return {code[place].line: ""} if is_no_op else {}


def _barrier_removed(code: Sequence[Instruction], place: int, random: Random) -> Edits:
    """A split barrier loses both halves: with one, the waves would simply hang."""
    barrier = code[place]
    if barrier.opcode == "s_barrier_signal":
        wait = next(each for each in code[place:] if each.opcode == "s_barrier_wait")
        return {barrier.line: "", wait.line: ""}
    return {barrier.line: ""} if barrier.opcode == "s_barrier" else {}


def _register_changed(code: Sequence[Instruction], place: int, random: Random) -> Edits:
    """One operand becomes its neighbour, so that it is most likely a register in use."""
    instruction = code[place]
    pattern = r"\b([vsa])(?:(\d+)|\[(\d+):(\d+)\])( /\*.*?\*/)?"
    operands = list(re.finditer(pattern, instruction.operands))
    if not operands:
        return {}
    operand = random.choice(operands)
    size = int(operand[4]) - int(operand[3]) + 1 if operand[3] else 1
    step = -size if int(operand[2] or operand[3]) >= size else size
    # The comment changes too, or the gate would read the answer from it.
    other = re.sub(r"\d+", lambda number: str(int(number[0]) + step), operand[0])
    before, after = instruction.operands[: operand.start()], instruction.operands[operand.end() :]
    return {instruction.line: f"{instruction.opcode} {before}{other}{after}"}


KINDS: dict[str, Callable[[Sequence[Instruction], int, Random], Edits]] = {
    "a wait loosened": _loosened,
    "a no-op removed": _no_op_removed,
    "a barrier removed": _barrier_removed,
    "a register changed": _register_changed,
}


def mutants(listing: str, count: int, random: Random) -> Iterator[Mutant]:
    """Up to `count` of each kind, from anywhere in the listing's kernels."""
    kernels = (read_kernel(listing, name) for name in kernel_names(listing))
    code = [each for blocks in kernels for block in blocks for each in block.instructions]
    for kind, mutate in KINDS.items():
        tried = (Mutant(kind, each, mutate(code, place, random)) for place, each in enumerate(code))
        possible = [mutant for mutant in tried if mutant.edits]
        yield from random.sample(possible, min(count, len(possible)))
