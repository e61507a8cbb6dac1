"""`hipkiln doctor`"""

import json
from itertools import zip_longest
from typing import Any

import click

from hipkiln import __version__
from hipkiln.errors import HipkilnError


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(as_json: bool) -> None:
    """Show the compilers, the GPUs, and what each arch can do.

    \b
    Example:
      hipkiln doctor
    """
    report = _examine()
    if as_json:
        click.echo(json.dumps(report, indent=1))
        return
    click.echo(f"hipkiln {report['hipkiln_version']}")
    _table(
        "Compilers",
        [
            (c["role"], f"{c['name']}, {c['path']}" if c["name"] else c["problem"])
            for c in report["compilers"]
        ],
    )
    _table(
        "GPUs",
        [
            (g["device"], g["arch"], f"{g['product']}, {g['compute_units']} CUs", g["problem"])
            for g in report["gpus"]
        ]
        or [("none found",)],
    )
    _table(
        "Arches",
        [("", "built by", "runs on")]
        + [
            (a["arch"], a["compiler"] or "-", ", ".join(a["devices"]) or "-", a["note"])
            for a in report["arches"]
        ],
    )


def _examine() -> dict[str, Any]:
    from hipkiln.arches import ARCHES
    from hipkiln.runtime.drivers import gpus
    from hipkiln.toolchain.compilers import Compilers

    installed = Compilers()
    compilers: dict[str, dict[str, Any]] = {}
    for role in ("hipcc", "bundled", "nvcc", "host"):
        try:
            found = getattr(installed, role)
            compilers[role] = {"name": found.name, "path": found.path, "problem": None}
        except HipkilnError as error:
            compilers[role] = {"name": None, "path": None, "problem": str(error)}

    devices = gpus()
    arches = []
    for name, arch in ARCHES.items():
        try:
            choice = installed.choose(arch)
            compiler, note = choice.compiler.name, choice.passed_over
        except HipkilnError as error:
            compiler, note = None, str(error)
        runs_on = [str(device) for device in devices if device.arch == name]
        if arch.emulated and compilers["bundled"]["name"]:
            runs_on.append(f"emulator:{name}")
        arches.append(
            {"arch": name, "compiler": compiler, "devices": runs_on, "note": note or None}
        )

    return {
        "hipkiln_version": __version__,
        "compilers": [{"role": role, **fields} for role, fields in compilers.items()],
        "gpus": [
            {
                "device": str(device),
                "arch": device.arch,
                "product": device.product,
                "compute_units": device.compute_units,
                "problem": None
                if device.arch in ARCHES
                else "hipkiln has no kernels for this arch",
            }
            for device in devices
        ],
        "arches": arches,
    }


def _table(title: str, rows: list[tuple[str | None, ...]]) -> None:
    widths = [max(len(cell or "") for cell in column) for column in zip_longest(*rows)]
    click.echo(f"\n{title}")
    for row in rows:
        cells = ((cell or "").ljust(width) for cell, width in zip(row, widths, strict=False))
        click.echo(f"  {'  '.join(cells)}".rstrip())
