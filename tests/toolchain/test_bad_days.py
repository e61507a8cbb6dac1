"""Whatever stops a build, the folder holds one whole library and the next build completes."""

import errno
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from hipkiln.errors import BuildError
from toolchain import toy
from toolchain.tools import script


@contextmanager
def building(folder, generation, *launcher):
    """A build in a process group of its own, as a shell would start it."""
    with subprocess.Popen(
        [sys.executable, toy.__file__, folder, str(generation), *launcher],
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Valve:
    """A launcher that holds each compile until it is opened."""

    def __init__(self, folder):
        self.folder = folder
        self.launcher = script(
            folder / "launcher",
            'here=$(dirname "$0"); touch "$here/$$.pid"\n'
            'until [ -e "$here/open" ]; do sleep 0.05; done; exec "$@"',
        )

    def pids(self):
        return [int(file.stem) for file in self.folder.glob("*.pid")]

    def open(self):
        (self.folder / "open").touch()


@pytest.fixture
def valve(tmp_path):
    valve = Valve(tmp_path / "valve")
    yield valve
    valve.open()


@pytest.fixture
def folder(tmp_path):
    toy.build(tmp_path / "library", 0)
    return tmp_path / "library"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_builds_killed_at_random_moments(folder, tmp_path):
    with building(folder, 1) as process:
        start = time.monotonic()
        assert process.stdout.read() == ""
        seconds = time.monotonic() - start
    moments = random.Random(0)
    current = 1
    for generation in range(2, 2 + int(os.environ.get("KILLED_BUILDS", 4))):
        with building(folder, generation) as process:
            time.sleep(moments.uniform(0, seconds))
            os.killpg(process.pid, signal.SIGKILL)
        assert toy.check_whole(folder) in (current, generation)
        current = moments.choice([current, generation])  # Going back must not reuse its outputs.
        toy.build(folder, current)
        assert toy.check_whole(folder) == current
    toy.build(folder, current)
    toy.build(tmp_path / "fresh", current)
    assert toy.published(folder) == toy.published(tmp_path / "fresh")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_stopped_build_leaves_no_compiler_and_no_lock(folder, valve, stop):
    with building(folder, 1, valve.launcher) as process:
        wait_until(valve.pids)
        os.killpg(process.pid, stop)
        assert process.wait() != 0
    wait_until(lambda: not any(map(is_running, valve.pids())))
    assert toy.check_whole(folder) == 0
    toy.build(folder, 2)
    assert toy.check_whole(folder) == 2


def test_two_builds_into_one_folder_take_turns(folder, valve):
    with building(folder, 1, valve.launcher) as first:
        wait_until(valve.pids)
        with building(folder, 2) as second:
            assert second.stdout.readline() == "waiting\n"
            assert toy.check_whole(folder) == 0
            valve.open()
            assert (first.wait(), second.wait()) == (0, 0)
    assert toy.check_whole(folder) == 2


def test_a_rebuild_under_a_running_process(folder):
    old_manifest, old_dispatcher = toy.Manifest.read(folder), toy.dispatcher(folder)
    toy.build(folder, 1)
    assert toy.check_whole(folder, old_manifest) == 0
    assert (old_dispatcher.generation(), toy.dispatcher(folder).generation()) == (0, 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ('for out; do :; done; echo half >"$out"; kill -KILL $$', "Killed"),
        ("exit 3", "ended without a message"),
        ('for out; do :; done; : >"$out"', "no readable metadata"),
        ('ulimit -f 1; trap "" XFSZ; "$@"', "File too large"),
    ],
    ids=["killed", "silent", "empty output", "no room"],
)
def test_a_compiler_that_fails_badly(folder, tmp_path, fault, message):
    launcher = Path(script(tmp_path / "launcher", fault))
    with pytest.raises(BuildError, match=f"(?s)toy_._gfx942.*{message}"):
        toy.build(folder, 1, toy.PAIR[:1], launcher=[str(launcher)])
    assert toy.check_whole(folder) == 0
    script(launcher, 'exec "$@"')
    toy.build(folder, 1, toy.PAIR[:1], launcher=[str(launcher)])
    assert toy.check_whole(folder) == 1


@pytest.mark.parametrize("operation", ["write_bytes", "replace"])
def test_a_disk_that_fills_at_each_write(folder, monkeypatch, operation):
    real = getattr(Path, operation)

    def failing_after(count):
        calls = itertools.count()

        def fail(path, argument):
            if next(calls) < count:
                return real(path, argument)
            if operation == "write_bytes":
                real(path, argument[: len(argument) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

        return fail

    current = 0
    for count in itertools.count():
        with monkeypatch.context() as patch:
            patch.setattr(Path, operation, failing_after(count))
            try:
                toy.build(folder, count + 1, toy.PAIR[:1])
                break
            except BuildError as error:
                assert str(error).startswith(f"cannot build into {folder}: [Errno 28] No space")
        assert toy.check_whole(folder) in (current, count + 1)
        current = toy.check_whole(folder)
        if operation == "write_bytes":
            assert f"GENERATION {current}\n" in (folder / "hipkiln.h").read_text()
    assert count > 10 and toy.check_whole(folder) == count + 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_forked_during_a_build_holds_up_neither_it_nor_the_next(tmp_path, valve):
    folder = tmp_path / "lib"
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(toy.build, folder, 0, launcher=[valve.launcher])
        wait_until(valve.pids)
        worker.start()
        try:
            valve.open()
            first.result(120)
            toy.build(folder, 1, on_wait=lambda: pytest.fail("the worker holds the folder"))
            assert worker.is_alive() and toy.check_whole(folder) == 1
        finally:
            worker.kill()
