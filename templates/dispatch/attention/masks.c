#include "attention/masks.h"

#include "attention/layouts.h"
#include "attention/variants.h"
#include "checks.h"

typedef hipkiln_attention_problem problem;

/* A list of that length for each query. */
static shape of_each_query(const attention_call* call, const char* dense, const char* packed,
                           count items) {
  if (is_packed(call)) return (shape){packed, 2, {call->capacity_q, items}};
  return (shape){dense, 3, {call->batch, call->capacity_q, items}};
}

static hipkiln_status check_spans(hipkiln_plan* plan, const attention_call* call) {
  const hipkiln_tensor* spans = &call->problem.key_spans;
  TRY(require_dtype(plan, "key_spans", spans, HIPKILN_INT32));
  REQUIRE(plan, length(spans, -1) == 2,
          "key_spans must end in an axis of length 2, for each span's begin and end");
  return require_broadcast(plan, "key_spans", spans,
                           of_each_query(call, "[batch, sq, 2]", "[tokens, 2]", 2));
}

static hipkiln_status check_mask(hipkiln_plan* plan, const attention_call* call) {
  const hipkiln_tensor* mask = &call->problem.mask;
  REQUIRE(plan, mask->dtype == HIPKILN_BOOL, "mask is %s; it must be bool, or be given as a bias",
          dtype_name(mask->dtype));
  REQUIRE(plan, mask->rank == 2 || mask->rank == 4,
          "mask has rank %d; it must be [m, n] or [batch, heads, m, n]", mask->rank);
  const count m = length(mask, -2), n = length(mask, -1);
  TRY(require_broadcast(plan, "mask", mask,
                        (shape){"[batch, heads, m, n]", 4, {call->batch, call->heads, m, n}}));
  REQUIRE(plan, m <= 1 || m >= call->capacity_q || is_packed(call),
          "mask has %lld rows for %lld queries; a mask of padding must be [batch, 1, 1, sk]", m,
          call->capacity_q);
  if (most(m, n) < HIPKILN_MAX_SEQLEN) return HIPKILN_OK;
  return refuse(plan, HIPKILN_UNSUPPORTED, "mask's m and n must be under 2^29");
}

/* The kernels do not learn where a listed key lies in its sequence. */
static const char* conflict_with_indices(const attention_call* call) {
  const problem* p = &call->problem;
  return is_present(&p->bias)           ? "bias"
         : is_present(&p->alibi_slopes) ? "alibi_slopes"
         : p->variant                   ? "a variant"
         : call->drops                  ? "dropout_p"
         : stride_bytes(&p->mask, -3)   ? "a mask for each head"
                                        : NULL;
}

static hipkiln_status check_indices(hipkiln_plan* plan, const attention_call* call) {
  const hipkiln_tensor* indices = &call->problem.key_indices;
  TRY(require_dtype(plan, "key_indices", indices, HIPKILN_INT32));
  TRY(require_shape(
      plan, "key_indices", indices,
      of_each_query(call, "[batch, sq, count]", "[tokens, count]", length(indices, -1))));
  const char* other = conflict_with_indices(call);
  return other ? refuse(plan, HIPKILN_UNSUPPORTED, "key_indices does not go with %s", other)
               : HIPKILN_OK;
}

hipkiln_status read_masks(hipkiln_plan* plan, attention_call* call) {
  const problem* p = &call->problem;
  call->masks = MASKS_NONE, call->needs_masks = NULL;
  if (is_present(&p->key_spans)) {
    TRY(check_spans(plan, call));
    call->masks = MASKS_SPANS, call->needs_masks = "key_spans";
  }
  if (is_present(&p->mask)) {
    TRY(check_mask(plan, call));
    call->masks = MASKS_ANY, call->needs_masks = "mask";
  }
  if (is_present(&p->key_indices)) {
    TRY(check_indices(plan, call));
    call->masks = MASKS_ANY, call->needs_masks = "key_indices";
  }
  REQUIRE(plan, p->variant || !has_variant_arguments(p), "variant_args is given without a variant");
  if (!p->batch_invariant || !has_extras(call)) return HIPKILN_OK;
  return refuse(plan, HIPKILN_UNSUPPORTED, "batch_invariant does not go with %s",
                p->variant ? "a variant" : call->needs_masks);
}

bool has_mask(const attention_call* call) {
  return is_present(&call->problem.mask) && !is_empty(&call->problem.mask);
}

hipkiln_query_lists query_lists(const hipkiln_tensor* t) {
  return (hipkiln_query_lists){t->data, stride_bytes(t, -3), stride_bytes(t, -2),
                               stride_bytes(t, -1)};
}

hipkiln_byte_mask byte_mask(const attention_call* call) {
  const hipkiln_tensor* t = &call->problem.mask;
  if (!has_mask(call)) return (hipkiln_byte_mask){0};
  return (hipkiln_byte_mask){head_major(t, 1), stride_bytes(t, -1), length(t, -2), length(t, -1)};
}
