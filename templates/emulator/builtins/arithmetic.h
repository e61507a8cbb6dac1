// Builtins that work within one lane.
#pragma once

#include "emulator/builtins/constants.h"
#include "emulator/calls.h"

namespace hipkiln::emulator {

inline constexpr Format kFp8 = arch::kFp8IsFnuz ? Format::kFp8Fnuz : Format::kFp8Ocp;

inline namespace builtins {

inline float __builtin_amdgcn_exp2f(float x) { return exp2(x); }
inline float __builtin_amdgcn_logf(float x) { return log2(x); }
inline float __builtin_amdgcn_rcpf(float x) { return 1.0f / x; }

// With a NaN among them, the hardware gives the least of the others.
inline float __builtin_amdgcn_fmed3f(float a, float b, float c) {
  const float low = __builtin_fminf(a, b), high = __builtin_fmaxf(a, b);
  if (a != a || b != b || c != c) return __builtin_fminf(low, c);
  return __builtin_fmaxf(low, __builtin_fminf(high, c));
}

// A selector byte of 0 to 7 picks a byte, 8 to 11 spreads the sign of a 16-bit half, 12 is zero,
// and any more is all ones.
inline u32 __builtin_amdgcn_perm(u32 high, u32 low, u32 selectors) {
  const u64 bytes = u64(high) << 32 | low;
  const auto pick = [bytes](u8 selector) -> u32 {
    if (selector < 8) return u8(bytes >> 8 * selector);
    if (selector < 12) return bytes >> (16 * (selector - 8) + 15) & 1 ? 0xff : 0;
    return selector == 12 ? 0 : 0xff;
  };
  return pick(selectors) | pick(selectors >> 8) << 8 | pick(selectors >> 16) << 16 |
         pick(selectors >> 24) << 24;
}

inline Vec<__fp16, 2> __builtin_amdgcn_cvt_pkrtz(float low, float high) {
  return __builtin_bit_cast(Vec<__fp16, 2>,
                            to_fp16_toward_zero(low) | u32(to_fp16_toward_zero(high)) << 16);
}

#if HIPKILN_HAS_FP8
inline int __builtin_amdgcn_cvt_pk_fp8_f32(float low, float high, int old, Constant upper_half) {
  const u32 pair = to_fp8(low, kFp8) | to_fp8(high, kFp8) << 8;
  return upper_half.value ? pair << 16 | (old & 0xffff) : (old & 0xffff0000) | pair;
}

inline Vec<float, 2> __builtin_amdgcn_cvt_pk_f32_fp8(int word, Constant upper_half) {
  const u32 pair = upper_half.value ? word >> 16 : word;
  return {from_fp8(pair, kFp8), from_fp8(pair >> 8, kFp8)};
}

inline float __builtin_amdgcn_cvt_f32_fp8(int word, Constant byte) {
  return from_fp8(word >> 8 * byte.value, kFp8);
}
#endif

}  // namespace builtins
}  // namespace hipkiln::emulator

using namespace hipkiln::emulator::builtins;
