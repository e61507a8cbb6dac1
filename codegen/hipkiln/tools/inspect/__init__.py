"""What the compiler made of an instance. Its figures are counted or modelled, and none is a speed.

`inspect` gathers a `Report` from the other modules here, and `text` prints it.
"""

from hipkiln.tools.inspect.report import Report, inspect

__all__ = ["Report", "inspect"]
