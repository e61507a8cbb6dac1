"""A platform plugin, with which vLLM's wheel for GPUs runs on a CPU and on hipkiln's emulator."""


def detect():
    return "emulated_gpu.platform.EmulatedGpu"
