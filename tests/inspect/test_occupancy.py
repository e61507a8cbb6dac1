"""How many waves fit on a SIMD, and what limits them."""

import pytest

from hipkiln.arches import ARCHES
from hipkiln.tools.inspect.occupancy import occupancy


@pytest.mark.parametrize(
    ("arch", "waves", "registers", "lds_bytes", "waves_per_simd", "limited_by"),
    [
        ("gfx942", 4, 128, 1024, 4, ["registers"]),
        ("gfx942", 4, 129, 1024, 3, ["registers"]),
        ("gfx942", 8, 168, 1024, 2, ["registers"]),  # Three would be a workgroup and a half.
        ("gfx942", 2, 64, 40000, 0.5, ["LDS"]),
        ("gfx950", 4, 32, 0, 8, ["wave slots"]),
        ("gfx1151", 8, 240, 40000, 6, ["registers", "LDS"]),
        ("sm_90", 12, 168, 100000, 3, ["registers"]),
    ],
)
def test_occupancy(arch, waves, registers, lds_bytes, waves_per_simd, limited_by):
    found = occupancy(ARCHES[arch], waves, registers, lds_bytes)
    assert (found.waves_per_simd, found.limited_by) == (waves_per_simd, limited_by)
