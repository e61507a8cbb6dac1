// How the kernels before and after the passes share out rows: eight lanes to each.
#pragma once

#include "hipkiln/attention_backward/workspace.h"
#include "hipkiln/tile/rows.h"

namespace hipkiln::attention::backward {

// A thread's row, among all the numbered tiles of Rows. Neighbouring workgroups take neighbouring
// heads, as they lie in memory.
template <int Rows>
struct EdgeRow {
  static constexpr int kLanes = HIPKILN_EDGE_THREADS / HIPKILN_EDGE_ROWS;
  static constexpr int kChunkDims = kChunkBytes / 2, kDimsAtOnce = kLanes * kChunkDims;

  Sequence sequence;
  u32 head, tile, row;
  int position;  // In the sequence. It may lie outside.

  HIPKILN_INLINE EdgeRow(const Args& args, u32 index, u32 heads, TileNumbers<Rows> numbers) {
    constexpr u32 kRuns = Rows / HIPKILN_EDGE_ROWS;
    const u32 run = index / heads;
    head = index - run * heads;
    tile = run / kRuns;
    row = run % kRuns * HIPKILN_EDGE_ROWS + thread_index() / kLanes;
    sequence = Sequence::at(args, numbers.owner_of(tile, args.batch));
    position = (tile - numbers.first_of(sequence.index)) * Rows + row;
  }

  HIPKILN_INLINE static int first_dim() { return thread_index() % kLanes * kChunkDims; }
};

}  // namespace hipkiln::attention::backward
