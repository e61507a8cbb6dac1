// Stores a wave's results, from the lanes in which the matrix instructions left them.
#pragma once

#include "hipkiln/attention/output_row.h"
#include "hipkiln/attention/slots.h"
#include "hipkiln/attention/stretches.h"

namespace hipkiln::attention {

// Which output columns a lane's accumulators are. The tile type Values may have permuted them.
template <class Config, class Values>
struct OutputColumns {
  using T = Tiles<Config>;

  HIPKILN_INLINE static int of(int j, int group) {
    return T::first_dim_v() + Values::column_at(T::Mma::row(0, group)) +
           Values::column_at(T::Mma::row(j, 0));
  }

  // How many accumulators in a row are neighbours, up to `limit`.
  HIPKILN_INLINE static constexpr int run(int limit) {
    int length = 1;
    while (length < limit && Values::column_at(T::Mma::row(length, 0)) == length) ++length;
    return length;
  }
};

// `sum(j)` is the lane's j-th accumulator of the row. Every lane of the wave must come here.
template <class Values, class Config, class Out, class Sum>
HIPKILN_INLINE void store_row(const RowWriter<Config, Out>& row, int head_dim, Sum sum) {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  using Columns = OutputColumns<Config, Values>;
  constexpr int kRun = Columns::run(8), kLength = T::Output::kLength;

  if constexpr (kRun == 1) {
    static_assert(!kSame<Out, Fp8>);
    // The two groups hold alternate columns. Each takes whole pairs, from every other place.
    const int group = Mma::fresh_group();
    HIPKILN_UNROLL
    for (int j = 0; j < kLength; j += 2) {
      const u32 own = row.finish(sum(j), sum(j + 1));
      const u32 other = exchange<kLanesBetweenGroups<Mma::kLines>>(own);
      const Words<1> pair = {group ? pick_bytes<2, 3, 6, 7>(other, own)
                                   : pick_bytes<0, 1, 4, 5>(own, other)};
      const int dim = Columns::of(j, 0) + 2 * group;
      if (dim < head_dim) row.store(dim, pair);
    }
  } else if constexpr (kRun == 2 && Values::column_at(4) == 4) {
    // Each of the four groups holds one word of every chunk. They trade, and store whole chunks.
    HIPKILN_UNROLL
    for (int j = 0; j < kLength; j += 8) {
      const Chunk chunk = Mma::transpose_across_groups(gather<4>(0, [&](int i) {
        return j + 2 * i < kLength ? row.finish(sum(j + 2 * i), sum(j + 2 * i + 1)) : 0;
      }));
      const int dim = Columns::of(j, 0) + 8 * Mma::group();
      if (dim < head_dim && j + 2 * Mma::group() < kLength) row.store(dim, chunk);
    }
#if HIPKILN_FAMILY_CDNA >= 4
  } else if constexpr (kRun == 4 && Mma::kGroups == 2 && !Config::kNarrowLoads) {
    // Each of the two groups holds half of every chunk. They trade, and store whole chunks.
    const int first_dim = 8 * Mma::fresh_group();
    HIPKILN_UNROLL
    for (int j = 0; j < kLength; j += 8) {
      const auto word = [&](int i) { return row.finish(sum(j + 2 * i), sum(j + 2 * i + 1)); };
      const Words<2> even = trade_halves(word(0), word(2)), odd = trade_halves(word(1), word(3));
      const int dim = first_dim + Columns::of(j, 0);
      if (dim < head_dim) row.store(dim, Chunk{even[0], odd[0], even[1], odd[1]});
    }
#endif
  } else {
    const int first_dim = Columns::of(0, Mma::fresh_group());
    HIPKILN_UNROLL
    for (int j = 0; j < kLength; j += kRun) {
      const auto words = gather<kRun / 2>(
          0, [&](int i) { return row.finish(sum(j + 2 * i), sum(j + 2 * i + 1)); });
      const int dim = first_dim + Values::column_at(Mma::row(j, 0));
      if (dim < head_dim) row.store(dim, words);
    }
  }
}

// Adding Work::split to this gives a query's slot. With teams, that already counts from the first
// slot of the tile.
template <class Config, class Order>
HIPKILN_INLINE i64 slot_base(const Args& args, const Work& work, int row_in_tile, Query query) {
  if constexpr (kIsInvariant<Config>) return first_part_slot(args, work.sequence.index, query);
  if (Order::kSharesKeys && args.teams) return row_in_tile * args.splits;
  return first_fixed_slot(args, work.sequence.index, query);
}

// Stores a wave's results: finished, or if other splits share the queries, for the merge kernel.
// `softmax` need only have Softmax's `result`.
template <class Config, class Values, class Order, class Results>
HIPKILN_INLINE void store_part(const Args& args, const Work& work, const Results& softmax,
                               const typename Tiles<Config>::Output& output) {
  using T = Tiles<Config>;
  using Columns = OutputColumns<Config, Values>;
  admit_next_kernel();
  HIPKILN_UNROLL
  for (int column = 0; column < T::kColumns; ++column) {
    const auto result = softmax.result(column);
    const int row_in_tile = opaque(T::row(column));
    const Query query = work.query(row_in_tile);
    const int head_dim = row_in_tile < work.rows.size() ? args.head_dim_v : 0;
    const bool leads = head_dim > 0 && T::first_dim_v() + T::Mma::fresh_group() == 0;

    if (Order::kSplitsKeys && work.split != Work::kWhole) {
      const i64 slot = work.split + slot_base<Config, Order>(args, work, row_in_tile, query);
      if (leads) store_global(args.split_totals + 2 * slot, bit_cast<Floats<2>>(result.total));
      const int first_dim = Columns::of(0, T::Mma::fresh_group());
      float* const values = args.split_values + slot * args.head_dim_v + first_dim;
      constexpr int kRun = Columns::run(4);
      HIPKILN_UNROLL
      for (int j = 0; j < T::Output::kLength; j += kRun) {
        const int dim = Values::column_at(T::Mma::row(j, 0));
        const auto sum = [&](int i) { return output.at(column, j + i) * result.output_factor; };
        if (first_dim + dim < head_dim) store_global(values + dim, gather<kRun>(0, sum));
      }
    } else {
      const OutputRow<Config> row(args, work.sequence, query, result.total, result.output_factor);
      const auto sum = [&](int j) { return output.at(column, j); };
      if (leads) row.store_lse();
      row.with_writer(
          [&](auto writer) HIPKILN_INLINE_LAMBDA { store_row<Values>(writer, head_dim, sum); });
    }
  }
}

// The same for any Work. A stretch's results are stored only with the last of its part.
template <class Config, class Values, class Order, class Results>
HIPKILN_INLINE void store_results(const Args& args, const Work& work, const Results& softmax,
                                  const typename Tiles<Config>::Output& output) {
  if constexpr (kIsInvariant<Config>) {
    const auto stretch = bit_cast<Stretch>(work.split);
    Carry<Config> carry(softmax, output);
    if (!stretch.is_first) carry.join_to_earlier(args);
    if (!stretch.is_last) return carry.keep(args);
    Work part = work;
    part.split = stretch.part;
    store_part<Config, Values, Order>(args, part, carry, carry.output);
  } else {
    store_part<Config, Values, Order>(args, work, softmax, output);
  }
}

}  // namespace hipkiln::attention
