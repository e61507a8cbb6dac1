// RDNA4's 16x16x16 matrix instructions.
#pragma once

#include "hipkiln/amd/convert.h"

namespace hipkiln {

HIPKILN_INLINE Floats<8> multiply(Fp16, Words<4> a, Words<4> b, Floats<8> c) {
  using In = Vec<_Float16, 8>;
  return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(bit_cast<In>(a), bit_cast<In>(b), c);
}

HIPKILN_INLINE Floats<8> multiply(Bf16, Words<4> a, Words<4> b, Floats<8> c) {
  using In = Vec<short, 8>;
  return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(bit_cast<In>(a), bit_cast<In>(b), c);
}

HIPKILN_INLINE Floats<8> multiply(Fp8, Words<2> a, Words<2> b, Floats<8> c) {
  using In = Vec<int, 2>;
  return __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(bit_cast<In>(a), bit_cast<In>(b), c);
}

}  // namespace hipkiln
