"""Every command's help has an example, and the command line accepts it."""

import re
import shlex

import click
import pytest

from hipkiln.cli import main
from shipping.helpers import hipkiln

COMMANDS = main.list_commands(click.Context(main))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_of_the_help_parse(command, monkeypatch):
    text = hipkiln(command, "--help").partition("Example:\n")[2].partition("\n\n")[0]
    examples = [shlex.split(each) for each in re.findall(r"\bhipkiln ([^\n&>]+)", text)]
    assert command in [words[0] for words in examples]
    monkeypatch.setattr(click.Command, "invoke", lambda self, context: None)
    for words in examples:
        hipkiln(*words)


def test_a_choice_that_no_instance_could_serve_is_not_offered():
    assert "unaligned" in hipkiln("run", "attention", "--help")
    assert "unaligned" not in hipkiln("run", "gemm", "--help")
