"""What `hipkiln.load()` and its first call cost, on an empty cache and then on a warm one.

python benchmarks/first_call.py [--device emulator:gfx942] [--repeats 5]

Each run is a new process. Times start once NumPy is imported, and CPU time counts the compilers.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

FIRST_CALL = """
import os, ml_dtypes, numpy
q = numpy.ones((1, 128, 4, 128), ml_dtypes.bfloat16)
before = os.times()
import hipkiln
assert (hipkiln.load().attention(q, q, q, causal=True) == 1).all()
after = os.times()
print(after.elapsed - before.elapsed, sum(after[:4]) - sum(before[:4]))
"""


def wall_and_cpu_seconds(cache: str, device: str) -> list[float]:
    settings = {"XDG_CACHE_HOME": cache, "HIPKILN_DEVICE": device, "HIPKILN_LIBRARY": ""}
    command = [sys.executable, "-c", FIRST_CALL]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return [float(word) for word in done.stdout.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="emulator:gfx942")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    runs: dict[str, list[list[float]]] = {"empty cache": [], "warm cache": []}
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as cache:
            for times in runs.values():
                times.append(wall_and_cpu_seconds(cache, options.device))
    for label, times in runs.items():
        wall, cpu = map(statistics.median, zip(*times, strict=True))
        print(f"{label:12} median {wall:5.2f} s, {cpu:5.2f} CPU s")


if __name__ == "__main__":
    main()
