// Widens FP4 to bf16 together with its MX scale.
//
// An integer product moves the signs and the magnitudes of two values to where they make a bf16
// that is 2^126 times too small. One packed product then corrects that, and applies the scale.
#pragma once

#include "hipkiln/nvidia/wave.h"

namespace hipkiln {

inline constexpr u32 kFp4Shortfall = 126;

// Whether that e8m0 byte's factor is finite, and every value but 0 comes out normal.
HIPKILN_INLINE bool can_fold(u32 scale) { return scale - 2 < 253 - kFp4Shortfall; }

// A pair of bf16, if it can be folded. `scale_in` gives any byte back.
HIPKILN_INLINE u32 fp4_factors(u32 scale) { return (scale + kFp4Shortfall) * (1 << 23 | 1 << 7); }
HIPKILN_INLINE u32 scale_in(u32 factors) { return (factors >> 23) - kFp4Shortfall; }

HIPKILN_INLINE Words<4> widen_scaled_fp4(u32 word, u32 factors) {
  constexpr u32 kLowHalves = 0x0F0F0F0F, kSignsAndMagnitudes = 0x81C081C0;
  Words<4> pairs;
  HIPKILN_UNROLL
  for (int i = 0; i < 4; ++i) {
    u32 two;  // The selector 8 fills a byte with the top bit of the first, which is 0.
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(two) : "r"(word & kLowHalves), "r"(word >> 4 & kLowHalves), "r"(0x8480 + i * 0x101));
    const u32 small = two * (1 << 12 | 1 << 6) & kSignsAndMagnitudes;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(pairs[i]) : "r"(small), "r"(factors));
  }
  return pairs;
}

}  // namespace hipkiln
