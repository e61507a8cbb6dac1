#include "attention/cost.h"

#include "attention/splits.h"

enum {
  CUTTING_KEYS = 512, /* Cutting a tile and merging its pieces takes as long as this many keys. */
  FILLING_ROWS = 512, /* The rows of queries that fill a CU: two of the largest tiles. */
  LAST_RESORT = 1000, /* Multiplies the cost of a row that should serve only if no other does. */
};

/* Whether each sequence alone fills the device. Every CU then takes tiles of every sequence, and
 * their lengths even out by themselves. */
static bool each_fills_device(const attention_call* call) {
  return !is_packed(call) &&
         times(call->heads, call->max_seqlen_q) >= FILLING_ROWS * (count)call->on.compute_units;
}

/* Whether tiles may differ widely in length, or much of a packed buffer be unused. */
static bool is_ragged(const attention_call* call) {
  if (call->batch > 1) return lengths_vary(call) && !each_fills_device(call);
  return is_packed(call) && is_present(&call->problem.seqlens_k);
}

/* Of the whole batch, for that many heads that share their tiles. */
static count expected_tiles(const attention_row* row, const attention_call* call, count heads) {
  const count longest = ceil_div(times(call->max_seqlen_q, heads), row->tile_q);
  if (!is_packed(call)) return times(call->batch, longest);
  /* One sequence is the longest. If the others are short on average, they are taken to decode. */
  const count others = call->batch - 1, their_queries = call->capacity_q - call->max_seqlen_q;
  if (their_queries <= others * MAX_DECODE_QUERIES) return longest;
  return least(times(call->batch, longest),
               times(call->capacity_q, heads) / row->tile_q + ceil_div(call->batch, 2));
}

/* How many tiles the busiest CU takes, if each has queries of one head. */
static double rounds_of_tiles(const attention_row* row, const attention_call* call) {
  const count tiles = expected_tiles(row, call, 1);
  const count trailing = trailing_queries(row, call);
  const count splits = prefill_splits(row, call, trailing ? trailing : call->max_seqlen_q);
  const double last_round = splits == 1 ? 1 : 0.15 + 1.0 / splits; /* With the merge. */
  const double rounds =
      ceil_div(most(1, times(tiles, call->heads)), call->on.compute_units) - 1 + last_round;
  return is_ragged(call) ? 1.1 * rounds + 1 : rounds;
}

/* The same in the even order, where it need not be a whole number. */
static double rounds_of_shares(const attention_row* row, const attention_call* call) {
  const count keys = keys_in_reach(call, call->max_seqlen_q);
  const count tiles = expected_tiles(row, call, call->group);
  const double rounds = (double)times(tiles, call->kv_heads) / call->on.compute_units;
  return 1.05 * rounds + (double)CUTTING_KEYS / most(keys, CUTTING_KEYS);
}

/* The even order does not suit:
 * - whole prompts of one length, which the other orders distribute as well, and with no merge;
 * - a call whose `num_splits` forbids cuts, or is meant for the sequences that decode;
 * - a call with masks, since its cuts know nothing of spans and it skips no tile for a mask, unless
 *   the call reads a cache or has too few queries to fill the device. */
static bool suits_even_order(const attention_call* call) {
  const hipkiln_attention_problem* p = &call->problem;
  const count rows = times(times(call->batch, call->heads), call->max_seqlen_q);
  if (call->masks && rows >= FILLING_ROWS / 8 * (count)call->on.compute_units) {
    if (!is_present(&p->seqlens_k) || length(&p->mask, -1) > call->max_seqlen_q) return false;
  }
  if (is_packed(call)) return !p->num_splits;
  return p->num_splits != 1 && (is_ragged(call) || call->max_seqlen_k > 2 * call->max_seqlen_q);
}

/* A step's padded work, with its loads and barriers, and the price of the row's kind of loads. */
static double cost_of_step(const attention_row* row) {
  return (1 + 4.0 / row->tile_kv) * (row->head_dim + row->head_dim_v) * (row->paged ? 1.1 : 1) *
         (row->narrow ? 8 : 1);
}

/* A row with more masks than the call needs is a little slower. If the call would otherwise have no
 * prelude, that row also costs a launch, and so it ranks last, unless the call has dropout. */
static double cost_of_masks(const attention_row* row, const attention_call* call) {
  if (row->masks == call->masks) return 1;
  return has_extras(call) || call->drops ? 1 + 0.05 * (row->masks - call->masks)
                                         : LAST_RESORT * LAST_RESORT;
}

estimate prefill_cost(const void* any_row, const void* call) {
  const attention_row* row = any_row;
  const double rounds = !row->shares_keys        ? rounds_of_tiles(row, call)
                        : suits_even_order(call) ? rounds_of_shares(row, call)
                                                 : LAST_RESORT * rounds_of_tiles(row, call);
  const double steps = rounds * (row->tile_q + 32.0) / row->speed * cost_of_masks(row, call);
  return (estimate){.cost = steps * cost_of_step(row) * (1 + 0.125 * row->scores)};
}

/* Decode waits for memory, so its loads are no quicker in a faster pipeline, and general scores
 * cost it little. */
estimate decode_cost(const void* any_row, const void* call) {
  const attention_row* row = any_row;
  const count tiles = ceil_div(most(1, expected_decode_rows(call)), row->tile_q);
  const double steps = tiles * (row->tile_q / row->speed + 32.0) * cost_of_masks(row, call);
  return (estimate){.cost = steps * cost_of_step(row) * (1 + 0.025 * row->scores)};
}

estimate invariant_cost(const void* any_row, const void* call) {
  (void)call;
  const attention_row* row = any_row;
  return (estimate){.cost = cost_of_step(row) * (1 + 0.125 * row->scores) / row->speed};
}
