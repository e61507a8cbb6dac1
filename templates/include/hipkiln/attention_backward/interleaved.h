// The interleaved pipeline, for CDNA. A wave has a SIMD and all its registers to itself, so each
// product hides the work that follows from the one before:
//
//   matrix unit:  S                | dP    | dV    | dK                 | dQ
//   other units:  add up dQ(t - 1) | P     | dS    | write dS, and the  | fetch the rows of t + 2
//                                                    rows of t + 1; barrier
//
// LDS has two buffers of everything, so that one barrier is enough. A key pass that is not fused
// lacks the last product, and a query pass also the third.
#pragma once

#include "hipkiln/attention_backward/fused_dq.h"
#include "hipkiln/attention_backward/gradients.h"
#include "hipkiln/attention_backward/notes.h"
#include "hipkiln/attention_backward/results.h"
#include "hipkiln/attention_backward/rows.h"
#include "hipkiln/tile/prefetch.h"
#include "hipkiln/tile/two_way.h"

namespace hipkiln::attention::backward {

template <class Pass>
class Interleaved {
  using AllArgs = hipkiln_backward_pass_args;
  using T = Tiles<First<Pass>>;
  using Element = typename T::Element;
  using Scores = ScoreTile<Pass>;
  using Dq = Either<Pass::kIsFused, FusedDq<Pass>, NoFusedDq>;

  template <class Pair, class Layout>
  struct Side {
    using Tile = TwoWayTile<typename T::Mma, Pass::kStep, Pair::kHeadDim, Layout::kRowPitch>;
    using Phases = PairPhases<Pair, Tile>;
    using Sums = typename Tiles<Pair>::Output;

    HIPKILN_INLINE Side(const AllArgs& all, const Work<Pass>& work, const Step& fetched)
        : walked(WalkedRows<Pass, Pair>(all, work, fetched), 0), own(all, work) {}

    HIPKILN_INLINE static void store(const Args& args, const Work<Pass>& work, const Sums& sums) {
      using ByColumns = typename Phases::ByColumns;
      store_gradients<Pair, ByColumns>(args, work, ByColumns::reorder(sums));
    }

    Prefetcher<Tile, Element, WalkedRows<Pass, Pair>, T::kThreads> walked;
    OwnRows<Pass, Pair, Layout::kHeldSlices> own;
    Phases phases;
  };
  using FirstSide = Side<First<Pass>, typename Pass::FirstLayout>;
  using SecondSide = Side<Second<Pass>, typename Pass::SecondLayout>;
  using Factors = typename FirstSide::Phases::Factors;

  struct Buffers {
    typename FirstSide::Tile first;
    typename SecondSide::Tile second;
    [[no_unique_address]] typename Dq::Tile gradients;
  };
  struct Lds {
    Buffers buffers[2];
  };
  static_assert(sizeof(Lds) == Pass::kLdsBytes);

 public:
  HIPKILN_INLINE static void run(const AllArgs& all) {
    Lds& lds = allocate_lds<Lds>();
    const Work<Pass> work(all.args);
    if (work.own.size() <= 0) return;
    typename FirstSide::Sums first_sums = {};
    typename SecondSide::Sums second_sums = {};
    Step fetched = work.first_step;  // As a member, it would keep the others out of registers.
    if (work.steps > 0) Interleaved(all, work, fetched).walk(lds, first_sums, second_sums);
    FirstSide::store(reread(all.args), work, first_sums);
    if constexpr (Pass::kOwnsKeys) SecondSide::store(reread(all.args), work, second_sums);
  }

 private:
  HIPKILN_INLINE Interleaved(const AllArgs& all, const Work<Pass>& work, Step& fetched)
      : work_(work),
        fetched_(fetched),
        first_(all, work, fetched_),
        second_(all, work, fetched_),
        dq_(all, work),
        rule_(all.args, work),
        notes_(all.args, work) {}

  HIPKILN_INLINE void walk(Lds& lds, auto& first_sums, auto& second_sums) {
    Step step = fetched_;
    notes_.load(step);
    first_.walked.fetch(), second_.walked.fetch();
    first_.walked.store(lds.buffers[0].first), second_.walked.store(lds.buffers[0].second);
    fetched_ = work_.after(fetched_);
    first_.walked.fetch(), second_.walked.fetch();
    __syncthreads();
    first_.phases.start_dot_products(lds.buffers[0].first);

    _Pragma("unroll 1")
    for (int n = 0; n < work_.steps; ++n) {
      const Step next = fetched_;
      take_step(step, next, lds.buffers[n % 2], lds.buffers[1 - n % 2], first_sums, second_sums);
      step = next;
    }
    HIPKILN_UNROLL
    for (int i = 0; i < Dq::kAdditions; ++i) dq_.add(i);
  }

  HIPKILN_INLINE void take_step(Step step, Step next, Buffers& now, Buffers& later,
                                auto& first_sums, auto& second_sums) {
#define HIPKILN_TASK(...) [&](auto... i) HIPKILN_INLINE_LAMBDA { __VA_ARGS__; }
    Factors weights, gradients;
    Scores p = first_.phases.dot_products(
        now.first, first_.own, tasks<Dq::kAdditions>(HIPKILN_TASK(dq_.add(i...))),
        HIPKILN_TASK(second_.phases.start_dot_products(now.second)));
    rule_.hide(p, step);

    const auto start_first_sums = HIPKILN_TASK(first_.phases.start_sums(now.first));
    Scores dp = second_.phases.dot_products(
        now.second, second_.own, tasks<kElementTasks>(HIPKILN_TASK(weigh(i..., p, weights, step))),
        HIPKILN_TASK(Pass::kOwnsKeys ? second_.phases.start_sums(now.second) : start_first_sums()));

    const auto differentiating = tasks<kElementTasks>(HIPKILN_TASK(differentiate(i..., p, dp, gradients)));
    if constexpr (Pass::kOwnsKeys) {
      second_.phases.add_to(second_sums, now.second, weights, differentiating, start_first_sums);
    } else {
      repeat<kElementTasks>(differentiating.run);
    }

    constexpr int kWrites = Dq::kShares + 2, kEarlyFetches = Pass::kIsFused ? 0 : kFetchTasks;
    const auto writing = tasks<kWrites + kEarlyFetches>([&](int i) HIPKILN_INLINE_LAMBDA {
      if (i == 0) first_.walked.store(later.first);
      if (i == 1) second_.walked.store(later.second);
      if (2 <= i && i < kWrites) dq_.share(now.gradients, i - 2, gradients);
      if (i >= kWrites) fetch(i - kWrites, next);
    });
    const auto start_next_step = HIPKILN_TASK(first_.phases.start_dot_products(later.first));
    first_.phases.template add_to<true>(first_sums, now.first, gradients, writing, HIPKILN_TASK({
      __syncthreads();
      if constexpr (Pass::kIsFused) dq_.start(now.gradients);
      if constexpr (!Pass::kIsFused) start_next_step();
    }));

    if constexpr (Pass::kIsFused) {
      const auto fetching = tasks<kFetchTasks + 1>([&](int i) HIPKILN_INLINE_LAMBDA {
        i < kFetchTasks ? fetch(i, next) : dq_.aim(step);
      });
      dq_.multiply(now.gradients, fetching, start_next_step);
    }
#undef HIPKILN_TASK
  }

  static constexpr int kFetchTasks = 4;

  HIPKILN_INLINE void fetch(int task, Step next) {
    if (task == 0) notes_.load(next);
    if (task == 1) fetched_ = work_.after(next);
    if (task == 2) first_.walked.fetch();
    if (task == 3) second_.walked.fetch();
  }

  // Two neighbouring scores take a task each, and then one that rounds them into a word.
  static constexpr int kElementTasks = 3 * Scores::kColumns * Scores::kLength / 2;

  HIPKILN_INLINE static void run_element_task(int task, Scores& values, Factors& rounded,
                                              auto compute, auto finish) {
    constexpr int kWords = FirstSide::Phases::Depth::kWords;
    const int pair = task / 3, c = pair / 2 % Scores::kColumns;
    const int word = pair / 2 / Scores::kColumns * 2 + pair % 2, j = 2 * word + task % 3;
    if (task % 3 < 2) {
      values.block[j / 4][c][j % 4] = opaque(compute(values.at(c, j), c, j));
    } else {
      const auto at = [&](int i) { return finish(values.at(c, 2 * word + i)); };
      rounded[word / kWords][c][word % kWords] = opaque(pack_finite(Element{}, at(0), at(1)));
    }
  }

  HIPKILN_INLINE void weigh(int task, Scores& p, Factors& weights, Step step) const {
    if (!Pass::kOwnsKeys && task % 3 == 2) return;
    const auto weight = [&](float score, int c, int j) HIPKILN_INLINE_LAMBDA {
      return rule_.marked(fast_exp2(rule_.exponent(score, notes_, c, j)), step, notes_, c, j);
    };
    run_element_task(task, p, weights, weight, [&](float each) { return rule_.finished(each); });
  }

  HIPKILN_INLINE void differentiate(int task, const Scores& p, Scores& dp, Factors& rounded) const {
    const auto gradient = [&](float d, int c, int j) HIPKILN_INLINE_LAMBDA {
      return rule_.gradient(p.at(c, j), d, notes_, c, j);
    };
    run_element_task(task, dp, rounded, gradient, [](float each) { return each; });
  }

  const Work<Pass>& work_;
  Step& fetched_;
  FirstSide first_;
  SecondSide second_;
  Dq dq_;
  PlainGradients<Pass> rule_;
  Notes<Pass> notes_;
};

template <class Pass>
HIPKILN_INLINE void interleaved(const hipkiln_backward_pass_args& all) {
  Interleaved<Pass>::run(all);
}

}  // namespace hipkiln::attention::backward
