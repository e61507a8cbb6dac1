// CDNA3 adds FP8 matrix instructions: 32x32x16 and 16x16x32.
#pragma once

#include "hipkiln/amd/cdna2.h"

namespace hipkiln {

HIPKILN_INLINE Floats<16> multiply(Fp8, Words<2> a, Words<2> b, Floats<16> c) {
  using In = long;
  return __builtin_amdgcn_mfma_f32_32x32x16_fp8_fp8(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

HIPKILN_INLINE Floats<4> multiply(Fp8, Words<2> a, Words<2> b, Floats<4> c) {
  using In = long;
  return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(bit_cast<In>(a), bit_cast<In>(b), c, 0, 0, 0);
}

}  // namespace hipkiln
