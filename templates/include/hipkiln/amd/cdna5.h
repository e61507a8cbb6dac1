// CDNA5's matrix instructions (16x16x32; FP8 16x16x64, 16x16x128) and transposing LDS read.
#pragma once

#include "hipkiln/amd/convert.h"

namespace hipkiln {

HIPKILN_INLINE Floats<8> multiply(Fp16, Words<8> a, Words<8> b, Floats<8> c) {
  using In = Vec<_Float16, 16>;
  return __builtin_amdgcn_wmma_f32_16x16x32_f16(
      false, bit_cast<In>(a), false, bit_cast<In>(b), 0, c, false, false);
}

HIPKILN_INLINE Floats<8> multiply(Bf16, Words<8> a, Words<8> b, Floats<8> c) {
  using In = Vec<__bf16, 16>;
  return __builtin_amdgcn_wmma_f32_16x16x32_bf16(
      false, bit_cast<In>(a), false, bit_cast<In>(b), 0, c, false, false);
}

HIPKILN_INLINE Floats<8> multiply(Fp8, Words<8> a, Words<8> b, Floats<8> c) {
  using In = Vec<int, 8>;
  return __builtin_amdgcn_wmma_f32_16x16x64_fp8_fp8(
      bit_cast<In>(a), bit_cast<In>(b), 0, c, false, false);
}

HIPKILN_INLINE Floats<8> multiply(Fp8, Words<16> a, Words<16> b, Floats<8> c) {
  using In = Vec<int, 16>;
  return __builtin_amdgcn_wmma_f32_16x16x128_fp8_fp8(
      bit_cast<In>(a), bit_cast<In>(b), 0, c, false, false);
}

// As in cdna4.h.
template <int Lines>
HIPKILN_INLINE Position transposed_read_origin() {
  const int lane = lane_index();
  return {.row = 8 * matrix_group<Lines>() + lane % 8, .column = matrix_line<Lines>() / 8 * 8};
}

}  // namespace hipkiln
