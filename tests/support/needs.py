import os

import pytest


def needs(present, reason):
    """Skips the test where something is absent, except in CI, which must install everything."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
