"""The wave emulator: runs the unchanged source of AMD kernels on the CPU, and checks it."""

from hipkiln.runtime.drivers.emulator.driver import Emulator

__all__ = ["Emulator"]
