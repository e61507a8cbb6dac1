"""The short hashes that name a build's files and folders."""

import hashlib

_DIGITS = 12


def name_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def hash_of(texts: object) -> str:
    """Of a string, or of strings in lists, tuples and dicts."""
    return name_hash(ascii(texts).encode())
