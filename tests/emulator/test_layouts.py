"""The lane layouts of the emulator and the simulator, as they run, against AMD's tables."""

import json
from functools import cache
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hipkiln.arches import ARCHES
from hipkiln.errors import BuildError, DeviceError
from support.arches import AMD_ARCHES
from support.emulated import Kernels, aligned
from support.simulated import CompiledKernels

TABLES = [
    json.loads(file.read_text())
    for file in sorted((Path(__file__).parents[1] / "data" / "layouts").glob("*.json"))
]
UNIT = "0x7f7f7f7f"
# By how a builtin's name starts; the first match counts.
ARGUMENTS = {
    "mfma_scale": "a, b, c, 0, 0, 0, 0, 0, 0",
    "mfma": "a, b, c, 0, 0, 0",
    "wmma_scale": f"0, a, 0, b, 0, c, 0, 0, {UNIT}, 0, 0, {UNIT}, false, false",
    "wmma_f32_16x16x16": "a, b, c",
    "wmma_f32_16x16x32": "false, a, false, b, 0, c, false, false",
    "wmma_f32_16x16x128_f8f6f4": "0, a, 0, b, 0, c",
    "wmma": "a, b, 0, c, false, false",
}
MULTIPLY = """
KERNEL({name}, arch::kWaveSize) {{
  const auto a = own<{operand}>(args.a), b = own<{operand}>(args.b);
  auto c = own<Floats<{sums}>>(args.c);
  c = __builtin_amdgcn_{name}({arguments});
  for (int e = 0; e < {sums}; ++e)
    store_global<float>(args.c + 4 * ({sums} * lane_index() + e), c[e]);
}}
"""
COMMON = """
template <class T> HIPKILN_INLINE T own(const u8* all) {
  u32 words[sizeof(T) / 4];
  for (u32 i = 0; i < sizeof(T) / 4; ++i)
    words[i] = load_global<u32>(all + sizeof(T) * lane_index() + 4 * i);
  return bit_cast<T>(words);
}
#if HIPKILN_TRANSPOSED_READ_BYTES
KERNEL(transposed, arch::kWaveSize) {
  using Row = Words<HIPKILN_TRANSPOSED_READ_BYTES / 4>;
  Row* row = allocate_lds<Row[arch::kWaveSize]>() + (lane_index() ^ 5);
  store_lds(row, own<Row>(args.a));
  __syncthreads();
  store_global(args.a + sizeof(Row) * lane_index(), load_lds_transposed(row));
}
#endif
"""


def multiplies(arch):
    """By name: the table and operand type of each fp16, bf16 and e4m3 builtin of the arch."""
    return {
        entry["builtin"].removeprefix("__builtin_amdgcn_"): (table, entry["operand"])
        for table in TABLES
        for entry in table["instructions"]
        if table["kind"] == "mma" and table["element_bits"] >= 8
        if arch in entry["arches"] and "bf8" not in entry["builtin"]
    }


def kernel_text(name, table, operand, arguments=""):
    scalar, _, count = operand.partition(" x")
    return MULTIPLY.format(
        name=name,
        operand=f"Vec<{scalar}, {count}>" if count else scalar,
        sums=len(table["D"][0]),
        arguments=arguments
        or next(text for start, text in ARGUMENTS.items() if name.startswith(start)),
    )


def scaled_kernels(arch):
    """For each pair of formats: a kernel's name and text, the tables of A and B, and selectors."""
    sides = [
        (table, entry)
        for table in TABLES
        for entry in table["instructions"]
        if "_scale_" in entry["name"] and arch in entry["arches"]
    ]
    for (of_a, entry), (of_b, other) in product(sides, repeat=2):
        if of_a["shape"] != of_b["shape"]:
            continue
        fa, fb = entry.get("format", 0), other.get("format", 0)
        sa, sb = {(0, 0): (0, 0), (0, 4): (1, 2), (4, 0): (2, 3), (4, 4): (3, 1)}[fa, fb]
        scales = "own<Words<2>>(args.d)"
        arguments = f"a, b, c, {fa}, {fb}, {sa}, u32({scales}[0]), {sb}, u32({scales}[1])"
        if of_a["scale"]["selector"] == "lane_half":
            sa, sb = sa % 2, sb % 2
            arguments = f"{fa}, a, {fb}, b, 0, c, {sa}, 0, {scales}[0], {sb}, 0, {scales}[1], 0, 0"
        builtin = entry["builtin"].removeprefix("__builtin_amdgcn_")
        text = kernel_text(builtin, of_a, entry["operand"], arguments)
        name = f"{builtin}_{fa}_{fb}"
        yield name, text.replace(f"KERNEL({builtin}", f"KERNEL({name}"), (of_a, of_b), (sa, sb)


@pytest.fixture(scope="module", params=[Kernels, CompiledKernels], ids=["emulated", "simulated"])
def kernels_of(request, tmp_path_factory):
    @cache
    def load(arch):
        texts = {name: kernel_text(name, *facts) for name, facts in multiplies(arch).items()}
        names = [*texts, *["transposed"] * bool(ARCHES[arch].transposed_read_bytes)]
        scaled = {name: text for name, text, *_ in scaled_kernels(arch)}
        texts, names = texts | scaled, [*names, *scaled]
        return request.param(root, arch, COMMON + "".join(texts.values()), names)

    root = tmp_path_factory.mktemp("layouts")
    return load


def element_type(name, arch):
    if "bf16" in name:
        return ml_dtypes.bfloat16
    if "f16" in name:
        return np.float16
    return ml_dtypes.float8_e4m3fnuz if ARCHES[arch].fp8 == "fnuz" else ml_dtypes.float8_e4m3fn


def in_lanes(matrix, layout, dtype):
    layout = np.array(layout)
    return aligned(matrix[layout[..., 0], layout[..., 1]].astype(np.float32), dtype)


@pytest.mark.parametrize("arch", AMD_ARCHES)
def test_matrix_instructions_follow_the_tables(kernels_of, arch):
    kernels, random = kernels_of(arch), np.random.default_rng(0)
    covered = set()
    for name in multiplies(arch).keys() & kernels.handles.keys():
        table, _ = multiplies(arch)[name]
        m, n, k = (table["shape"][axis] for axis in "mnk")
        a, b, c = (random.integers(-8, 9, shape) for shape in ((m, k), (k, n), (m, n)))
        dtype = element_type(name, arch)
        sums = in_lanes(c, table["D"], np.float32)
        kernels.run(name, in_lanes(a, table["A"], dtype), in_lanes(b, table["B"], dtype), sums)
        np.testing.assert_array_equal(sums, in_lanes(a @ b + c, table["D"], np.float32), name)
        covered.add((table["element_bits"] // 8, m, k))
    assert covered >= {(i.element_bytes, i.rows, i.depth) for i in ARCHES[arch].instructions}


def packed_in_lanes(matrix, table, side):
    if table["element_bits"] == 8:
        return in_lanes(matrix, table[side], ml_dtypes.float8_e4m3fn)
    codes = in_lanes(matrix, table[side], ml_dtypes.float4_e2m1fn).view(np.uint8)
    pairs = codes[:, ::2] | codes[:, 1::2] << 4
    return aligned(np.hstack([pairs, np.full_like(pairs, 0x77)]))


@pytest.mark.parametrize("arch", [a for a in AMD_ARCHES if ARCHES[a].has_scaled_multiply])
def test_scaled_instructions_follow_the_tables(kernels_of, arch):
    random, covered = np.random.default_rng(0), set()
    for name, _, (of_a, of_b), selectors in scaled_kernels(arch):
        m, n, k = (of_a["shape"][axis] for axis in "mnk")
        values = [-6, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6]
        a, b, c = (random.choice(values, shape) for shape in ((m, k), (k, n), (m, n)))
        # Any byte that the tables do not name is NaN.
        scales, factors = aligned(np.full((of_a["wave_size"], 2, 4), 255), np.uint8), []
        for i, (table, side) in enumerate(((of_a, "A"), (of_b, "B"))):
            lanes, places = np.moveaxis(np.array(table["scale"][side]), -1, 0)
            by_halves = table["scale"]["selector"] == "lane_half"
            lanes += 16 * selectors[i] * by_halves
            places += selectors[i] * (not by_halves)
            exponents = random.integers(-2, 3, lanes.shape)
            scales[lanes, i, places] = exponents + 127
            factors.append((2.0**exponents).repeat(32, axis=1))
        sums = in_lanes(c, of_a["D"], np.float32)
        operands = packed_in_lanes(a, of_a, "A"), packed_in_lanes(b, of_b, "B")
        kernels_of(arch).run(name, *operands, sums, scales)
        expected = (a * factors[0]) @ (b * factors[1].T) + c
        np.testing.assert_array_equal(sums, in_lanes(expected, of_a["D"], np.float32), name)
        covered.add((m, k, of_a["element_bits"], of_b["element_bits"]))
    scaled = [i for i in ARCHES[arch].instructions if i.scaled]
    assert covered == {(i.rows, i.depth, a, b) for i in scaled for a in (4, 8) for b in (4, 8)}


@pytest.mark.parametrize("arch", [a for a in AMD_ARCHES if ARCHES[a].transposed_read_bytes])
def test_transposed_reads_follow_the_tables(kernels_of, arch):
    (table,) = (t for t in TABLES if t["permutation"] and arch in t["instructions"][0]["arches"])
    expected = np.array(table["permutation"])
    lanes, elements = expected.shape[:2]
    values = aligned(np.arange(lanes * elements).reshape(lanes, elements), np.uint16)
    kernels_of(arch).run("transposed", values)
    np.testing.assert_array_equal(np.stack(np.divmod(values, elements), axis=-1), expected)


@pytest.mark.parametrize("operand", "AB")
def test_rdna3_refuses_halves_that_differ(kernels_of, operand):
    operands = {name: aligned(np.ones((32, 16)), np.float16) for name in "AB"}
    operands[operand][19, 15] = 2
    sums = aligned(np.zeros((32, 8)), np.float32)
    with pytest.raises(DeviceError, match=rf"lane 19, .*differing halves: operand {operand}"):
        kernels_of("gfx1151").run("wmma_f32_16x16x16_f16_w32", *operands.values(), sums)


@pytest.mark.parametrize(
    ("arch", "owner", "name"),
    [
        ("gfx90a", "gfx942", "mfma_f32_32x32x16_fp8_fp8"),
        ("gfx942", "gfx950", "mfma_f32_32x32x16_f16"),
        ("gfx1201", "gfx1100", "wmma_f32_16x16x16_f16_w32"),
    ],
)
def test_an_arch_lacks_the_builtins_of_others(tmp_path, arch, owner, name):
    text = COMMON + kernel_text(name, *multiplies(owner)[name])
    with pytest.raises(BuildError, match=rf"(undeclared|unknown).*__builtin_amdgcn_{name}"):
        Kernels(tmp_path, arch, text, [name])
