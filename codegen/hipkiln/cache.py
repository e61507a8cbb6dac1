"""Where hipkiln keeps what it compiles on demand."""

import os
from pathlib import Path

from hipkiln.errors import BuildError


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, made if need be. It holds code, so it is that user's alone."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "hipkiln"
    remedy = "set XDG_CACHE_HOME to a folder of your own"
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if root.stat().st_uid != os.geteuid():
            raise BuildError(f"the cache {root} belongs to another user; {remedy}")
        root.chmod(0o700)
        (root / name).mkdir(exist_ok=True)
    except OSError as error:
        raise BuildError(f"cannot use the cache {root}: {error.strerror}; {remedy}") from None
    return root / name
