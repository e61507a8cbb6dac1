// The kernel that follows a split launch, and joins each query's splits into its output.
#pragma once

#include "hipkiln/attention/output_row.h"
#include "hipkiln/attention/partial.h"
#include "hipkiln/attention/slots.h"

namespace hipkiln::attention {

// Each thread sums four outputs at a time.
using Quad = Partial<4>;

// What one thread of the merge works on: four outputs in every `4 * lanes` of one query. `slices`
// threads share their parts, so that a few queries with many parts still keep many loads in flight.
struct MergeJob {
  Sequence sequence;
  Query query;
  bool exists;
  i64 first_slot;
  int parts, slices;
  u32 lanes, first_dim;

  HIPKILN_INLINE u32 width() const { return HIPKILN_MERGE_THREADS / u32(slices); }

  // The grid has threads for every query. This reads the lengths before it awaits the split launch,
  // which has awaited their writer.
  HIPKILN_INLINE static MergeJob of_fixed_splits(const Args& args) {
    MergeJob job = {.parts = args.splits, .slices = slices_for(args.splits)};
    job.lanes = args.head_dim_v / 4;
    const u32 row = job.place(workgroup_index()), token = row / args.heads;
    const int index = token / args.max_seqlen_q;
    job.query = {int(token % args.max_seqlen_q), int(row % args.heads)};
    job.sequence = Sequence::at(args, least(index, args.batch - 1));
    job.exists = index < args.batch && job.sequence.belongs_to_launch(args) &&
                 job.query.position < job.sequence.queries.size();
    job.first_slot = first_fixed_slot(args, index, job.query);
    admit_next_kernel();
    await_previous_kernel();
    return job;
  }

  // Every cut brings its tile some workgroups: at least a quarter of the threads that its outputs
  // could use. So a tile that needs slices has lanes for all of a row.
  HIPKILN_INLINE static MergeJob of_cuts(const Args& args) {
    const u32 seat = workgroup_index() / args.merges_per_cut;
    const Seat owner(args, seat);
    admit_next_kernel();
    await_previous_kernel();
    const Cut cut = bit_cast<Cut>(load_global<Words<4>>(args.notes + seat * sizeof(Cut)));
    MergeJob job = {.parts = uniform(cut.pieces)};
    if (job.parts == 0) return job;

    job.slices = slices_for(job.parts);
    const u32 threads = (job.parts - 1) * args.merges_per_cut * job.width();
    job.lanes = least<u32>(threads / args.split_rows, args.head_dim_v / 4);
    const u32 row =
        job.place((cut.piece - 1) * args.merges_per_cut + workgroup_index() % args.merges_per_cut);
    const u32 in_sequence = cut.first_row + row;
    job.query = {int(in_sequence / args.group), int(cut.first_head + in_sequence % args.group)};
    job.sequence = Sequence::at(args, cut.sequence);
    job.exists = row < args.split_rows && job.query.position < job.sequence.queries.size();
    job.first_slot = owner.first_slot(args, cut.piece) + i64(row) * args.splits;
    return job;
  }

  // The sum of the parts that are this thread's slice, for the four outputs from `dim`.
  HIPKILN_INLINE Quad own_parts(const Args& args, u32 dim) const {
    constexpr int kBatch = HIPKILN_MERGE_BATCH;
    const float* const values = args.split_values + first_slot * args.head_dim_v + dim;
    const float* const totals = args.split_totals + 2 * first_slot;
    const auto load = [&](int part) {
      return Quad{load_global<Floats<4>>(values + part * args.head_dim_v),
                  bit_cast<Total>(load_global<Floats<2>>(totals + 2 * part))};
    };
    Quad partial;
    if (!exists) return partial;
    if (parts == 2) {  // As most cut tiles have. A whole batch takes four times the instructions.
      partial.add<2>(2, load);
      return partial;
    }
    _Pragma("unroll 1")
    for (int first = thread_index() / width() * kBatch; first < parts; first += slices * kBatch) {
      partial.add<kBatch>(parts - first, [&](int i) { return load(first + i); });
    }
    return partial;
  }

 private:
  // The planner sizes the grid of fixed splits by the same rule.
  HIPKILN_INLINE static int slices_for(int parts) {
    int slices = 1;
    while (slices < HIPKILN_MERGE_SLICES && slices * HIPKILN_MERGE_BATCH < parts) slices *= 2;
    return slices;
  }

  // Sets `first_dim`, and returns the row, for a thread of the n-th workgroup over some rows.
  HIPKILN_INLINE u32 place(u32 n) {
    const u32 lane = n * width() + thread_index() % width();
    first_dim = lane % lanes * 4;
    return lane / lanes;
  }
};

// The order of the sums is fixed, and so is the result.
template <class Config, class Order>
HIPKILN_INLINE void merge_splits(const Args& args) {
  struct Lds {
    Quad partials[HIPKILN_MERGE_THREADS];
  };
  static_assert(sizeof(Lds) == HIPKILN_MERGE_LDS_BYTES);
  Quad* const partials = allocate_lds<Lds>().partials + thread_index();

  const MergeJob job =
      Order::kSharesKeys && args.teams ? MergeJob::of_cuts(args) : MergeJob::of_fixed_splits(args);
  if (job.parts == 0) return;

  Quad partial = job.own_parts(args, job.first_dim);
  if (job.slices > 1) {
    store_lds(&partials->sums, partial.sums);
    store_lds(&partials->total, bit_cast<Floats<2>>(partial.total));
    __syncthreads();
    if (thread_index() >= job.width()) return;
    partial.add<HIPKILN_MERGE_SLICES - 1>(job.slices - 1, [&](int i) {
      const Quad* const theirs = partials + (1 + i) * job.width();
      return Quad{load_lds<Floats<4>>(&theirs->sums),
                  bit_cast<Total>(load_lds<Floats<2>>(&theirs->total))};
    });
  }
  if (!job.exists) return;

  const OutputRow<Config> out(args, job.sequence, job.query, partial.total);
  if (job.first_dim == 0) out.store_lse();
  for (int dim = job.first_dim;; partial = job.own_parts(args, dim)) {
    out.with_writer([&](auto writer) { writer.store_four(dim, partial.sums); });
    dim += 4 * job.lanes;
    if (!Order::kSharesKeys || dim >= args.head_dim_v) return;
  }
}

}  // namespace hipkiln::attention
