"""Users' own rules for scores and masks. docs/variants.md describes the language.

text -> parser -> Program -> derivative -> cpp, for the kernels
                                        -> evaluation, for the reference
"""

from hipkiln.ops.attention.variants.definition import (
    Definition,
    definition_of,
    is_definition,
    read_definition,
)
from hipkiln.ops.attention.variants.program import Mistake

__all__ = ["Definition", "Mistake", "definition_of", "is_definition", "read_definition"]
