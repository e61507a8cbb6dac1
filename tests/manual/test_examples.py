"""The manual's examples work. Those that cannot run here are at least parsed."""

import os
import re
import shlex
import sys
from pathlib import Path

import click
import pytest
import yaml

from hipkiln.arches import ARCHES
from hipkiln.runtime.keywords import AttentionKeywords, GemmKeywords, MergeKeywords
from hipkiln.runtime.library import Library
from manual.page import NEEDS, blocks, compiled
from shipping.helpers import ROOT, hipkiln, needs_programs, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@each_page
def test_a_reader_can_follow_the_page(page, tmp_path):
    if any(block.text.startswith("cmake ") for block in blocks(page)):
        needs_programs("cmake", "pkg-config", "cc", "hipcc")
    folder = tmp_path / "clone"
    folder.mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    run(sys.executable, Path(__file__).with_name("page.py"), page, cwd=folder, PATH=path)


@each_page
def test_the_examples_that_do_not_run_are_marked_and_parse(page, monkeypatch):
    monkeypatch.setattr(click.Command, "invoke", lambda self, context: None)
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: Path(value))
    for block in blocks(page):
        assert block.needs in (None, *NEEDS), f"{page}:{block.line}"
        if block.language == "yaml":
            yaml.safe_load(block.text)
        elif block.language == "python":
            compiled(page, block)
        elif block.language == "sh" and block.needs:
            run("bash", "-n", "-c", block.text)
            for command in re.findall(r"(?:^|&& )hipkiln ([^\n&>]+)", block.text, re.MULTILINE):
                hipkiln(*shlex.split(command, comments=True))


def test_every_product_is_listed_beside_its_arch():
    page = (ROOT / "docs/install.md").read_text(encoding="utf-8")
    for arch in ARCHES.values():
        [(products, fp8)] = re.findall(rf"^\| {arch} \|(.*)\| (yes|no) \|$", page, re.MULTILINE)
        assert [product for product in arch.products if product not in products] == []
        assert f"`{arch.family}`" in products
        assert (fp8 == "yes") == (arch.fp8 is not None)


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (Library.attention, AttentionKeywords),
        (Library.merge_attention, MergeKeywords),
        (Library.gemm_fp8, GemmKeywords),
        (Library.gemm_mx, GemmKeywords),
    ],
)
def test_the_api_reference_has_every_keyword(method, keywords):
    section = method.__doc__.partition("Keyword Args:")[2].partition("\n\n")[0]
    assert set(re.findall(r"^ +(\w+): ", section, re.MULTILINE)) == keywords.__annotations__.keys()
