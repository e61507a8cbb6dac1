/* Attention's entry points: lays out the workspace, and lists the chosen instances' launches. */
#include "attention/gather.h"
#include "attention/grids.h"
#include "attention/maps.h"
#include "attention/masks.h"
#include "attention/prelude.h"
#include "attention/select.h"
#include "attention/splits.h"
#include "planner.h"

_Static_assert(sizeof(hipkiln_attention_mapped_args) <= HIPKILN_MAX_KERNARG_BYTES, "");
_Static_assert(sizeof(hipkiln_prelude_args) <= HIPKILN_MAX_KERNARG_BYTES, "");

/* How many rows of results wait for the merge, each in `splits` slots. See attention/slots.h. */
static count split_rows(const pass* p) {
  if (p->args.splits == 1) return 0;
  if (p->args.teams) return p->args.team_size * p->args.split_rows;
  const count queries = p->row->invariant ? p->args.split_queries : p->args.max_seqlen_q;
  return times(p->call.batch * queries, p->call.heads);
}

/* Ahead of the slots, each workgroup keeps a Cut in the even order, or a Carry in the invariant. */
static count notes_bytes(const pass* p) {
  if (p->row->invariant && p->call.capacity_k > p->row->stretch_keys) {
    return times(p->workgroups, p->row->carry_bytes);
  }
  return p->args.teams ? p->workgroups * HIPKILN_CUT_BYTES : 0;
}

static count workspace_bytes(const pass* p) {
  return notes_bytes(p) + times(times(split_rows(p), p->args.splits), slot_bytes(&p->call));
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
    args.split_values = (float*)(args.notes + notes_bytes(p));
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
  prelude ahead; /* Most calls have none, and it is too large to clear for nothing. */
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
