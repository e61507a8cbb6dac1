// CDNA2's matrix instructions: 32x32x8 and 16x16x16. The operand sizes select one.
#pragma once

#include "hipkiln/amd/convert.h"

namespace hipkiln {

HIPKILN_INLINE Floats<16> multiply(Fp16, Words<2> a, Words<2> b, Floats<16> c) {
  using In = Vec<_Float16, 4>;
  return __builtin_amdgcn_mfma_f32_32x32x8f16(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

HIPKILN_INLINE Floats<16> multiply(Bf16, Words<2> a, Words<2> b, Floats<16> c) {
  using In = Vec<short, 4>;
  return __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

HIPKILN_INLINE Floats<4> multiply(Fp16, Words<2> a, Words<2> b, Floats<4> c) {
  using In = Vec<_Float16, 4>;
  return __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

HIPKILN_INLINE Floats<4> multiply(Bf16, Words<2> a, Words<2> b, Floats<4> c) {
  using In = Vec<short, 4>;
  return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

}  // namespace hipkiln
