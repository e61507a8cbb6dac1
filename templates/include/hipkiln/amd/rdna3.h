// RDNA3's 16x16x16 matrix instructions. Lanes l and l + 16 must hold the same operands.
#pragma once

#include "hipkiln/amd/convert.h"

namespace hipkiln {

HIPKILN_INLINE Floats<8> multiply(Fp16, Words<8> a, Words<8> b, Floats<8> c) {
  using In = Vec<_Float16, 16>;
  return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(bit_cast<In>(a), bit_cast<In>(b), c);
}

HIPKILN_INLINE Floats<8> multiply(Bf16, Words<8> a, Words<8> b, Floats<8> c) {
  using In = Vec<short, 16>;
  return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(bit_cast<In>(a), bit_cast<In>(b), c);
}

// Does what `exchange<16>` does, for packed elements, without a trip through the LDS unit.
template <class Element>
HIPKILN_INLINE u32 from_other_half(Element, u32 value) {
  return __builtin_amdgcn_permlanex16(value, value, 0x76543210, 0xFEDCBA98, false, false);
}

}  // namespace hipkiln
