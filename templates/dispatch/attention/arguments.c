#include "attention/arguments.h"

#include "attention/layouts.h"
#include "tensor.h"

static hipkiln_table per_sequence(const hipkiln_tensor* t) {
  return (hipkiln_table){t->data, stride_bytes(t, -1), 0};
}

static hipkiln_table per_item(const hipkiln_tensor* t) {
  return (hipkiln_table){t->data, stride_bytes(t, -2), stride_bytes(t, -1)};
}

/* Granlund and Montgomery's division by a constant, exact for keys under 2^31. Without pages the
 * multiplier stays 0, which puts every key on page 0. */
static void divide_by_page_size(hipkiln_attention_args* args, count page_size) {
  while (1ll << args->page_shift < page_size) ++args->page_shift;
  args->page_size = page_size;
  args->page_multiplier = ceil_div(1ll << (31 + args->page_shift), page_size);
}

/* Of two tensors that differ in shape only by the length of their rows. */
static bool starts_each_row(const hipkiln_tensor* part, const hipkiln_tensor* whole) {
  for (int axis = -4; axis < -1; ++axis) {
    if (stride_bytes(part, axis) != stride_bytes(whole, axis)) return false;
  }
  return part->data == whole->data && length(part, -1) <= length(whole, -1);
}

/* Newton's method, since the process may not have loaded libm. */
static double reciprocal_root(double x) {
  double root = 16;
  for (int i = 0; i < 8; ++i) root = (root + x / root) / 2;
  return 1 / root;
}

hipkiln_attention_args attention_arguments(const attention_call* call) {
  const hipkiln_attention_problem* p = &call->problem;
  hipkiln_attention_args args = {
      .q = token_major(&p->q),
      .k = token_major(&p->k),
      .v = token_major(&p->v),
      .out = token_major(&p->out),
      .lse = head_major(&p->lse, 0),
      .batch = call->batch,
      .heads = call->heads,
      .kv_heads = call->kv_heads,
      .group = call->heads / call->kv_heads,
      .head_dim = call->head_dim,
      .head_dim_v = call->head_dim_v,
      .seqlen_q = call->capacity_q,
      .seqlen_k = least(call->capacity_k, HIPKILN_MAX_SEQLEN),
      .window_left = call->window_left,
      .window_right = call->window_right,
      .scale = (p->has_scale ? p->scale : reciprocal_root(call->head_dim)) *
               (p->has_q_descale_value ? p->q_descale_value : 1) *
               (p->has_k_descale_value ? p->k_descale_value : 1),
      .value_scale = p->has_v_descale_value ? p->v_descale_value : 1,
      .out_kind = float_kind(&p->out),
      .out_scale_value = p->out_scale_value,
      .out_scale = p->out_scale.data,
      .sinks_kind = float_kind(&p->sinks),
      .cu_seqlens_q = per_sequence(&p->cu_seqlens_q),
      .cu_seqlens_k = per_sequence(&p->cu_seqlens_k),
      .seqlens_k = per_sequence(&p->seqlens_k),
      .block_table = per_item(&p->block_table),
      .sinks = per_item(&p->sinks),
      .q_descale = per_item(&p->q_descale),
      .k_descale = per_item(&p->k_descale),
      .v_descale = per_item(&p->v_descale),
      .alibi_slopes = per_item(&p->alibi_slopes),
      .bias = head_major(&p->bias, 1),
      .bias_key_stride = stride_bytes(&p->bias, -1),
      .bias_kind = float_kind(&p->bias),
      .softcap = p->softcap,
      .v_in_k = starts_each_row(&p->v, &p->k),
  };
  if (is_present(&p->block_table) && !is_empty(&p->k))
    divide_by_page_size(&args, length(&p->k, -3));
  return args;
}
