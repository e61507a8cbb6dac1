// Widens MX weights to 16 bits together with their scale: the atoms of amd/folding.h.
//
// Integer arithmetic moves the signs and the magnitudes of two FP4 values to where they make 16-bit
// floats that are too small by a power of two. One packed product then corrects that, and applies
// the scale. A `factor` is the pair of floats that does so, and `scale_in` gives any e8m0 byte back.
//
// `pair` takes a whole block of weights. Of its i-th eight, it widens the two that `group` numbers.
#pragma once

#include "hipkiln/nvidia/wave.h"
#include "hipkiln/tile/words.h"

namespace hipkiln {

// A selector of 8 or more fills its byte with the top bit of the one that it names.
HIPKILN_INLINE u32 permute_bytes(u32 first, u32 second, u32 selectors) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(first), "r"(second), "r"(selectors));
  return bytes;
}

// For weights that are 2^Shortfall times too small.
template <u32 Shortfall>
struct Bf16Factors {
  HIPKILN_INLINE static u32 factor(u32 scale) { return (scale + Shortfall) * (1 << 23 | 1 << 7); }
  HIPKILN_INLINE static u32 scale_in(u32 factor) { return (factor >> 23) - Shortfall; }

  HIPKILN_INLINE static u32 times(u32 weights, u32 factor) {
    u32 products;
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(products) : "r"(weights), "r"(factor));
    return products;
  }
};

template <class Wide, class Narrow>
struct Folding;

template <>
struct Folding<Bf16, Fp4> : Bf16Factors<126> {
  // All the weights of a word.
  HIPKILN_INLINE static Words<4> widen(u32 word, u32 factor) {
    const u32 low = word & 0x0F0F0F0F, high = word & 0xF0F0F0F0;
    return gather<4>(0, [&](int i) {
      return scaled(permute_bytes(low, high, 0xC480 + i * 0x1101), factor);
    });
  }

  HIPKILN_INLINE static u32 pair(Words<4> block, int i, u32 group, u32 factor) {
    return scaled(permute_bytes(block[i], 0, 0x8000 + group * 0x1111) & 0x2070000F, factor);
  }

 private:
  // One value is in bits 0 to 3, and the other's magnitude in bits 20 to 22. The latter's sign is
  // in bit 29, or in bit 23 and all from 24 on. The other bits are 0.
  HIPKILN_INLINE static u32 scaled(u32 spread, u32 factor) {
    constexpr u32 kSignsAndMagnitudes = 0x81C081C0;
    return times(spread * (1 << 12 | 1 << 6 | 1 << 2) & kSignsAndMagnitudes, factor);
  }
};

// FP8 takes the conversion instruction, which keeps a NaN.
template <>
struct Folding<Bf16, Fp8> : Bf16Factors<0> {
  HIPKILN_INLINE static u32 pair(Words<8> block, int i, u32 group, u32 factor) {
    const u32 two = permute_bytes(block[2 * i], block[2 * i + 1], 0x10 + group * 0x22);
    return times(widen_fp8(Bf16{}, two)[0], factor);
  }
};

template <>
struct Folding<Fp16, Fp4> {
  HIPKILN_INLINE static u32 factor(u32 scale) { return u8(scale - kBias) * (1u << 26 | 1 << 10); }
  HIPKILN_INLINE static u32 scale_in(u32 factor) { return u8((factor >> 10) + kBias); }

  HIPKILN_INLINE static u32 pair(Words<4> block, int i, u32 group, u32 factor) {
    const u32 spread = permute_bytes(block[i], 0, 0x4440 + group) * (1 << 21 | 1 << 9);
    const u32 small = (spread & 0x0E000E00) | (spread << 3 & 0x80008000);
    u32 products;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(products) : "r"(small), "r"(factor));
    return products;
  }

 private:
  static constexpr u32 kShortfall = 14, kBias = 127 - 15 - kShortfall;
};

}  // namespace hipkiln
