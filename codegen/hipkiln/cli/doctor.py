"""`hipkiln doctor`"""

import json

import click

from hipkiln.cli._options import json_option
from hipkiln.tools.formatting import aligned, wrapped


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Show this machine's compilers and GPUs.

    For each arch, it says which compiler would build the kernels, and where they can run.

    \b
    Example:
      hipkiln doctor
    """
    from hipkiln.tools.machine import examine, start_failures

    report = examine()
    if as_json:
        click.echo(json.dumps(report, indent=1))
        return
    click.echo(f"hipkiln {report['hipkiln_version']}\n\nGPUs")
    for gpu in report["gpus"]:
        _say(f"{gpu['device']}  {gpu['arch']}  {gpu['product']}, {gpu['compute_units']} CUs")
        _say(gpu["problem"] or "", "    ")
    failures = start_failures()
    for kind, reason in report["no_gpu"].items():
        if kind in failures:
            _say(reason)
        elif not report["gpus"]:
            _say(f"{kind}: none found ({reason})")

    click.echo("\nArches")
    arches = report["arches"]
    rows = [(a["arch"], a["compiler"], ", ".join(a["devices"])) for a in arches]
    for line in aligned(("arch", "built by", "runs on"), rows):
        click.echo(f"  {line}")
    _say(report["why_not_hipcc"] or "")

    click.echo("\nCompilers")
    for compiler in report["compilers"]:
        found = f"{compiler['name']}, {compiler['path']}" if compiler["name"] else ""
        _say(found or compiler["problem"], f"  {compiler['role']:9}")


def _say(text: str, start: str = "  ") -> None:
    for line in wrapped(text, start):
        click.echo(line)
