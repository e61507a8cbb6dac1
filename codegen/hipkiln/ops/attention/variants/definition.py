"""A checked variant: its name, its arguments and its program."""

import hashlib
import json
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from hipkiln.errors import InputError, suggest
from hipkiln.ops.attention.variants import cpp
from hipkiln.ops.attention.variants.derivative import derivative
from hipkiln.ops.attention.variants.parser import RESERVED, Parser
from hipkiln.ops.attention.variants.program import ELEMENTS, Argument, Mistake, Program
from hipkiln.ops.base import DTYPE_ALIASES

KEYS = "arguments", "score", "mask"
MOST_TABLES, MOST_SCALARS, MOST_AXES = 4, 8, 4
NAME = r"[a-z][a-z0-9_]{0,31}"

_ARGUMENT_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,31}"
_ALIASES = DTYPE_ALIASES | {"float32": "fp32"}
_LENGTHS_IN_C = {"batch": "LENGTH_BATCH", "heads": "LENGTH_HEADS"}


class Results(NamedTuple):
    """The steps that give the fields of a `Varied`, in attention/variant.h."""

    score: int
    slope: int
    is_visible: int


@dataclass(frozen=True)
class Definition:
    """The texts are in their plainest spelling, and the arguments in alphabetical order."""

    name: str
    tables: tuple[Argument, ...]
    scalars: tuple[Argument, ...]
    score: str
    mask: str
    program: Program = field(compare=False, repr=False)
    results: Results = field(compare=False, repr=False)

    @property
    def written(self) -> dict[str, Any]:
        """The value of the `variant` axis."""
        arguments = {each.name: each.spelt for each in (*self.tables, *self.scalars)}
        return {"name": self.name, "arguments": arguments, "score": self.score, "mask": self.mask}

    @property
    def text(self) -> str:
        """Wherever a variant's name may stand, this stands for the whole of it."""
        return json.dumps(self.written)

    @cached_property
    def digest(self) -> str:
        """A hash of everything but its name."""
        return hashlib.sha256(repr((self.takes, self.score, self.mask)).encode()).hexdigest()[:16]

    @property
    def changes_scores(self) -> bool:
        return self.score != "score"

    @cached_property
    def code(self) -> cpp.Code:
        return cpp.code(self.program, self.results, self.tables, self.scalars)

    def check_names(self, names: str) -> None:
        """Refuses a call with other arguments than these. `names` is spelt like `self.names`."""
        tensors, _, numbers = names.partition(";")
        given = dict.fromkeys(tensors.split(","), "a tensor")
        given |= dict.fromkeys(numbers.split(","), "a number")
        wanted = {each.name: each for each in (*self.tables, *self.scalars)}
        for name in filter(None, given):
            if name not in wanted:
                raise InputError(f"the variant has no argument {name!r}; it takes {self.takes}")
        for name, each in wanted.items():
            if given.get(name) != ("a tensor" if each.shape else "a number"):
                found = given.get(name, "missing")
                raise InputError(f"variant_args[{name!r}] is {found}; it must be {each.spelt}")

    # For the dispatcher's row.

    @property
    def takes(self) -> str:
        listed = (f"{each.name}: {each.spelt}" for each in (*self.tables, *self.scalars))
        return ", ".join(listed) or "no arguments"

    @property
    def names(self) -> str:
        """The tensors' names and then the scalars', as in `liking,table;reach`."""
        both = (",".join(each.name for each in kind) for kind in (self.tables, self.scalars))
        return ";".join(both) if self.tables or self.scalars else ""

    @staticmethod
    def lengths_in_c(table: Argument) -> list[int | str]:
        return [
            n if isinstance(n, int) else _LENGTHS_IN_C.get(n, "LENGTH_ANY") for n in table.shape
        ]


def read_definition(name: str, written: Mapping[str, Any]) -> Definition:
    """Checks and parses what a matrix has under one of its `variants`. Raises Mistake."""
    if not re.fullmatch(NAME, name) or name == "none":
        raise Mistake(
            (),
            f"{name!r} cannot name a variant: a name is up to 32 small letters, digits and "
            "underscores, starts with a letter, and is not `none`",
        )
    for key in written:
        if key not in KEYS:
            raise Mistake((), f"unknown key {key!r}; {suggest(str(key), KEYS)}")
    if "score" not in written and "mask" not in written:
        raise Mistake((), "a variant needs a score, a mask or both")
    tables, scalars = _arguments(written.get("arguments", {}))

    program = Program()

    def parsed(key: str, default: str) -> tuple[int, str]:
        if not isinstance(text := written.get(key, default), str):
            raise Mistake((key,), f"{key} must be the text of an expression")
        return Parser(program, tables, scalars, key).parse(text)

    (score, score_text), (mask, mask_text) = parsed("score", "score"), parsed("mask", "True")
    results = Results(score, derivative(program, score), mask)
    return Definition(name, tables, scalars, score_text, mask_text, program, results)


def is_definition(text: str) -> bool:
    """Whether the text is a whole variant as JSON, and not just the name of one."""
    return text.startswith("{")


def definition_of(whole: str | Mapping[str, Any]) -> Definition:
    """From its `text` or what is `written`, where the name may be missing. Raises InputError."""
    return _from_text(whole if isinstance(whole, str) else json.dumps(whole))


@lru_cache(1024)
def _from_text(text: str) -> Definition:
    if not is_definition(text):
        raise InputError(f"there is no variant named {text[:80]!r}")
    try:
        written = json.loads(text)
        return read_definition(str(written.pop("name", "unnamed")), written)
    except Mistake as mistake:
        where = "".join(f"[{key!r}]" for key in mistake.path)
        column = f", column {mistake.offset + 1}" * (mistake.path in (("score",), ("mask",)))
        raise InputError(f"variant{where}{column}: {mistake.cause}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the variant is neither a name nor a JSON object: {error}") from None


def _arguments(written: Any) -> tuple[tuple[Argument, ...], tuple[Argument, ...]]:
    if not isinstance(written, Mapping):
        raise Mistake(("arguments",), "arguments must be a mapping of names to types")
    arguments = sorted(_argument(name, text) for name, text in written.items())
    tables = tuple(each for each in arguments if each.shape)
    scalars = tuple(each for each in arguments if not each.shape)
    if len(tables) > MOST_TABLES or len(scalars) > MOST_SCALARS:
        cause = f"a variant takes up to {MOST_TABLES} tensors and {MOST_SCALARS} scalars"
        raise Mistake(("arguments",), cause)
    return tables, scalars


def _argument(name: str, text: Any) -> Argument:
    path = "arguments", name
    if not re.fullmatch(_ARGUMENT_NAME, name):
        raise Mistake(path, f"{name!r} is not a name of up to 32 letters, digits and underscores")
    if name in RESERVED or keyword.iskeyword(name):
        raise Mistake(path, f"{name} already has a meaning; give the argument another name")
    form = re.fullmatch(r"\s*(\w+)\s*(?:\[(.*)\])?\s*", text if isinstance(text, str) else "")
    if form and form[2] is None and form[1] in ("int", "float"):
        return Argument(name, form[1])
    element = form and _ALIASES.get(form[1], form[1])
    if not form or form[2] is None or element not in ELEMENTS:
        raise Mistake(
            path,
            f'{name} must be int, float, or a tensor as in "fp32[heads, 65]", whose elements are '
            f"one of {', '.join(ELEMENTS)}",
        )
    lengths = [each.strip() for each in form[2].split(",")]
    if len(lengths) > MOST_AXES:
        raise Mistake(path, f"a tensor has at most {MOST_AXES} axes")
    for each in lengths:
        if not re.fullmatch(rf"[1-9][0-9]{{0,8}}|{_ARGUMENT_NAME}", each) or each == "head":
            cause = f"a length is a positive number, `batch`, `heads` or another name, not {each!r}"
            raise Mistake(path, cause, text.index("[") + 1)
    return Argument(name, element, tuple(int(n) if n.isdigit() else n for n in lengths))
