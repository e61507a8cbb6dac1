"""What the compiler made of an instance. Every figure is a count, and none is a speed.

report = inspect(folder, manifest, instance, banks=True)
report.loop.instructions, report.loop.non_matrix_per_mflop, report.loop.load_widths
report.occupancy.waves_per_simd, report.banks, report.warnings, report.errors
"""

from hipkiln.tools.inspect.report import Report, inspect

__all__ = ["Report", "inspect"]
