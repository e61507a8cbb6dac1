"""Runs commands, and judges results against the float64 references."""

from hipkiln.ops.attention.trial import judge
from support.commands import invoke


def hipkiln(*words):
    return invoke(*words, status=None)


def faults(comparisons):
    return [str(each) for each in comparisons if not each.passed]


def checked(lib, given):
    """The result of `attention`, once it has passed."""
    result = lib.attention(**given)
    found = faults(judge(given, result))
    assert not found, "\n".join(found)
    return result
