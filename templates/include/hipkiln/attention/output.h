// The end of a query's journey: sink, normalisation, LSE and the stores.
#pragma once

#include "hipkiln/attention/stretches.h"
#include "hipkiln/attention/slots.h"
#include "hipkiln/attention/softmax.h"
#include "hipkiln/tile/rows.h"

namespace hipkiln::attention {

// One query's row of the output, given the Total over all its keys.
template <class Config>
class OutputRow {
  using Element = typename Config::Query;

 public:
  HIPKILN_INLINE OutputRow(const Args& args, const Sequence& sequence, Query query, Total keys) {
    const int token = sequence.queries.begin + query.position;
    out_ = row_of(args.out, sequence.index, token, query.head);
    lse_ = args.lse.data ? row_of(args.lse, sequence.index, token, query.head) : nullptr;
    fp16_ = kSame<Element, Fp8> ? args.out_kind == HIPKILN_KIND_FP16 : kSame<Element, Fp16>;

    total_ = keys;
    factor_ = 1;
    if (args.sinks.data) {
      const float sink = sink_of(args, query.head);
      total_ = keys + Total{sink, sink == -kInfinity ? 0.f : 1.f};
      factor_ = keys.factor_to(total_.maximum);
    }
    factor_ *= total_.sum == 0 ? 0 : fast_reciprocal(total_.sum);
    if constexpr (Config::Cache::kBytes == 1) {
      const int kv_head = u32(query.head) / args.group;
      factor_ *= args.value_scale * lookup_or(1, args.v_descale, sequence.index, kv_head);
    }
  }

  HIPKILN_INLINE void store_lse() const {
    if (lse_) store_global(lse_, total_.maximum + fast_log2(total_.sum) * kLn2);
  }

  // Two weighted sums of values, normalised and rounded.
  HIPKILN_INLINE u32 finish(float first, float second) const {
    return fp16_ ? pack(Fp16{}, normalised(first), normalised(second))
                 : pack(Bf16{}, normalised(first), normalised(second));
  }

  template <int N>
  HIPKILN_INLINE void store(int dim, const Words<N>& words) const {
    store_to_row<Config::kNarrowLoads>(out_ + 2 * dim, words);
  }

 private:
  // Adding zero turns -0 into 0, which keys of weight zero may or may not have done already. And
  // clang must not make one instruction of the product and its rounding to fp16 in only one kernel.
  HIPKILN_INLINE float normalised(float sum) const {
    if constexpr (kIsInvariant<Config>) return opaque(sum * factor_ + 0.f);
    return sum * factor_;
  }

  u8 *out_, *lse_;
  bool fp16_;
  Total total_;
  float factor_;
};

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
template <class Config, class Values, class Sum>
HIPKILN_INLINE void store_row(const OutputRow<Config>& row, int head_dim, Sum sum) {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  using Columns = OutputColumns<Config, Values>;
  constexpr int kRun = Columns::run(8), kLength = T::Output::kLength;

  if constexpr (kRun == 1) {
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
    const auto sum = [&](int j) { return output.at(column, j) * result.output_factor; };
    const int row_in_tile = opaque(T::row(column));
    const Query query = work.query(row_in_tile);
    const int head_dim = row_in_tile < work.rows.size() ? args.head_dim_v : 0;
    const bool leads = head_dim > 0 && T::first_dim_v() + T::Mma::fresh_group() == 0;

    if (Order::kSplitsKeys && work.split != Work::kWhole) {
      const i64 slot = work.split + (kIsInvariant<Config>
                                         ? first_part_slot(args, work.sequence.index, query)
                                     : Order::kSharesKeys && args.teams
                                         ? row_in_tile * args.splits
                                         : first_fixed_slot(args, work.sequence.index, query));
      if (leads) store_global(args.split_totals + 2 * slot, bit_cast<Floats<2>>(result.total));
      const int first_dim = Columns::of(0, T::Mma::fresh_group());
      float* const values = args.split_values + slot * args.head_dim_v + first_dim;
      constexpr int kRun = Columns::run(4);
      HIPKILN_UNROLL
      for (int j = 0; j < T::Output::kLength; j += kRun) {
        const int dim = Values::column_at(T::Mma::row(j, 0));
        if (first_dim + dim < head_dim)
          store_global(values + dim, gather<kRun>(0, [&](int i) { return sum(j + i); }));
      }
    } else {
      const OutputRow<Config> row(args, work.sequence, query, result.total);
      if (leads) row.store_lse();
      store_row<Config, Values>(row, head_dim, sum);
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
