"""Reads a user's file without trusting its size."""

from pathlib import Path

from hipkiln.errors import InputError


def read_limited(path: Path, most_bytes: int, too_large: str) -> bytes:
    """If the file is longer, the message is its path, followed by `too_large`."""
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > most_bytes:
        raise InputError(f"{path} {too_large}")
    return content
