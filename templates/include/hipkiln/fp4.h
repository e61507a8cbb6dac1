// The magnitudes of FP4 (e2m1) as 16-bit elements: 0, 0.5, 1, 1.5, 2, 3, 4 and 6. The three bits
// below the sign index these bytes, so that one permutation of bytes looks up four values.
#pragma once

#include "hipkiln/prelude.h"

namespace hipkiln {

template <class Element>
inline constexpr u64 kFp4HighBytes =
    kSame<Element, Fp16> ? 0x46444240'3E3C3800 : 0x40404040'3F3F3F00;
template <class Element>
inline constexpr u64 kFp4LowBytes = kSame<Element, Fp16> ? 0 : 0xC0804000'C0800000;

inline constexpr u32 kByteSigns = 0x80808080;

}  // namespace hipkiln
