"""Random expressions of the variants' language."""

from random import Random

ARGUMENTS = {
    "slopes": "fp32[heads, 9]",
    "ids": "int32[batch, keys]",
    "flags": "bool[5]",
    "gains": "bf16[7]",
    "period": "int",
    "gain": "float",
}

# Floats stay moderate and are never compared, so that no rounding can move a result far.
_FORMS = {
    "I": [
        *("({I} + {I})", "({I} - {I})", "({I} * {I})", "({I} // {I})", "({I} % {I})", "(-{I})"),
        *("abs({I})", "min({I}, {I})", "max({I}, {I}, {I})", "({I} if {B} else {I})"),
        *("ids[batch, {I}]", "({B} + {I})", "({I} % 8)", "({I} // 4)", "({I} ** 2)"),
    ],
    "B": [
        *("({I} < {I})", "({I} <= {I} < {I})", "({I} != {I})", "({I} % 3 == 0)", "({I} >= {I})"),
        *("({B} and {B})", "({B} or {B})", "(not {B})", "({B} | {B})", "({B} ^ {B})", "flags[{I}]"),
    ],
    "F": [
        *("({F} + {F})", "({F} - {F})", "({F} * tanh({F}))", "({F} / (1 + abs({F})))", "(-{F})"),
        *("exp(-abs({F}))", "log(2 + tanh({F}))", "min({F}, {F})", "max({F}, {F})", "gains[{I}]"),
        *("({F} if {B} else {F})", "slopes[head, {I}]", "({I} % 5 / 4)", "(2 ** tanh({F}))"),
    ],
}
_LEAVES = {
    "I": ["query", "key", "key", "(query - key)", "head", "batch", "period", "0", "3", "-7"],
    "B": ["(key <= query)", "(key % 2 == 0)", "(query > 4)"],
    "F": ["score", "score", "score", "gain", "0.75"],
}


def expression(random: Random, kind: str, depth: int) -> str:
    """`kind` is I for an integer, B for a condition or F for a float."""
    if depth == 0:
        return random.choice(_LEAVES[kind])

    class Operands(dict):
        def __missing__(self, kind):
            return expression(random, kind, depth - random.randint(1, min(depth, 2)))

    return random.choice(_FORMS[kind]).format_map(Operands())


def variant(seed: int, depth: int = 3) -> dict:
    random = Random(seed)
    score = f"score + {expression(random, 'F', depth)} - {expression(random, 'F', depth)}"
    mask = f"{expression(random, 'B', depth)} or {expression(random, 'B', depth)}"
    return {"arguments": ARGUMENTS, "score": score, "mask": mask}
