/* Lays out a GEMM's workspace, and lists the chosen instance's launches. */
#include "gemm/plan.h"

#include "gemm/cost.h"
#include "gemm/select.h"
#include "planner.h"

_Static_assert(sizeof(hipkiln_gemm_mapped_args) <= HIPKILN_MAX_KERNARG_BYTES, "");

/* The box is one line of each row of an OperandTile, in gemm/stage.h. */
static hipkiln_tensor_map map_of(const hipkiln_tensor* t, size_t kernarg_offset, int rows) {
  const count bytes = length(t, -1) * element_bytes(t), stride = most(bytes, stride_bytes(t, -2));
  return (hipkiln_tensor_map){
      .data = t->data,
      .kernarg_offset = kernarg_offset,
      .element_bytes = 1,
      .shape = {bytes, length(t, -2), length(t, -3), 1},
      .stride_bytes = {stride, length(t, -3) > 1 ? stride_bytes(t, -3) : stride, stride},
      .box = {HIPKILN_SCALE_BLOCK, rows, 1, 1},
  };
}

static hipkiln_status add_multiply(hipkiln_plan* plan, const gemm_call* call,
                                   const gemm_row* row, const hipkiln_gemm_args* args) {
  const instance* own = &row->instance;
  count workgroups = times(output_tiles(row, call), args->splits);
  if (!row->tensor_maps) return add_launch(plan, own, &own->main, workgroups, args, sizeof *args);
  typedef hipkiln_gemm_mapped_args mapped;
  if (row->persistent) workgroups = least(workgroups, call->on.compute_units);
  const int resident = least(times(call->on.compute_units, row->workgroups_per_cu), workgroups);
  const mapped argument = {.args = *args, .resident_workgroups = resident};
  TRY(add_launch(plan, own, &own->main, workgroups, &argument, sizeof argument));
  TRY(add_tensor_map(plan, map_of(&call->problem.a, offsetof(mapped, a_map), row->tile_m)));
  return add_tensor_map(plan, map_of(&call->problem.b, offsetof(mapped, b_map), row->tile_n));
}

/* The grids of gemm/work.h and gemm/reduction.h. Every plan keeps its partial sums clear of the
 * counters, so that one zeroed workspace serves any sequence of GEMMs. */
static hipkiln_status add_launches(hipkiln_plan* plan, const gemm_call* call, choice chosen) {
  const gemm_row* row = chosen.row;
  const count quads = call->m * ceil_div(call->n, 4);
  hipkiln_gemm_args args = gemm_arguments(call, row->scales);
  args.tiles_m = tiles_of_rows(row, call->m, call->groups);
  args.tiles_n = ceil_div(call->n, row->tile_n);
  args.splits = chosen.splits;
  if (args.splits > 1) {
    const hipkiln_workspace workspace = call->problem.workspace;
    const count partial_bytes = times(quads, 4 * sizeof(float) * args.splits);
    const count zeroed = row->reduction == REDUCTION_LAST_ARRIVER ? HIPKILN_GEMM_COUNTER_BYTES : 0;
    TRY(claim_workspace(plan, workspace, HIPKILN_GEMM_COUNTER_BYTES + partial_bytes, zeroed));
    args.counters = workspace.data;
    args.partials = (float*)((char*)workspace.data + HIPKILN_GEMM_COUNTER_BYTES);
  }
  TRY(add_multiply(plan, call, row, &args));
  if (args.splits == 1 || row->reduction != REDUCTION_SEPARATE) return HIPKILN_OK;

  const kernel reduce = {row->instance.second_symbol, HIPKILN_REDUCE_THREADS, 0};
  return add_launch(plan, &row->instance, &reduce, ceil_div(quads, reduce.threads), &args,
                    sizeof args);
}

hipkiln_status plan_gemm(hipkiln_plan* plan, const row_table* table, const gemm_call* call,
                         request asked) {
  asked.call = call;
  asked.splits = call->problem.split_k;
  const selector op = gemm_selector(table);
  choice chosen;
  TRY(select_row(plan, &op, &asked, &chosen));
  const bool has_work = call->m > 0 && call->n > 0 && call->groups > 0;
  return has_work ? add_launches(plan, call, chosen) : HIPKILN_OK;
}
