#include "gemm/call.h"

#include "checks.h"

static count row_length(const hipkiln_tensor* t, gemm_element element) {
  return length(t, -1) * (element == ELEMENT_FP4 ? 2 : 1);
}

static count row_bytes(const hipkiln_tensor* t) { return length(t, -1) * element_bytes(t); }

static hipkiln_status check_rows(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                 const char* meaning, count k, int k_unit) {
  if (require_last_stride_1(plan, name, t) != HIPKILN_OK) {
    return refuse(plan, HIPKILN_INVALID, ", with %s as %s", name, meaning);
  }
  REQUIRE(plan, most(most(length(t, -3), length(t, -2)), k) <= MAX_GEMM_LENGTH,
          "an axis of %s is longer than the limit, 2^30", name);
  if (k % k_unit != 0) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "K, the row length of %s, is %lld; it must be a "
                  "multiple of %d", name, k, k_unit);
  }
  if (!has_aligned_rows(t)) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "the rows of %s lack an alignment of 16 bytes; "
                  "pass a contiguous copy", name);
  }
  return HIPKILN_OK;
}

static hipkiln_status read_operands(hipkiln_plan* plan, gemm_call* call,
                                    element_reader read_element, int k_unit) {
  const hipkiln_tensor *a = &call->problem.a, *b = &call->problem.b;
  REQUIRE(plan, is_present(a), "a is missing");
  REQUIRE(plan, a->rank == 2, "a has rank %d; it must be [M, K]", a->rank);
  TRY(read_element(plan, call->on.arch, "a", a, &call->a));
  call->k = row_length(a, call->a);
  TRY(check_rows(plan, "a", a, "[M, K]", call->k, k_unit));

  REQUIRE(plan, is_present(b), "b is missing");
  REQUIRE(plan, b->rank == 2 + has_groups(call),
          "b has rank %d; it must be %s. Flatten any blocks of MX weights into K", b->rank,
          has_groups(call) ? "[groups, N, K]" : "[N, K], or with group_ends, [groups, N, K]");
  TRY(read_element(plan, call->on.arch, "b", b, &call->b));
  const bool is_packed = call->b == ELEMENT_FP4;
  call->groups = length(b, -3);
  call->n = length(b, -2);
  const count columns = is_packed ? call->k / 2 : call->k;
  const shape alone = {is_packed ? "[N, K/2]" : "[N, K]", 2, {call->n, columns}};
  const shape in_groups = {
      is_packed ? "[groups, N, K/2]" : "[groups, N, K]", 3, {call->groups, call->n, columns}};
  const shape expected = has_groups(call) ? in_groups : alone;
  if (is_packed && call->k > 0 && length(b, -1) == call->k) {
    return refuse(plan, HIPKILN_INVALID, "b has K bytes in a row, and pairs of FP4 take K/2; if it "
                                         "is MXFP8, view it as float8_e4m3fn");
  }
  TRY(check_rows(plan, "b", b, expected.meaning, row_length(b, call->b), k_unit));
  return require_shape(plan, "b", b, expected);
}

static hipkiln_status read_routing(hipkiln_plan* plan, gemm_call* call) {
  const hipkiln_gemm_fp8_problem* p = &call->problem;
  call->grouped = has_groups(call) || is_present(&p->a_rows);
  call->m = length(&p->a, -2);
  if (has_groups(call)) {
    TRY(require_dtype(plan, "group_ends", &p->group_ends, HIPKILN_INT32));
    TRY(require_shape(plan, "group_ends", &p->group_ends, (shape){"[groups]", 1, {call->groups}}));
  }
  if (!is_present(&p->a_rows)) return HIPKILN_OK;
  TRY(require_dtype(plan, "a_rows", &p->a_rows, HIPKILN_INT32));
  REQUIRE(plan, p->a_rows.rank == 1, "a_rows has rank %d; it must be [rows]", p->a_rows.rank);
  REQUIRE(plan, call->m > 0 || is_empty(&p->a_rows), "a has no rows for a_rows to name");
  call->m = length(&p->a_rows, -1);
  REQUIRE(plan, call->m <= MAX_GEMM_LENGTH, "a_rows is longer than the limit, 2^30");
  return HIPKILN_OK;
}

static hipkiln_status check_bias(hipkiln_plan* plan, const gemm_call* call) {
  const hipkiln_tensor* bias = &call->problem.bias;
  if (!is_present(bias)) return HIPKILN_OK;
  TRY(require_floats(plan, "bias", bias));
  if (is_vector(bias, -1, call->n)) return HIPKILN_OK;
  const shape of_all = {"[N]", 1, {call->n}};
  const shape of_each = {"[N], or [groups, N]", 2, {call->groups, call->n}};
  return require_shape(plan, "bias", bias, has_groups(call) ? of_each : of_all);
}

static bool steps_forward(const hipkiln_tensor* t) {
  const bool rows_are_apart = length(t, -2) <= 1 || row_bytes(t) <= stride_bytes(t, -2);
  return rows_are_apart && row_bytes(t) <= MAX_GEMM_LENGTH && (is_empty(t) || can_be_mapped(t));
}

static bool has_near_rows(const hipkiln_tensor* t) {
  return 0 <= stride_bytes(t, -2) && stride_bytes(t, -2) <= HIPKILN_NEAR_ROW_BYTES;
}

hipkiln_status read_gemm_call(hipkiln_plan* plan, gemm_call* call, element_reader read_element,
                              int k_unit) {
  const hipkiln_gemm_fp8_problem* p = &call->problem;
  const named_tensor tensors[] = {READS(p, a),          READS(p, b),    READS(p, a_scale),
                                  READS(p, b_scale),    READS(p, bias), WRITES(p, out),
                                  READS(p, group_ends), READS(p, a_rows)};
  TRY(check_views(plan, tensors, COUNT_OF(tensors), p->workspace));
  TRY(read_operands(plan, call, read_element, k_unit));
  TRY(read_routing(plan, call));
  TRY(require_floats(plan, "out", &p->out));
  const char* meaning = is_present(&p->a_rows) ? "[len(a_rows), N]" : "[M, N]";
  TRY(require_shape(plan, "out", &p->out, (shape){meaning, 2, {call->m, call->n}}));
  TRY(check_bias(plan, call));
  REQUIRE(plan, 0 <= p->split_k && p->split_k <= MAX_SPLIT_K,
          "split_k is %d; it must be from 1 to %d", p->split_k, MAX_SPLIT_K);
  call->can_be_mapped = call->k > 0 && steps_forward(&p->a) && steps_forward(&p->b);
  call->has_near_rows = has_near_rows(&p->a) && has_near_rows(&p->b);
  if (call->has_near_rows && is_present(&p->a_rows)) { /* A tile may take any rows of a. */
    call->has_near_rows = length(&p->a, -2) * stride_bytes(&p->a, -2) <= MAX_GEMM_LENGTH;
  }
  return HIPKILN_OK;
}

static hipkiln_matrix matrix_of(const hipkiln_tensor* t) {
  return (hipkiln_matrix){t->data, stride_bytes(t, -2), stride_bytes(t, -1)};
}

/* Unless its first axis is that of the groups, at most one of the axes has a stride. */
static hipkiln_vector vector_of(const hipkiln_tensor* t, float value, bool by_groups) {
  const count stride = stride_bytes(t, -1) + (by_groups ? 0 : stride_bytes(t, -2));
  return (hipkiln_vector){t->data, stride, value, float_kind(t)};
}

static hipkiln_indices indices_of(const hipkiln_tensor* t) {
  return (hipkiln_indices){t->data, stride_bytes(t, -1)};
}

static bool has_aligned_quads(const hipkiln_tensor* t) {
  const count bits = (uintptr_t)t->data | stride_bytes(t, -2);
  return stride_bytes(t, -1) == element_bytes(t) && bits % (4 * element_bytes(t)) == 0;
}

hipkiln_gemm_args gemm_arguments(const gemm_call* call, gemm_scales scales) {
  const hipkiln_gemm_fp8_problem* p = &call->problem;
  hipkiln_gemm_args args = {
      .a = matrix_of(&p->a),
      .b = matrix_of(&p->b),
      .out = matrix_of(&p->out),
      .m = call->m,
      .n = call->n,
      .k = call->k,
      .out_kind = float_kind(&p->out),
      .out_quads = has_aligned_quads(&p->out),
      .bias = vector_of(&p->bias, 0, true),
      .group_ends = indices_of(&p->group_ends),
      .a_rows = indices_of(&p->a_rows),
      .groups = call->groups,
      .a_count = length(&p->a, -2),
      .b_group_stride = stride_bytes(&p->b, -3),
      .bias_group_stride = stride_bytes(&p->bias, -2),
  };
  if (scales == SCALES_ROW) {
    args.row_scale = vector_of(&p->a_scale, p->a_scale_value, false);
    args.column_scale = vector_of(&p->b_scale, p->b_scale_value, has_groups(call));
    args.b_scale_group_stride = stride_bytes(&p->b_scale, -2);
  } else {
    args.a_block_scale = matrix_of(&p->a_scale);
    args.b_block_scale = matrix_of(&p->b_scale);
    args.a_block_kind = float_kind(&p->a_scale);
    args.b_block_kind = float_kind(&p->b_scale);
    args.b_scale_group_stride = stride_bytes(&p->b_scale, -3);
  }
  return args;
}
