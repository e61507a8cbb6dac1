"""Compilers, the Ninja build, code object metadata, and publishing a library."""
