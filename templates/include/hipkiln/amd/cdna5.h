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

// Here a line's first lane supplies all four of its scales.
template <int Lines>
HIPKILN_INLINE u32 scales_of_lane(u32 of_line) {
  return of_line;
}

template <class A, int WordsA, class B, int WordsB>
HIPKILN_INLINE Floats<8> multiply(Scaled<A, WordsA> a, Scaled<B, WordsB> b, Floats<8> c) {
  return __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
      kMatrixFormat<A>, in_low_words<16>(a.words), kMatrixFormat<B>, in_low_words<16>(b.words), 0,
      c, 0, 0, a.scales, 0, 0, b.scales, false, false);
}

// Where a lane must point for `load_lds_transposed`, as in cdna4.h.
template <int Lines>
HIPKILN_INLINE Position transposed_read_origin() {
  const int lane = lane_index();
  return {.row = 8 * matrix_group<Lines>() + lane % 8, .column = matrix_line<Lines>() / 8 * 8};
}

}  // namespace hipkiln
