"""A call described by its sizes and options alone, as the command line and the tools pass it."""

import math
from dataclasses import dataclass, field, fields
from itertools import chain, groupby, repeat
from typing import Any, ClassVar, Self

from hipkiln.errors import InputError

MOST_NUMBERS = 1 << 20
MOST_SIZE = (1 << 31) - 1


class Numbers(tuple[int, ...]):
    """Written with commas, and `x` for a repeat: `2048,1x63` is 2048 followed by 63 ones."""

    @classmethod
    def parse(cls, text: str) -> Self:
        runs = [[int(n) for n in item.split("x", 1)] for item in text.split(",")]
        counts = [run[1] if len(run) == 2 else 1 for run in runs]
        if min(counts) < 1 or sum(counts) > MOST_NUMBERS:
            raise ValueError(f"expected from 1 to {MOST_NUMBERS} numbers")
        return cls(chain.from_iterable(map(repeat, (run[0] for run in runs), counts)))

    def __str__(self) -> str:
        runs = [(number, len(list(run))) for number, run in groupby(self)]
        return ",".join(f"{number}x{count}" if count > 1 else f"{number}" for number, count in runs)


def option(
    default: Any,
    help: str,
    kind: type | None = None,
    choices: tuple[str, ...] = (),
    least: int | None = None,
    most: float = MOST_SIZE,
    may_be_empty: bool = False,
) -> Any:
    """A field that is also a command-line option. `kind` is needed if the default is None.

    `most` applies only to a field that has a `least`.
    """
    facts = {"help": help, "kind": kind or type(default), "choices": choices}
    limits = {"least": least, "most": most, "may_be_empty": may_be_empty}
    return field(default=default, metadata=facts | limits)


@dataclass(frozen=True, kw_only=True)
class Problem:
    op: ClassVar[str]
    command: ClassVar[str]  # The op's name on the command line.

    views: str = option(
        "contiguous",
        "How the tensors lie in memory. `strided` transposes and pads them, and `unaligned` also "
        "shifts them by one element.",
        choices=("contiguous", "strided", "unaligned"),
    )
    instance: str | None = option(None, "Use the kernel with this name, and no other.", str)
    seed: int = option(0, "The seed of the random inputs.", least=0, most=math.inf)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            least, most = each.metadata["least"], each.metadata["most"]
            if each.metadata["kind"] is Numbers and value is not None:
                value = Numbers([value] if isinstance(value, int) else value)
                object.__setattr__(self, each.name, value)
            if least is None or value is None:
                continue
            for size in set(value) if isinstance(value, Numbers) else [value]:
                if size < least:
                    raise InputError(f"{flag_of(each.name)} must be at least {least}, not {size}")
                if size > most:
                    raise InputError(f"{flag_of(each.name)} is {size}; it must be at most {most}")

    @property
    def sequences(self) -> int:
        """How many lengths it takes to describe, in an op that has any."""
        return 1

    @property
    def why_not_tuned(self) -> str:
        """If the dispatcher looks in no tuning table for it."""
        return ""

    @property
    def flags(self) -> list[str]:
        """The command-line arguments that give this problem back."""
        words = [self.command]
        for each in sorted(fields(self), key=lambda f: f.name in Problem.__dataclass_fields__):
            value = getattr(self, each.name)
            if value != each.default:
                words.append(flag_of(each.name) + ("" if value is True else f"={value}"))
        return words


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")
