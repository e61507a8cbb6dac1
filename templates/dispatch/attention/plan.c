/* Attention's entry points: sizes the grids of the chosen instances, and lists their launches. */
#include "attention/arguments.h"
#include "attention/gather.h"
#include "attention/maps.h"
#include "attention/masks.h"
#include "attention/prelude.h"
#include "attention/sections.h"
#include "attention/select.h"
#include "attention/splits.h"
#include "planner.h"

_Static_assert(sizeof(hipkiln_attention_mapped_args) <= HIPKILN_MAX_KERNARG_BYTES, "");
_Static_assert(sizeof(hipkiln_prelude_args) <= HIPKILN_MAX_KERNARG_BYTES, "");

/* A launch of an attention kernel, which a merge follows if it splits. */
typedef struct pass {
  const attention_row* row;
  attention_call call;
  hipkiln_attention_args args;
  count workgroups;
} pass;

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

/* For the sequences with that many queries, both ends included. */
static pass pass_over(const attention_call* call, choice chosen, count fewest_queries,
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

/* How many rows of results wait for the merge, each in `splits` slots. See attention/slots.h. */
static count split_rows(const pass* p) {
  if (p->args.splits == 1) return 0;
  if (p->args.teams) return p->args.team_size * p->args.split_rows;
  const count queries = p->row->invariant ? p->args.split_queries : p->args.max_seqlen_q;
  return times(p->call.batch * queries, p->call.heads);
}

/* What the workgroups keep ahead of the slots: cuts, or carries. */
static count own_bytes(const pass* p) {
  if (p->row->invariant && p->call.capacity_k > p->row->stretch_keys) {
    return times(p->workgroups, p->row->carry_bytes);
  }
  return p->args.teams ? p->workgroups * HIPKILN_CUT_BYTES : 0;
}

static count workspace_bytes(const pass* p) {
  return own_bytes(p) + times(times(split_rows(p), p->args.splits), slot_bytes(&p->call));
}

/* The grids of MergeJob, in attention/merge.h, and of merge_parts. */
static count merge_workgroups(const pass* p) {
  if (p->args.teams) return p->workgroups * p->args.merges_per_cut;
  const count quads = p->call.head_dim_v / 4;
  const count batches = p->row->invariant ? 1 : ceil_div(p->args.splits, HIPKILN_MERGE_BATCH);
  count slices = 1;
  while (slices < least(batches, HIPKILN_MERGE_SLICES)) slices *= 2;
  return ceil_div(times(split_rows(p), quads * slices), HIPKILN_MERGE_THREADS);
}

/* Its own part of the workspace follows that of the extras. */
static hipkiln_status add_pass(hipkiln_plan* plan, const pass* p, count extras_bytes) {
  const attention_row* row = p->row;
  const instance* own = &row->instance;
  hipkiln_attention_args args = p->args;
  unsigned char* const workspace = p->call.problem.workspace.data;
  if (extras_bytes) args.extras = workspace;
  if (workspace_bytes(p)) {
    args.notes = workspace + extras_bytes;
    args.split_values = (float*)(args.notes + own_bytes(p));
    args.split_totals = args.split_values + split_rows(p) * args.splits * args.head_dim_v;
  }
  if (row->tensor_maps) {
    args.box_rows = box_rows(row, &p->call);
    const hipkiln_attention_mapped_args mapped = {.args = args};
    TRY(add_launch(plan, own, &own->main, p->workgroups, &mapped, sizeof mapped));
    TRY(add_attention_maps(plan, row, &p->call));
  } else {
    TRY(add_launch(plan, own, &own->main, p->workgroups, &args, sizeof args));
  }
  if (args.splits == 1) return HIPKILN_OK;
  const kernel merge = {own->second_symbol, HIPKILN_MERGE_THREADS, HIPKILN_MERGE_LDS_BYTES};
  return add_launch(plan, own, &merge, merge_workgroups(p), &args, sizeof args);
}

/* Of a dense call whose scores do not depend on a query's position. */
static attention_call some_queries(attention_call call, count begin, count end) {
  hipkiln_attention_problem* p = &call.problem;
  p->q = sliced(p->q, -3, begin, end);
  p->out = sliced(p->out, -3, begin, end);
  if (is_present(&p->lse)) p->lse = sliced(p->lse, -1, begin, end);
  call.capacity_q = call.max_seqlen_q = end - begin;
  return call;
}

/* Returns how many there are. */
static int list_passes(const attention_call* call, attention_choice chosen, pass passes[2]) {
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

static bool has_no_query(const attention_call* call) {
  return call->batch == 0 || is_empty(&call->problem.q);
}

static hipkiln_status plan_gathered(hipkiln_plan* plan, const attention_call* call, request asked) {
  gather g;
  TRY(size_gather(plan, call, &g));
  asked.call = &g.decode;
  attention_choice chosen;
  TRY(select_attention(plan, &asked, &chosen));
  if (has_no_query(call)) return HIPKILN_OK;

  const pass only = pass_over(&g.decode, chosen.decode, 0, 1);
  TRY(claim_workspace(plan, call->problem.workspace, g.bytes + workspace_bytes(&only), 0));
  TRY(add_gather(plan, only.row, &g.before));
  TRY(add_pass(plan, &only, g.bytes));
  return add_gather(plan, only.row, &g.after);
}

static hipkiln_status plan_call(hipkiln_plan* plan, attention_call* call, request asked) {
  TRY(read_attention_call(plan, call));
  TRY(read_masks(plan, call));
  asked.splits = call->problem.num_splits;
  if (is_present(&call->problem.key_indices)) return plan_gathered(plan, call, asked);
  attention_choice chosen;
  TRY(select_attention(plan, &asked, &chosen));
  if (has_no_query(call)) return HIPKILN_OK;

  pass passes[2];
  const int pass_count = list_passes(call, chosen, passes);
  prelude ahead;
  ahead.row = NULL, ahead.bytes = 0;
  count bytes = 0; /* They run one after the other, and use the same workspace. */
  for (const pass* p = passes; p < passes + pass_count; ++p) {
    bytes = most(bytes, workspace_bytes(p));
    if (p->row->prelude) TRY(size_prelude(plan, p->row, call, &p->args, &ahead));
  }
  TRY(claim_workspace(plan, call->problem.workspace, ahead.bytes + bytes, 0));
  if (ahead.row) TRY(add_prelude(plan, &ahead));
  for (int i = 0; i < pass_count; ++i) TRY(add_pass(plan, &passes[i], ahead.bytes));
  return HIPKILN_OK;
}

ENTRY_POINTS(attention, plan_call)
