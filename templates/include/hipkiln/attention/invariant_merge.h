// The kernel that follows a launch in the invariant order. It joins each query's parts one at a
// time, with the arithmetic of stretches.h.
#pragma once

#include "hipkiln/attention/invariant_order.h"
#include "hipkiln/attention/output_row.h"
#include "hipkiln/attention/slots.h"

namespace hipkiln::attention {

// A thread joins all the parts of four outputs.
template <class Config>
HIPKILN_INLINE void merge_parts(const Args& args) {
  const u32 thread = workgroup_index() * HIPKILN_MERGE_THREADS + thread_index();
  const u32 quads = args.head_dim_v / 4, dim = thread % quads * 4, row = thread / quads;
  const u32 token = row / args.heads;
  const int index = token / args.split_queries;
  const Query query = {int(token % args.split_queries), int(row % args.heads)};
  admit_next_kernel();
  await_previous_kernel();
  const Sequence sequence = Sequence::at(args, least(index, args.batch - 1));
  const int parts = Parts<Config>::of(args, sequence).count;
  if (index >= args.batch || query.position >= sequence.queries.size() || parts == 1) return;

  const i64 first_slot = first_part_slot(args, index, query);
  Floats<4> sums = {};
  Total total;
  _Pragma("unroll 1")
  for (int first = 0; first < parts; first += HIPKILN_MERGE_BATCH) {
    Floats<4> values[HIPKILN_MERGE_BATCH];
    Floats<2> totals[HIPKILN_MERGE_BATCH];
    HIPKILN_UNROLL
    for (int i = 0; i < HIPKILN_MERGE_BATCH; ++i) {
      const i64 slot = first_slot + least(first + i, parts - 1);
      values[i] = load_global<Floats<4>>(args.split_values + slot * args.head_dim_v + dim);
      totals[i] = load_global<Floats<2>>(args.split_totals + 2 * slot);
    }
    HIPKILN_UNROLL
    for (int i = 0; i < HIPKILN_MERGE_BATCH; ++i) {
      if (first + i >= parts) continue;
      const Join join(total, bit_cast<Total>(totals[i]));
      HIPKILN_UNROLL
      for (int j = 0; j < 4; ++j) sums[j] = join(sums[j], values[i][j]);
      total = join.total;
    }
  }

  const OutputRow<Config> out(args, sequence, query, total);
  if (dim == 0) out.store_lse();
  out.with_writer([&](auto writer) { writer.store_four(dim, sums); });
}

}  // namespace hipkiln::attention
