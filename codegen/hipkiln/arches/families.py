"""A record for each family of arches, and at the end a line for each arch.

Register layouts follow AMD's matrix instruction calculator and the rocjitsu simulator (the tables
are in tests/data/layouts), and NVIDIA's PTX manual. LDS and register limits are clang 22's. LDS
phases are the published measurements of HipKittens and amd-shark-ai. The names that start with
`Feature` are those of LLVM's `AMDGPU.td`, which says which arches have each.
"""

from dataclasses import replace

from hipkiln.arches import rates
from hipkiln.arches.elements import BF16, FP4, FP8, FP16
from hipkiln.arches.records import KIB, Family, LdsBanks, MatrixInstruction


def _consecutive(lanes: int) -> tuple[tuple[int, ...], ...]:
    """Phases of LDS that each have that many neighbouring lanes."""
    return tuple(tuple(range(first, first + lanes)) for first in range(0, 32, lanes))


def _quads(*phases: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Phases of LDS that consist of runs of four lanes, each given by its first lane."""
    return tuple(tuple(first + i for first in phase for i in range(4)) for phase in phases)


# Matrix instructions on 16-bit, FP8 and MX elements. A shape is their rows and their depth.


def _b16(*shapes: tuple[int, int]) -> tuple[MatrixInstruction, ...]:
    return tuple(MatrixInstruction(2, *shape, (FP16, BF16)) for shape in shapes)


def _f8(*shapes: tuple[int, int]) -> tuple[MatrixInstruction, ...]:
    return tuple(MatrixInstruction(1, *shape, (FP8,)) for shape in shapes)


def _mx(*shapes: tuple[int, int]) -> tuple[MatrixInstruction, ...]:
    return tuple(MatrixInstruction(1, *shape, (FP8, FP4), scaled=True) for shape in shapes)


_PAIRED_QUADS = LdsBanks(32, _consecutive(16), _quads((0, 20), (4, 16), (8, 28), (12, 24)))
_IN_LANE_ORDER = LdsBanks(32, _consecutive(16), _consecutive(8))

_CDNA3 = Family(
    family="cdna",
    revision=3,
    atoms="amd/cdna3.h",
    gate_rules="cdna3",
    min_clang=19,
    wave_size=64,
    xcds=8,
    lds_bytes=64 * KIB,
    lds_bytes_per_four_simds=64 * KIB,
    lds_banks=_PAIRED_QUADS,
    registers=512,
    register_file=512,
    register_granule=8,
    max_waves_per_simd=8,
    instructions=_b16((32, 8), (16, 16)) + _f8((32, 16), (16, 32)),
    accumulator_run=4,
    fp8="fnuz",
    buffer_flags=0x00020000,
    direct_to_lds_bytes=4,
    rates=rates.CDNA3,
)
_CDNA2 = replace(
    _CDNA3,
    revision=2,
    atoms="amd/cdna2.h",
    gate_rules="cdna2",
    xcds=1,
    lds_banks=replace(_PAIRED_QUADS, measured=False),
    instructions=_b16((32, 8), (16, 16)),
    fp8=None,
    matrix_flushes_denormals=True,
    rates=rates.CDNA2,
)
_CDNA4 = replace(
    _CDNA3,
    revision=4,
    atoms="amd/cdna4.h",
    gate_rules="cdna4",
    min_clang=21,  # 20 has the matrix builtins, but not raw_ptr_buffer_load_lds.
    lds_bytes=160 * KIB,
    lds_bytes_per_four_simds=160 * KIB,
    lds_banks=LdsBanks(64, _consecutive(32), _quads((0, 12, 20, 24), (4, 8, 16, 28))),
    instructions=_b16((32, 16), (16, 32)) + _mx((32, 64), (16, 128)) + _f8((32, 16), (16, 32)),
    fp8="ocp",
    has_bf16_convert=True,
    has_scaled_convert=True,
    transposed_read_bytes=8,
    direct_to_lds_bytes=16,
    rates=rates.CDNA4,
)

_RDNA3 = Family(
    family="rdna3",
    atoms="amd/rdna3.h",
    gate_rules="rdna3",  # With FeatureVALUTransUseHazard.
    min_clang=19,
    wave_size=32,
    lds_bytes=64 * KIB,
    lds_bytes_per_four_simds=128 * KIB,
    lds_banks=_PAIRED_QUADS,
    registers=256,
    register_file=1536,  # With Feature1_5xVGPRs.
    register_granule=24,
    max_waves_per_simd=16,
    instructions=_b16((16, 16)),
    accumulator_run=1,
    replicated_operands=True,
    cus_per_four_simds=2,
    buffer_flags=0x31004000,
    rates=rates.RDNA3,
)
# It lacks that hazard. It has FeatureSALUFloatInsts, which the compiler uses unasked.
_RDNA3_5 = replace(
    _RDNA3, revision=2, gate_rules="rdna3.5", lds_banks=replace(_PAIRED_QUADS, measured=False)
)
_RDNA4 = replace(
    _RDNA3,
    family="rdna4",
    atoms="amd/rdna4.h",
    gate_rules="rdna4",
    lds_banks=_IN_LANE_ORDER,
    instructions=_b16((16, 16)) + _f8((16, 16)),
    accumulator_run=8,
    replicated_operands=False,
    fp8="ocp",
    rates=rates.RDNA4,
)

# Despite the name, its waves and instructions descend from RDNA's, and so it is not in `cdna`.
_CDNA5 = Family(
    family="cdna5",
    atoms="amd/cdna5.h",
    gate_rules="cdna5",
    min_clang=22,
    wave_size=32,
    xcds=8,
    lds_bytes=320 * KIB,
    lds_bytes_per_four_simds=320 * KIB,
    lds_banks=LdsBanks(64, _consecutive(32), _consecutive(16), measured=False),
    registers=1024,
    register_file=1024,
    register_granule=16,
    max_waves_per_simd=16,
    instructions=_b16((16, 32)) + _mx((16, 128)) + _f8((16, 64)),
    accumulator_run=8,
    fp8="ocp",
    has_bf16_convert=True,
    transposed_read_bytes=16,
    direct_to_lds_bytes=16,
)

# mma.sync is 16x8. It is described as two 8x8 multiplies that share A: see nvidia/hopper.h.
_HOPPER = Family(
    family="hopper",
    atoms="nvidia/hopper.h",
    gate_rules="",
    min_clang=0,
    wave_size=32,
    lds_bytes=227 * KIB,
    lds_bytes_per_four_simds=227 * KIB,
    lds_banks=_IN_LANE_ORDER,
    registers=255,
    register_file=512,
    register_granule=8,
    max_waves_per_simd=16,
    instructions=_b16((8, 16)) + _f8((8, 32)),
    accumulator_run=2,
    fp8="ocp",
    has_bf16_convert=True,
    transposed_read_bytes=16,
    direct_to_lds_bytes=16,
    has_warpgroup_multiply=True,
    fp8_sum_bits=14,
    platform="nvidia",
)


def _small(family: Family) -> Family:
    """Without Feature1_5xVGPRs: see `getTotalNumVGPRs` and `getVGPRAllocGranule` in LLVM."""
    return replace(family, register_file=1024, register_granule=16)


EVERY_ARCH = (
    _CDNA2.arch("gfx90a", "MI250X", "MI250", "MI210", compute_units=110),
    _CDNA3.arch("gfx942", "MI300X", "MI325X", "MI300A", compute_units=304),
    _CDNA4.arch("gfx950", "MI355X", "MI350X", compute_units=256),
    _RDNA3.arch("gfx1100", "RX 7900 XTX", "RX 7900", "W7900", "W7800", compute_units=96),
    _RDNA3.arch("gfx1101", "RX 7800 XT", "RX 7700 XT", "W7700", compute_units=60),
    _small(_RDNA3).arch("gfx1102", "RX 7600", "W7600", "W7500", compute_units=32),
    _small(_RDNA3).arch("gfx1103", "780M", "760M", compute_units=12),
    _small(_RDNA3_5).arch("gfx1150", "890M", "880M", "Strix Point", compute_units=16),
    _RDNA3_5.arch("gfx1151", "8060S", "Strix Halo", compute_units=40),
    _small(_RDNA3_5).arch("gfx1152", "860M", compute_units=8),
    replace(_small(_RDNA3_5), min_clang=20).arch("gfx1153", "820M", compute_units=2),
    _RDNA4.arch("gfx1200", "RX 9060", compute_units=32),
    _RDNA4.arch("gfx1201", "RX 9070 XT", "RX 9070", "R9700", compute_units=64),
    _CDNA5.arch("gfx1250", "MI455X", compute_units=256),
    _HOPPER.arch("sm_90", "H100", "H200", compute_units=132),
)
