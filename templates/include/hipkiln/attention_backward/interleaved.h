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
    repeat<kLead>([&](int n) { first_.phases.start_dot_products(lds.buffers[0].first, n); });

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
#define HIPKILN_TASK(...) [&](int i) HIPKILN_INLINE_LAMBDA { __VA_ARGS__; }
    const auto start_dp = HIPKILN_TASK(second_.phases.start_dot_products(now.second, i));
    const auto start_dv = HIPKILN_TASK(second_.phases.start_sums(now.second, i));
    const auto start_dk = HIPKILN_TASK(first_.phases.start_sums(now.first, i));
    const auto start_next = HIPKILN_TASK(first_.phases.start_dot_products(later.first, i));
    Scores p = {}, dp = start_of_dp();
    Factors weights, gradients;

    const auto adding = tasks<Dq::kAdditions>(HIPKILN_TASK(dq_.add(i)));
    first_.phases.add_dot_products(p, now.first, first_.own, adding, start_dp);
    rule_.hide(p, step, notes_);

    const auto weighing = tasks<5 * kPairs>(HIPKILN_TASK(weigh(i, p, weights, step)));
    second_.phases.add_dot_products(dp, now.second, second_.own, weighing,
                                    HIPKILN_TASK(Pass::kOwnsKeys ? start_dv(i) : start_dk(i)));

    const auto differentiating =
        tasks<3 * kPairs>(HIPKILN_TASK(differentiate(i, p, dp, gradients)));
    if constexpr (Pass::kOwnsKeys) {
      second_.phases.add_to(second_sums, now.second, weights, differentiating, start_dk);
    } else {
      repeat<differentiating.kCount>(differentiating.run);
    }

    const auto writing = tasks<Dq::kShares + 3 + 2 * !Pass::kIsFused>(HIPKILN_TASK({
      if (i == 0) first_.walked.store(later.first);
      if (i == 1) second_.walked.store(later.second);
      if (i == 2) notes_.load(next);
      if (i > 2) Pass::kIsFused ? dq_.share(now.gradients, i - 3, gradients) : fetch(i - 3);
    }));
    fetched_ = work_.after(next);
    first_.phases.template add_to<true>(first_sums, now.first, gradients, writing, HIPKILN_TASK({
      if (i == 0) __syncthreads();
      if constexpr (Pass::kIsFused) dq_.start(now.gradients, i);
      if constexpr (!Pass::kIsFused) start_next(i);
    }));

    if constexpr (Pass::kIsFused) {
      dq_.multiply(now.gradients, tasks<2>(HIPKILN_TASK(fetch(i))), start_next);
      dq_.aim(step);
    }
#undef HIPKILN_TASK
  }

  HIPKILN_INLINE void fetch(int pair) { pair ? second_.walked.fetch() : first_.walked.fetch(); }

  // Without dropout, the product can add the shift.
  HIPKILN_INLINE Scores start_of_dp() const {
    Scores dp = {};
    HIPKILN_UNROLL
    for (int c = 0; !Pass::kDrops && c < Scores::kColumns; ++c) {
      dp.transform(c, [&](float, int j) { return notes_.at(kShift, c, j); });
    }
    return dp;
  }

  // Two neighbouring scores, which are rounded into one word. They come block by block, as the
  // matrix instructions finish them.
  static constexpr int kPairs = Scores::kColumns * Scores::kLength / 2;
  struct ScorePair {
    int column, word;

    HIPKILN_INLINE explicit ScorePair(int n)
        : column(n / 2 % Scores::kColumns), word(n / 2 / Scores::kColumns * 2 + n % 2) {}

    // `opaque` keeps clang from packing the two, which could not run beside a matrix instruction.
    HIPKILN_INLINE void change(Scores& values, int which, auto compute) const {
      const int j = 2 * word + which;
      values.block[j / 4][column][j % 4] = opaque(compute(values.at(column, j), column, j));
    }

    HIPKILN_INLINE void round(const Scores& values, Factors& rounded, auto finish) const {
      constexpr int kWords = FirstSide::Phases::Depth::kWords;
      const auto at = [&](int which) { return finish(values.at(column, 2 * word + which)); };
      rounded[word / kWords][column][word % kWords] = opaque(pack_finite(Element{}, at(0), at(1)));
    }
  };

  // A pair's tasks are two exponents, two exponentials and a rounding.
  HIPKILN_INLINE void weigh(int task, Scores& p, Factors& weights, Step step) const {
    const ScorePair pair(task / 5);
    if (task % 5 == 4) {
      if (Pass::kOwnsKeys) pair.round(p, weights, [&](float w) { return rule_.finished(w); });
    } else {
      pair.change(p, task % 5 / 2, [&](float x, int c, int j) HIPKILN_INLINE_LAMBDA {
        if (task % 5 % 2 == 0) return rule_.exponent(x, notes_, c, j);
        return rule_.marked(fast_exp2(x), step, notes_, c, j);
      });
    }
  }

  HIPKILN_INLINE void differentiate(int task, const Scores& p, Scores& dp, Factors& rounded) const {
    const ScorePair pair(task / 3);
    if (task % 3 == 2) return pair.round(dp, rounded, [](float gradient) { return gradient; });
    pair.change(dp, task % 3, [&](float d, int c, int j) HIPKILN_INLINE_LAMBDA {
      return Pass::kDrops ? rule_.gradient(p.at(c, j), d, notes_, c, j) : p.at(c, j) * d;
    });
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
