// What the matrix instructions with MX scales compute. Each block's products are summed in fp32,
// and both its scales are then applied at once, so that they may cancel.
#pragma once

#include "emulator/runtime/products.h"

namespace hipkiln::emulator {

inline constexpr int kScaleBlock = 32;

// The instruction as it would be with that operand's format on both sides, and no scales.
inline MatrixInstruction plain(const ScaledInstruction& scaled, ScaledInstruction::Side side) {
  return {side.format, scaled.rows, scaled.depth, 128 / element_bits(side.format),
          scaled.accumulator_run};
}

// Wave64 has a lane for each block of a line, and wave32 a byte.
inline double scale_of(const Register& scales, int selector, int rows, int line, int block) {
  const u8 byte = workgroup.wave_size == 64 ? scales.lanes[line + rows * block] >> 8 * selector
                                            : scales.lanes[line + 16 * selector] >> 8 * block;
  return byte == 255 ? __builtin_nan("") : bit_cast<double>(u64(byte - 127 + 1023) << 52);
}

inline void multiply_registers(const ScaledInstruction& scaled, const Register* a,
                               const Register* b, Register* sums, const Register& a_scales,
                               const Register& b_scales) {
  using Doubles = Vec<double, 16>;
  static Factor left, right;
  unpack(plain(scaled, scaled.a), a, left);
  unpack(plain(scaled, scaled.b), b, right);

  const int rows = scaled.rows, run = scaled.accumulator_run, groups = workgroup.wave_size / rows;
  for (int block = 0; block < scaled.depth / kScaleBlock; ++block) {
    for (int column = 0; column < rows; column += 16) {
      Doubles of_b;
      for (int i = 0; i < 16; ++i)
        of_b[i] = scale_of(b_scales, scaled.b.selector, rows, column + i, block);
      for (int row = 0; row < rows; ++row) {
        Floats<16> terms = {};
        for (int k = block * kScaleBlock; k < (block + 1) * kScaleBlock; ++k)
          terms += reinterpret_cast<const float*>(left[k])[row] * right[k][column / 16];
        const Doubles by = scale_of(a_scales, scaled.a.selector, rows, row, block) * of_b;
        const int word = row / (run * groups) * run + row % run, group = row / run % groups;
        sums[word].row<float>(group * rows + column) +=
            __builtin_convertvector(__builtin_convertvector(terms, Doubles) * by, Floats<16>);
      }
    }
  }
}

}  // namespace hipkiln::emulator
