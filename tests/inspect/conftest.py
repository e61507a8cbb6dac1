"""Runs commands, and builds small libraries for them to look at."""

import shutil

import pytest

from hipkiln.generate import render
from support.commands import invoke


@pytest.fixture(scope="session")
def hipkiln():
    def run(*arguments, status=0, **options):
        result = invoke(*arguments, status=status, **options)
        return result.output if status else result.stdout

    return run


@pytest.fixture(scope="session")
def make(hipkiln, tmp_path_factory):
    """Builds, or generates, a new folder from matrix entries."""

    def run(command, arches, *entries, flags=()):
        root = tmp_path_factory.mktemp(command)
        matrix = root / "instances.yaml"
        lines = "".join(f"    - {{{entry}}}\n" for entry in entries)
        matrix.write_text(f"version: 1\narches: [{', '.join(arches)}]\nsets:\n  mine:\n{lines}")
        toolchain = ["--toolchain", "bundled"] if command == "build" else []
        hipkiln(command, matrix, "-o", root / "a folder", *toolchain, *flags)
        return root / "a folder"

    return run


@pytest.fixture
def edit_template(tmp_path, monkeypatch):
    """Replaces text in a copy of the templates, which hipkiln then uses."""
    copy = shutil.copytree(render._TEMPLATES, tmp_path / "templates")
    monkeypatch.setattr(render, "_TEMPLATES", copy)

    def edit(path, old, new):
        text = (copy / path).read_text()
        assert old in text
        (copy / path).write_text(text.replace(old, new))

    return edit
