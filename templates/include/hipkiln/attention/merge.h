// The kernel that follows a split launch, and joins each query's splits into its output.
#pragma once

#include "hipkiln/attention/output.h"

namespace hipkiln::attention {

// Four neighbouring outputs of one query, over some of its keys.
struct Partial {
  Floats<4> sums = {};
  Total total;

  // Adds `load(0)` to `load(count - 1)`, for a count from 1 to Most. This kernel's time is all
  // latency, so nothing here waits for the part before it.
  template <int Most, class Load>
  HIPKILN_INLINE void add(int count, Load load) {
    Partial parts[Most];
    HIPKILN_UNROLL
    for (int i = 0; i < Most; ++i) {
      if (i < count) parts[i] = load(i);
    }
    float top = total.maximum;
    HIPKILN_UNROLL
    for (int i = 0; i < Most; ++i) top = larger(top, parts[i].total.maximum);

    Partial all = {.total = {top, 0}};
    all.add_lower(*this);
    HIPKILN_UNROLL
    for (int i = 0; i < Most; ++i) all.add_lower(parts[i]);
    *this = all;
  }

 private:
  HIPKILN_INLINE void add_lower(const Partial& other) {
    const float factor = other.total.factor_to(total.maximum);
    total.sum += other.total.sum * factor;
    HIPKILN_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += other.sums[i] * factor;
  }
};

// `merge_slices` threads share the splits of each four outputs, so that a few queries with many
// splits still keep many loads in flight. The order of the sums is fixed, and so is the result.
//
// It reads the lengths before it awaits the split launch, which has awaited their writer.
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
  const float* const values = args.split_values + first_slot * args.head_dim_v + dim;
  const float* const totals = args.split_totals + 2 * first_slot;
  admit_next_kernel();
  await_previous_kernel();
  _Pragma("unroll 1")
  for (int first = slice * kBatch; exists && first < args.splits;
       first += args.merge_slices * kBatch) {
    partial.add<kBatch>(args.splits - first, [&](int i) {
      return Partial{load_global<Floats<4>>(values + (first + i) * args.head_dim_v),
                     bit_cast<Total>(load_global<Floats<2>>(totals + 2 * (first + i)))};
    });
  }

  if (args.merge_slices > 1) {
    store_lds(&partials->sums, partial.sums);
    store_lds(&partials->total, bit_cast<Floats<2>>(partial.total));
    __syncthreads();
    if (slice > 0) return;
    partial.add<HIPKILN_MERGE_SLICES - 1>(args.merge_slices - 1, [&](int i) {
      const Partial* const theirs = partials + (1 + i) * width;
      return Partial{load_lds<Floats<4>>(&theirs->sums),
                     bit_cast<Total>(load_lds<Floats<2>>(&theirs->total))};
    });
  }
  if (!exists) return;

  const OutputRow<Config> out(args, sequence, query, partial.total);
  if (dim == 0) out.store_lse();
  const Floats<4> sums = partial.sums;
  out.store(dim, Words<2>{out.finish(sums[0], sums[1]), out.finish(sums[2], sums[3])});
}

}  // namespace hipkiln::attention
