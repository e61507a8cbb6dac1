"""sccache over a Redis server. Both servers are the test's own, on loopback."""

import fcntl
import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from shipping.helpers import needs_programs, run
from toolchain import toy
from toolchain.tools import give_hipcc_clang


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def redis(tmp_path):
    needs_programs("sccache", "redis-server")
    port = free_port()
    command = ("redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()


@contextmanager
def machine(home, redis, monkeypatch):
    """It shares nothing with other machines but Redis. The build starts its sccache server."""
    for name in [name for name in os.environ if name.startswith("SCCACHE_")]:
        monkeypatch.delenv(name)
    home.mkdir()
    (home / "config").touch()
    monkeypatch.setenv("SCCACHE_CONF", str(home / "config"))
    monkeypatch.setenv("SCCACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("SCCACHE_SERVER_PORT", str(free_port()))
    monkeypatch.setenv("SCCACHE_REDIS_ENDPOINT", redis)
    try:
        yield
    finally:
        subprocess.run(("sccache", "--stop-server"), capture_output=True)


def hits_and_misses():
    """Once every miss is stored."""
    for _ in range(200):
        stats = json.loads(run("sccache", "--show-stats", "--stats-format=json"))["stats"]
        hits, misses = (sum(stats[k]["counts"].values()) for k in ("cache_hits", "cache_misses"))
        if stats["cache_writes"] == misses:
            return hits, misses
        time.sleep(0.05)
    pytest.fail(f"sccache did not store its results: {stats}")


@pytest.mark.parametrize("toolchain", ["bundled", "hipcc"])
def test_a_second_machine_is_served_from_redis(toolchain, redis, tmp_path, monkeypatch):
    if toolchain == "hipcc":
        give_hipcc_clang(19, tmp_path / "clang", monkeypatch)

    def build(name, generation, launcher=("sccache",)):
        toy.build(tmp_path / name, generation, toy.PAIR[:1], toolchain=toolchain, launcher=launcher)
        assert toy.check_whole(tmp_path / name) == generation
        return toy.published(tmp_path / name)

    plain = build("plain", 0, launcher=())
    with machine(tmp_path / "a", redis, monkeypatch):
        assert build("first", 0) == plain
        assert hits_and_misses() == (0, 1)
        with (tmp_path / "first/.hipkiln-build/lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The server has not kept it.
    with machine(tmp_path / "b", redis, monkeypatch):
        assert build("second", 0) == plain
        assert hits_and_misses() == (1, 0)
        build("second", 1)  # A nested header changes.
        assert hits_and_misses() == (1, 1)
