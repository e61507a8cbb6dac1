"""Instance records in, source files out. The text depends on the records and templates alone."""

import traceback
from collections.abc import Callable, Iterable
from importlib.resources import files
from pathlib import Path

import jinja2

from hipkiln.arches import ARCHES
from hipkiln.errors import InputError
from hipkiln.generate import lookup
from hipkiln.generate.overlay import NO_OVERLAY, SOURCE_FOLDERS, Overlay
from hipkiln.matrix.tables import UNTUNED, Tuning
from hipkiln.ops import OPS
from hipkiln.ops.base import Instance

_TEMPLATES = Path(str(files("hipkiln") / "templates"))


def instance_source(instance: Instance) -> str:
    """Where `render` puts an instance's source."""
    return f"instances/{instance.arch.name}/{instance.name}.hip"


def render(
    instances: Iterable[Instance], tuning: Tuning = UNTUNED, overlay: Overlay = NO_OVERLAY
) -> dict[str, str]:
    """By relative path: a source per instance, a header per arch, and dispatch rows per op.

    The overlay's plain sources are among them, to be laid over `shipped_sources`.
    """
    fill = renderer(overlay)
    ordered = sorted(instances, key=lambda instance: (instance.arch.name, instance.name))
    sources = {"dispatch/arches.h": fill("arches.h.j2", arches=ARCHES.values())}
    for instance in ordered:
        text = fill(f"{instance.op}/instance.hip.j2", instance=instance)
        sources[instance_source(instance)] = text
    for name, arch in {instance.arch.name: instance.arch for instance in ordered}.items():
        sources[f"include/hipkiln/arch/{name}.h"] = fill("arch.h.j2", arch=arch)
    for op in OPS:
        rows = [instance for instance in ordered if instance.op == op]
        names = _row_names(op)
        sources[f"dispatch/{op}/rows.c"] = fill(names["template"], **names, instances=rows)
        sources[f"dispatch/{op}/lookup.c"] = fill(
            "lookup.c.j2",
            **names,
            index=lookup.index(OPS[op], rows, tuning),
            tables=lookup.tables(OPS[op], tuning.findings, rows),
        )
    if clashes := sorted(sources.keys() & overlay.keys()):
        raise InputError(
            f"{clashes[0]} is generated; to change it, replace the .j2 template that it names"
        )
    return sources | {p: overlay[p] for p in overlay if p.partition("/")[0] in SOURCE_FOLDERS}


def _row_names(op: str) -> dict[str, str]:
    """An op with no template for its rows gets those of dispatch/plain.h."""
    if (_TEMPLATES / (own := f"{op}/rows.c.j2")).exists():
        return {"op": op, "template": own, "header": f"{op}/rows.h", "row_type": f"{op}_row"}
    return {"op": op, "template": "rows.c.j2", "header": "plain.h", "row_type": "plain_row"}


class _Compiled(dict[str, bytes]):
    """Compiling a template takes longer than filling it. Jinja checks that its text is the same."""

    def set(self, key: str, code: bytes) -> None:
        self[key] = code


_COMPILED = jinja2.MemcachedBytecodeCache(_Compiled())  # type: ignore[arg-type]


def renderer(overlay: Overlay) -> Callable[..., str]:
    """A function from a template's path and its variables to text."""
    own = jinja2.FunctionLoader(lambda p: (overlay[p], p, None) if p in overlay else None)
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([own, jinja2.FileSystemLoader(_TEMPLATES)]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        bytecode_cache=_COMPILED,
    )

    def fill(path: str, /, **variables: object) -> str:
        try:
            return environment.get_template(path).render(variables)
        except Exception as error:  # A template's expressions can raise anything.
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in overlay]
            if not frames:
                raise
            where = f"{frames[-1].filename}:{frames[-1].lineno}"
            raise InputError(f"{where}: {type(error).__name__}: {error}") from None

    return fill


def template_text(path: str, overlay: Overlay) -> str:
    return overlay[path] if path in overlay else (_TEMPLATES / path).read_text(encoding="utf-8")


def template_paths() -> set[str]:
    """Of every shipped file that an overlay may replace."""
    return {f.relative_to(_TEMPLATES).as_posix() for f in _TEMPLATES.rglob("*") if f.is_file()}


def shipped_sources() -> dict[str, str]:
    """By relative path: the files that rendered sources are built with, the same for any matrix."""
    return {
        file.relative_to(_TEMPLATES).as_posix(): file.read_text(encoding="utf-8")
        for folder in SOURCE_FOLDERS
        for file in sorted((_TEMPLATES / folder).rglob("[!.]*"))  # Not an editor's swap files.
        if file.is_file()
    }
