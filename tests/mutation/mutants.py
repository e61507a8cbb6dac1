"""Finds the barriers, waits and fences in kernel headers, by name, and says how to break each.

A function without parameters that holds some of them is a wrapper. What it holds is broken for
one of its callers at a time, so that no caller hides behind another.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

_NAMES = r"__syncthreads|(?!__builtin)(?:\w+_)?barrier|wait_\w+|(?:release|acquire)_fence"
_FUNCTION = re.compile(r"^( *).*\bvoid (\w+)\(\)(?: const)? \{(?:.*\}$|(?s:.*?)^\1\})", re.M)
_COMMENT = re.compile(r"//.*")

PRIMITIVES = "emulator/hipkiln/amd/primitives.h"
_FLAGS = "inline bool mutating[1024];\n"  # By thread: it is in the chosen call of a wrapper.
_FLAG = "mutating[hipkiln::emulator::thread_id()]"


@dataclass(frozen=True)
class Call:
    header: str
    name: str
    ordinal: int  # Among the header's calls of that name. Unlike its line, it outlasts most edits.
    line: int
    start: int
    text: str


@dataclass(frozen=True)
class Mutant:
    calls: tuple[Call, ...]  # The last is the broken one. Any before it is the wrapper's caller.
    change: str
    replacement: str

    def __str__(self) -> str:
        place = self.calls[0]
        header = place.header.removeprefix("include/hipkiln/")
        return f"| `{header}` | `{place.name}` {place.ordinal} | {self.change} |"

    def edits(self, sources: Mapping[str, str]) -> dict[str, str]:
        *callers, broken = self.calls
        if not callers:
            return replaced(sources, [(broken, self.replacement)])
        texts = [
            (callers[0], f"({_FLAG} = true, {callers[0].text}, void({_FLAG} = false))"),
            (broken, f"({_FLAG} ? {self.replacement} : {broken.text})"),
        ]
        return replaced(sources, texts) | {PRIMITIVES: sources[PRIMITIVES] + _FLAGS}


def replaced(sources: Mapping[str, str], texts: Iterable[tuple[Call, str]]) -> dict[str, str]:
    """The headers of these calls, with other text in place of each."""
    edits: dict[str, str] = {}
    for call, text in sorted(texts, key=lambda each: -each[0].start):
        old = edits.get(call.header, sources[call.header])
        edits[call.header] = old[: call.start] + text + old[call.start + len(call.text) :]
    return edits


def mutants(headers: Mapping[str, str]) -> Iterator[Mutant]:
    code = {
        header: _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
        for header, text in sorted(headers.items())
    }
    held = defaultdict(list)  # By the wrapper's name.
    for call in _calls(code, _NAMES):
        for function in _FUNCTION.finditer(code[call.header]):
            if function.start() < call.start < function.end():
                held[function[2]].append(call)
    for call in _calls(code, "|".join([_NAMES, *held])):
        if call.name in held:
            for inner in held[call.name]:
                yield from (Mutant((call, inner), *way) for way in _ways_to_break(inner))
        elif not any(call in calls for calls in held.values()):
            yield from (Mutant((call,), *way) for way in _ways_to_break(call))


def _calls(code: Mapping[str, str], names: str) -> Iterator[Call]:
    receiver = r"(?:\b\w+(?:\.|->|::)(?:template )?)*"
    statement = re.compile(rf"{receiver}\b({names})(?:<[^;{{}}]+>)?\([^;{{}}]*\)(?=;)")
    for header, text in code.items():
        seen: Counter[str] = Counter()
        for found in statement.finditer(text):
            if text[: found.start()].rstrip().endswith((*",(=+-*", "return")):
                continue  # An operand, and so another function of the same name.
            seen[found[1]] += 1
            line = text.count("\n", 0, found.start()) + 1
            yield Call(header, found[1], seen[found[1]], line, found.start(), found[0])


def _ways_to_break(call: Call) -> Iterator[tuple[str, str]]:
    if call.name == "__syncthreads":
        yield "no `bare_barrier`", "wait_for_lds()"
        yield "no `wait_for_lds`", "bare_barrier()"
    else:
        yield f"no `{call.name}`", "void()"
    if count := re.fullmatch(r"wait_for_copies<(.+)>\(\)", call.text, re.DOTALL):
        yield "count + 1", f"wait_for_copies<({count[1]}) + 1>()"
