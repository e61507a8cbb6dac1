"""Chooses instances by the selecting options: from a matrix, or from a built library."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hipkiln.arches import ARCHES, find_arches, without_kernels
from hipkiln.errors import InputError

if TYPE_CHECKING:
    from hipkiln.library.manifest import BuiltInstance
    from hipkiln.matrix import Selection


def select(
    matrix: Path | None,
    sets: Sequence[str],
    arches: Sequence[str],
    filters: Sequence[str],
    *,
    building: bool = False,
) -> "Selection":
    """With `building`, the shipped matrix is narrowed to the GPUs present: it is large."""
    import hipkiln.matrix

    if building and not arches and hipkiln.matrix.is_shipped(matrix):
        arches = ["native"]
    names = [name for name in arches if name.lower() != "native"]
    if len(names) < len(arches):
        names += _native_arches_of(matrix)
    selection = hipkiln.matrix.select(matrix, sets, names, filters)
    for warning in selection.warnings:
        click.echo(f"warning: {warning}", err=True)
    return selection


def _native_arches_of(matrix: Path | None) -> list[str]:
    """A GPU that the matrix is not for, such as a CPU's graphics, does not stop the others."""
    from hipkiln.matrix import open_matrix

    present = native_arches(required=True)
    listed = {arch.name for arch in open_matrix(matrix).arches}
    if listed.isdisjoint(present):
        return present  # To be refused by name.
    for name in sorted(set(present) - listed):
        click.echo(f"warning: the matrix is not for {name}, which is also here", err=True)
    return [name for name in present if name in listed]


def say_what_was_pruned(selection: "Selection", filters: Sequence[str]) -> None:
    if count := len(selection.pruned):
        were = "combination was" if count == 1 else "combinations were"
        when = " before filtering" if filters else ""
        click.echo(f"{count} requested {were} pruned{when}; `hipkiln list --pruned` says why")


def narrow(
    instances: Sequence["BuiltInstance"], arches: Sequence[str], filters: Sequence[str]
) -> list["BuiltInstance"]:
    """Those of a library's instances that `--arch` and `--filter` keep."""
    words = {name.lower() for name in arches}
    wanted = {arch.name for name in words - {"all", "native"} for arch in find_arches(name)}
    wanted.update(native_arches() if "native" in words else ())
    kept = [
        instance
        for instance in instances
        if not words or "all" in words or instance.arch in wanted
        if not filters or any(fnmatchcase(instance.name, pattern) for pattern in filters)
    ]
    if not kept:
        raise InputError("no instance of the library matches --arch and --filter")
    return kept


def native_arches(required: bool = False, default: Sequence[str] = ()) -> list[str]:
    """The arches of the GPUs present, less any unknown to hipkiln. Cards come first.

    `default` is for a machine with no sign of a GPU. One that hipkiln cannot use must not get it.
    """
    from hipkiln.runtime.drivers import gpus
    from hipkiln.tools.machine import start_failures

    present = {device.arch for device in gpus()}
    usable = sorted(present & ARCHES.keys(), key=lambda n: (ARCHES[n].is_small_graphics, n))
    obstacles = [without_kernels(name) for name in sorted(present - ARCHES.keys())]
    obstacles += map(str, start_failures().values())
    if not usable and not obstacles:
        usable = list(default)
    if not usable and required:
        remedy = "name an arch, as in `--arch gfx942`"
        raise InputError("\n".join([*obstacles, f"no GPU found to build for; {remedy}"]))
    for obstacle in obstacles:
        click.echo(f"warning: {obstacle}", err=True)
    return usable
