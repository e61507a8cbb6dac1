// Widens MX weights to 16 bits together with their scale, which gfx950 does in one instruction.
#pragma once

#include "hipkiln/tile/words.h"

namespace hipkiln {

template <class Wide, class Narrow>
struct Folding {
  // The conversions read only the exponent of an fp32. `scale_in` gives the e8m0 byte back.
  HIPKILN_INLINE static u32 factor(u32 scale) { return scale << 23; }
  HIPKILN_INLINE static u32 scale_in(u32 factor) { return factor >> 23; }

  // All the weights of a word.
  HIPKILN_INLINE static auto widen(u32 word, u32 factor) {
    const float by = bit_cast<float>(factor);
    if constexpr (kSame<Narrow, Fp4>) {
      return Words<4>{pair<0>(word, by), pair<1>(word, by), pair<2>(word, by), pair<3>(word, by)};
    } else {
      return Words<2>{pair<0>(word, by), pair<1>(word, by)};
    }
  }

 private:
  template <int Index>
  HIPKILN_INLINE static u32 pair(u32 word, float factor) {
    if constexpr (kSame<Wide, Fp16>) {
      static_assert(kSame<Narrow, Fp4>);
      return bit_cast<u32>(__builtin_amdgcn_cvt_scalef32_pk_f16_fp4(word, factor, Index));
    } else if constexpr (kSame<Narrow, Fp4>) {
      return bit_cast<u32>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(word, factor, Index));
    } else {
      return bit_cast<u32>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(word, factor, Index));
    }
  }
};

}  // namespace hipkiln
