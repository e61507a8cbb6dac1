// Attention's two matrix products, for a warpgroup that has 64 queries.
#pragma once

#include "hipkiln/attention/softmax.h"
#include "hipkiln/attention/wgmma_queries.h"
#include "hipkiln/nvidia/conversions.h"

namespace hipkiln::attention {

// A tile's weights, rounded, as the operands of the second product.
template <class Config>
struct Weights {
  using Element = typename Tiles<Config>::Element;
  static constexpr int kSteps = Config::kTileKv / kWgmmaDepth<Element>;

  Words<4> step[kSteps];

  Weights() = default;
  HIPKILN_INLINE explicit Weights(const typename Tiles<Config>::Scores& scores) {
    HIPKILN_UNROLL
    for (int s = 0; s < kSteps; ++s) step[s] = as_wgmma_operand<Element>(scores, s);
  }
};

template <class Config>
struct WgmmaProducts {
  using T = Tiles<Config>;
  using Element = typename T::Element;
  using Scores = typename T::Scores;
  using Output = typename T::Output;
  static constexpr bool kFp8 = kSame<Element, Fp8>;
  static constexpr int kValueSteps = Weights<Config>::kSteps;

  using QueryTile = SwizzledTile<Config::kTileQ, Config::kHeadDim, Element>;
  using KeyTile = SwizzledTile<Config::kTileKv, Config::kHeadDim, Element>;
  using ValueTile = Either<kFp8, TransposedFp8Tile<Config::kHeadDimV>,
                           SwizzledTile<Config::kTileKv, Config::kHeadDimV, Element>>;

  using Queries = WgmmaQueries<Config, QueryTile>;

  // In 16 bits, for the columns of V from `first_dim`. Unless it `adds`, the output starts anew.
  HIPKILN_INLINE static void start_output(Output& output, const Weights<Config>& weights,
                                          const auto& values, bool adds, int first_dim = 0) {
    // An instruction must fit the registers that a thread is launched with.
    constexpr int kParts = Config::kWarpgroups > 3 && T::kWaveDimV > 192 ? 2 : 1;
    using Part = Floats<2>[Output::kRowBlocks / kParts][T::kColumns];
    start_multiplies<kValueSteps * kParts>(output, [&](int i) {
      const int s = i / kParts, part = i % kParts;
      wgmma<Element, true>(((Part*)output.block)[part], weights.step[s],
                           values.rows(s, first_dim + part * 128), s > 0 || adds);
    });
  }

  // In FP8, wgmma keeps only 14 bits of a sum. So that the error does not grow with the length, it
  // sums one tile alone, for a slice of V's columns, and that is added to the output in fp32.
  template <int First>
  struct Slice {
    static constexpr int kWidth = Config::kValueSlice, kLength = kWidth / T::Mma::kGroups;
    static constexpr bool kIsLast = First + kWidth == Config::kHeadDimV;

    // After the last slice come the sums of the weights.
    Accumulators<typename T::Mma, kWidth + (kIsLast ? 8 : 0), T::kWaveRows> sums;

    HIPKILN_INLINE Slice(const Weights<Config>& weights, const ValueTile& values) {
      start_multiplies<kValueSteps>(sums, [&](int s) {
        wgmma<Element, false>(sums.block, weights.step[s], values.columns(s, First), s > 0);
      });
    }

    // `join(output, own, column)` gives each new output.
    template <int Pending = 0, class Join>
    HIPKILN_INLINE void add_to(Output& output, Join join) {
      wait_for_multiplies<Pending>(sums);
      HIPKILN_UNROLL
      for (int c = 0; c < T::kColumns; ++c) {
        output.transform(c, [&](float sum, int j) {
          const int own = j - First / T::Mma::kGroups;
          if (own < 0 || own >= kLength) return sum;
          return join(sum, sums.at(c, ValueTile::accumulator(own)), c);
        });
      }
    }

    HIPKILN_INLINE float weight_sum(int column) const { return sums.at(column, kLength); }
  };

  // A tile's whole output in FP8, from the slice that has started. Each is added while the next one
  // runs. The output so far takes the factors.
  template <int First>
  HIPKILN_INLINE static void add_output(Slice<First>& slice, Output& output,
                                        const Floats<T::kColumns>& factors,
                                        const Weights<Config>& weights, const ValueTile& values,
                                        Softmax<Config>& softmax) {
    const auto join = [&](float sum, float own, int c) {
      return multiply_add(sum, factors[c], own);
    };
    if constexpr (Slice<First>::kIsLast) {
      slice.add_to(output, join);
      for (int c = 0; c < T::kColumns; ++c) softmax.count_rounded(c, slice.weight_sum(c));
    } else {
      Slice<First + Config::kValueSlice> next(weights, values);
      slice.template add_to<1>(output, join);
      add_output(next, output, factors, weights, values, softmax);
    }
  }

  // A tile's output, which runs while the next tile's softmax begins. `finish` waits for it, and
  // takes the factors by which that softmax is about to rescale the output.
  class RunningOutput {
   public:
    HIPKILN_INLINE RunningOutput(Output& output, const Weights<Config>& weights,
                                 const ValueTile& values, bool adds) requires (!kFp8) {
      start_output(output, weights, values, adds);
    }

    HIPKILN_INLINE RunningOutput(Output&, const Weights<Config>& weights, const ValueTile& values,
                                 bool) requires kFp8 : slice_(weights, values) {}

    HIPKILN_INLINE void finish(Output& output, Softmax<Config>& softmax,
                               const Floats<T::kColumns>& factors = {1, 1}) {
      if constexpr (kFp8) {
        slice_.add_to(output, [](float sum, float own, int) { return sum + own; });
        for (int c = 0; c < T::kColumns; ++c) {
          softmax.count_rounded(c, slice_.weight_sum(c) * factors[c]);
        }
      } else {
        wait_for_multiplies<0>(output);
      }
    }

   private:
    struct Nothing {};
    Either<kFp8, Slice<0>, Nothing> slice_;
  };
};

}  // namespace hipkiln::attention
