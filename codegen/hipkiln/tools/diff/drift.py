"""What `generate --check` prints: a list of the files that differ, and then a unified diff."""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from hipkiln.tools.diff.replacements import change_of_name, replacements

Drift = Mapping[str, tuple[str | None, str | None]]  # As `tree.drift` gives it.

_CONTEXT_LINES = 1


def lines(drift: Drift) -> Iterator[str]:
    """An instance that stands in for another is a renamed file. `git apply` takes the result."""
    sources = {PurePosixPath(path).stem: path for path in drift if path.endswith(".hip")}
    removed = [name for name, path in sources.items() if drift[path][1] is None]
    added = [name for name, path in sources.items() if drift[path][0] is None]
    pairs = replacements(removed, added)
    origins = {sources[new]: sources[old] for new, old in pairs.items()}
    shown = {path: origins.get(path, path) for path in drift if path not in origins.values()}

    for path, origin in shown.items():
        name, (before, after) = PurePosixPath(path).stem, drift[path]
        if origin != path:
            yield f"replaced {change_of_name(pairs[name], name)}"
        else:
            status = "added" if before is None else "removed" if after is None else "changed"
            only_endings = before and before.replace("\r\n", "\n") == after
            why = ", only by its CRLF line endings" if only_endings else ""
            yield f"{status:9}{name if name in sources else path}{why}"
    yield ""
    for path, origin in shown.items():
        yield from _diff(origin, path, drift[origin][0], drift[path][1])


def _diff(old_path: str, new_path: str, old: str | None, new: str | None) -> Iterator[str]:
    yield f"diff --git a/{old_path} b/{new_path}"
    if old_path != new_path:
        yield from (f"rename from {old_path}", f"rename to {new_path}")
    elif old is None or new is None:
        yield f"{'new' if old is None else 'deleted'} file mode 100644"
    yield "--- /dev/null" if old is None else f"--- a/{old_path}"
    yield "+++ /dev/null" if new is None else f"+++ b/{new_path}"
    old_lines, new_lines = (re.findall(r".*\n|.+", text or "") for text in (old, new))
    for line in list(difflib.unified_diff(old_lines, new_lines, n=_CONTEXT_LINES))[2:]:
        yield line[:-1] if line.endswith("\n") else f"{line}\n\\ No newline at end of file"
