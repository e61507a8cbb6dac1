// The baseline pipeline, which runs everywhere, in two passes. A step's walked rows lie in LDS.
// If there are registers to spare, the next step's rows are fetched into them meanwhile.
#pragma once

#include "hipkiln/attention/products.h"
#include "hipkiln/attention_backward/gradients.h"
#include "hipkiln/attention_backward/lift.h"
#include "hipkiln/attention_backward/notes.h"
#include "hipkiln/attention_backward/results.h"
#include "hipkiln/attention_backward/rows.h"
#include "hipkiln/tile/lds.h"
#include "hipkiln/tile/prefetch.h"

namespace hipkiln::attention::backward {

// One pair's part of a pass. With Sums, the pair has a gradient to sum up, and so its walked rows
// lie in LDS twice: by rows and by columns.
template <class Pass, class Pair, class Layout, bool Sums>
class StagedPair {
  using T = Tiles<Pair>;
  using ByRows = TileOfRows<typename T::Mma, Pass::kStep, Pair::kHeadDim, Layout::kRowPitch>;
  using ByColumns = TransposedTile<typename T::Mma, Pass::kStep, Pair::kHeadDim,
                                   Layout::kColumnPitch, Pass::kBundle>;
  using Product = Products<Pair, ByRows, ByColumns>;
  using Tile = Either<Sums, TileTwice<ByRows, ByColumns>, ByRows>;
  using Source = WalkedRows<Pass, Pair>;

 public:
  using Lds = Tile;

  HIPKILN_INLINE StagedPair(const hipkiln_backward_pass_args& all, const Work<Pass>& work,
                            const Step& next, Lds& lds)
      : lds_(lds), walked_(Source(all, work, next), 0), own_(all, work) {}

  HIPKILN_INLINE void fetch() {
    if constexpr (Pass::kFetchesAhead) walked_.fetch();
  }

  HIPKILN_INLINE void store() {
    if constexpr (!Pass::kFetchesAhead) walked_.fetch();
    walked_.store(lds_);
    end_phase();
  }

  HIPKILN_INLINE ScoreTile<Pass> dot_products() const { return Product::scores(lds_, own_); }

  struct Gradient {
    typename T::Output sums = {};
    Lift<Pair> lift;

    HIPKILN_INLINE void store(const Args& args, const Work<Pass>& work) const {
      store_gradients<Pair, ByColumns>(args, work, sums, lift);
    }
  };

  HIPKILN_INLINE void add(Gradient& gradient, ScoreTile<Pass> factors) const {
    gradient.lift.apply(factors, gradient.sums);
    Product::accumulate(gradient.sums, lds_.by_columns, Product::round(factors));
  }

 private:
  Lds& lds_;
  Prefetcher<Tile, typename T::Element, Source, T::kThreads> walked_;
  OwnRows<Pass, Pair, Layout::kHeldSlices> own_;
};

template <class Pass>
HIPKILN_INLINE void baseline(const hipkiln_backward_pass_args& all) {
  using FirstPair = StagedPair<Pass, First<Pass>, typename Pass::FirstLayout, true>;
  using SecondPair = StagedPair<Pass, Second<Pass>, typename Pass::SecondLayout, Pass::kOwnsKeys>;
  struct Lds {
    typename FirstPair::Lds first;
    typename SecondPair::Lds second;
  };
  static_assert(sizeof(Lds) == Pass::kLdsBytes);
  Lds& lds = allocate_lds<Lds>();

  const Args& args = all.args;
  const Work<Pass> work(args);
  if (work.own.size() <= 0) return;
  typename FirstPair::Gradient first_gradient;
  typename SecondPair::Gradient second_gradient;

  if (work.steps > 0) {
    Step next = work.first_step;
    FirstPair first(all, work, next, lds.first);
    SecondPair second(all, work, next, lds.second);
    first.fetch(), second.fetch();
    const RuleOf<Pass> rule(args, work);
    Notes<Pass> notes(args, work);

    for (int left = work.steps; left > 0; --left) {
      const Step step = next;
      first.store(), second.store();
      next = work.after(step);
      __syncthreads();
      auto weights = first.dot_products();
      auto gradients = second.dot_products();

      // Loads return in order, so these would hold up any that bring the own rows again.
      end_phase();
      notes.load(step);
      first.fetch(), second.fetch();
      rule.weigh(weights, step, notes);
      rule.differentiate(weights, gradients, step, notes);
      if constexpr (Pass::kOwnsKeys) second.add(second_gradient, rule.finished(weights));
      first.add(first_gradient, gradients);
      __syncthreads();
    }
  }
  admit_next_kernel();
  first_gradient.store(reread(args), work);
  if constexpr (Pass::kOwnsKeys) second_gradient.store(reread(args), work);
}

}  // namespace hipkiln::attention::backward
