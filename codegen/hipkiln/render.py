"""Instance records in, source files out. The text depends on the records and templates alone."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import jinja2

from hipkiln import lookup
from hipkiln.arches import ARCHES
from hipkiln.matrix.tables import UNTUNED, Tuning
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance

_TEMPLATES = Path(str(files("hipkiln") / "templates"))
_SHIPPED_FOLDERS = ("include", "dispatch", "emulator")


def instance_source(instance: Instance) -> str:
    """Where `render` puts an instance's source."""
    return f"instances/{instance.arch.name}/{instance.name}.hip"


def render(instances: Iterable[Instance], tuning: Tuning = UNTUNED) -> dict[str, str]:
    """By relative path: a source per instance, a header per arch, and dispatch rows per op."""
    template = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    ).get_template
    ordered = sorted(instances, key=lambda instance: (instance.arch.name, instance.name))
    sources = {"dispatch/arches.h": template("arches.h.j2").render(arches=ARCHES.values())}
    for instance in ordered:
        text = template(f"{instance.op}/instance.hip.j2").render(instance=instance)
        sources[instance_source(instance)] = text
    for name, arch in {instance.arch.name: instance.arch for instance in ordered}.items():
        sources[f"include/hipkiln/arch/{name}.h"] = template("arch.h.j2").render(arch=arch)
    for op in OPS:
        rows = [instance for instance in ordered if instance.op == op]
        sources[f"dispatch/{op}/rows.c"] = template(f"{op}/rows.c.j2").render(instances=rows)
        sources[f"dispatch/{op}/lookup.c"] = template("lookup.c.j2").render(
            op=op,
            index=lookup.index(op, rows, tuning.joined),
            shapes=lookup.shapes(op, tuning.findings, rows),
        )
    return sources


def shipped_sources() -> dict[str, str]:
    """By relative path: the files that rendered sources are built with, the same for any matrix."""
    return {
        file.relative_to(_TEMPLATES).as_posix(): file.read_text(encoding="utf-8")
        for folder in _SHIPPED_FOLDERS
        for file in sorted((_TEMPLATES / folder).rglob("[!.]*"))  # Not an editor's swap files.
        if file.is_file()
    }
