"""What it costs `hipkiln list` to refuse a matrix that is past a limit, start-up included.

python benchmarks/limits.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hipkiln.matrix.document import MAX_FILE_BYTES, MAX_NODES

HEAD = "version: 1\narches: [gfx90a, gfx942, gfx950, gfx1100, gfx1151, gfx1201, gfx1250, sm_90]\n"
ENTRY = "{op: attention, dtype: [fp16, bf16], head_dim: 64}"  # 9 nodes, and 16 combinations.
TILES = [{"q": q, "kv": kv} for q in range(16, 513, 16) for kv in range(16, 513, 16)]
WIDE = {"op": "attention", "dtype": "fp16", "head_dim": list(range(8, 577, 8)), "tile": TILES}
DOUBLINGS = "".join(f"x-{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))

MATRICES = {
    "file size": HEAD + "#" * 2 * MAX_FILE_BYTES,
    "values": HEAD + f"x-0: [{'1,' * 4 * MAX_NODES}]",
    "alias expansion": HEAD + "x-0: &a0 [1]\n" + DOUBLINGS,
    "nesting": "[" * MAX_FILE_BYTES,
    "combinations, of one entry": HEAD + f"sets: {{a: {WIDE}}}",
    "combinations, of many entries": HEAD + f"sets: {{a: [{f'{ENTRY}, ' * (MAX_NODES // 9 - 5)}]}}",
    "mistakes": HEAD + "".join(f"key{i}: 1\n" for i in range(MAX_NODES // 2 - 20)),
}


def main():
    print(f"{'':30} CPU s    MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in MATRICES.items():
            (matrix := Path(folder, "matrix.yaml")).write_text(text)
            command = [sys.executable, "-m", "hipkiln", "list", matrix]
            _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
            assert os.waitstatus_to_exitcode(status) == 2
            print(f"{name:30} {usage.ru_utime + usage.ru_stime:5.2f} {usage.ru_maxrss / 1024:5.0f}")


if __name__ == "__main__":
    main()
