// The tanh of a softcap. The hardware's own, where there is one, is too coarse for the LSE.
#pragma once

namespace hipkiln::attention {

inline constexpr float kNearZero = 0.5f;

// `gain * tanh(factor * x) / x`, by a minimax polynomial. It is good to 2^-20 of the result while
// `factor * x` is at most kNearZero in size.
class TanhNearZero {
 public:
  HIPKILN_INLINE constexpr TanhNearZero(float factor, float gain) {
    constexpr float kTerms[] = {1, -0.33328158f, 0.13205349f, -0.044750262f};
    float power = gain * factor;
    for (int i = 0; i < 4; ++i, power *= factor * factor) terms_[i] = kTerms[i] * power;
  }

  HIPKILN_INLINE float operator()(float x) const {
    const float square = x * x;
    const float high = multiply_add(square, terms_[3], terms_[2]);
    return multiply_add(square, multiply_add(square, high, terms_[1]), terms_[0]);
  }

 private:
  float terms_[4];
};

HIPKILN_INLINE float tanh_near_zero(float x) {
  constexpr TanhNearZero kSlope(1, 1);
  return x * kSlope(x);
}

// Near 0 the closed form cancels, and a large cap would multiply that error.
HIPKILN_INLINE float fast_tanh(float x) {
  const float closed = multiply_add(fast_reciprocal(fast_exp2(2 * kLog2E * x) + 1), -2, 1);
  return magnitude(x) <= kNearZero ? tanh_near_zero(x) : closed;
}

// Of one column of a tile. Scores mostly stay well under the cap, and need no transcendental.
HIPKILN_INLINE void take_tanh(auto& scores, int column) {
  const float largest =
      scores.reduce(column, [](float a, float b) { return larger(magnitude(a), magnitude(b)); });
  if (any_lane(largest > kNearZero)) {
    scores.transform(column, [](float x, int) { return fast_tanh(x); });
  } else {
    scores.transform(column, [](float x, int) { return tanh_near_zero(x); });
  }
}

}  // namespace hipkiln::attention
