"""Refuses a layer's options that vLLM does not check against the back end's declarations."""

from typing import Any

from hipkiln.errors import UnsupportedError


def refuse(what: str, /, **features: Any) -> None:
    """Raises unless each feature is None or False."""
    asked = [name for name, value in features.items() if value is not None and value is not False]
    if asked:
        raise UnsupportedError(
            f"hipkiln cannot serve {what} with {' or '.join(asked)}; "
            "choose another --attention-backend"
        )
