"""Attention, forward only."""

from hipkiln.ops.attention.axes import AXES, make
from hipkiln.ops.base import Op

ATTENTION = Op(name="attention", axes=AXES, make=make)
