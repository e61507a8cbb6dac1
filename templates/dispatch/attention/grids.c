#include "attention/grids.h"

#include "attention/arguments.h"
#include "attention/sections.h"
#include "attention/splits.h"

/* With more items than an int holds, it gives a grid that `add_launch` refuses. */
static count persistent_workgroups(const pass* p, count items) {
  return items <= INT32_MAX ? least(items, resident_workgroups(p->row, &p->call)) : items;
}

/* The grid of QueryTiles, in attention/order.h. */
static void size_query_tiles(pass* p) {
  const attention_call* call = &p->call;
  const attention_row* row = p->row;
  const bool packed = is_packed(call);
  const count tiles = packed ? call->capacity_q / row->tile_q + call->batch
                             : ceil_div(call->capacity_q, row->tile_q);
  const count all_heads = packed ? call->heads : call->batch * call->heads;
  if (packed) p->args.max_seqlen_q = HIPKILN_MAX_SEQLEN;
  p->args.tiles = tiles;
  p->args.splits = prefill_splits(row, call, call->max_seqlen_q);

  const count work_items = times(all_heads, tiles * p->args.splits);
  p->workgroups = row->persistent ? persistent_workgroups(p, work_items) : work_items;
  p->args.work_items = work_items;
  p->args.workgroups = p->workgroups;
  form_sections(row, call, all_heads, &p->args);
}

/* Prefill serves every sequence, even one that is longer than the caller's bound. An order that
 * puts the heads of a KV head in one tile can do so only if it can number all those rows. */
static bool can_lift_query_bound(const attention_call* call) {
  return call->capacity_q < HIPKILN_MAX_SEQLEN && times(call->capacity_q, call->group) <= MOST_ROWS;
}

/* The grid of EvenShares, in attention/shares.h. A tuned split count holds for equal lengths. */
static void size_shares(pass* p, choice chosen) {
  const attention_call* call = &p->call;
  if (p->args.max_seqlen_q > MAX_DECODE_QUERIES && can_lift_query_bound(call) &&
      prefers_even_shares(p->row, call, call->capacity_q)) {
    p->args.max_seqlen_q = call->capacity_q;
  }
  const count queries = p->args.max_seqlen_q;
  const bool is_tuned = chosen.tuned && !lengths_vary(call) && queries <= MAX_DECODE_QUERIES;
  if (!is_tuned && prefers_even_shares(p->row, call, queries)) {
    form_teams(p->row, call, queries, &p->args);
    p->workgroups = p->args.teams * p->args.team_size;
    return;
  }
  p->args.splits = is_tuned ? chosen.splits : fixed_splits(p->row, call, queries);
  const count tiles = ceil_div(queries * p->args.group, p->row->tile_q);
  p->workgroups = times(call->batch * call->kv_heads, tiles * p->args.splits);
}

/* The grid of InvariantOrder, in attention/invariant_order.h. */
static void size_items(pass* p) {
  const attention_call* call = &p->call;
  if (can_lift_query_bound(call)) p->args.max_seqlen_q = call->capacity_q;
  const count items = divide_into_parts(p->row, call, p->args.max_seqlen_q, &p->args);
  p->workgroups = persistent_workgroups(p, items);
  p->args.workgroups = p->workgroups;
}

pass pass_over(const attention_call* call, choice chosen, count fewest_queries,
               count most_queries) {
  const attention_row* row = chosen.row;
  pass result = {row, *call, attention_arguments(call), 0};
  result.args.min_seqlen_q = fewest_queries;
  result.args.max_seqlen_q = least(most_queries, call->max_seqlen_q);
  if (row->invariant) {
    size_items(&result);
  } else if (row->shares_keys) {
    size_shares(&result, chosen);
  } else {
    size_query_tiles(&result);
  }
  return result;
}

/* A call of its own for some queries of a dense call. See `trailing_queries`. */
static attention_call some_queries(attention_call call, count begin, count end) {
  hipkiln_attention_problem* p = &call.problem;
  p->q = sliced(p->q, -3, begin, end);
  p->out = sliced(p->out, -3, begin, end);
  if (is_present(&p->lse)) p->lse = sliced(p->lse, -1, begin, end);
  call.capacity_q = call.max_seqlen_q = end - begin;
  return call;
}

int list_passes(const attention_call* call, attention_choice chosen, pass passes[2]) {
  const count all = call->max_seqlen_q;
  if (chosen.decode.row && chosen.prefill.row) {
    passes[0] = pass_over(call, chosen.decode, 0, MAX_DECODE_QUERIES);
    passes[1] = pass_over(call, chosen.prefill, MAX_DECODE_QUERIES + 1, all);
    return 2;
  }
  const choice only = chosen.decode.row ? chosen.decode : chosen.prefill;
  const count trailing = trailing_queries(only.row, call);
  if (!trailing) {
    passes[0] = pass_over(call, only, 0, all);
    return 1;
  }
  const attention_call first = some_queries(*call, 0, all - trailing);
  const attention_call last = some_queries(*call, all - trailing, all);
  passes[0] = pass_over(&first, only, 0, all);
  passes[1] = pass_over(&last, only, 0, all);
  return 2;
}
