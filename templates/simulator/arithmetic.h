// What several instructions compute. The source is the pseudocode of AMD's ISA manuals.
#pragma once

#include "emulator/arithmetic.h"
#include "simulator/alu.h"

namespace hipkiln::simulator {

template <class T>
Flagged<T> nonzero(T value) { return {value, value != 0}; }

inline Flagged<u32> carried(u64 wide) { return {u32(wide), wide >> 32 != 0}; }
inline Flagged<u32> overflowed(i64 wide) { return {u32(wide), wide != i32(wide)}; }

// The flag is bit 64 of the sum.
template <class Wide>
Flagged<u64> carried_past_64(Wide sum) { return {u64(sum), bool(sum >> 64 & 1)}; }

inline u32 u24(u32 x) { return x & 0xffffff; }
inline i64 i24(u32 x) { return i32(x << 8) >> 8; }
inline u32 pair(u16 low, u16 high) { return low | u32(high) << 16; }
inline u32 ones(u32 count) { return count < 32 ? (1u << count) - 1 : ~0u; }
inline u32 field(u32 x, u32 offset, u32 width) { return x >> offset % 32 & ones(width); }

template <class T>
T signed_field(T x, u32 offset, u32 width) {
  const u32 bits = 8 * sizeof(T), above = bits - least(width, bits);
  return width ? x >> offset % bits << above >> above : 0;
}

inline i32 trailing_zeros(u64 x) { return x ? __builtin_ctzll(x) : -1; }
inline i32 leading_zeros(u32 x) { return x ? __builtin_clz(x) : -1; }
inline u32 bits_below(u32 mask, i32 lane) { return __builtin_popcount(mask & ones(most(lane, 0))); }

template <class T>
T middle(T a, T b, T c) { return most(least(a, b), least(most(a, b), c)); }

// Bit i of the table is the result where a, b and c spell i.
inline u32 by_truth_table(u32 a, u32 b, u32 c, TruthTable table) {
  u32 result = 0;
#pragma unroll
  for (u32 i = 0; i < 8; ++i)
    result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
  return result;
}

// A NaN is passed over, signalling or not, and +0 is larger than -0.
inline f32 larger(f32 a, f32 b) {
  return a == b ? from_bits<f32>(to_bits(a) & to_bits(b)) : a > b || b != b ? a : b;
}
inline f32 smaller(f32 a, f32 b) { return -larger(-a, -b); }
inline f32 larger_or_nan(f32 a, f32 b) { return a != a || b != b ? a + b : larger(a, b); }

// By way of an fp32 that is odd if it is inexact, so that nothing is rounded twice.
inline f16 to_fp16_once(f64 x) {
  const f32 near = x;
  const u32 toward_zero = to_bits(near) - (__builtin_fabs(near) > __builtin_fabs(x));
  return from_bits<f32>(toward_zero | (near != x));
}

inline f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
inline f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
inline f16 fma(f16 a, f16 b, f16 c) { return to_fp16_once(f64(a) * f64(b) + f64(c)); }
inline f32 fma(Mixed a, Mixed b, Mixed c) {
  return fma(bit_cast<f32>(a), bit_cast<f32>(b), bit_cast<f32>(c));
}

// gfx90a's older multiply and add rounds twice, and knows no denormals.
inline f32 unfused(f32 a, f32 b, f32 c) {
  const f32 product = flush_denormal(flush_denormal(a) * flush_denormal(b));
  return flush_denormal(product + flush_denormal(c));
}

// The transcendental unit knows no denormals.
inline f32 reciprocal(f32 x) { return flush_denormal(1 / flush_denormal(x)); }
inline f32 root(f32 x) { return __builtin_sqrtf(flush_denormal(x)); }

inline f64 turns(f32 x) { return 2 * 3.14159265358979323846 * (x - __builtin_rintf(x)); }
inline i32 exponent(f32 x) { return to_bits(x) >> 23 & 255; }
inline bool is_finite(f32 x) { return exponent(x) < 255; }

inline i32 binary_exponent(f32 x) {
  i32 power;
  __builtin_frexpf(x, &power);
  return is_finite(x) ? power : 0;
}

// The three steps of an exact division. The first scales numerator or denominator, whichever `x`
// is, out of the ranges where a step would overflow or lose bits. Its flag says that only one was.
inline Flagged<f32> scaled_for_division(f32 x, f32 denominator, f32 numerator) {
  const auto is_tiny = [](f64 value) { return __builtin_fabs(value) < __FLT_MIN__; };
  const bool tiny_quotient = is_tiny(f64(numerator) / denominator);
  if (numerator == 0 || denominator == 0) return {__builtin_nanf(""), false};
  if (exponent(numerator) - exponent(denominator) >= 96)
    return {x == denominator ? x * 0x1p64f : x, true};
  if (is_tiny(denominator)) return {x * 0x1p64f, false};
  if (is_tiny(1.0 / denominator))
    return {tiny_quotient && x != denominator ? x : x * 0x1p-64f, tiny_quotient};
  if (tiny_quotient) return {x == numerator ? x * 0x1p64f : x, true};
  return {exponent(numerator) <= 23 ? x * 0x1p64f : x, false};
}

inline f32 rescaled_fma(f32 a, f32 b, f32 quotient, bool was_scaled) {
  if (!was_scaled) return fma(a, b, quotient);
  return fma(f64(a), f64(b), f64(quotient)) * (exponent(quotient) > 127 ? 0x1p64 : 0x1p-64);
}

inline f32 fixed_quotient(f32 quotient, f32 denominator, f32 numerator) {
  const bool is_special = !is_finite(numerator) || !is_finite(denominator) || numerator == 0 ||
                          denominator == 0 || exponent(numerator) - exponent(denominator) < -150;
  const f32 exact = numerator / denominator;
  if (is_special) return exact;
  return __builtin_copysignf(is_finite(quotient) ? quotient : __builtin_inff(), exact);
}

// These saturate, and NaN gives 0.
inline u32 to_u32(f32 x) { return x >= 0x1p32f ? ~0u : x >= 1 ? u32(x) : 0; }
inline i32 to_i32(f32 x) {
  return x >= 0x1p31f ? __INT_MAX__ : x <= -0x1p31f ? ~__INT_MAX__ : x == x ? i32(x) : 0;
}

inline Format fp8() { return program->fp8_is_fnuz ? Format::kFp8Fnuz : Format::kFp8Ocp; }
inline Floats<2> from_fp8_pair(u16 x) { return {from_fp8(x, fp8()), from_fp8(x >> 8, fp8())}; }
inline Half<0> to_fp8_pair(f32 a, f32 b) { return {u16(to_fp8(a, fp8()) | to_fp8(b, fp8()) << 8)}; }
template <class Wide, Format Narrow>
u32 to_scaled_pair(u16 x, f32 scale) { return bit_cast<u32>(widen_scaled<Wide, Narrow>(x, scale)); }
inline u16 to_fp16(f32 x) { return to_bits(f16(x)); }
inline u32 to_fp16_pair_toward_zero(f32 a, f32 b) {
  return pair(to_fp16_toward_zero(a), to_fp16_toward_zero(b));
}

// The mask's bits: signalling NaN, quiet NaN, and then from -inf to +inf, with denormals and zeros.
inline bool in_class(u32 bits, u32 mask) {
  const u32 size = bits & 0x7fffffff;
  if (size > 0x7f800000) return mask >> (size >> 22 & 1) & 1;
  const u32 rank = (size > 0) + (size >= 0x800000) + (size == 0x7f800000);
  return mask >> (bits >> 31 ? 5 - rank : 6 + rank) & 1;
}

}  // namespace hipkiln::simulator
