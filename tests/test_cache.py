"""The user's cache: its limit, its command, and damage to what the emulator compiled."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hipkiln.library import cache
from hipkiln.toolchain import build_dispatcher
from shipping.helpers import hipkiln
from support.mounts import run_mounted

# The emulator's runtime and the simulator's interpreter are both built by this function.
ANSWER = """
from hipkiln.runtime.drivers.emulator.compiler import built_runtime
from hipkiln.runtime.drivers.emulator.interface import open_compiled

source = b'extern "C" [[gnu::visibility("default")]] int answer() { return 42; }'
with built_runtime({"answer.cpp": source}.get, "answer.cpp") as file:
    print(open_compiled(file).answer())
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("HIPKILN_CACHE_MB", raising=False)


def add(name, last_used):
    with cache.entry("emulator", name) as folder:
        (folder / "file").write_bytes(bytes(10**6))
    os.utime(folder, (last_used, last_used))


def names():
    return sorted(entry.path.name for entry in cache.entries())


def answer():
    return subprocess.check_output([sys.executable, "-c", ANSWER], text=True)


def test_the_least_recently_used_go_first_and_none_that_is_in_use(monkeypatch):
    for last_used, name in enumerate("abcde"):
        add(name, last_used)
    monkeypatch.setenv("HIPKILN_CACHE_MB", "3")
    monkeypatch.setattr(cache, "_TRIM_EVERY_S", -1)
    with cache.entry("emulator", "b"):
        pass
    with cache.entry("emulator", "a") as held:
        os.utime(held, (0, 0))
        with cache.entry("emulator", "new"):
            assert names() == ["a", "b", "e", "new"]


def test_an_entry_is_never_removed_under_its_user():
    def use(_):
        for _ in range(100):
            with cache.entry("emulator", "busy") as folder:
                (folder / "file").touch()
                cache.trim(0)
                assert (folder / "file").exists()
            cache.trim(0)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, range(3)))
    assert names() == []


def test_the_command_shows_and_clears_only_what_is_hipkilns(tmp_path, monkeypatch):
    assert "holds 0.0 MB, of at most 2000 MB" in hipkiln("cache") and not cache.root().exists()
    add("idle", 1)
    add("busy", 2)
    (cache.root() / "emulator/of-the-first-release.so").write_bytes(bytes(5))
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/file").write_text("theirs")
    (cache.root() / "emulator/link").symlink_to("../../theirs")
    assert json.loads(hipkiln("cache", "--json"))["kinds"]["emulator"] == {
        "entries": 4,
        "bytes": 2 * 10**6 + 5 + len("../../theirs"),
    }
    with cache.entry("emulator", "busy"):
        assert "running processes are using them" in hipkiln("cache", "--clear")
    assert names() == ["busy"] and [*tmp_path.glob("theirs/*")] == [tmp_path / "theirs/file"]
    monkeypatch.setenv("HIPKILN_CACHE_MB", "2 GB")
    assert "whole number of megabytes, not '2 GB'" in hipkiln("cache", status=2)


def test_a_damaged_object_is_compiled_again():
    assert answer() == "42\n"
    [file] = cache.root().glob("emulator/*/*.so")
    whole = file.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], bytes(len(whole)), whole[:-99] + whole[-98:]):
        file.write_bytes(damaged)
        assert answer() == "42\n" and file.read_bytes() == whole


def test_a_cache_that_cannot_serve_says_why(tmp_path):
    def said(option):
        return run_mounted(tmp_path, option, sys.executable, "-c", ANSWER).stderr

    assert "Read-only file system; set XDG_CACHE_HOME" in said("ro")
    assert "cannot run code (noexec); set XDG_CACHE_HOME" in said("noexec")
    assert said("ro") == ""


def test_the_dispatchers_objects_are_reused_unless_they_are_damaged(tmp_path):
    def built(name):
        return build_dispatcher([], tmp_path / name).read_bytes()

    first = built("first")
    (entry,) = cache.entries()
    damaged, *others = entry.path.glob("*.o")
    whole, times = damaged.read_bytes(), [each.stat().st_mtime_ns for each in others]
    damaged.write_bytes(whole[:-40])
    assert built("second") == first and damaged.read_bytes() == whole
    assert len(others) > 20 and [each.stat().st_mtime_ns for each in others] == times
