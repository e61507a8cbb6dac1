"""A variant as a list of typed steps, each of which uses only earlier ones."""

from typing import Literal, NamedTuple

Type = Literal["bool", "int", "float"]

PLACES = "batch", "head", "query", "key"
ELEMENTS: dict[str, Type] = {
    "fp32": "float",
    "fp16": "float",
    "bf16": "float",
    "int32": "int",
    "bool": "bool",
}


class Mistake(Exception):
    """`path` leads to the value that is wrong, as in `("arguments", "table")`."""

    def __init__(self, path: tuple[str, ...], cause: str, offset: int = 0) -> None:
        super().__init__(cause)
        self.path, self.cause, self.offset = path, cause, offset  # In characters of its text.


class Argument(NamedTuple):
    name: str
    type: str  # A key of ELEMENTS, or for a scalar, "int" or "float".
    shape: tuple[int | str, ...] = ()  # A name but `batch` or `heads` stands for any length.

    @property
    def spelt(self) -> str:
        return f"{self.type}[{', '.join(map(str, self.shape))}]" if self.shape else self.type


class Step(NamedTuple):
    """`op` is a function of attention/variant.h, an operator of C, `select`, or one of these:

    constant: `value`. input: the name `value`. scalar, table: the argument of that number.
    """

    op: str
    type: Type
    operands: tuple[int, ...] = ()
    value: float | str = 0


class Program:
    """A step is known by its number. Adding the same one again gives the same number."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._numbers: dict[Step, int] = {}

    def add(self, op: str, type: Type, *operands: int, value: float | str = 0) -> int:
        step = Step(op, type, operands, value)
        if step not in self._numbers:
            self._numbers[step] = len(self.steps)
            self.steps.append(step)
        return self._numbers[step]

    def constant(self, type: Type, value: float) -> int:
        return self.add("constant", type, value=value)

    def type_of(self, number: int) -> Type:
        return self.steps[number].type

    def needed_for(self, *results: int) -> dict[int, Step]:
        """The steps that those results depend on, by number and in order."""
        needed = set(results)
        for number in reversed(range(len(self.steps))):
            if number in needed:
                needed.update(self.steps[number].operands)
        return {number: self.steps[number] for number in sorted(needed)}
