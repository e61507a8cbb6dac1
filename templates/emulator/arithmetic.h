// Instructions within one lane that kernels inline, and that the simulator executes too.
#pragma once

#include "emulator/calls.h"

namespace hipkiln::emulator {

// With a NaN among them, the hardware gives the least of the others.
inline float median(float a, float b, float c) {
  const float low = __builtin_fminf(a, b), high = __builtin_fmaxf(a, b);
  if (a != a || b != b || c != c) return __builtin_fminf(low, c);
  return __builtin_fmaxf(low, __builtin_fminf(high, c));
}

// A selector byte of 0 to 7 picks a byte, 8 to 11 spreads the sign of a 16-bit half, 12 is zero,
// and any more is all ones.
inline u32 permute_bytes(u32 high, u32 low, u32 selectors) {
  const u64 bytes = u64(high) << 32 | low;
  const auto pick = [bytes](u8 selector) -> u32 {
    if (selector < 8) return u8(bytes >> 8 * selector);
    if (selector < 12) return bytes >> (16 * (selector - 8) + 15) & 1 ? 0xff : 0;
    return selector == 12 ? 0 : 0xff;
  };
  return pick(selectors) | pick(selectors >> 8) << 8 | pick(selectors >> 16) << 16 |
         pick(selectors >> 24) << 24;
}

// The magnitudes of FP4 (e2m1) are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
inline float from_fp4(u8 code) {
  const u32 exponent = code >> 1 & 3, mantissa = code & 1;
  const float magnitude = exponent ? ((2 + mantissa) << exponent) / 4.0f : mantissa / 2.0f;
  return code & 8 ? -magnitude : magnitude;
}

// gfx950's conversion of the two elements in the lowest bits. Of `scale`, only the exponent counts,
// as an e8m0 byte.
template <class Wide, Format Narrow>
Vec<Wide, 2> widen_scaled(u32 bits, float scale) {
  const u8 byte = __builtin_bit_cast(u32, scale) >> 23;
  const auto widened = [&](int i) {
    const float x = Narrow == Format::kFp4 ? from_fp4(bits >> 4 * i) : from_fp8(bits >> 8 * i, Narrow);
    return Wide(byte == 255 ? __builtin_nanf("") : __builtin_ldexpf(x, byte - 127));
  };
  return {widened(0), widened(1)};
}

}  // namespace hipkiln::emulator
