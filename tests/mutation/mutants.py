"""Finds the barriers, waits and fences in kernel headers, by name, and says how to break each."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

# A statement that calls `__syncthreads`, `*_barrier`, `wait_*` or a fence, maybe as a method.
_CALL = re.compile(
    r"(?:\b\w+(?:\.|->|::)(?:template )?)*"
    r"\b(?P<name>__syncthreads|(?!__builtin)(?:\w+_)?barrier|wait_\w+|(?:release|acquire)_fence)"
    r"(?:<(?P<count>[^;{}]+)>)?\([^;{}]*\)(?=;)"
)
_WAIT_THEN_BARRIER = re.compile(r"void (\w+)\(\) \{\s*wait_for_lds\(\);\s*bare_barrier\(\);\s*\}")
_COMMENT = re.compile(r"//.*")


@dataclass(frozen=True)
class Call:
    header: str
    name: str
    ordinal: int  # Among the header's calls of that name. Unlike its line, it outlasts most edits.
    line: int
    start: int
    end: int


@dataclass(frozen=True)
class Mutant:
    call: Call
    change: str
    replacement: str

    def __str__(self) -> str:
        header = self.call.header.removeprefix("include/hipkiln/")
        return f"| `{header}` | `{self.call.name}` {self.call.ordinal} | {self.change} |"

    def applied_to(self, text: str) -> str:
        return text[: self.call.start] + self.replacement + text[self.call.end :]


def mutants(headers: Mapping[str, str]) -> Iterator[Mutant]:
    both = {"__syncthreads", *_WAIT_THEN_BARRIER.findall("".join(headers.values()))}
    for header, text in sorted(headers.items()):
        code = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
        seen: Counter[str] = Counter()
        for found in _CALL.finditer(code):
            name = found["name"]
            seen[name] += 1
            line = code.count("\n", 0, found.start()) + 1
            call = Call(header, name, seen[name], line, *found.span())
            if name in both:
                yield Mutant(call, "no barrier", "wait_for_lds()")
                yield Mutant(call, "no wait", "bare_barrier()")
            else:
                yield Mutant(call, "removed", "void()")
            if name == "wait_for_copies":
                yield Mutant(call, "count + 1", f"wait_for_copies<({found['count']}) + 1>()")
