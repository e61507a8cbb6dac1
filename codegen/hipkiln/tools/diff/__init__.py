"""What changed between two libraries, or two generated folders."""

from hipkiln.tools.diff.changes import Difference, diff

__all__ = ["Difference", "diff"]
