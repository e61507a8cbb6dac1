// CDNA4 adds deeper matrix instructions (32x32x16, 16x16x32; FP8 32x32x64, 16x16x128) and a
// transposing LDS read.
#pragma once

#include "hipkiln/amd/cdna3.h"

namespace hipkiln {

HIPKILN_INLINE Floats<16> multiply(Fp16, Words<4> a, Words<4> b, Floats<16> c) {
  using In = Vec<_Float16, 8>;
  return __builtin_amdgcn_mfma_f32_32x32x16_f16(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

HIPKILN_INLINE Floats<16> multiply(Bf16, Words<4> a, Words<4> b, Floats<16> c) {
  using In = Vec<__bf16, 8>;
  return __builtin_amdgcn_mfma_f32_32x32x16_bf16(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

HIPKILN_INLINE Floats<4> multiply(Fp16, Words<4> a, Words<4> b, Floats<4> c) {
  using In = Vec<_Float16, 8>;
  return __builtin_amdgcn_mfma_f32_16x16x32_f16(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

HIPKILN_INLINE Floats<4> multiply(Bf16, Words<4> a, Words<4> b, Floats<4> c) {
  using In = Vec<__bf16, 8>;
  return __builtin_amdgcn_mfma_f32_16x16x32_bf16(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

// Scales that are both the constant 0 select the unscaled instruction.
HIPKILN_INLINE Floats<16> multiply(Fp8, Words<8> a, Words<8> b, Floats<16> c) {
  using In = Vec<int, 8>;
  return __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(
      bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0, 0, 0, 0);
}

HIPKILN_INLINE Floats<4> multiply(Fp8, Words<8> a, Words<8> b, Floats<4> c) {
  using In = Vec<int, 8>;
  return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
      bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0, 0, 0, 0);
}

// From a line's scales of consecutive blocks, what a lane passes in a Scaled. Group g supplies the
// scale of an instruction's g-th block, although in FP8 its own values belong to two other blocks.
template <int Lines>
HIPKILN_INLINE u32 scales_of_lane(u32 of_line) {
  return of_line >> 8 * matrix_group<Lines>();
}

template <class A, int WordsA, class B, int WordsB>
HIPKILN_INLINE Floats<16> multiply(Scaled<A, WordsA> a, Scaled<B, WordsB> b, Floats<16> c) {
  return __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(
      in_low_words<8>(a.words), in_low_words<8>(b.words), c, kMatrixFormat<A>, kMatrixFormat<B>, 0,
      a.scales, 0, b.scales);
}

template <class A, int WordsA, class B, int WordsB>
HIPKILN_INLINE Floats<4> multiply(Scaled<A, WordsA> a, Scaled<B, WordsB> b, Floats<4> c) {
  return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
      in_low_words<8>(a.words), in_low_words<8>(b.words), c, kMatrixFormat<A>, kMatrixFormat<B>, 0,
      a.scales, 0, b.scales);
}

// The lower half of the wave gets both halves' `first`, and the upper half both halves' `second`.
HIPKILN_INLINE Words<2> trade_halves(u32 first, u32 second) {
  return bit_cast<Words<2>>(__builtin_amdgcn_permlane32_swap(first, second, false, false));
}

// Where in a row-major block a lane must point, for `load_lds_transposed` to give each lane its
// line's column, at the rows that its group holds in an accumulator.
template <int Lines>
HIPKILN_INLINE Position transposed_read_origin() {
  const int lane = lane_index();
  return {.row = 4 * matrix_group<Lines>() + lane % 16 / 4,
          .column = matrix_line<Lines>() / 16 * 16 + lane % 4 * 4};
}

}  // namespace hipkiln
