"""`vllm serve`, on the loopback address."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(model, log, *flags):
    """Yields a function that posts several requests at once, and returns the responses."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", model]
    command += ["--attention-backend", "HIPKILN", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--enforce-eager", "--max-model-len=256", "--max-num-batched-tokens=32"]
    command += ["--max-num-seqs=4", "--block-size=16", f"--kv-cache-memory-bytes={1 << 26}"]
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, *flags], stdout=output, stderr=output, start_new_session=True
        )
    try:
        _wait_for(server, f"http://127.0.0.1:{port}/health", log)
        yield partial(_post_all, f"http://127.0.0.1:{port}")
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _wait_for(server, url, log):
    deadline = time.monotonic() + 600
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), _DIRECT.open(url, timeout=10):
            return
        time.sleep(0.2)
    raise AssertionError(f"the server did not start:\n{log.read_text()}")


def _post_all(address, path, bodies):
    def post(body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(address + path, json.dumps(body).encode(), headers)
        with _DIRECT.open(request, timeout=900) as response:
            return json.load(response)

    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(post, bodies))
