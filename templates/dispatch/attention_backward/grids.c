#include "attention_backward/grids.h"

#include "hipkiln/attention/args.h"

enum {
  OVERHEAD_ROWS = 192, /* Starting and finishing a tile takes as long as walking over these. */
  SPLIT_ROWS = 128,    /* And so do writing one split's partial sums, and joining them. */
  MOST_CHOSEN_SPLITS = 64,
  NEVER = 0x7FFFFFFF, /* As a `round`: the workgroups do not change direction. */
};

static bool has_packed_rows(const attention_call* call, bool of_keys) {
  return is_present(of_keys ? &call->problem.cu_seqlens_k : &call->problem.cu_seqlens_q);
}

static count capacity(const attention_call* call, bool of_keys) {
  return of_keys ? call->capacity_k : call->capacity_q;
}

count numbered_tiles(const attention_call* call, bool of_keys, int rows) {
  if (has_packed_rows(call, of_keys)) return capacity(call, of_keys) / rows + call->batch;
  return times(call->batch, ceil_div(capacity(call, of_keys), rows));
}

static count resident(const attention_backward_row* row, const attention_call* call) {
  return (count)call->on.compute_units * row->workgroups_per_cu;
}

/* Whether the window bounds only one side, as a causal mask does. */
static bool has_one_edge(const attention_call* call) {
  return (call->window_left < call->max_seqlen_k) != (call->window_right < call->max_seqlen_q);
}

static bool is_uneven(const attention_call* call) {
  return has_one_edge(call) || call->masks || (lengths_vary(call) && call->batch > 1);
}

/* Uneven tiles even out if a section lasts two rounds. A head's workgroups stay on one die if its
 * section has a multiple of them. With grouped heads, tiles that drift apart are too many steps
 * apart to share the cache, so there the second round walks the other way, and no third begins. */
static pass_grid grid_of(const attention_backward_row* row, const attention_call* call,
                         bool of_keys, count splits) {
  const int own = of_keys ? row->key_pass.own : row->query_pass.own;
  const count heads = of_keys ? call->kv_heads : call->heads;
  pass_grid grid = {.tiles = ceil_div(capacity(call, of_keys), own),
                    .all_heads = call->batch * heads, .splits = splits, .round = NEVER};
  if (has_packed_rows(call, of_keys)) {
    grid.tiles = numbered_tiles(call, of_keys, own), grid.all_heads = heads;
  }
  const count of_head = most(1, times(grid.tiles, splits)), slots = resident(row, call);
  const bool turns = of_keys && splits == 1 && has_one_edge(call) && call->heads > heads;
  if (turns) grid.round = least(slots, NEVER);
  const count filling = turns ? most(1, 2 * slots / of_head) : ceil_div(2 * slots, of_head);
  const count wanted = ceil_div(is_uneven(call) ? filling : 1, row->dies) * row->dies;
  grid.section_heads = most(1, least(wanted, grid.all_heads));
  return grid;
}

/* How many rows a tile walks over: the most that any does, and the mean. */
typedef struct walk {
  double longest, mean;
} walk;

static walk walk_of(const attention_backward_row* row, const attention_call* call, bool of_keys) {
  const pass_tiles tiles = of_keys ? row->key_pass : row->query_pass;
  const count bound = of_keys ? call->max_seqlen_q : call->max_seqlen_k;
  const count others = of_keys ? call->max_seqlen_k : call->max_seqlen_q;
  const count reach = call->window_left + call->window_right + tiles.own;
  const double longest = ceil_div(most(1, least(bound, reach)), tiles.step) * tiles.step;
  double mean = longest;
  if (has_packed_rows(call, !of_keys)) { /* The longer sequences have more of the tiles. */
    const double length = least(capacity(call, !of_keys) / most(1, call->batch), longest);
    mean = (2 * length + longest) / 3;
  }
  if (has_one_edge(call) && 2 * others >= bound) mean = (mean + tiles.own) / 2;
  const count heads = of_keys ? call->group : 1;
  return (walk){heads * longest, heads * (mean < longest ? mean : longest)};
}

static pass_grid timed(const attention_backward_row* row, const attention_call* call, bool of_keys,
                       count splits) {
  pass_grid grid = grid_of(row, call, of_keys, splits);
  const walk rows = walk_of(row, call, of_keys);
  const double overhead = OVERHEAD_ROWS + (splits > 1) * SPLIT_ROWS;
  const double longest = rows.longest / splits + overhead, mean = rows.mean / splits + overhead;
  const count workgroups = most(1, workgroups_of(grid)), slots = resident(row, call);
  double time = ceil_div(workgroups, slots) * longest;
  if (is_uneven(call)) {
    const double level = workgroups * mean / slots + mean / 8;
    time = level < longest ? longest : level;
  }
  grid.time = time * row->workgroups_per_cu * (of_keys ? row->key_pass : row->query_pass).own;
  return grid;
}

pass_grid key_grid(const attention_backward_row* row, const attention_call* call, count splits) {
  pass_grid best = timed(row, call, true, most(splits, 1));
  for (count n = 2; !splits && n <= MOST_CHOSEN_SPLITS; n += 1 + n / 4) {
    const pass_grid grid = timed(row, call, true, n);
    if (workgroups_of(grid) > 8 * resident(row, call)) break; /* It bounds the workspace. */
    if (grid.time < 0.95 * best.time) best = grid;
  }
  return best;
}

pass_grid query_grid(const attention_backward_row* row, const attention_call* call) {
  return timed(row, call, false, 1);
}
