// Widens FP4 to bf16 together with its MX scale.
//
// An integer product moves the signs and the magnitudes of two values to where they make a bf16
// that is 2^126 times too small. One packed product then corrects that, and applies the scale.
#pragma once

#include "hipkiln/nvidia/wave.h"

namespace hipkiln {

inline constexpr u32 kFp4Shortfall = 126;

// Whether that e8m0 byte's factor is finite, and every value but 0 comes out normal.
HIPKILN_INLINE bool can_fold(u32 scale) { return 2 <= scale && scale + kFp4Shortfall < 255; }

// A pair of bf16, if it can be folded. `scale_in` gives any byte back.
HIPKILN_INLINE u32 fp4_factors(u32 scale) { return (scale + kFp4Shortfall) * (1 << 23 | 1 << 7); }
HIPKILN_INLINE u32 scale_in(u32 factors) { return (factors >> 23) - kFp4Shortfall; }

// The i-th pair has the i-th of the eight values, and the fourth after that.
HIPKILN_INLINE Words<4> widen_scaled_fp4(u32 word, u32 factors) {
  constexpr u32 kSignsAndMagnitudes = 0x81C081C0;
  Words<4> pairs;
  HIPKILN_UNROLL
  for (int i = 0; i < 4; ++i) {
    const u32 place = i % 2 * 4, two = (word >> i / 2 * 8) & (0x000F000F << place);
    const u32 small = two * ((1 << 12 | 1 << 6) >> place) & kSignsAndMagnitudes;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(pairs[i]) : "r"(small), "r"(factors));
  }
  return pairs;
}

// Eight 16-bit elements, in that same order.
HIPKILN_INLINE Words<4> in_folded_order(Words<4> pairs) {
  return {pick_bytes<0, 1, 4, 5>(pairs[0], pairs[2]), pick_bytes<2, 3, 6, 7>(pairs[0], pairs[2]),
          pick_bytes<0, 1, 4, 5>(pairs[1], pairs[3]), pick_bytes<2, 3, 6, 7>(pairs[1], pairs[3])};
}

}  // namespace hipkiln
