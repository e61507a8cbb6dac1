#include "gemm_fp8/call.h"

#include "checks.h"

static hipkiln_status read_operand(hipkiln_plan* plan, arch_id arch, const char* name,
                                   const hipkiln_tensor* t, const char* meaning) {
  REQUIRE(plan, is_present(t), "%s is missing", name);
  REQUIRE(plan, t->rank == 2, "%s has rank %d; it must be %s", name, t->rank, meaning);
  if (!is_e4m3(t)) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s is %s; it must be FP8", name,
                  dtype_name(t->dtype));
  }
  matrix_dtype dtype;
  TRY(read_matrix_dtype(plan, arch, name, t, &dtype));
  if (require_last_stride_1(plan, name, t) != HIPKILN_OK) {
    return refuse(plan, HIPKILN_INVALID, ", with %s as %s", name, meaning);
  }
  REQUIRE(plan, most(length(t, -2), length(t, -1)) <= MAX_GEMM_LENGTH,
          "an axis of %s is longer than the limit, 2^30", name);
  if (length(t, -1) % 16 != 0) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "K, the row length of %s, is %lld; it must be a "
                  "multiple of 16", name, length(t, -1));
  }
  if (!has_aligned_rows(t)) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "the rows of %s lack an alignment of 16 bytes; "
                  "pass a contiguous copy", name);
  }
  return HIPKILN_OK;
}

static hipkiln_status check_scale(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                  bool has_value, float value) {
  REQUIRE(plan, is_present(t) != has_value, "%s must be either a number or a tensor", name);
  REQUIRE(plan, !has_value || is_finite(value), "%s is %g; it must be finite", name, value);
  REQUIRE(plan, has_value || t->dtype <= HIPKILN_FP32 || t->dtype == HIPKILN_FP8_E8M0FNU,
          "%s is %s; it must be fp32, bf16, fp16 or float8_e8m0fnu", name, dtype_name(t->dtype));
  return HIPKILN_OK;
}

static bool is_matrix(const hipkiln_tensor* t, count rows, count columns) {
  return t->rank == 2 && t->shape[0] == rows && t->shape[1] == columns;
}

/* Flat, or along that axis of a matrix. */
static bool is_vector(const hipkiln_tensor* t, int axis, count size) {
  if (t->rank == 1) return t->shape[0] == size;
  return axis == -2 ? is_matrix(t, size, 1) : is_matrix(t, 1, size);
}

static bool is_scalar(const hipkiln_tensor* t) { return t->rank == 0 || is_vector(t, -1, 1); }

static void append_scale(char* text, const char* name, const hipkiln_tensor* t) {
  append(text, t->rank ? "%s has shape " : "%s is a scalar", name);
  if (t->rank) append_shape(text, t);
}

/* Shapes that fit both modes mean the same in both. */
static hipkiln_status read_scales(hipkiln_plan* plan, gemm_fp8_call* call) {
  const hipkiln_tensor *of_a = &call->problem.a_scale, *of_b = &call->problem.b_scale;
  REQUIRE_FLAG(plan, &call->problem, has_a_scale_value, a_scale_value);
  REQUIRE_FLAG(plan, &call->problem, has_b_scale_value, b_scale_value);
  TRY(check_scale(plan, "a_scale", of_a, call->problem.has_a_scale_value,
                  call->problem.a_scale_value));
  TRY(check_scale(plan, "b_scale", of_b, call->problem.has_b_scale_value,
                  call->problem.b_scale_value));
  const count blocks_n = ceil_div(call->n, HIPKILN_SCALE_BLOCK);
  const count blocks_k = ceil_div(call->k, HIPKILN_SCALE_BLOCK);
  const bool by_rows = (is_scalar(of_a) || is_vector(of_a, -2, call->m)) &&
                       (is_scalar(of_b) || is_vector(of_b, -1, call->n) ||
                        is_vector(of_b, -2, call->n));
  const bool by_blocks = is_matrix(of_a, call->m, blocks_k) && is_matrix(of_b, blocks_n, blocks_k);
  call->scales = by_rows ? SCALES_ROW : SCALES_BLOCK;
  call->fits_both_scales = by_rows && by_blocks;
  if (by_rows || by_blocks) return HIPKILN_OK;

  append_scale(plan->message, "a_scale", of_a);
  append_scale(plan->message, " and b_scale", of_b);
  return refuse(plan, HIPKILN_INVALID,
                "; they must be [M, 1] = [%lld, 1] and [1, N] = [1, %lld] or its transpose, where "
                "either may be flat or a scalar, or else, for blocks of 128, [%lld, %lld] and "
                "[%lld, %lld]",
                call->m, call->n, call->m, blocks_k, blocks_n, blocks_k);
}

static bool steps_forward(const hipkiln_tensor* t) {
  const count stride = stride_bytes(t, -2);
  return length(t, -2) <= 1 || (length(t, -1) <= stride && stride < 1ll << 40);
}

static bool has_near_rows(const hipkiln_tensor* t) {
  return 0 <= stride_bytes(t, -2) && stride_bytes(t, -2) <= HIPKILN_NEAR_ROW_BYTES;
}

hipkiln_status read_gemm_call(hipkiln_plan* plan, gemm_fp8_call* call) {
  const hipkiln_gemm_fp8_problem* p = &call->problem;
  const named_tensor tensors[] = {READS(p, a),       READS(p, b),    READS(p, a_scale),
                                  READS(p, b_scale), READS(p, bias), WRITES(p, out)};
  TRY(check_views(plan, tensors, COUNT_OF(tensors), p->workspace));
  TRY(read_operand(plan, call->on.arch, "a", &p->a, "[M, K]"));
  TRY(read_operand(plan, call->on.arch, "b", &p->b, "[N, K]"));
  call->m = length(&p->a, -2);
  call->n = length(&p->b, -2);
  call->k = length(&p->a, -1);
  TRY(require_shape(plan, "b", &p->b, (shape){"[N, K]", 2, {call->n, call->k}}));
  TRY(require_floats(plan, "out", &p->out));
  TRY(require_shape(plan, "out", &p->out, (shape){"[M, N]", 2, {call->m, call->n}}));
  if (is_present(&p->bias)) TRY(require_floats(plan, "bias", &p->bias));
  if (is_present(&p->bias) && !is_vector(&p->bias, -1, call->n)) {
    return require_shape(plan, "bias", &p->bias, (shape){"[N]", 1, {call->n}});
  }
  REQUIRE(plan, 0 <= p->split_k && p->split_k <= MAX_SPLIT_K,
          "split_k is %d; it must be from 1 to %d", p->split_k, MAX_SPLIT_K);
  call->can_be_mapped = call->k > 0 && steps_forward(&p->a) && steps_forward(&p->b);
  call->has_near_rows = has_near_rows(&p->a) && has_near_rows(&p->b);
  return read_scales(plan, call);
}

static hipkiln_matrix matrix_of(const hipkiln_tensor* t) {
  return (hipkiln_matrix){t->data, stride_bytes(t, -2), stride_bytes(t, -1)};
}

/* At most one of the axes has a stride. */
static hipkiln_vector vector_of(const hipkiln_tensor* t, float value) {
  return (hipkiln_vector){t->data, stride_bytes(t, -2) + stride_bytes(t, -1), value, float_kind(t)};
}

static bool has_aligned_quads(const hipkiln_tensor* t) {
  const count bits = (uintptr_t)t->data | stride_bytes(t, -2);
  return stride_bytes(t, -1) == element_bytes(t) && bits % (4 * element_bytes(t)) == 0;
}

hipkiln_gemm_args gemm_arguments(const gemm_fp8_call* call, gemm_scales scales) {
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
      .bias = vector_of(&p->bias, 0),
  };
  if (scales == SCALES_BLOCK) {
    args.row_scale = args.column_scale = (hipkiln_vector){.value = 1, .kind = HIPKILN_KIND_FP32};
    args.a_block_scale = matrix_of(&p->a_scale);
    args.b_block_scale = matrix_of(&p->b_scale);
    args.a_block_kind = float_kind(&p->a_scale);
    args.b_block_kind = float_kind(&p->b_scale);
  } else {
    args.row_scale = vector_of(&p->a_scale, p->a_scale_value);
    args.column_scale = vector_of(&p->b_scale, p->b_scale_value);
  }
  return args;
}
