// Instructions that work across lanes: exchanges and matrix products.
#pragma once

#include "emulator/runtime/scaled_products.h"
#include "simulator/arithmetic.h"
#include "simulator/counters.h"

namespace hipkiln::simulator {

inline u32 named_lane(const Operand& operand) {
  return read_uniform(operand, 4) % workgroup.wave_size;
}

inline void read_lane(const Instruction& in, u32 lane) {
  write_uniform(in.operands[0], Source<u32>(in, in.operands[1])[lane]);
}

inline void write_lane(const Instruction& in) {
  vectors(in.operands[0])->lanes[named_lane(in.operands[2])] = read_uniform(in.operands[1], 4);
}

inline void swap(const Instruction& in) {
  Register &first = *vectors(in.operands[0]), &second = *vectors(in.operands[1]);
  const Register before = first;
  merge(first, second);
  merge(second, before);
}

// The odd rows of the first operand trade places with the even rows of the second.
template <u32 RowLanes>
void swap_rows(const Instruction& in) {
  if (!exec()) return;
  require_all_lanes();
  Register &first = *vectors(in.operands[0]), &second = *vectors(in.operands[1]);
  for (u32 lane = 0; lane < workgroup.wave_size; lane += 16) {
    if (lane & RowLanes) continue;
    const Words<16> even = second.row(lane);
    second.row(lane) = first.row(lane + RowLanes);
    first.row(lane + RowLanes) = even;
  }
}

// Each lane's 4-bit selector names a lane of its own row of 16, or of the other.
template <u32 OtherRow>
void permute_rows(const Instruction& in) {
  const u64 selectors = read_uniform(in.operands[2], 4) | read_uniform(in.operands[3], 4) << 32;
  const Register source = *vectors(in.operands[1]);
  Register& target = *vectors(in.operands[0]);
  for_each_of(exec(), [&](u32 lane) {
    const u32 from = ((lane & ~15) ^ OtherRow) + (selectors >> lane % 16 * 4 & 15);
    if (exec() >> from & 1) target.lanes[lane] = source.lanes[from];
  });
}

// These three go through the LDS unit, so they are loads. An inactive lane gives a zero.

template <class From>
void pull(const Instruction& in, const Register& source, From from) {
  Register values;
  const LaneSet active = exec();
  for (u32 lane = 0; lane < workgroup.wave_size; ++lane)
    values.lanes[lane] = active >> from(lane) & 1 ? source.lanes[from(lane)] : 0;
  merge(*start_load<Register>(kLds, in.operands[0]), values);
}

inline u32 addressed_lane(const Instruction& in, const Register& addresses, u32 lane) {
  return (addresses.lanes[lane] + in.offset) / 4 % workgroup.wave_size;
}

inline void permute_backward(const Instruction& in) {
  const Register& addresses = *vectors(in.operands[1]);
  pull(in, *vectors(in.operands[2]), [&](u32 lane) { return addressed_lane(in, addresses, lane); });
}

inline void permute_forward(const Instruction& in) {
  const Register &addresses = *vectors(in.operands[1]), &source = *vectors(in.operands[2]);
  Register values = {};
  for_each_of(exec(), [&](u32 lane) {
    values.lanes[addressed_lane(in, addresses, lane)] = source.lanes[lane];
  });
  merge(*start_load<Register>(kLds, in.operands[0]), values);
}

// Within 32 lanes, the source is (lane & and | or) ^ xor: three 5-bit masks, the first lowest.
inline void swizzle(const Instruction& in) {
  const u32 masks = in.offset;
  if (masks >> 15) fault(site, "not simulated: a swizzle that is not by bit masks");
  pull(in, *vectors(in.operands[1]), [=](u32 lane) {
    return (lane & 32) | ((((lane & masks) | masks >> 5) ^ masks >> 10) & 31);
  });
}

inline constexpr Format kFp16 = Format::kFp16, kBf16 = Format::kBf16;
inline constexpr Format kFp8 = Format::kFp8Ocp;  // It stands for the arch's own e4m3.

// CDNA computes in every lane, whatever EXEC says. RDNA requires that all be active.
template <class Multiply>
void accumulate(const Instruction& in, const MatrixInstruction& of_a, const MatrixInstruction& of_b,
                Multiply multiply) {
  const auto& [result, a, b, addend, a_scales, b_scales] = in.operands;
  const int count = accumulator_registers(of_a);
  const bool factors_fit = a.size == operand_registers(of_a) && b.size == operand_registers(of_b);
  if (!factors_fit || result.size != count)
    fault(site, "not simulated: a matrix instruction with operands of these sizes");
  if (program->generation > 9) require_all_lanes();

  Register sums[16];
  if (addend.file == File::kVector) {
    __builtin_memcpy(sums, vectors(addend), count * sizeof(Register));
  } else {
    for (int i = 0; i < count; ++i) fill(sums[i], read_uniform(addend, 4));
  }
  multiply(vectors(a), vectors(b), sums);
  __builtin_memcpy(vectors(result), sums, count * sizeof(Register));
}

template <Format Elements, int Rows, int Depth, int OperandRun, int AccumulatorRun>
void matrix(const Instruction& in) {
  const MatrixInstruction shape{Elements == kFp8 ? fp8() : Elements, Rows, Depth, OperandRun,
                                AccumulatorRun, program->matrix_flushes_denormals};
  accumulate(in, shape, shape, [&](const Register* a, const Register* b, Register* sums) {
    multiply_registers(shape, a, b, sums, site);
  });
}

// A factor's `width` is that of its elements, and a scale's `shift` is its selector.
template <int Rows, int Depth, int AccumulatorRun>
void scaled_matrix(const Instruction& in) {
  const auto side = [&](int i) -> ScaledInstruction::Side {
    return {in.operands[1 + i].width == 4 ? Format::kFp4 : kFp8, in.operands[4 + i].shift};
  };
  const ScaledInstruction shape{side(0), side(1), Rows, Depth, AccumulatorRun};
  accumulate(in, plain(shape, shape.a), plain(shape, shape.b), [&](auto a, auto b, auto sums) {
    multiply_registers(shape, a, b, sums, *vectors(in.operands[4]), *vectors(in.operands[5]));
  });
}

inline constexpr Meaning kLaneInstructions[] = {
  {"v_readlane_b32", [](auto& in) { read_lane(in, named_lane(in.operands[2])); }},
  {"v_readfirstlane_b32", [](auto& in) { read_lane(in, exec() ? first_of(exec()) : 0); }},
  {"v_writelane_b32", write_lane},
  {"v_swap_b32", swap},
  {"v_permlane16_b32", permute_rows<0>},
  {"v_permlanex16_b32", permute_rows<16>},
  {"v_permlane16_swap_b32", swap_rows<16>},
  {"v_permlane32_swap_b32", swap_rows<32>},
  {"ds_bpermute_b32", permute_backward},
  {"ds_permute_b32", permute_forward},
  {"ds_swizzle_b32", swizzle},

  {"v_mfma_f32_16x16x16_f16 v_mfma_f32_16x16x16f16", matrix<kFp16, 16, 16, 4, 4>},
  {"v_mfma_f32_32x32x8_f16 v_mfma_f32_32x32x8f16", matrix<kFp16, 32, 8, 4, 4>},
  {"v_mfma_f32_16x16x16_bf16 v_mfma_f32_16x16x16bf16_1k", matrix<kBf16, 16, 16, 4, 4>},
  {"v_mfma_f32_32x32x8_bf16 v_mfma_f32_32x32x8bf16_1k", matrix<kBf16, 32, 8, 4, 4>},
  {"v_mfma_f32_16x16x32_f16", matrix<kFp16, 16, 32, 8, 4>},
  {"v_mfma_f32_32x32x16_f16", matrix<kFp16, 32, 16, 8, 4>},
  {"v_mfma_f32_16x16x32_bf16", matrix<kBf16, 16, 32, 8, 4>},
  {"v_mfma_f32_32x32x16_bf16", matrix<kBf16, 32, 16, 8, 4>},
  {"v_mfma_f32_16x16x32_fp8_fp8", matrix<kFp8, 16, 32, 8, 4>},
  {"v_mfma_f32_32x32x16_fp8_fp8", matrix<kFp8, 32, 16, 8, 4>},
  {"v_mfma_f32_16x16x128_f8f6f4", matrix<kFp8, 16, 128, 16, 4>},
  {"v_mfma_f32_32x32x64_f8f6f4", matrix<kFp8, 32, 64, 16, 4>},
  {"v_wmma_f32_16x16x16_f16@11", matrix<kFp16, 16, 16, 16, 1>},
  {"v_wmma_f32_16x16x16_bf16@11", matrix<kBf16, 16, 16, 16, 1>},
  {"v_wmma_f32_16x16x16_f16@12", matrix<kFp16, 16, 16, 4, 8>},
  {"v_wmma_f32_16x16x16_bf16@12", matrix<kBf16, 16, 16, 4, 8>},
  {"v_wmma_f32_16x16x16_fp8_fp8", matrix<kFp8, 16, 16, 8, 8>},
  {"v_wmma_f32_16x16x32_f16", matrix<kFp16, 16, 32, 8, 8>},
  {"v_wmma_f32_16x16x32_bf16", matrix<kBf16, 16, 32, 8, 8>},
  {"v_wmma_f32_16x16x64_fp8_fp8", matrix<kFp8, 16, 64, 8, 8>},
  {"v_wmma_f32_16x16x128_fp8_fp8 v_wmma_f32_16x16x128_f8f6f4", matrix<kFp8, 16, 128, 16, 8>},
  {"v_mfma_scale_f32_16x16x128_f8f6f4", scaled_matrix<16, 128, 4>},
  {"v_mfma_scale_f32_32x32x64_f8f6f4", scaled_matrix<32, 64, 4>},
  {"v_wmma_scale_f32_16x16x128_f8f6f4", scaled_matrix<16, 128, 8>},
};

}  // namespace hipkiln::simulator
