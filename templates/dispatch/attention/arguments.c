#include "attention/arguments.h"

#include "attention/layouts.h"

static hipkiln_list list_of(const hipkiln_tensor* t) {
  return (hipkiln_list){t->data, stride_bytes(t, -most(1, t->rank))};
}

static hipkiln_table table_of(const hipkiln_tensor* t) {
  return (hipkiln_table){t->data, stride_bytes(t, -2), stride_bytes(t, -1)};
}

/* By Granlund and Montgomery's method. */
hipkiln_divisor divisor(count d) {
  const int shift = d > 1 ? 64 - __builtin_clzll(least(d, 1ll << 31) - 1) : 0;
  return (hipkiln_divisor){ceil_div(1ll << (31 + shift), d), shift};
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

static hipkiln_dropout dropout_of(const attention_call* call) {
  const double p = call->problem.dropout_p;
  if (!call->drops) return (hipkiln_dropout){.gain = 1};
  return (hipkiln_dropout){call->problem.rng_state.data, least(p * 0x1p32, UINT32_MAX),
                           p < 1 ? 1 / (1 - p) : 1};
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
      .group = call->group,
      .by_heads = divisor(most(1, call->heads)),
      .by_group = divisor(most(1, call->group)),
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
      .cu_seqlens_q = list_of(&p->cu_seqlens_q),
      .cu_seqlens_k = list_of(&p->cu_seqlens_k),
      .seqlens_k = list_of(&p->seqlens_k),
      .block_table = list_of(&p->block_table),
      .sinks = list_of(&p->sinks),
      .q_descale = table_of(&p->q_descale),
      .k_descale = table_of(&p->k_descale),
      .v_descale = table_of(&p->v_descale),
      .alibi_slopes = table_of(&p->alibi_slopes),
      .bias = head_major(&p->bias, 1),
      .bias_key_stride = stride_bytes(&p->bias, -1),
      .bias_kind = float_kind(&p->bias),
      .softcap = p->softcap,
      .dropout = dropout_of(call),
      .v_in_k = starts_each_row(&p->v, &p->k),
  };
  if (is_present(&p->block_table) && !is_empty(&p->k)) {
    args.page_size = length(&p->k, -3);
    args.by_page_size = divisor(args.page_size);
  }
  return args;
}
