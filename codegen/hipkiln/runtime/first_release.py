"""What a library that hipkiln 0.1.0 built needs of this runtime."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hipkiln.arches import ARCHES
from hipkiln.errors import LibraryError
from hipkiln.library.manifest import Manifest
from hipkiln.runtime.plan_reader import Planned

_TABLE = re.compile(rb"\.arch = ARCH_(\w+), \.compute_units = (\d+),")


def tuned_counts(folder: Path, manifest: Manifest) -> dict[tuple[str, int], int]:
    """For an arch and its true count of CUs, the count to tell the dispatcher, if that differs.

    That release took a Radeon's WGPs, which are pairs of CUs, for its CUs. Its dispatcher finds a
    table only by the count that the table holds, so where it has one, it is still told that count.
    """
    paired = {a for a in manifest.arches if a in ARCHES and ARCHES[a].cus_per_four_simds == 2}
    with suppress(KeyError, LibraryError):  # A GPU needs none of these files.
        if paired and b"cus_per_wgp" not in manifest.sources["dispatch/arches.h"].read(folder):
            lookups = (file for path, file in manifest.sources.items() if path.endswith("lookup.c"))
            found = _TABLE.findall(b"".join(file.read(folder) for file in lookups))
            tables = {(arch.decode().lower(), int(count)) for arch, count in found}
            return {(a, 2 * n): n for a, n in tables if a in paired and (a, 2 * n) not in tables}
    return {}


def with_zeroed_bytes(op: str, planned: Planned, constants: Mapping[str, int]) -> Planned:
    """Its plans lack `zeroed_bytes`. Only a GEMM that splits K in one launch needs any."""
    if op == "gemm_fp8" and len(planned.launches) == 1:
        return planned._replace(zeroed_bytes=constants["HIPKILN_GEMM_COUNTER_BYTES"])
    return planned
