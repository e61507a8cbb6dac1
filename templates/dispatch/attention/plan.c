/* Attention's entry points: sizes the grids of the chosen instances, and lists their launches. */
#include "attention/arguments.h"
#include "attention/select.h"
#include "tensor.h"

_Static_assert(sizeof(hipkiln_attention_mapped_args) <= HIPKILN_MAX_KERNARG_BYTES, "");

enum {
  SECTION_BYTES = 16 << 20, /* Of K and V in use at once: well inside the L2 of current GPUs. */
  FEWEST_KEYS_PER_SPLIT = 128,
  SPLITS_PER_MERGE_THREAD = 4,
  MOST_MERGE_SLICES = 32,
};

static kernel kernel_of(const attention_row* row) {
  return (kernel){row->name, row->name, row->threads, row->lds_bytes};
}

/* How many keys, at most, some query of a sequence sees. */
static count keys_in_reach(const attention_call* call, count queries) {
  return least(call->max_seqlen_k, call->window_left + queries);
}

/* The grid of QueryTiles, in attention/order.h. */
static hipkiln_status add_prefill(hipkiln_plan* plan, const attention_call* call,
                                  const attention_row* row, hipkiln_attention_args args) {
  const bool packed = is_present(&call->problem.cu_seqlens_q);
  const count tiles = packed ? call->capacity_q / row->tile_q + call->batch
                             : ceil_div(call->capacity_q, row->tile_q);
  const count all_heads = packed ? call->heads : call->batch * call->heads;
  const count kv_head_bytes = keys_in_reach(call, call->max_seqlen_q) *
                              (call->head_dim + call->head_dim_v) * element_bytes(&call->problem.k);
  args.max_seqlen_q = HIPKILN_MAX_SEQLEN;
  args.tiles = tiles;
  args.section_heads = least(all_heads, most(1, SECTION_BYTES / most(1, kv_head_bytes)) * args.group);
  args.splits = 1;

  /* Packed tiles differ in length in ways that no fixed order evens out: the hardware deals them. */
  const count work_items = times(all_heads, tiles);
  const count resident = (count)call->on.compute_units * row->workgroups_per_cu;
  const bool few_workgroups = row->persistent && !packed && work_items <= INT32_MAX;
  const count workgroups = few_workgroups ? least(work_items, resident) : work_items;
  args.work_items = work_items;
  args.workgroups = workgroups;
  if (!row->tensor_maps) {
    return add_launch(plan, call->on.arch, kernel_of(row), workgroups, &args, sizeof args);
  }
  const hipkiln_attention_mapped_args mapped = {.args = args};
  TRY(add_launch(plan, call->on.arch, kernel_of(row), workgroups, &mapped, sizeof mapped));
  add_attention_maps(&plan->launches[plan->launch_count - 1], call, row->tile_q, row->tile_kv);
  return HIPKILN_OK;
}

/* As many as fill the device once, but none so short that merging costs more than it saves. */
static count choose_splits(const attention_call* call, const attention_row* row) {
  if (call->problem.num_splits) return call->problem.num_splits;
  const count tiles = ceil_div(expected_decode_rows(call), row->tile_q);
  const count unsplit = times(call->batch * call->kv_heads, tiles);
  const count resident = (count)call->on.compute_units * row->workgroups_per_cu;
  const count worthwhile = keys_in_reach(call, MAX_DECODE_QUERIES) / FEWEST_KEYS_PER_SPLIT;
  return most(1, least(least(resident / unsplit, worthwhile), MAX_SPLITS));
}

/* The grids of KeySplits, in attention/order.h, and of attention/merge.h. */
static hipkiln_status add_decode(hipkiln_plan* plan, const attention_call* call,
                                 attention_choice choice, hipkiln_attention_args args) {
  const attention_row* row = choice.decode;
  args.max_seqlen_q = least(call->max_seqlen_q, MAX_DECODE_QUERIES);
  const count tiles = ceil_div((count)args.max_seqlen_q * args.group, row->tile_q);
  const count outputs = times(call->batch * args.max_seqlen_q, call->heads);
  args.tiles = tiles;
  args.splits = choice.tuned ? tuned_attention_splits(choice.tuned, call) : choose_splits(call, row);

  if (args.splits > 1) {
    const count slots = times(outputs, args.splits);
    const hipkiln_workspace workspace = call->problem.workspace;
    TRY(claim_workspace(plan, workspace, times(slots, sizeof(float) * (call->head_dim_v + 2))));
    args.split_values = workspace.data;
    args.split_totals = args.split_values + slots * call->head_dim_v;
    args.merge_slices = 1;
    while (args.merge_slices < least(args.splits / SPLITS_PER_MERGE_THREAD, MOST_MERGE_SLICES)) {
      args.merge_slices *= 2;
    }
  }
  const count workgroups = times(call->batch * call->kv_heads, tiles * args.splits);
  TRY(add_launch(plan, call->on.arch, kernel_of(row), workgroups, &args, sizeof args));
  if (args.splits == 1) return HIPKILN_OK;

  const kernel merge = {row->name, row->merge_kernel, HIPKILN_MERGE_THREADS, HIPKILN_MERGE_LDS_BYTES};
  const count threads = times(outputs, call->head_dim_v / 4 * args.merge_slices);
  return add_launch(plan, call->on.arch, merge, ceil_div(threads, merge.threads), &args, sizeof args);
}

EXPORT hipkiln_status hipkiln_explain_attention(const hipkiln_device* device,
                                                const hipkiln_attention_problem* problem,
                                                hipkiln_plan* plan, hipkiln_verdict verdict,
                                                void* context) {
  attention_call call;
  TRY(begin_plan(plan, device, &call.on, problem, &call.problem, sizeof call.problem));
  TRY(read_attention_call(plan, &call));

  attention_choice choice = {0};
  const hipkiln_status status = choose_attention(plan, &call, &choice);
  if (verdict) report_attention(&call, choice, verdict, context);
  if (status != HIPKILN_OK || call.batch == 0 || is_empty(&call.problem.q)) return status;

  hipkiln_attention_args args = attention_arguments(&call);
  if (choice.decode) {
    TRY(add_decode(plan, &call, choice, args));
    args.min_seqlen_q = MAX_DECODE_QUERIES + 1;
  }
  return choice.prefill ? add_prefill(plan, &call, choice.prefill, args) : HIPKILN_OK;
}

EXPORT hipkiln_status hipkiln_plan_attention(const hipkiln_device* device,
                                             const hipkiln_attention_problem* problem,
                                             hipkiln_plan* plan) {
  return hipkiln_explain_attention(device, problem, plan, NULL, NULL);
}
