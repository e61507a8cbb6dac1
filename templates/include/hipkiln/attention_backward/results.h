// Stores a wave's gradients of its own rows: finished, or as one split's part.
#pragma once

#include "hipkiln/attention/output.h"
#include "hipkiln/attention_backward/workspace.h"

namespace hipkiln::attention::backward {

// The tile type Walked says how it permuted the columns. `gain(column)` is a further factor.
template <class Pair, class Walked, class Pass, class Gain>
HIPKILN_INLINE void store_gradients(const Args& args, const Work<Pass>& work,
                                    const typename Tiles<Pair>::Output& sums, Gain gain) {
  using T = Tiles<Pair>;
  using Columns = OutputColumns<Pair, Walked>;
  const hipkiln_rows& result = Pair::kIndex ? args.dv : Pass::kOwnsKeys ? args.dk : args.dq;
  HIPKILN_UNROLL
  for (int column = 0; column < T::kColumns; ++column) {
    const int position = work.own.begin + opaque(Tiles<First<Pass>>::row(column));
    const float factor = (Pair::kIndex ? args.dropout.gain : args.scale) * gain(column);
    const auto sum = [&](int j) { return sums.at(column, j); };
    if (Pass::kOwnsKeys && args.splits > 1) {
      float* const row = Partials<Pass>::row(args, work.sequence.index, work.head, position) +
                         work.split * Partials<Pass>::kDims + Pair::kIndex * Pass::kHeadDim +
                         Columns::of(0, T::Mma::fresh_group());
      constexpr int kRun = Columns::run(4);
      HIPKILN_UNROLL
      for (int j = 0; j < T::Output::kLength; j += kRun) {
        store_global(row + Walked::column_at(T::Mma::row(j, 0)),
                     gather<kRun>(0, [&](int i) { return sum(j + i) * factor; }));
      }
    } else {
      u8* const row = row_of(result, work.sequence.index, work.own_origin() + position, work.head);
      store_row<Walked>(RowWriter<Pair, typename T::Element>{row, factor},
                        position < work.own.end ? Pair::head_dim(args) : 0, sum);
    }
  }
}

template <class Pair, class Walked, class Pass>
HIPKILN_INLINE void store_gradients(const Args& args, const Work<Pass>& work,
                                    const typename Tiles<Pair>::Output& sums) {
  store_gradients<Pair, Walked>(args, work, sums, [](int) { return 1.f; });
}

}  // namespace hipkiln::attention::backward
