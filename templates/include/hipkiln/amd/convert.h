// Conversions between fp32 and packed elements. Every one rounds to nearest.
#pragma once

#include "hipkiln/amd/wave.h"
#include "hipkiln/fp4.h"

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

// The same for OCP's e4m3, which MX has, whichever encoding the arch itself has.
template <class Element>
HIPKILN_INLINE Words<2> widen_ocp_fp8(Element element, u32 word) {
#if HIPKILN_HAS_FP8
  if constexpr (!arch::kFp8IsFnuz) return widen_fp8(element, word);
#endif
  // With one more bit of exponent it is fp16, and 256 times too small. Only NaN's magnitude carries
  // into that bit when 1 is added, and fp16 then has a NaN too.
  const auto from_high_bytes = [](u32 bits) {
    const u32 magnitudes = bits >> 1 & 0x3F803F80;
    const u32 small = (bits & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    const Vec<_Float16, 2> pair = bit_cast<Vec<_Float16, 2>>(small) * _Float16(256);
    if constexpr (kSame<Element, Fp16>) return bit_cast<u32>(pair);
    return pick_bytes<2, 3, 6, 7>(bit_cast<u32>(float(pair[0])), bit_cast<u32>(float(pair[1])));
  };
  return {from_high_bytes(pick_bytes<0, 0, 1, 1>(word, 0)),
          from_high_bytes(pick_bytes<2, 2, 3, 3>(word, 0))};
}

// Eight FP4 values as 16-bit elements, exactly.
template <class Element>
HIPKILN_INLINE Words<4> widen_fp4(Element, u32 word) {
  const auto look_up = [](u64 table, u32 selectors) {
    return table ? __builtin_amdgcn_perm(table >> 32, table, selectors) : 0;
  };
  const u32 a_byte_each[] = {pick_bytes<0, 4, 1, 5>(word, word >> 4),
                             pick_bytes<2, 6, 3, 7>(word, word >> 4)};
  Words<4> pairs;
  HIPKILN_UNROLL
  for (int i = 0; i < 2; ++i) {
    const u32 magnitudes = a_byte_each[i] & 0x07070707, signs = a_byte_each[i] << 4 & kByteSigns;
    const u32 low = look_up(kFp4LowBytes<Element>, magnitudes);
    const u32 high = look_up(kFp4HighBytes<Element>, magnitudes) | signs;
    pairs[2 * i] = pick_bytes<0, 4, 1, 5>(low, high);
    pairs[2 * i + 1] = pick_bytes<2, 6, 3, 7>(low, high);
  }
  return pairs;
}

// How the f8f6f4 matrix instructions name an element.
template <class Element>
inline constexpr int kMatrixFormat = kSame<Element, Fp4> ? 4 : 0;

// Their builtins take FP4 in the lower half of an operand that would hold FP8.
template <int Size, int N>
HIPKILN_INLINE Vec<int, Size> in_low_words(Words<N> words) {
  Vec<int, Size> operand = {};
  HIPKILN_UNROLL
  for (int i = 0; i < N; ++i) operand[i] = words[i];
  return operand;
}

}  // namespace hipkiln
