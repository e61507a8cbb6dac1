// The kernel that follows a split launch, and joins each query's splits into its output.
#pragma once

#include "hipkiln/attention/output.h"

namespace hipkiln::attention {

// Four neighbouring outputs of one query, over some of its keys.
struct Partial {
  Floats<4> sums = {};
  Total total;

  HIPKILN_INLINE void add(Floats<4> other_sums, Floats<2> other_total) {
    const Total other = {other_total[0], other_total[1]}, both = total + other;
    const float own_factor = total.factor_to(both.maximum), factor = other.factor_to(both.maximum);
    HIPKILN_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] = sums[i] * own_factor + other_sums[i] * factor;
    total = both;
  }
};

// `merge_slices` threads share the splits of each four outputs, so that a few queries with many
// splits still keep many loads in flight. The order of the sums is fixed, and so is the result.
template <class Config>
HIPKILN_INLINE void merge_splits(const Args& args) {
  constexpr int kBatch = HIPKILN_MERGE_BATCH;
  struct Lds {
    Partial partials[HIPKILN_MERGE_THREADS];
  };
  static_assert(sizeof(Lds) == HIPKILN_MERGE_LDS_BYTES);
  Partial* const partials = allocate_lds<Lds>().partials + thread_index();

  const u32 width = HIPKILN_MERGE_THREADS / args.merge_slices, quads = args.head_dim_v / 4;
  const u32 slice = thread_index() / width;
  const u32 quad = workgroup_index() * width + thread_index() % width;
  const u32 row = quad / quads, token = row / args.heads, dim = quad % quads * 4;
  const int index = token / args.max_seqlen_q;
  const Query query = {int(token % args.max_seqlen_q), int(row % args.heads)};
  const Sequence sequence = Sequence::at(args, least(index, args.batch - 1));
  const bool exists = index < args.batch && sequence.belongs_to_launch(args) &&
                      query.position < sequence.queries.size();

  Partial partial;
  const i64 first_slot = first_split_slot(args, index, query);
  for (int first = slice; exists && first < args.splits; first += kBatch * args.merge_slices) {
    Floats<4> sums[kBatch];
    Floats<2> totals[kBatch];
    HIPKILN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      const i64 slot = first_slot + least(first + i * args.merge_slices, args.splits - 1);
      sums[i] = load_global<Floats<4>>(args.split_values + slot * args.head_dim_v + dim);
      totals[i] = load_global<Floats<2>>(args.split_totals + 2 * slot);
    }
    HIPKILN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * args.merge_slices < args.splits) partial.add(sums[i], totals[i]);
    }
  }

  for (u32 half = args.merge_slices / 2; half > 0; half /= 2) {
    if (half <= slice && slice < 2 * half) {
      store_lds(&partials->sums, partial.sums);
      store_lds(&partials->total, bit_cast<Floats<2>>(partial.total));
    }
    __syncthreads();
    const Partial* const theirs = partials + half * width;
    if (slice < half)
      partial.add(load_lds<Floats<4>>(&theirs->sums), load_lds<Floats<2>>(&theirs->total));
  }
  if (!exists || slice != 0) return;

  const OutputRow<Config> out(args, sequence, query, partial.total);
  if (dim == 0) out.store_lse();
  const Floats<4> sums = partial.sums;
  out.store(dim, Words<2>{out.finish(sums[0], sums[1]), out.finish(sums[2], sums[3])});
}

}  // namespace hipkiln::attention
