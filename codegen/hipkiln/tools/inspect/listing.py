"""An AMD assembly listing, read as blocks of classified instructions."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import prod
from typing import Literal, NamedTuple, get_args

from hipkiln.errors import LibraryError

Kind = Literal[
    "matrix", "vector", "transcendental", "lds", "memory", "scalar", "wait", "barrier", "hint"
]
KINDS: tuple[Kind, ...] = get_args(Kind)

_TRANSCENDENTALS = ("exp", "log", "rcp", "rsq", "sqrt", "sin", "cos", "tanh")
# The first kind with a fitting prefix. Whatever has none is a `buffer_`, `global_` or the like.
_PREFIXES: dict[Kind, tuple[str, ...]] = {
    "matrix": ("v_mfma_", "v_wmma_"),
    "transcendental": tuple(
        f"{unit}_{name}_" for unit in ("v", "v_s") for name in _TRANSCENDENTALS
    ),
    "hint": ("s_nop", "v_nop", "s_delay_alu", "s_clause", "s_setprio", "s_set_vgpr_msb"),
    "wait": ("s_wait",),
    "barrier": ("s_barrier",),
    "vector": ("v_",),
    "scalar": ("s_",),
    "lds": ("ds_",),
}
_BYTES_OF_SUFFIX = {"byte": 1, "short": 2, "dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}
_NEVER_FALL_THROUGH = ("s_branch", "s_endpgm", "s_setpc", "s_set_pc", "s_add_pc")
_BRANCHES = ("s_cbranch", *_NEVER_FALL_THROUGH)
_BLOCK_LABEL = re.compile(r"\.LBB\w+")


class Instruction(NamedTuple):
    line: int  # In the listing, from 1.
    opcode: str
    operands: str
    kind: Kind

    def __str__(self) -> str:
        return f"{self.opcode} {self.operands}".rstrip()

    @property
    def flops(self) -> int:
        """Of the whole wave."""
        shape = self.kind == "matrix" and re.search(r"_(\d+)x(\d+)x(\d+)", self.opcode)
        return 2 * prod(map(int, shape.groups())) if shape else 0

    @property
    def load_bytes(self) -> int:
        """Per lane, of a load from global memory, into registers or LDS. Otherwise 0."""
        if not self.opcode.startswith(("buffer_load_", "global_load_", "flat_load_")):
            return 0
        for word in reversed(self.opcode.split("_")):
            if bits := re.fullmatch(r"[biu](\d+)", word):
                return int(bits[1]) // 8
            for name in (word, word[1:]):  # As in `ubyte` and `sshort`.
                if name in _BYTES_OF_SUFFIX:
                    return _BYTES_OF_SUFFIX[name]
        return 0


@dataclass(frozen=True)
class Block:
    """Instructions that run together. Other blocks are named by their place in the kernel."""

    instructions: list[Instruction]
    next: int | None  # Where it goes on without branching.
    target: int | None  # Where its last instruction may branch to.

    @property
    def successors(self) -> list[int]:
        return [block for block in (self.next, self.target) if block is not None]


def read_kernel(listing: str, kernel: str) -> list[Block]:
    """The first block is the entry."""
    body = re.search(rf"^{re.escape(kernel)}:.*?^\.Lfunc_end", listing, re.MULTILINE | re.DOTALL)
    if not body:
        raise LibraryError(f"the listing lacks {kernel}; rebuild the library with `hipkiln build`")
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    first_line = listing.count("\n", 0, body.start()) + 1
    for line, text in enumerate(body[0].split("\n"), first_line):
        match text.partition(";")[0].split(maxsplit=1):
            case [label] if _BLOCK_LABEL.fullmatch(label[:-1]):
                labels[label[:-1]] = len(code)
            case [opcode, *operands] if not opcode.startswith(".") and not opcode.endswith(":"):
                code.append(Instruction(line, opcode, "".join(operands).rstrip(), _kind(opcode)))

    after_branches = (i for i, each in enumerate(code, 1) if each.opcode.startswith(_BRANCHES))
    starts = sorted({0, *labels.values(), *after_branches, len(code)})
    block_at = {start: index for index, start in enumerate(starts[:-1])}
    blocks = []
    for start, end in pairwise(starts):
        instructions, target = code[start:end], None
        if instructions[-1].opcode.startswith(_BRANCHES):
            # A far jump names its label earlier in the block, while it computes the address.
            named = _BLOCK_LABEL.search(" ".join(each.operands for each in instructions))
            target = block_at.get(labels[named[0]]) if named else None
        ends = instructions[-1].opcode.startswith(_NEVER_FALL_THROUGH)
        blocks.append(Block(instructions, None if ends else block_at.get(end), target))
    return blocks


@cache
def _kind(opcode: str) -> Kind:
    return next((kind for kind, starts in _PREFIXES.items() if opcode.startswith(starts)), "memory")
