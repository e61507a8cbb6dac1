"""What a variant's text means, and how its mistakes are told."""

import json
import math
import re

import numpy as np
import pytest

from hipkiln import InputError
from hipkiln.generate.render import render
from hipkiln.matrix import select
from hipkiln.ops.attention.variants import definition_of
from hipkiln.ops.attention.variants.evaluation import vary
from hipkiln.ops.attention.variants.program import PLACES
from support import expressions

RANDOM = np.random.default_rng(0)
GIVEN = {
    "slopes": RANDOM.standard_normal((4, 9)),
    "ids": RANDOM.integers(-3, 4, (2, 30)),
    "flags": RANDOM.random(5) < 0.5,
    "gains": RANDOM.standard_normal(7),
    "period": 7,
    "gain": 0.5,
}


class Clamped:
    def __init__(self, array):
        self.array = array

    def __getitem__(self, index):
        pairs = zip(np.atleast_1d(index), self.array.shape, strict=True)
        return self.array[tuple(min(max(int(i), 0), n - 1) for i, n in pairs)].item()


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_it_means_what_python_does_and_its_slope_is_the_derivative(first):
    names = {n: Clamped(x) if isinstance(x, np.ndarray) else x for n, x in GIVEN.items()}
    names |= {"exp": math.exp, "log": math.log, "tanh": math.tanh}
    compared = 0
    for seed in range(first, first + 50):
        written, random = expressions.variant(seed), np.random.default_rng(seed)
        places = dict(zip(PLACES, random.integers(0, [2, 4, 30, 30]).tolist(), strict=True))
        score = random.standard_normal()

        def by_python(key, score, written=written, places=places):
            return eval(written[key], names | places | {"score": score})

        try:
            is_visible, new = by_python("mask", score), by_python("score", score)
        except ZeroDivisionError:
            continue
        varied = vary(definition_of(written), GIVEN, np.array(score), **places)
        slope = (by_python("score", score + 1e-6) - by_python("score", score - 1e-6)) / 2e-6
        expected = (new, slope) if is_visible else (-math.inf, 0)
        assert varied == pytest.approx(expected, abs=1e-6), written
        compared += is_visible
    assert compared > 20


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        ("key // 0 + key % 0", 0),
        ("2147483647 + key", -(2**31) + 4),
        ("-2147483648 // -1", -(2**31)),
        ("-7 // 2 + 10 * (-7 % 2) + 100 * (7 % -2)", -94),
        ("7 / 2 + int(-2.9) + 5.5 // 2 + 5.5 % 2", 5),
        ("int(0 / 0) + 0 ** 0 + (-2) ** 3", -7),
        ("-inf", -math.inf),
    ],
)
def test_no_operand_is_a_fault(score, expected):
    assert vary(definition_of({"score": score}), {}, np.array(1.0), key=5).scores == expected


def matrix(tmp_path, text, entry="variant: mine"):
    path = tmp_path / "m.yaml"
    sets = f"sets:\n  a:\n    - {{op: attention, dtype: bf16, head_dim: 64, {entry}}}\n"
    path.write_text(f"version: 1\narches: [gfx942]\nvariants:\n  mine:\n{text}\n{sets}")
    return path


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("    score: score + querry", "5:20", "unknown name 'querry'; did you mean query?"),
        ("    score: 'score + sin(key)'", "5:21", "unknown function 'sin'"),
        ("    score: >\n      score +\n        key.real", "7:9", "`key.real` is outside"),
        ("    score: __import__('os')", "5:12", "unknown function '__import__'"),
        ("    score: (lambda x: x)(1)", "5:", "not valid YAML"),
        ("    score: score + 'a'", "5:20", "outside the language"),
        ("    score: score + * 2", "5:20", "not an expression"),
        ("    score: score \N{MINUS SIGN} 1", "5:18", "cannot hold the character"),
        ("    score: |\n      score # a\n      + 1", "6:13", "cannot hold a comment"),
        ("    score: key < 3", "5:12", "make it the mask"),
        ("    score: score + 4294967296", "5:20", "does not fit in 32 bits"),
        ("    score: " + "-" * 990 + "1", "5:12", "nested too deeply"),
        ("    score: score" + "+key*1*2" * 110, "5:12", "has 1545 characters"),
        ("    mask: key % 2 or key > 3", "5:11", "where a condition must stand"),
        ("    arguments: {t: 'fp32[2, 3]'}\n    score: t[key]", "6:12", "one index for each axis"),
        ("    arguments: {t: 'fp32[2]'}\n    score: t[key / 2]", "6:14", "must be an integer"),
        ("    arguments: {t: 'fp64[2]'}\n    score: t[key]", "5:21", "must be int, float, or"),
        ("    arguments: {key: int}\n    score: key", "5:22", "already has a meaning"),
        ("    arguments: {'a\\\"b': int}\n    score: key", "5:", "is not a name"),
        ("    arguments: {n: int}", "4:3", "needs a score, a mask or both"),
        ("    scores: key", "5:", "did you mean score?"),
    ],
)
def test_a_mistake_has_its_file_line_column_and_cause(tmp_path, text, place, cause):
    with pytest.raises(InputError, match=rf"^\S+m\.yaml:{place}.*{re.escape(cause)}"):
        select(matrix(tmp_path, text))


def test_an_entry_with_a_misspelt_variant_is_told_the_nearest(tmp_path):
    with pytest.raises(InputError, match=r"m\.yaml:8: .*did you mean mine\?"):
        select(matrix(tmp_path, "    score: key", "variant: mien"))


def test_a_mapping_is_told_its_key_and_column():
    with pytest.raises(InputError, match=r"variant\['mask'\], column 7: unknown name 'kay'"):
        definition_of({"mask": "key < kay"})


def test_no_name_of_the_users_reaches_the_kernel_and_a_change_changes_it(tmp_path):
    def source(score):
        text = f"    arguments: {{asm: int, volatile: 'fp32[goto]'}}\n    score: {score}"
        (instance,) = select(matrix(tmp_path, text)).instances
        assert definition_of(json.dumps(instance.axes["variant"])) == instance.variant.definition
        return next(text for path, text in render([instance]).items() if path.endswith(".hip"))

    first = source("score + volatile[asm]")
    assert not re.search("asm|volatile|goto", first)
    assert first == source("(score+volatile[ asm ])") != source("score - volatile[asm]")
