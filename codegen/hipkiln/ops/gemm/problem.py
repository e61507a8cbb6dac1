"""What the problems of both GEMMs have. An op's own fields go between these two classes'."""

from dataclasses import dataclass

from hipkiln.errors import InputError
from hipkiln.ops.problem import MOST_NUMBERS, Numbers, Problem, option

OUT_DTYPES = ("bf16", "fp16", "fp32")


@dataclass(frozen=True, kw_only=True)
class GemmSizes(Problem):
    m: int = option(16, "The number of rows of the result, in all groups together.", least=0)
    n: int = option(256, "The number of rows of b.", least=0)
    k: int = option(
        1024,
        "The length of each row of a and b. It must be a multiple of 16, or for MX, of 32.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class AnyGemm(GemmSizes):
    out_dtype: str = option("bf16", "The type of the result.", choices=OUT_DTYPES)
    bias: str | None = option(None, "Add a random bias of this type.", str, choices=OUT_DTYPES)
    split_k: int | None = option(None, "Split K over this many workgroups.", int, least=1)
    groups: int | None = option(
        None, "Share the rows evenly among this many groups.", int, least=1, most=MOST_NUMBERS
    )
    group_sizes: Numbers | None = option(
        None,
        "Give each group this many rows, as in `100,0x3,12`. They may add up to less than --m.",
        Numbers,
        least=0,
    )
    gather_from: int | None = option(
        None, "Give a this many rows, and pick among them at random with a_rows.", int, least=1
    )
    exact: bool = option(
        False, "Use small integers and powers of two as inputs, so that nothing is rounded."
    )
    views: str = option(
        "contiguous",
        "How the tensors lie in memory. `strided` pads their rows.",
        choices=("contiguous", "strided"),  # No instance loads less than 16 aligned bytes.
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups and self.group_sizes:
            raise InputError("give either --groups or --group-sizes")
        if (total := sum(self.group_sizes or ())) > self.m:
            raise InputError(f"--group-sizes add up to {total}, so --m must be at least that")

    @property
    def sequences(self) -> int:
        return self.groups or len(self.group_sizes or [0])

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of the groups. There are none without `group_ends`."""
        count = self.groups or 0
        even = (self.m * (g + 1) // count - self.m * g // count for g in range(count))
        return self.group_sizes or (*even,)

    @property
    def is_grouped(self) -> bool:
        return bool(self.groups or self.group_sizes or self.gather_from)

    @property
    def rows_of_a(self) -> int:
        return self.gather_from or self.m

    @property
    def shape_of_b(self) -> tuple[int, ...]:
        """Without its last axis."""
        return (self.sequences, self.n) if self.groups or self.group_sizes else (self.n,)
