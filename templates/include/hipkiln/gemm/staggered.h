// The K loop of the staggered pipeline. Two groups of waves run it one barrier apart, so that on
// each SIMD one wave multiplies from registers while the other moves data. A step takes the upper
// half of a's rows, and then the lower:
//
//   group 0:  | read b and upper, | multiply upper    | read lower,      | multiply lower   |
//             | fill lower        |                   | fill b and upper |                  |
//   group 1:  | multiply lower    | read b and upper, | multiply upper   | read lower,      |
//             |                   | fill lower        |                  | fill b and upper |
//
// Both groups have read a part two barriers after the first began, and it is refilled at once.
// Copies then have a whole step to land, in the second of two stages. Loads that pass through
// registers spend that step there, and need only one stage.
#pragma once

#include "hipkiln/gemm/feed.h"
#include "hipkiln/gemm/halves.h"
#include "hipkiln/tile/feeds.h"
#include "hipkiln/tile/stagger.h"

namespace hipkiln::gemm {

template <class Config>
struct StaggeredLoop {
  using A = OperandFeed<Config, typename Config::A, 2, Config::kGrouped>;
  using B = OperandFeed<Config, typename Config::B, 1>;
  using Groups = Stagger<Config::kThreads / arch::kWaveSize>;
  static constexpr int kCopies = A::kCopies + B::kCopies;
  static constexpr bool kHasCopies = kCopies > 0;
  static constexpr int kStages = kHasCopies ? 2 : 1;

  template <class Scales>
  HIPKILN_INLINE static void run(A a, B b, int steps, Stage<Config>* stages, Scales& scales,
                                 HalvedProducts<Config, Scales>& products) {
    const auto stage = [&](u32 step) -> Stage<Config>& { return stages[step % kStages]; };
    const auto fill_first = [&](int step) HIPKILN_INLINE_LAMBDA {
      b.fill(stage(step).b, step);
      a.fill(stage(step).a, step, kUpper);
    };
    const auto fill_second = [&](int step) HIPKILN_INLINE_LAMBDA {
      a.fill(stage(step).a, step, kLower);
    };
    const auto multiply = [&](Half half) HIPKILN_INLINE_LAMBDA {
      end_transfers<kCopies, kHasCopies>();
      Groups::begin_products();
      products.multiply(half);
      Groups::end_products();
    };

    fill_first(0);
    if constexpr (kStages == 2) {
      fill_second(0);
      fill_first(1);
    }
    scales.publish(0);
    end_transfers<kCopies, kHasCopies>();

    Groups::part();
    _Pragma("unroll 1")
    for (int step = 0; step < steps; ++step) {
      products.read_b(stage(step));
      products.read_a(stage(step), kUpper);
      fill_second(step + kStages - 1);
      products.read_scales(scales);
      multiply(kUpper);

      products.read_a(stage(step), kLower);
      scales.publish(step + 1);  // First, or its wait for scales would wait for these copies too.
      fill_first(step + kStages);
      multiply(kLower);
    }
    products.add_last_terms();
    Groups::rejoin();
    end_transfers<0, kHasCopies>();
  }
};

}  // namespace hipkiln::gemm
