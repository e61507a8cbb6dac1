// Builtins that work within one lane.
#pragma once

#include "emulator/arithmetic.h"
#include "emulator/builtins/constants.h"

namespace hipkiln::emulator {

inline constexpr Format kFp8 = arch::kFp8IsFnuz ? Format::kFp8Fnuz : Format::kFp8Ocp;

inline namespace builtins {

inline float __builtin_amdgcn_exp2f(float x) { return exp2(x); }
inline float __builtin_amdgcn_logf(float x) { return log2(x); }
inline float __builtin_amdgcn_rcpf(float x) { return 1.0f / x; }
inline float __builtin_amdgcn_fmed3f(float a, float b, float c) { return median(a, b, c); }

inline u32 __builtin_amdgcn_perm(u32 high, u32 low, u32 selectors) {
  return permute_bytes(high, low, selectors);
}

// For a field that lies within the word, and is not empty.
inline u32 __builtin_amdgcn_sbfe(u32 word, u32 offset, u32 width) {
  return int(word << (32 - offset - width)) >> (32 - width);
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

#if HIPKILN_FAMILY_CDNA >= 4
inline auto __builtin_amdgcn_cvt_scalef32_pk_f16_fp4(u32 word, float scale, Constant byte) {
  return widen_scaled<_Float16, Format::kFp4>(word >> 8 * byte.value, scale);
}

inline auto __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(u32 word, float scale, Constant byte) {
  return widen_scaled<__bf16, Format::kFp4>(word >> 8 * byte.value, scale);
}

inline auto __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(u32 word, float scale, Constant upper_half) {
  return widen_scaled<__bf16, kFp8>(word >> 16 * upper_half.value, scale);
}
#endif

}  // namespace builtins
}  // namespace hipkiln::emulator

using namespace hipkiln::emulator::builtins;
