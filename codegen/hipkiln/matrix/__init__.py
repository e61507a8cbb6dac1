"""YAML in, checked Instance records out: `document` -> `entries` -> `expand` -> `selection`."""

from hipkiln.matrix.expand import Pruned, make_instance
from hipkiln.matrix.selection import SHIPPED, Selection, is_shipped, open_matrix, select

__all__ = ["SHIPPED", "Pruned", "Selection", "is_shipped", "make_instance", "open_matrix", "select"]
