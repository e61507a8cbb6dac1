// Widens FP4 to bf16 together with its MX scale.
//
// An integer product moves the signs and the magnitudes of two values to where they make a bf16
// that is 2^126 times too small. One packed product then corrects that, and applies the scale.
#pragma once

#include "hipkiln/nvidia/wave.h"
#include "hipkiln/tile/words.h"

namespace hipkiln {

inline constexpr u32 kFp4Shortfall = 126;

// Whether that e8m0 byte's factor is finite, and every value but 0 comes out normal.
HIPKILN_INLINE bool can_fold(u32 scale) { return scale - 2 < 253 - kFp4Shortfall; }

// A pair of bf16, if it can be folded. `scale_in` gives any byte back.
HIPKILN_INLINE u32 fp4_factors(u32 scale) { return (scale + kFp4Shortfall) * (1 << 23 | 1 << 7); }
HIPKILN_INLINE u32 scale_in(u32 factors) { return (factors >> 23) - kFp4Shortfall; }

// A selector of 8 or more fills its byte with the top bit of the one that it names.
HIPKILN_INLINE u32 permute_bytes(u32 first, u32 second, u32 selectors) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(first), "r"(second), "r"(selectors));
  return bytes;
}

// One value is in bits 0 to 3, and the other's magnitude in bits 20 to 22. The latter's sign is in
// bit 29, or in bit 23 and all from 24 on. The other bits are 0.
HIPKILN_INLINE u32 scaled_pair(u32 spread, u32 factors) {
  constexpr u32 kSignsAndMagnitudes = 0x81C081C0;
  const u32 small = spread * (1 << 12 | 1 << 6 | 1 << 2) & kSignsAndMagnitudes;
  u32 pair;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(small), "r"(factors));
  return pair;
}

// All of a word.
HIPKILN_INLINE Words<4> widen_scaled_fp4(u32 word, u32 factors) {
  const u32 low = word & 0x0F0F0F0F, high = word & 0xF0F0F0F0;
  return gather<4>(0, [&](int i) {
    return scaled_pair(permute_bytes(low, high, 0xC480 + i * 0x1101), factors);
  });
}

// Only one byte of it.
HIPKILN_INLINE u32 widen_scaled_fp4(u32 word, u32 byte, u32 factors) {
  return scaled_pair(permute_bytes(word, 0, 0x8000 + byte * 0x1111) & 0x2070000F, factors);
}

}  // namespace hipkiln
