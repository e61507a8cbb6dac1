// The end of a query's journey: sink, normalisation, LSE and the stores.
#pragma once

#include "hipkiln/attention/softmax.h"

namespace hipkiln::attention {

// One query's row of the output, given the Total over all its keys.
template <class Config>
class OutputRow {
 public:
  HIPKILN_INLINE OutputRow(const Args& args, const Sequence& sequence, Query query, Total keys)
      : args_(args), batch_(sequence.index), token_(sequence.queries.begin + query.position),
        head_(query.head) {
    const float sink = lookup_or(-kInfinity, args.sinks, 0, query.head);
    total_ = keys + Total{sink, sink == -kInfinity ? 0.f : 1.f};
    factor_ = total_.sum == 0 ? 0 : keys.factor_to(total_.maximum) * fast_reciprocal(total_.sum);
    if constexpr (Config::Cache::kBytes == 1) {
      factor_ *= args.value_scale * lookup_or(1, args.v_descale, batch_, u32(head_) / args.group);
    }
  }

  HIPKILN_INLINE void store_lse() const {
    if (!args_.lse.data) return;
    store_global(row_of(args_.lse, batch_, token_, head_),
                 total_.maximum + fast_log2(total_.sum) * kLn2);
  }

  // Normalises and stores Count weighted sums of values.
  template <int Count, class Sum>
  HIPKILN_INLINE void store(int dim, Sum sum) const {
    using Element = typename Config::Mma::Element;
    u8* const address = row_of(args_.out, batch_, token_, head_) + 2 * dim;
    const auto value = [&](int i) { return sum(i) * factor_; };
    if constexpr (Element::kBytes == 2) {
      store_to_row<Count, Element, Config::kNarrowLoads>(address, value);
    } else if (args_.out_kind == HIPKILN_KIND_FP16) {
      store_to_row<Count, Fp16, Config::kNarrowLoads>(address, value);
    } else {
      store_to_row<Count, Bf16, Config::kNarrowLoads>(address, value);
    }
  }

 private:
  const Args& args_;
  int batch_, token_, head_;
  Total total_;
  float factor_;
};

// Where a query's first split lies in `split_totals` and, counted in rows, in `split_values`.
HIPKILN_INLINE i64 first_split_slot(const Args& args, int sequence, Query query) {
  return ((i64(sequence) * args.max_seqlen_q + query.position) * args.heads + query.head) * args.splits;
}

// Calls `visit(dim, j)` for each run of Length accumulators that are neighbours in the output row.
template <class Config, int Length, class Visit>
HIPKILN_INLINE void for_each_run(const Args& args, Visit visit) {
  using T = Tiles<Config>;
  const int first = T::first_dim_v() + T::Values::column_at(T::Mma::row(0, T::Mma::group()));
  HIPKILN_UNROLL
  for (int j = 0; j < T::Output::kLength; j += Length) {
    const int dim = first + T::Values::column_at(T::Mma::row(j, 0));
    if (dim < args.head_dim_v) visit(dim, j);
  }
}

template <class Config>
HIPKILN_INLINE constexpr int longest_run(int limit) {
  using T = Tiles<Config>;
  int length = 1;
  while (length < limit && T::Values::column_at(T::Mma::row(length, 0)) == length) ++length;
  return length;
}

// Stores a wave's results: finished, or if other splits share the queries, for the merge kernel.
template <class Config, bool SplitsKeys>
HIPKILN_INLINE void store_results(const Args& args, const Work& work, const Softmax<Config>& softmax,
                                  const typename Tiles<Config>::Output& output) {
  using T = Tiles<Config>;
  const bool leads = T::Mma::group() == 0 && T::first_dim_v() == 0;
  HIPKILN_UNROLL
  for (int column = 0; column < T::kColumns; ++column) {
    const auto result = softmax.result(column);
    const int row_in_tile = opaque(T::row(column));
    if (row_in_tile >= work.rows.size()) continue;
    const Query query = work.query(row_in_tile);
    const auto sum = [&](int j) { return output.at(column, j) * result.output_factor; };

    if (SplitsKeys && args.splits > 1) {
      constexpr int kRun = longest_run<Config>(4);
      const i64 slot = first_split_slot(args, work.sequence.index, query) + work.split;
      if (leads) store_global(args.split_totals + 2 * slot, bit_cast<Floats<2>>(result.total));
      for_each_run<Config, kRun>(args, [&](int dim, int j) {
        store_global(args.split_values + slot * args.head_dim_v + dim,
                     gather<kRun>(0, [&](int i) { return sum(j + i); }));
      });
    } else {
      constexpr int kRun = longest_run<Config>(8);
      const OutputRow<Config> row(args, work.sequence, query, result.total);
      if (leads) row.store_lse();
      for_each_run<Config, kRun>(args, [&](int dim, int j) {
        row.template store<kRun>(dim, [&](int i) { return sum(j + i); });
      });
    }
  }
}

}  // namespace hipkiln::attention
