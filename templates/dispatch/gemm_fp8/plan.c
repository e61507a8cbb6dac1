/* The GEMM's entry points: lays out the workspace, and lists the chosen instance's launches. */
#include "gemm_fp8/cost.h"
#include "gemm_fp8/select.h"
#include "tensor.h"

_Static_assert(sizeof(hipkiln_gemm_mapped_args) <= HIPKILN_MAX_KERNARG_BYTES, "");

/* The box is one panel of an OperandTile, in gemm/stage.h. */
static void add_map(hipkiln_launch* launch, size_t kernarg_offset, const hipkiln_tensor* t,
                    int rows) {
  const count stride = most(length(t, -1), stride_bytes(t, -2));
  launch->tensor_maps[launch->tensor_map_count++] = (hipkiln_tensor_map){
      .data = t->data,
      .kernarg_offset = kernarg_offset,
      .element_bytes = 1,
      .shape = {length(t, -1), length(t, -2), 1, 1},
      .stride_bytes = {stride, stride, stride},
      .box = {HIPKILN_SCALE_BLOCK, rows, 1, 1},
  };
}

static hipkiln_status add_multiply(hipkiln_plan* plan, const gemm_call* call, const gemm_row* row,
                                   const hipkiln_gemm_args* args) {
  const kernel multiply = {row->name, row->name, row->threads, row->lds_bytes};
  const count workgroups = times(output_tiles(row, call), args->splits);
  if (!row->tensor_maps) {
    return add_launch(plan, call->on.arch, multiply, workgroups, args, sizeof *args);
  }
  const hipkiln_gemm_mapped_args mapped = {.args = *args};
  TRY(add_launch(plan, call->on.arch, multiply, workgroups, &mapped, sizeof mapped));
  add_map(plan->launches, offsetof(hipkiln_gemm_mapped_args, a_map), &call->problem.a, row->tile_m);
  add_map(plan->launches, offsetof(hipkiln_gemm_mapped_args, b_map), &call->problem.b, row->tile_n);
  return HIPKILN_OK;
}

/* The grids of gemm/work.h and gemm/reduction.h. Every plan keeps its partial sums clear of the
 * counters, so that one zeroed workspace serves any sequence of GEMMs. */
static hipkiln_status add_launches(hipkiln_plan* plan, const gemm_call* call, gemm_choice choice) {
  const gemm_row* row = choice.row;
  const count quads = call->m * ceil_div(call->n, 4);
  hipkiln_gemm_args args = gemm_arguments(call, row->scales);
  args.tiles_m = ceil_div(call->m, row->tile_m);
  args.tiles_n = ceil_div(call->n, row->tile_n);
  args.splits = choice.splits;
  if (args.splits > 1) {
    const hipkiln_workspace workspace = call->problem.workspace;
    const count partial_bytes = times(quads, 4 * sizeof(float) * args.splits);
    TRY(claim_workspace(plan, workspace, HIPKILN_GEMM_COUNTER_BYTES + partial_bytes));
    args.counters = workspace.data;
    args.partials = (float*)((char*)workspace.data + HIPKILN_GEMM_COUNTER_BYTES);
  }
  TRY(add_multiply(plan, call, row, &args));
  if (args.splits == 1 || !row->reduce_kernel) return HIPKILN_OK;

  const kernel reduce = {row->name, row->reduce_kernel, HIPKILN_REDUCE_THREADS, 0};
  return add_launch(plan, call->on.arch, reduce, ceil_div(quads, reduce.threads), &args,
                    sizeof args);
}

EXPORT hipkiln_status hipkiln_explain_gemm_fp8(const hipkiln_device* device,
                                               const hipkiln_gemm_fp8_problem* problem,
                                               hipkiln_plan* plan, hipkiln_verdict verdict,
                                               void* context) {
  gemm_call call;
  TRY(begin_plan(plan, device, &call.on, problem, &call.problem, sizeof call.problem));
  TRY(read_gemm_call(plan, &call));

  gemm_choice choice;
  const hipkiln_status status = choose_gemm(plan, &call, &choice);
  if (verdict) report_gemm(&call, choice, verdict, context);
  if (status != HIPKILN_OK || call.m == 0 || call.n == 0) return status;
  return add_launches(plan, &call, choice);
}

EXPORT hipkiln_status hipkiln_plan_gemm_fp8(const hipkiln_device* device,
                                            const hipkiln_gemm_fp8_problem* problem,
                                            hipkiln_plan* plan) {
  return hipkiln_explain_gemm_fp8(device, problem, plan, NULL, NULL);
}
