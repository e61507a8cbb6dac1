#include "attention_backward/call.h"

#include "attention/masks.h"
#include "checks.h"

typedef hipkiln_attention_backward_problem problem;

static hipkiln_attention_problem forward_problem(const problem* p) {
#define SAME(field) .field = p->field
  hipkiln_attention_problem forward = {
      SAME(q), SAME(k), SAME(v), SAME(out), SAME(lse),
      SAME(has_scale), SAME(scale), SAME(causal), SAME(softcap),
      SAME(has_window), SAME(window_left), SAME(window_right),
      SAME(bias), SAME(alibi_slopes), SAME(sinks),
      SAME(cu_seqlens_q), SAME(cu_seqlens_k), SAME(seqlens_k),
      SAME(max_seqlen_q), SAME(max_seqlen_k),
      SAME(dropout_p), SAME(rng_state), SAME(num_splits),
      SAME(key_spans), SAME(mask), SAME(variant), SAME(variant_names),
  };
#undef SAME
  memcpy(forward.variant_tensors, p->variant_tensors, sizeof p->variant_tensors);
  memcpy(forward.variant_numbers, p->variant_numbers, sizeof p->variant_numbers);
  return forward;
}

static hipkiln_status check_gradient(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                     const hipkiln_tensor* of) {
  if (!is_present(t)) return HIPKILN_OK;
  const char* input_name = name + 1; /* Without the d. */
  REQUIRE(plan, is_present(of), "%s is given without %s", name, input_name);
  char meaning[HIPKILN_MAX_MESSAGE_BYTES] = "";
  append(meaning, "that of %s", input_name);
  TRY(require_dtype(plan, name, t, of->dtype));
  return require_shape(plan, name, t, shape_of(of, meaning));
}

static hipkiln_status check_served(hipkiln_plan* plan, const problem* p) {
  if (is_e4m3(&p->q) || is_e4m3(&p->k) || is_e4m3(&p->out)) {
    return refuse(plan, HIPKILN_UNSUPPORTED,
                  "%s is FP8, and attention_backward is for fp16 and bf16",
                  is_e4m3(&p->q)   ? "q"
                  : is_e4m3(&p->k) ? "k"
                                   : "out");
  }
  const count dim = length(&p->q, -1), dim_v = length(&p->v, -1);
  if (most(dim, dim_v) > MAX_BACKWARD_HEAD_DIM || dim % 8 || dim_v % 8) {
    return refuse(plan, HIPKILN_UNSUPPORTED,
                  "head_dim is %lld and head_dim_v is %lld; attention_backward serves up to %d, in "
                  "multiples of 8", dim, dim_v, MAX_BACKWARD_HEAD_DIM);
  }
  return HIPKILN_OK;
}

hipkiln_status read_backward_call(hipkiln_plan* plan, attention_backward_call* call) {
  const problem* p = &call->problem;
  /* The passes load tiles of the first four, and the first eight have a row for each token. */
  enum { TILED = 4, WITH_ROWS = 8 };
  const named_tensor tensors[] = {
      READS(p, q), READS(p, k), READS(p, v), READS(p, dout),
      READS(p, out), WRITES(p, dq), WRITES(p, dk), WRITES(p, dv),
      READS(p, lse), READS(p, dlse), WRITES(p, dbias), WRITES(p, dsinks),
      READS(p, bias), READS(p, alibi_slopes), READS(p, sinks), READS(p, rng_state),
      READS(p, cu_seqlens_q), READS(p, cu_seqlens_k), READS(p, seqlens_k), READS_EXTRAS(p),
  };
  TRY(check_views(plan, tensors, COUNT_OF(tensors), p->workspace));
  TRY(require_rows(plan, tensors, WITH_ROWS));
  REQUIRE(plan, is_present(&p->lse), "lse is missing");
  TRY(check_served(plan, p));

  call->forward.problem = forward_problem(p);
  call->forward.on = call->on;
  TRY(read_checked_attention_call(plan, &call->forward));
  TRY(read_masks(plan, &call->forward));
#define GRADIENT(x) check_gradient(plan, "d" #x, &p->d##x, &p->x)
  TRY(GRADIENT(out));
  TRY(GRADIENT(lse));
  TRY(GRADIENT(q));
  TRY(GRADIENT(k));
  TRY(GRADIENT(v));
  TRY(GRADIENT(bias));
  TRY(GRADIENT(sinks));
#undef GRADIENT

  call->needs_narrow = call->needs_no_maps = NULL;
  for (int i = WITH_ROWS - 1; i >= 0; --i) {
    const hipkiln_tensor* t = tensors[i].tensor;
    const bool is_tiled = i < TILED && !is_empty(t);
    if (!has_aligned_rows(t) || (is_tiled && !has_dense_stride(t))) {
      call->needs_narrow = tensors[i].name;
    }
    if (i < TILED && !can_be_mapped(t)) call->needs_no_maps = tensors[i].name;
  }
  return HIPKILN_OK;
}
