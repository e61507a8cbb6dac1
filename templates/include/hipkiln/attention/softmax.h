// The online softmax of a wave's queries.
#pragma once

#include "hipkiln/attention/partial.h"
#include "hipkiln/attention/tiles.h"

namespace hipkiln::attention {

// FP8 divides by the sum of the rounded weights, so only its LSE needs that of the exact ones.
enum class Sums { kExact, kRounded };

// Calls `run` with the least that the call needs. Each choice is compiled into a loop of its own.
template <class Config, class Run>
HIPKILN_INLINE void with_sums(const Args& args, Run run) {
  if constexpr (kSame<typename Config::Query, Fp8> && !kIsInvariant<Config>) {
    if (!args.lse.data) return run(Sums::kRounded);
  }
  run(Sums::kExact);
}

// Scales one column of the output, in a pipeline whose waves may have a SIMD to themselves.
template <class Config, class Output>
HIPKILN_INLINE void rescale(Output& output, int column, float factor) {
  HIPKILN_UNROLL
  for (int b = 0; b < Output::kRowBlocks; ++b) {
    // Or clang 19 moves the whole output to the lower registers on every step, just in case.
    if constexpr (Config::kHasAllRegisters) keep_in_accumulators(output.block[b][column]);
    output.block[b][column] *= factor;
    if constexpr (Config::kHasAllRegisters) keep_in_accumulators(output.block[b][column]);
  }
}

// Weights are taken against a reference score that follows the maximum lazily: it moves, and the
// output is rescaled, only once a wave vote finds a score well above it. On real data that is rare
// after the first tile, and the other tiles need no lane exchange at all.
//
// In an invariant instance the vote only saves time: each row's own scores decide for that row.
template <class Config>
class Softmax {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  using Scores = typename T::Scores;
  static constexpr bool kFp8 = kSame<typename T::Element, Fp8>;

  // A weight is at most 2^(kSlack + kGain). FP8 has little range to spare: its weights are moved
  // up to the last power of two that both encodings hold, and the slack is what lies above that.
  // Where the matrix unit takes fp16 denormals for zeros, weights are moved up until only those
  // are denormal that would have rounded to zero. In place of bf16, fp16 needs all its range too.
  static constexpr bool kLifted = kSame<typename T::Element, Fp16> && arch::kMatrixFlushesDenormals;
  static constexpr float kSlack = kFp8 ? (arch::kFp8IsFnuz ? 0.875f : 1.75f) : kLifted ? 4 : 8;
  static constexpr bool kReplacesBf16 = !kSame<typename T::Element, typename Config::Query>;
  static constexpr int kGain = kFp8 || kReplacesBf16 ? 7 : kLifted ? 11 : 0;
  static constexpr float kLoss = 1.0f / (1 << kGain);

  // `score * scale - reference * scale`, fused, is off by the rounding of the second product. Past
  // this size of it that matters, and at last overflows, so the wave subtracts first.
  static constexpr float kLargestFused = 1024;

 public:
  HIPKILN_INLINE explicit Softmax(float scale, Sums sums = Sums::kExact) : sums_(sums) {
    HIPKILN_UNROLL
    for (Row& row : rows_) row.scale = scale, row.scale_log2 = scale * kLog2E;
  }

  // Multiplies one query's scale by a factor, before any scores. It stays positive and finite.
  HIPKILN_INLINE void scale_scores(int column, float factor) {
    Row& row = rows_[column];
    row.scale = least(larger(row.scale * factor, 0x1p-100f), 0x1p126f);
    row.scale_log2 = row.scale * kLog2E;
  }

  // Turns scores into weights, and rescales `output` to match.
  HIPKILN_INLINE void update(Scores& scores, typename T::Output& output) {
    follow(scores, [&](int column, float factor) { output.scale(column, factor); });
    exponentiate(scores);
  }

  // The first half of `update`. If the reference moves, it calls `rescale(column, factor)` for each
  // column: the output so far needs that factor before these scores' values are added to it.
  template <class Rescale>
  HIPKILN_INLINE void follow(Scores& scores, Rescale rescale) {
    float top[T::kColumns];
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      top[column] = scores.reduce(column, [](float a, float b) { return larger(a, b); });
    }
    follow(scores, top, rescale);
  }

  // The same, given the lane's largest score in each column.
  template <class Rescale>
  HIPKILN_INLINE void follow(Scores& scores, const float (&top)[T::kColumns], Rescale rescale) {
    bool outgrown = false;
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      outgrown |= top[column] > rows_[column].limit;
    }
    if (__builtin_expect(any_lane(outgrown), false)) move_reference(top, scores, rescale);
  }

  // The second half, which has no branch.
  HIPKILN_INLINE void exponentiate(Scores& scores) {
    exponentiate(scores, [&](float score, int column, int, float offset) {
      return multiply_add(score, scale_log2(column), offset);
    });
  }

  // The same for unfinished scores. `exponent(score, column, j, offset)` finishes one, multiplies
  // it by `scale_log2()`, and adds the offset.
  template <class Exponent>
  HIPKILN_INLINE void exponentiate(Scores& scores, Exponent exponent) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      Row& row = rows_[column];
      scores.transform(column, [&](float score, int j) {
        return fast_exp2(exponent(score, column, j, row.offset));
      });
      count(column, scores.reduce(column, [](float a, float b) { return a + b; }));
    }
  }

  // The second half a few scores at a time, for pipelines that spread it out.
  template <int N>
  HIPKILN_INLINE Floats<N> exponents(int column, Floats<N> scores) const {
    return multiply_add(scores, scale_log2(column), rows_[column].offset);
  }
  HIPKILN_INLINE void count(int column, float weights) {
    if (sums_ == Sums::kExact) rows_[column].sum += weights;
  }
  HIPKILN_INLINE void hold_sum(int column) const {
    if (sums_ == Sums::kExact) hold(rows_[column].sum);
  }

  // FP8 weights are up to 6% off. Dividing by their own sum keeps the output a true average of the
  // values. One more matrix instruction, with ones for V, takes that sum.
  template <int N, int Count>
  HIPKILN_INLINE void count_rounded(const Words<N> (&weights)[Count][T::kColumns]) {
    if constexpr (kFp8) {
      const u32 four_ones = opaque(arch::kFp8IsFnuz ? 0x40404040 : 0x38383838);
      const auto ones = gather<N>(0, [&](int) { return four_ones; });
      HIPKILN_UNROLL
      for (int s = 0; s < Count; ++s) Mma::accumulate(rounded_sums_.block[0], ones, weights[s]);
    }
  }

  // For a pipeline that takes that sum itself.
  HIPKILN_INLINE void count_rounded(int column, float sum) {
    rounded_sums_.block[0][column][0] += sum;
  }

  struct Result {
    Total total;
    float output_factor;  // Makes the output the sum of exp(score - total.maximum) * value.
  };

  HIPKILN_INLINE Result result(int column) const {
    const float sum = Mma::across_groups(rows_[column].sum, [](float a, float b) { return a + b; });
    const Total total = {rows_[column].reference * rows_[column].scale, sum * kLoss};
    if constexpr (kFp8) {
      const float rounded_sum = rounded_sums_.at(column, 0);
      if (sums_ == Sums::kRounded) return {{total.maximum, rounded_sum * kLoss}, kLoss};
      return {total, rounded_sum == 0 ? 0 : total.sum * fast_reciprocal(rounded_sum)};
    }
    return {total, kLoss};
  }

 protected:
  HIPKILN_INLINE float scale_log2(int column = 0) const { return rows_[column].scale_log2; }
  HIPKILN_INLINE float limit(int column) const { return rows_[column].limit; }

 private:
  struct Row {
    float scale, scale_log2;
    float reference = -kInfinity;  // The same in all lanes of the query; -inf until it sees a key.
    float limit = -kInfinity;      // The largest score that needs no new reference.
    float offset = 0;              // Added to a scaled score, this gives its weight's exponent.
    float sum = 0;                 // Of this lane's weights.
  };

  HIPKILN_INLINE static bool is_large(const Row& row, float reference) {
    return magnitude(reference * row.scale_log2) > kLargestFused;
  }

  template <class Rescale>
  HIPKILN_INLINE void move_reference(const float (&top)[T::kColumns], Scores& scores,
                                     Rescale rescale) {
    float finite[T::kColumns];
    bool large = false;
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      Row& row = rows_[column];
      float maximum = Mma::across_groups(larger(top[column], row.reference),
                                         [](float a, float b) { return larger(a, b); });
      if constexpr (kIsInvariant<Config>) maximum = maximum > row.limit ? maximum : row.reference;
      finite[column] = maximum == -kInfinity ? 0 : maximum;
      large |= is_large(row, finite[column]);

      const float factor = fast_exp2((row.reference - finite[column]) * row.scale_log2);
      rescale(column, factor);
      if constexpr (kFp8) rounded_sums_.scale(column, factor);
      row.sum *= factor;
      row.reference = maximum;
    }

    const bool any_large = !kIsInvariant<Config> && any_lane(large);
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      Row& row = rows_[column];
      const bool subtract_first = kIsInvariant<Config> ? is_large(row, finite[column]) : any_large;
      const float subtracted = subtract_first ? finite[column] : 0;
      scores.transform(column, [&](float score, int) { return score - subtracted; });
      row.offset = kGain - (finite[column] - subtracted) * row.scale_log2;
      const float limit = row.reference + kSlack * fast_reciprocal(opaque(row.scale_log2));
      row.limit = opaque(subtract_first ? -kInfinity : limit);  // Then every tile comes here.
    }
  }

  Sums sums_;
  Row rows_[T::kColumns];
  Accumulators<Mma, Mma::kLines, T::kWaveRows> rounded_sums_ = {};
};

}  // namespace hipkiln::attention
