"""Runs commands, and judges results against the float64 references."""

from click.testing import CliRunner

from hipkiln.cli import main
from hipkiln.ops.attention.trial import judge


def hipkiln(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def faults(comparisons):
    return [str(each) for each in comparisons if not each.passed]


def checked(lib, given):
    """The result of `attention`, once it has passed."""
    result = lib.attention(**given)
    found = faults(judge(given, result))
    assert not found, "\n".join(found)
    return result
