/* The entry points of gemm_mx, and the checks that are its own. */
#include "gemm/plan.h"

#include "checks.h"
#include "gemm_mx/rows.h"
#include "planner.h"

typedef struct gemm_mx_call {
  hipkiln_gemm_mx_problem problem;
  target on;
} gemm_mx_call;

static hipkiln_status read_element(hipkiln_plan* plan, arch_id arch, const char* name,
                                   const hipkiln_tensor* t, gemm_element* element) {
  const bool is_a = strcmp(name, "a") == 0;
  if (is_a && (t->dtype == HIPKILN_FP16 || t->dtype == HIPKILN_BF16)) {
    *element = t->dtype == HIPKILN_FP16 ? ELEMENT_FP16 : ELEMENT_BF16;
    return HIPKILN_OK;
  }
  if (t->dtype != HIPKILN_FP8_E4M3FN && t->dtype != HIPKILN_FP4_E2M1FN_X2) {
    return refuse(plan, HIPKILN_UNSUPPORTED,
                  "%s is %s; it must be %sfloat8_e4m3fn, or pairs of FP4 as uint8 or "
                  "float4_e2m1fn_x2", name, dtype_name(t->dtype), is_a ? "bf16, fp16, " : "");
  }
  *element = t->dtype == HIPKILN_FP8_E4M3FN ? ELEMENT_FP8 : ELEMENT_FP4;
  if (!is_a || ARCHES[arch].has_scaled_multiply) return HIPKILN_OK;
  return refuse(plan, HIPKILN_UNSUPPORTED,
                "a is MX, and %s has no scaled matrix instructions for MX activations; pass a as "
                "bf16 or fp16, with no a_scale", ARCHES[arch].name);
}

static hipkiln_status check_scale(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                  shape expected) {
  REQUIRE(plan, is_present(t), "%s is missing", name);
  REQUIRE(plan, t->dtype == HIPKILN_FP8_E8M0FNU, "%s is %s; it must be uint8 or float8_e8m0fnu",
          name, dtype_name(t->dtype));
  return require_shape(plan, name, t, expected);
}

static hipkiln_status check_scales(hipkiln_plan* plan, const gemm_call* call) {
  const hipkiln_gemm_fp8_problem* p = &call->problem;
  const count blocks = call->k / HIPKILN_MX_BLOCK;
  if (ELEMENT_BITS[call->a] == 16) {
    REQUIRE(plan, !is_present(&p->a_scale), "a is %s, so it takes no a_scale",
            dtype_name(p->a.dtype));
  } else {
    const shape of_a = {"[M, K/32]", 2, {length(&p->a, -2), blocks}};
    TRY(check_scale(plan, "a_scale", &p->a_scale, of_a));
  }
  const shape alone = {"[N, K/32]", 2, {call->n, blocks}};
  const shape in_groups = {"[groups, N, K/32]", 3, {call->groups, call->n, blocks}};
  return check_scale(plan, "b_scale", &p->b_scale, has_groups(call) ? in_groups : alone);
}

static hipkiln_status plan_call(hipkiln_plan* plan, gemm_mx_call* given, request asked) {
  const hipkiln_gemm_mx_problem* p = &given->problem;
  gemm_call call = {
      .problem = {.a = p->a, .b = p->b, .out = p->out, .bias = p->bias, .a_scale = p->a_scale,
                  .b_scale = p->b_scale, .group_ends = p->group_ends, .a_rows = p->a_rows,
                  .split_k = p->split_k, .workspace = p->workspace,
                  .counters_zeroed = p->counters_zeroed},
      .on = given->on,
      .scales = SCALES_MX,
  };
  TRY(read_gemm_call(plan, &call, read_element, HIPKILN_MX_BLOCK));
  TRY(check_scales(plan, &call));
  return plan_gemm(plan, &gemm_mx_table, &call, asked);
}

ENTRY_POINTS(gemm_mx, plan_call)
