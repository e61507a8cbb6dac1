"""What hipkiln knows of a target. Legality rules, generated headers and tests all read these."""

from dataclasses import dataclass
from typing import Literal

from hipkiln.arches.elements import FP8, Element
from hipkiln.arches.rates import Rates

KIB = 1024


@dataclass(frozen=True)
class MatrixInstruction:
    """D[rows, rows] += A[rows, depth] @ B[depth, rows], on any of those elements."""

    element_bytes: int  # Of the widest. A width does not tell a type: ask `elements`.
    rows: int
    depth: int
    elements: tuple[Element, ...]
    scaled: bool = False  # It can apply an MX scale to each 32 of the depth.

    def __str__(self) -> str:
        return f"{self.rows}x{self.rows}x{self.depth}"


@dataclass(frozen=True)
class LdsBanks:
    """Which of the first 32 lanes LDS serves together. Lanes conflict only within one phase."""

    count: int
    phases_8_bytes: tuple[tuple[int, ...], ...]
    phases_16_bytes: tuple[tuple[int, ...], ...]
    measured: bool = True  # Or else the phases are a guess.


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that an arch's kernels depend on. Siblings may each amend it, with `replace`."""

    family: str  # What a matrix calls it. Headers test HIPKILN_FAMILY_<NAME>,
    revision: int = 1  # whose value is this. Later revisions add instructions.
    atoms: str  # The header with its matrix instructions.
    gate_rules: str  # Its table in machine_code/gate/rules.py; none for NVIDIA's.
    min_clang: int  # The oldest clang that compiles those atoms; 0 where nvcc does.
    wave_size: int
    xcds: int = 1
    lds_bytes: int  # The most that one workgroup may have.
    lds_bytes_per_four_simds: int  # What the workgroups of a CU (on RDNA, of a WGP) share.
    lds_banks: LdsBanks
    registers: int  # The most that one lane may have.
    register_file: int  # Per lane of a SIMD, shared by its waves.
    register_granule: int
    max_waves_per_simd: int
    instructions: tuple[MatrixInstruction, ...]  # The fastest first.
    accumulator_run: int  # How many consecutive rows of D a lane holds.
    replicated_operands: bool = False  # Both halves of a wave hold all of A and of B.
    fp8: Literal["fnuz", "ocp"] | None = None
    fp8_sum_bits: int = 24  # What the matrix unit keeps of a sum of FP8 products.
    matrix_flushes_denormals: bool = False  # It takes fp16 and bf16 denormals for zeros.
    buffer_flags: int = 0  # The last word of a buffer descriptor.
    has_bf16_convert: bool = False
    has_scaled_convert: bool = False  # It widens FP4 and FP8, and applies an MX scale as it does.
    transposed_read_bytes: int = 0  # Per lane, of a transposing LDS read of 16-bit elements.
    direct_to_lds_bytes: int = 0  # Per lane, of the widest load from global memory into LDS.
    has_warpgroup_multiply: bool = False  # With it come tensor copies and mbarriers.
    cus_per_four_simds: int = 1  # 2 on RDNA, where four SIMDs make a WGP.
    rates: Rates | None = None  # For the cycle model, if enough of them are published.
    platform: Literal["amd", "nvidia"] = "amd"

    def arch(self, name: str, *products: str, compute_units: int) -> "Arch":
        return Arch(name=name, products=products, compute_units=compute_units, **vars(self))


@dataclass(frozen=True, kw_only=True)
class Arch(Family):
    name: str
    products: tuple[str, ...]
    compute_units: int  # Of the first product. Only for planning without a device at hand.

    def __post_init__(self) -> None:
        has_fp8_instruction = any(FP8 in i.elements for i in self.instructions)
        assert has_fp8_instruction == (self.fp8 is not None), self.name
        assert all(self.wave_size % i.rows == 0 for i in self.instructions), self.name
        assert self.lds_bytes <= self.lds_bytes_per_four_simds, self.name
        assert self.registers <= self.register_file, self.name

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def emulated(self) -> bool:
        return self.platform == "amd"

    @property
    def has_scaled_multiply(self) -> bool:
        return any(each.scaled for each in self.instructions)

    @property
    def is_small_graphics(self) -> bool:
        """Whether it is a CPU's small graphics part, which often sits beside a far faster card."""
        return self.compute_units <= 16

    @property
    def generation(self) -> int:
        """Of an AMD instruction set, as clang counts: 9 for gfx942, and 12 for gfx1250."""
        return int(self.name[3:-2])

    def line_and_group(self, lane: int, instruction: MatrixInstruction) -> tuple[int, int]:
        """`matrix_line` and `matrix_group` of the atoms."""
        if self.platform == "nvidia":
            return divmod(lane, self.wave_size // instruction.rows)
        return lane % instruction.rows, lane // instruction.rows

    def waves_per_simd_for_lds(self, waves: int, lds_bytes: int) -> int:
        """The occupancy that LDS allows workgroups of this size."""
        workgroups = self.lds_bytes_per_four_simds // lds_bytes
        return max(1, min(self.max_waves_per_simd, workgroups * waves // 4))

    def launch_bound(self, waves: int, waves_per_eu: int) -> int:
        """The second argument of `__launch_bounds__`, which on NVIDIA counts workgroups per CU."""
        return waves_per_eu if self.platform == "amd" else 4 * waves_per_eu // waves

    def registers_at(self, waves_per_simd: int) -> int:
        """How many registers a lane may use if that many waves are to share a SIMD."""
        share = self.register_file // waves_per_simd
        return min(self.registers, share - share % self.register_granule)
