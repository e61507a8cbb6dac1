"""Which headers a source reads, found from the sources' own text.

Depfiles will not do: clang 22 ignores `-MD` in a device-only HIP compile. Every `#include` counts,
whichever branch of an `#if` it is in.
"""

import posixpath
import re
from collections.abc import Mapping

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b[ \t]*(?:["<](.+?)[">])?', re.MULTILINE)
_SEARCH_PATH = ("include", "dispatch")


class Includes:
    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._direct: dict[str, set[str]] = {}

    def of(self, source: str) -> list[str]:
        """Every one of the sources that this one includes, at any depth."""
        found: set[str] = set()
        pending = [source]
        while pending:
            new = self._directly(pending.pop()) - found
            found |= new
            pending += new
        return sorted(found)

    def _directly(self, source: str) -> set[str]:
        if source not in self._direct:
            names = _INCLUDE.findall(self._sources[source])
            folders = (posixpath.dirname(source), *_SEARCH_PATH)
            paths = {posixpath.normpath(f"{folder}/{name}") for folder in folders for name in names}
            if "" in names:  # A macro names the header, so it may be any of them.
                paths |= {path for path in self._sources if path.endswith(".h")}
            self._direct[source] = {path for path in paths if path in self._sources}
        return self._direct[source]
