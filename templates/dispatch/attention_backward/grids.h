/* How many tiles a call has, and how the passes share them out. See attention_backward/work.h. */
#pragma once

#include "attention_backward/call.h"
#include "attention_backward/rows.h"

typedef struct pass_grid {
  count tiles, all_heads, section_heads, splits, round; /* As in hipkiln_backward_args. */
  double time; /* Roughly, in the scores that the busiest CU could have computed meanwhile. */
} pass_grid;

/* The tiles of that many keys or queries in one head of the batch, as TileNumbers counts them. */
count numbered_tiles(const attention_call* call, bool of_keys, int rows);

/* With that many splits, or if that is 0, with the best number. */
pass_grid key_grid(const attention_backward_row* row, const attention_call* call, count splits);

pass_grid query_grid(const attention_backward_row* row, const attention_call* call);

static inline count workgroups_of(pass_grid grid) {
  return times(times(grid.tiles, grid.all_heads), grid.splits);
}
