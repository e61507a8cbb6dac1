"""Explains why the system's loader refuses a shared library that is not damaged."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir

from hipkiln.library import cache


def why_not_loaded(file: Path) -> str:
    """The cause and the remedy, or nothing if the fault may be the file's own."""
    with suppress(OSError):
        if os.statvfs(file).f_flag & os.ST_NOEXEC:
            if file.is_relative_to(cache.root()):
                remedy = "set XDG_CACHE_HOME to a folder on another file system"
            elif file.is_relative_to(gettempdir()):
                remedy = "use a folder on another file system, and set TMPDIR to one too"
            else:
                remedy = "move the library to another file system"
            return f"{file.parent} is on a file system that cannot run code (noexec); {remedy}"
    return ""
