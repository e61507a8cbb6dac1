// From dot products to weights in Hopper's pipelines, with short cuts for the usual tile.
//
// - One instruction finds the largest of three integers, and floats that are not negative compare
//   as their bits do. That halves the cost of seeing that no score outgrows its limit.
// - Under a softcap, scores near zero need only a polynomial, which joins their exponent.
// - On one side of the diagonal ALiBi is a line, which joins the exponent too.
//
// Each way runs to the end by itself. Where they met earlier, ptxas would copy all the scores.
#pragma once

#include "hipkiln/attention/scores.h"
#include "hipkiln/attention/wgmma_products.h"

namespace hipkiln::attention {

template <class Config, class ScoreRule>
class QuickSoftmax : public Softmax<Config> {
  using T = Tiles<Config>;
  using Scores = typename T::Scores;
  using Base = Softmax<Config>;
  static constexpr bool kIsComputed = kSame<ScoreRule, ComputedScores<Config>>;

 public:
  // What the output so far must be multiplied by.
  struct Rescaling {
    Floats<T::kColumns> factors = {1, 1};
    bool is_needed = false;
  };

  HIPKILN_INLINE explicit QuickSoftmax(const ScoreRule& rule, Sums sums = Sums::kExact)
      : Base(rule.softmax_scale(), sums), rule_(rule) {}

  // Calls `halfway(rescaling)` before the exponentials. A first tile always needs a reference.
  template <bool IsFirst = false, class Halfway>
  HIPKILN_INLINE Weights<Config> weigh(Scores& scores, int first_key, Halfway halfway) {
    Rescaling rescaling;
    const auto finish = [&](auto... exponent) HIPKILN_INLINE_LAMBDA {
      halfway(rescaling);
      this->exponentiate(scores, exponent...);
      if constexpr (kDrops<Config>) rule_.drop(scores, first_key);
      return Weights<Config>(scores);
    };

    if constexpr (kIsComputed && !IsFirst && !kIsInvariant<Config>) {
      // Each branch is by a vote, so that ptxas still takes the rings' places for uniform.
      const float factor = rule_.lone_cap_factor(first_key);
      if (any_lane(factor > 0) && !any_lane(!is_tame(scores, factor))) {
        const TanhNearZero cap(factor, this->scale_log2());
        return finish(
            [&](float x, int, int, float offset) { return multiply_add(x, cap(x), offset); });
      }
      Line lines[T::kColumns];
      if (any_lane(rule_.has_lone_alibi(first_key)) &&
          !any_lane(!find_lines(lines, scores, first_key))) {
        return finish([&](float x, int column, int j, float offset) {
          const Line line = lines[column];
          const float term = multiply_add(line.slope, T::Mma::row(j, 0), line.start + offset);
          return multiply_add(x, this->scale_log2(), term);
        });
      }
    }
    rule_.apply(scores, first_key);
    if (IsFirst || kIsComputed || __builtin_expect(any_lane(may_outgrow(scores)), false)) {
      this->follow(scores, [&](int column, float factor) {
        rescaling.factors[column] = factor;
        rescaling.is_needed = true;
      });
    }
    return finish();
  }

 private:
  // ALiBi's part of the exponent, along the keys from the lane's first.
  struct Line {
    float start, slope;
  };

  // False if the diagonal crosses the lane's keys, or a score may outgrow its limit.
  HIPKILN_INLINE bool find_lines(Line (&lines)[T::kColumns], const Scores& scores,
                                 int first_key) const {
    constexpr int kLast = T::Mma::row(Scores::kLength - 1, 0);
    bool found = true;
    HIPKILN_UNROLL
    for (int c = 0; c < T::kColumns; ++c) {
      const auto alibi = rule_.alibi(c);
      const int distance = alibi.diagonal - first_key - T::Mma::row(0, T::Mma::group());
      const float slope = distance > 0 ? alibi.slope : -alibi.slope, start = -slope * distance;
      const float top = larger(extreme<int>(scores, c), 0) + start + larger(slope * kLast, 0);
      found &= (distance <= 0 || distance >= kLast) && top <= this->limit(c);
      lines[c] = {start * this->scale_log2(), slope * this->scale_log2()};
      found &= magnitude(lines[c].start) < 0x1p20f;  // Or its rounding might overflow a weight.
    }
    return found;
  }

  // As `int`, the largest score unless all are negative. As `u32`, the lowest unless none is.
  template <class Bits>
  HIPKILN_INLINE static float extreme(const Scores& scores, int column) {
    float even = scores.at(column, 0), odd = scores.at(column, 1);
    HIPKILN_UNROLL
    for (int j = 2; j < Scores::kLength; j += 2) {
      float& chain = j % 4 ? even : odd;
      chain = largest_as<Bits>(chain, scores.at(column, j), scores.at(column, j + 1));
    }
    return largest_as<Bits>(even, odd, odd);
  }

  HIPKILN_INLINE bool may_outgrow(const Scores& scores) const {
    bool may = false;
    HIPKILN_UNROLL
    for (int c = 0; c < T::kColumns; ++c) {
      may |= larger(extreme<int>(scores, c), 0) > this->limit(c);
    }
    return may;
  }

  // Whether all the scores suit the polynomial, and none outgrows its limit. The latter is tested
  // before the tanh, which only lowers a positive score.
  HIPKILN_INLINE bool is_tame(const Scores& scores, float factor) const {
    bool tame = true;
    HIPKILN_UNROLL
    for (int c = 0; c < T::kColumns; ++c) {
      const float top = larger(extreme<int>(scores, c), 0) * factor;
      const float size = larger(top, magnitude(extreme<u32>(scores, c)) * factor);
      tame &= size <= kNearZero && top <= this->limit(c);
    }
    return tame;
  }

  const ScoreRule& rule_;
};

}  // namespace hipkiln::attention
