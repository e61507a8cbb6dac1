"""Keeping a folder of generated files up to date."""

import os
import subprocess

import pytest

from hipkiln.errors import InputError
from hipkiln.generate import tree
from hipkiln.generate.tree import LEDGER_NAME, sync
from hipkiln.tools.diff.drift import lines

FILES = {"a/b/one.hip": "one\n", "a/two.h": "two\n"}


@pytest.fixture
def out(tmp_path):
    folder = tmp_path / "it's $out 100% été"
    sync(folder, FILES)
    return folder


def contents(folder):
    files = (f for f in folder.rglob("*") if f.is_file() and f.name != LEDGER_NAME)
    return {f.relative_to(folder).as_posix(): f.read_text() for f in files}


def test_only_what_changed_is_rewritten(out):
    files = [file for file in out.rglob("*") if file.is_file()]
    for file in files:
        os.utime(file, (1, 1))
    sync(out, FILES)
    assert [file.stat().st_mtime for file in files] == [1, 1, 1]
    assert sync(out, FILES | {"a/two.h": "2\n"}).written == ["a/two.h"]
    assert (out / "a/b/one.hip").stat().st_mtime == 1
    assert contents(out) == FILES | {"a/two.h": "2\n"}


def test_stale_files_and_their_folders_go_but_other_files_stay(out):
    (out / "a/mine.h").write_text("mine")
    assert sync(out, {}).removed == list(FILES)
    assert contents(out) == {"a/mine.h": "mine"}
    assert not (out / "a/b").exists()


def test_an_edited_file_is_restored_but_never_deleted(out):
    for path in FILES:
        (out / path).write_text("edited")
    assert sync(out, {"a/two.h": "two\n"}).abandoned == ["a/b/one.hip"]
    assert contents(out) == {"a/b/one.hip": "edited", "a/two.h": "two\n"}


@pytest.mark.parametrize("wanted", ["mine", "mine/new.h"])
def test_nothing_is_written_if_another_file_is_in_the_way(out, wanted):
    (out / "mine").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        sync(out, {"first.h": "", wanted: "new"})
    assert contents(out) == FILES | {"mine": "mine"}


@pytest.mark.parametrize("linked", ["a", "a/two.h"])
def test_links_are_not_followed(out, tmp_path, linked):
    outside = tmp_path / "outside"
    outside.mkdir()
    (out / linked).rename(outside / "moved")
    (out / linked).symlink_to(outside / "moved")
    before = contents(outside)
    with pytest.raises(InputError, match="did not write"):
        sync(out, {"a/two.h": "changed"})
    sync(out, {})
    assert contents(outside) == before


@pytest.mark.parametrize("path", ["../two.h", "a/../../two.h", "{outside}"])
def test_paths_cannot_leave_the_folder(out, tmp_path, path):
    outside = tmp_path / "two.h"
    outside.write_text("two\n")
    path = path.format(outside=outside)
    with pytest.raises(InputError, match="inside the output folder"):
        sync(out, {path: "changed"})
    ledger = out / LEDGER_NAME
    ledger.write_text(ledger.read_text().replace("a/two.h", path))
    with pytest.raises(InputError, match=":3: the ledger of generated files is damaged"):
        sync(out, {})
    assert outside.read_text() == "two\n"


@pytest.mark.parametrize(("text", "cause"), [("", "damaged"), ("hipkiln ledger 2\n", "upgrade")])
def test_an_unreadable_ledger_is_refused(out, text, cause):
    (out / LEDGER_NAME).write_text(text)
    with pytest.raises(InputError, match=cause):
        sync(out, {})
    assert contents(out) == FILES


@pytest.mark.parametrize("writes", range(4))
def test_an_interrupted_run_leaves_nothing_behind(out, monkeypatch, writes):
    replace, allowed = tree._replace, iter(range(writes))

    def interrupt(file, text):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(file, text)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tree, "_replace", interrupt)
        sync(out, {"a/two.h": "2\n", "three.h": "3\n"})
    sync(out, {"four.h": "4\n"})
    assert contents(out) == {"four.h": "4\n"}


def drift(folder, files):
    found = tree.drift(folder, files)
    return "".join(f"{line}\n" for line in lines(found)) if found else ""


def test_drift_is_a_patch_that_does_what_sync_would(out):
    assert drift(out, FILES) == ""
    wanted = {"a/two.h": "two\nwithout a newline", "new.h": "new\n"}
    diff = drift(out, wanted)
    assert contents(out) == FILES
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=out, check=True)
    assert contents(out) == wanted


def test_a_lost_ledger_is_drift_and_can_be_written_again(out):
    (out / LEDGER_NAME).unlink()
    assert f"+++ b/{LEDGER_NAME}" in drift(out, FILES)
    assert sync(out, FILES).written == []
    assert drift(out, FILES) == ""
