// bf16 queries in fp16, for an FP8 cache on Hopper, which widens to fp16 four times as quickly.
//
// Each query is multiplied by the power of two that takes its largest element to the top of fp16's
// range. That is exact, but for elements under 2^-31 of the largest.
#pragma once

#include "hipkiln/attention/tiles.h"
#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln::attention {

template <class Config>
class Fp16Queries {
  using T = Tiles<Config>;

 public:
  // `operand(s)` is the s-th of the wave's operands, whose words take the two queries in turn.
  template <int Steps, class Operand>
  HIPKILN_INLINE static Fp16Queries fitted_to(Operand operand) {
    u32 pairs[T::kColumns] = {};
    HIPKILN_UNROLL
    for (int s = 0; s < Steps; ++s) {
      const Words<4> words = operand(s);
      HIPKILN_UNROLL
      for (int i = 0; i < 4; ++i) pairs[i % 2] = larger_magnitudes(Bf16{}, pairs[i % 2], words[i]);
    }
    Fp16Queries result;
    HIPKILN_UNROLL
    for (int c = 0; c < T::kColumns; ++c) {
      const float own = larger(magnitude(half(pairs[c], 0)), magnitude(half(pairs[c], 1)));
      const float top = T::Mma::across_groups(own, [](float a, float b) { return larger(a, b); });
      const u32 power = bit_cast<u32>(fminf(larger(top, 0x1p-100f), 0x1p127f)) & kExponent;
      result.units_[c] = bit_cast<float>(power) * 0x1p-14f;
    }
    return result;
  }

  HIPKILN_INLINE Words<4> converted(Words<4> words) const {
    return gather<4>(0, [&](int i) {
      const float factor = bit_cast<float>(2 * bit_cast<u32>(1.f) - bit_cast<u32>(units_[i % 2]));
      return pack(Fp16{}, half(words[i], 0) * factor, half(words[i], 1) * factor);
    });
  }

  // A query's true scores are those computed, times this.
  HIPKILN_INLINE float unit(int column) const { return units_[column]; }

 private:
  static constexpr u32 kExponent = 0x7F800000;

  HIPKILN_INLINE static float half(u32 pair, int i) { return to_float(Bf16{}, pair >> 16 * i); }

  float units_[T::kColumns];
};

}  // namespace hipkiln::attention
