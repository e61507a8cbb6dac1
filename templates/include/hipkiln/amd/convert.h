// Conversions between fp32 and packed elements. Every one rounds to nearest.
#pragma once

#include "hipkiln/amd/wave.h"

namespace hipkiln {

HIPKILN_INLINE u32 pack(Fp16, float first, float second) {
  return bit_cast<u32>(__builtin_convertvector((Vec<float, 2>{first, second}), Vec<_Float16, 2>));
}

HIPKILN_INLINE u32 pack(Bf16, float first, float second) {
  return bit_cast<u32>(__builtin_convertvector((Vec<float, 2>{first, second}), Vec<__bf16, 2>));
}

// For values known to be finite. Ties may go away from zero, which in software takes three
// instructions a pair where ties to even, with its care for NaN, takes ten.
template <class Element>
HIPKILN_INLINE u32 pack_finite(Element element, float first, float second) {
  if constexpr (kSame<Element, Bf16> && !HIPKILN_HAS_BF16_CONVERT) {
    constexpr u32 kHalfUlp = 0x8000;
    return pick_bytes<2, 3, 6, 7>(bit_cast<u32>(first) + kHalfUlp,
                                  bit_cast<u32>(second) + kHalfUlp);
  } else {
    return pack(element, first, second);
  }
}

HIPKILN_INLINE float to_float(Fp16, u16 bits) { return bit_cast<_Float16>(bits); }
HIPKILN_INLINE float to_float(Bf16, u16 bits) { return bit_cast<float>(u32(bits) << 16); }

#if HIPKILN_HAS_FP8
// Does not saturate: the values must be in range.
HIPKILN_INLINE u32 pack(Fp8, float first, float second, float third, float fourth) {
  const int low = __builtin_amdgcn_cvt_pk_fp8_f32(first, second, 0, false);
  return __builtin_amdgcn_cvt_pk_fp8_f32(third, fourth, low, true);
}

// The same in two steps. The first leaves anything in the upper half.
HIPKILN_INLINE u32 pack_low(Fp8, float first, float second) {
  return __builtin_amdgcn_cvt_pk_fp8_f32(first, second, any_word(), false);
}

HIPKILN_INLINE u32 pack_high(Fp8, float third, float fourth, u32 low) {
  return __builtin_amdgcn_cvt_pk_fp8_f32(third, fourth, low, true);
}

// In the low half. Whatever is out of range becomes the largest value, but NaN stays NaN.
HIPKILN_INLINE u32 pack_saturated(Fp8, float first, float second) {
  constexpr float kLargest = arch::kFp8IsFnuz ? 240 : 448;  // Not worth holding a register.
  const float largest = bit_cast<float>(opaque_uniform(bit_cast<u32>(kLargest)));
  const auto in_range = [&](float x) {
    return magnitude(x) > largest ? __builtin_copysignf(largest, x) : x;
  };
  return pack_low(Fp8{}, in_range(first), in_range(second));
}

// Four FP8 values as 16-bit elements. Both kinds hold them exactly, so nothing needs rounding.
template <class Element>
HIPKILN_INLINE Words<2> widen_fp8(Element, u32 word) {
#if HIPKILN_FAMILY_RDNA4 || HIPKILN_FAMILY_CDNA5
  // The conversion reads only the first 128 registers. Without a copy that it cannot remove, clang
  // 22 confines the loads that feed it to those, and spills.
  word ^= opaque(0u);
#endif
  const auto narrow = [](Vec<float, 2> pair) {
    const float first = pair[0], second = pair[1];
    if constexpr (kSame<Element, Fp16>) {
      return bit_cast<u32>(__builtin_amdgcn_cvt_pkrtz(first, second));
    } else {
      return pick_bytes<2, 3, 6, 7>(bit_cast<u32>(first), bit_cast<u32>(second));
    }
  };
  return {narrow(__builtin_amdgcn_cvt_pk_f32_fp8(word, false)),
          narrow(__builtin_amdgcn_cvt_pk_f32_fp8(word, true))};
}
#endif

}  // namespace hipkiln
