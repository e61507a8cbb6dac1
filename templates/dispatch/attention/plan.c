/* Attention's entry points: sizes the grids of the chosen instances, and lists their launches. */
#include "attention/arguments.h"
#include "attention/select.h"
#include "attention/splits.h"
#include "tensor.h"

_Static_assert(sizeof(hipkiln_attention_mapped_args) <= HIPKILN_MAX_KERNARG_BYTES, "");

/* Of K and V in use at once: well inside the L2 of current GPUs. */
enum { SECTION_BYTES = 16 << 20 };

static kernel kernel_of(const attention_row* row) {
  return (kernel){row->name, row->name, row->threads, row->lds_bytes};
}

/* Gives the splits their place in the workspace, and the merge kernel its shape. */
static hipkiln_status prepare_splits(hipkiln_plan* plan, const attention_call* call,
                                     hipkiln_attention_args* args) {
  if (args->splits == 1) return HIPKILN_OK;
  const count slots = times(times(call->batch * args->max_seqlen_q, call->heads), args->splits);
  const hipkiln_workspace workspace = call->problem.workspace;
  TRY(claim_workspace(plan, workspace, times(slots, sizeof(float) * (call->head_dim_v + 2))));
  args->split_values = workspace.data;
  args->split_totals = args->split_values + slots * call->head_dim_v;
  args->merge_slices = 1;
  while (args->merge_slices <
         least(ceil_div(args->splits, HIPKILN_MERGE_BATCH), HIPKILN_MERGE_SLICES)) {
    args->merge_slices *= 2;
  }
  return HIPKILN_OK;
}

/* The grid of attention/merge.h. */
static hipkiln_status add_merge(hipkiln_plan* plan, const attention_call* call,
                                const attention_row* row, const hipkiln_attention_args* args) {
  if (args->splits == 1) return HIPKILN_OK;
  const kernel merge = {row->name, row->merge_kernel, HIPKILN_MERGE_THREADS,
                        HIPKILN_MERGE_LDS_BYTES};
  const count outputs = times(call->batch * args->max_seqlen_q, call->heads);
  const count threads = times(outputs, call->head_dim_v / 4 * args->merge_slices);
  return add_launch(plan, call->on.arch, merge, ceil_div(threads, merge.threads), args,
                    sizeof *args);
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
  args.max_seqlen_q = packed ? HIPKILN_MAX_SEQLEN : call->max_seqlen_q;
  args.tiles = tiles;
  args.section_heads =
      least(all_heads, most(1, SECTION_BYTES / most(1, kv_head_bytes)) * args.group);
  args.splits = prefill_splits(row, call, call->max_seqlen_q);
  TRY(prepare_splits(plan, call, &args));

  const count work_items = times(all_heads, tiles * args.splits);
  const count resident = (count)call->on.compute_units * row->workgroups_per_cu;
  const bool few_workgroups = row->persistent && work_items <= INT32_MAX;
  const count workgroups = few_workgroups ? least(work_items, resident) : work_items;
  args.work_items = work_items;
  args.workgroups = workgroups;
  if (row->tensor_maps) {
    const hipkiln_attention_mapped_args mapped = {.args = args};
    TRY(add_launch(plan, call->on.arch, kernel_of(row), workgroups, &mapped, sizeof mapped));
    add_attention_maps(&plan->launches[plan->launch_count - 1], call, row->tile_q, row->tile_kv);
  } else {
    TRY(add_launch(plan, call->on.arch, kernel_of(row), workgroups, &args, sizeof args));
  }
  return add_merge(plan, call, row, &args);
}

/* The grid of KeySplits, in attention/order.h. */
static hipkiln_status add_decode(hipkiln_plan* plan, const attention_call* call,
                                 attention_choice choice, hipkiln_attention_args args) {
  const attention_row* row = choice.decode;
  args.max_seqlen_q = least(call->max_seqlen_q, MAX_DECODE_QUERIES);
  const count tiles = ceil_div((count)args.max_seqlen_q * args.group, row->tile_q);
  args.tiles = tiles;
  args.splits =
      choice.tuned ? tuned_attention_splits(choice.tuned, call) : decode_splits(row, call);
  TRY(prepare_splits(plan, call, &args));
  const count workgroups = times(call->batch * call->kv_heads, tiles * args.splits);
  TRY(add_launch(plan, call->on.arch, kernel_of(row), workgroups, &args, sizeof args));
  return add_merge(plan, call, row, &args);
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

  const count trailing = choice.prefill ? trailing_queries(choice.prefill, &call) : 0;
  if (trailing) {
    const count cuts[] = {0, call.max_seqlen_q - trailing, call.max_seqlen_q};
    for (int i = 0; i < 2; ++i) {
      const attention_call part = some_queries(call, cuts[i], cuts[i + 1]);
      TRY(add_prefill(plan, &part, choice.prefill, attention_arguments(&part)));
    }
    return HIPKILN_OK;
  }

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
