// Where the matrix unit takes fp16 denormals for zeros, most of P and dS would vanish.
// They are therefore scaled into range before they are rounded.
#pragma once

#include "hipkiln/attention_backward/tiles.h"

namespace hipkiln::attention::backward {

// Each own row has its own factor, which comes down if a value would overflow. On other arches and
// in bf16, it does nothing.
template <class Pair>
class Lift {
  using T = Tiles<Pair>;
  static constexpr bool kIsNeeded =
      kSame<typename T::Element, Fp16> && arch::kMatrixFlushesDenormals;
  static constexpr float kFirstFactor = 0x1p14f, kLargest = 0x1p15f;

 public:
  HIPKILN_INLINE Lift() {
    HIPKILN_UNROLL
    for (float& factor : factors_) factor = kFirstFactor;
  }

  HIPKILN_INLINE void apply(typename T::Scores& values, typename T::Output& sums) {
    HIPKILN_UNROLL
    for (int c = 0; kIsNeeded && c < T::kColumns; ++c) {
      const auto larger_size = [](float a, float b) { return larger(magnitude(a), magnitude(b)); };
      const float top = values.reduce(c, larger_size) * factors_[c];
      if (__builtin_expect(any_lane(top > kLargest), false)) {
        const float excess = T::Mma::across_groups(top, larger_size) * (1 / kLargest);
        const float step = excess > 1 ? fast_exp2(-2 - int(fast_log2(least(excess, 0x1p60f)))) : 1;
        factors_[c] *= step;
        sums.scale(c, step);
      }
      values.scale(c, factors_[c]);
    }
  }

  // The factor that undoes it.
  HIPKILN_INLINE float operator()(int column) const {
    return kIsNeeded ? fast_reciprocal(factors_[column]) : 1;
  }

 private:
  float factors_[T::kColumns];
};

}  // namespace hipkiln::attention::backward
