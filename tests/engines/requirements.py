"""Prints what the installed vLLM requires, but for the packages that need a GPU."""

import re
from importlib.metadata import requires

FOR_GPUS = re.compile(
    r"torch|nvidia|nvtx|PyNv|flashinfer|tilelang|quack|tokenspeed|humming"
    r"|fastsafetensors|instanttensor"
)

if __name__ == "__main__":
    for line in requires("vllm"):
        if "extra ==" not in line and not FOR_GPUS.match(line):
            print(line)
