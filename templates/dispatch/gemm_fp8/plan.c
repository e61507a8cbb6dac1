/* The entry points of gemm_fp8, and the checks that are its own. */
#include "gemm/plan.h"

#include "checks.h"
#include "gemm_fp8/rows.h"
#include "planner.h"

typedef gemm_call gemm_fp8_call;

static hipkiln_status read_element(hipkiln_plan* plan, arch_id arch, const char* name,
                                   const hipkiln_tensor* t, gemm_element* element) {
  if (!is_e4m3(t)) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s is %s; it must be FP8", name,
                  dtype_name(t->dtype));
  }
  matrix_dtype dtype;
  *element = ELEMENT_FP8;
  return read_matrix_dtype(plan, arch, name, t, &dtype);
}

static hipkiln_status check_scale(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                  bool has_value, float value) {
  REQUIRE(plan, is_present(t) != has_value, "%s must be either a number or a tensor", name);
  REQUIRE(plan, !has_value || is_finite(value), "%s is %g; it must be finite", name, value);
  REQUIRE(plan, has_value || t->dtype <= HIPKILN_FP32 || t->dtype == HIPKILN_FP8_E8M0FNU,
          "%s is %s; it must be fp32, bf16, fp16 or float8_e8m0fnu", name, dtype_name(t->dtype));
  return HIPKILN_OK;
}

static bool is_scalar(const hipkiln_tensor* t) { return t->rank == 0 || is_vector(t, -1, 1); }

static bool scales_columns(const gemm_call* call, const hipkiln_tensor* t) {
  if (is_scalar(t)) return true;
  if (has_groups(call)) return is_matrix(t, call->groups, 1) || is_matrix(t, call->groups, call->n);
  return is_vector(t, -1, call->n) || is_vector(t, -2, call->n);
}

static void append_scale(char* text, const char* name, const hipkiln_tensor* t) {
  append(text, t->rank ? "%s has shape " : "%s is a scalar", name);
  if (t->rank) append_shape(text, t);
}

static hipkiln_status read_scales(hipkiln_plan* plan, gemm_call* call) {
  const hipkiln_tensor *of_a = &call->problem.a_scale, *of_b = &call->problem.b_scale;
  REQUIRE_FLAG(plan, &call->problem, has_a_scale_value, a_scale_value);
  REQUIRE_FLAG(plan, &call->problem, has_b_scale_value, b_scale_value);
  TRY(check_scale(plan, "a_scale", of_a, call->problem.has_a_scale_value,
                  call->problem.a_scale_value));
  TRY(check_scale(plan, "b_scale", of_b, call->problem.has_b_scale_value,
                  call->problem.b_scale_value));
  const count m = length(&call->problem.a, -2), n = call->n, groups = call->groups;
  const count blocks_n = ceil_div(n, HIPKILN_SCALE_BLOCK);
  const count blocks_k = ceil_div(call->k, HIPKILN_SCALE_BLOCK);
  const bool by_rows = (is_scalar(of_a) || is_vector(of_a, -2, m)) && scales_columns(call, of_b);
  const bool by_blocks = is_matrix(of_a, m, blocks_k) && of_b->rank == call->problem.b.rank &&
                         length(of_b, -3) == groups && length(of_b, -2) == blocks_n &&
                         length(of_b, -1) == blocks_k;
  call->scales = by_rows ? SCALES_ROW : SCALES_BLOCK;
  call->fits_both_scales = by_rows && by_blocks;
  if (by_rows || by_blocks) return HIPKILN_OK;

  append_scale(plan->message, "a_scale", of_a);
  append_scale(plan->message, " and b_scale", of_b);
  if (has_groups(call)) {
    return refuse(plan, HIPKILN_INVALID,
                  "; they must be [M] = [%lld] or [M, 1], and [groups, N] = [%lld, %lld] or "
                  "[groups, 1], where either may be a scalar, or else, for blocks of 128, "
                  "[%lld, %lld] and [%lld, %lld, %lld]",
                  m, groups, n, m, blocks_k, groups, blocks_n, blocks_k);
  }
  return refuse(plan, HIPKILN_INVALID,
                "; they must be [M, 1] = [%lld, 1] and [1, N] = [1, %lld] or its transpose, where "
                "either may be flat or a scalar, or else, for blocks of 128, [%lld, %lld] and "
                "[%lld, %lld]",
                m, n, m, blocks_k, blocks_n, blocks_k);
}

static hipkiln_status plan_call(hipkiln_plan* plan, gemm_call* call, request asked) {
  TRY(read_gemm_call(plan, call, read_element, 16));
  TRY(read_scales(plan, call));
  return plan_gemm(plan, &gemm_fp8_table, call, asked);
}

ENTRY_POINTS(gemm_fp8, plan_call)
