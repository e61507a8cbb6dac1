"""Runs the command line in this process."""

from click.testing import CliRunner

from hipkiln.cli import main


def invoke(*words, status=0, **options):
    """Returns click's result. With `status=None`, any exit status will do."""
    result = CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False, **options)
    assert status in (None, result.exit_code), result.output
    return result
