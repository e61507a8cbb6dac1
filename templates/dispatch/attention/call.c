#include "attention/call.h"

#include "checks.h"
#include "hipkiln/attention/args.h"

typedef hipkiln_attention_problem problem;

static hipkiln_status check_memory(hipkiln_plan* plan, const problem* p) {
  const named_tensor tensors[] = {
      READS(p, q), READS(p, k), READS(p, v), WRITES(p, out), WRITES(p, lse),
      READS(p, bias), READS(p, alibi_slopes), READS(p, sinks),
      READS(p, cu_seqlens_q), READS(p, cu_seqlens_k), READS(p, seqlens_k), READS(p, block_table),
      READS(p, q_descale), READS(p, k_descale), READS(p, v_descale), READS(p, out_scale),
      READS(p, rng_state), READS(p, key_indices), READS_EXTRAS(p),
  };
  TRY(check_views(plan, tensors, COUNT_OF(tensors), p->workspace));
  return require_rows(plan, tensors, 4); /* Of q, k, v and out. */
}

static hipkiln_status read_dtypes(hipkiln_plan* plan, attention_call* call) {
  const problem* p = &call->problem;
  TRY(read_matrix_dtype(plan, call->on.arch, "q", &p->q, &call->dtype));
  TRY(read_matrix_dtype(plan, call->on.arch, "k", &p->k, &call->kv_dtype));
  REQUIRE(plan, p->v.dtype == p->k.dtype, "k is %s but v is %s", dtype_name(p->k.dtype),
          dtype_name(p->v.dtype));
  REQUIRE(plan, call->kv_dtype == call->dtype || call->kv_dtype == DTYPE_FP8,
          "q is %s but k is %s; k and v must be of q's dtype, or FP8", dtype_name(p->q.dtype),
          dtype_name(p->k.dtype));
  return HIPKILN_OK;
}

static hipkiln_status check_out_scale(hipkiln_plan* plan, const attention_call* call) {
  const problem* p = &call->problem;
  const hipkiln_tensor* scale = &p->out_scale;
  const arch_facts* arch = &ARCHES[call->on.arch];
  if (arch->fp8 == HIPKILN_ABSENT) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "out_scale is for FP8, and %s has no FP8", arch->name);
  }
  REQUIRE(plan, p->out.dtype == (int32_t)arch->fp8,
          "out_scale needs an `out` of %s, which is FP8 on %s, but the result is %s",
          dtype_name(arch->fp8), arch->name, dtype_name(p->out.dtype));
  if (!is_present(scale)) {
    REQUIRE(plan, 0x1p-60f <= p->out_scale_value && p->out_scale_value <= 0x1p60f,
            "out_scale is %g; it must be from 2^-60 to 2^60", p->out_scale_value);
    return HIPKILN_OK;
  }
  REQUIRE(plan, !p->has_out_scale_value, "out_scale is given both as a number and as a tensor");
  TRY(require_dtype(plan, "out_scale", scale, HIPKILN_FP32));
  for (int axis = 0; axis < scale->rank; ++axis) {
    REQUIRE(plan, scale->shape[axis] == 1, "out_scale must have exactly one element");
  }
  return HIPKILN_OK;
}

static hipkiln_status check_out_dtype(hipkiln_plan* plan, const attention_call* call) {
  const problem* p = &call->problem;
  REQUIRE_FLAG(plan, p, has_out_scale_value, out_scale_value);
  if (p->has_out_scale_value || is_present(&p->out_scale)) return check_out_scale(plan, call);
  REQUIRE(plan, !is_e4m3(&p->out), "out is %s, which needs an out_scale", dtype_name(p->out.dtype));
  if (call->dtype != DTYPE_FP8) return require_dtype(plan, "out", &p->out, p->q.dtype);
  REQUIRE(plan, element_bytes(&p->out) == 2, "out is %s; with FP8 q it must be fp16 or bf16",
          dtype_name(p->out.dtype));
  return HIPKILN_OK;
}

static hipkiln_status check_ranks(hipkiln_plan* plan, const problem* p) {
  const bool packed_q = is_present(&p->cu_seqlens_q), packed_k = is_present(&p->cu_seqlens_k);
  REQUIRE(plan, p->q.rank == (packed_q ? 3 : 4),
          "q has rank %d; it must be [batch, seq, heads, dim], or with cu_seqlens_q "
          "[tokens, heads, dim]", p->q.rank);
  REQUIRE(
      plan, !(packed_k && is_present(&p->block_table)),
      "cu_seqlens_k cannot be used with block_table; give a paged cache's lengths as seqlens_k");
  REQUIRE(plan, p->k.rank == (packed_k ? 3 : 4),
          "k has rank %d; it must be [batch, seq, kv_heads, dim], with cu_seqlens_k "
          "[tokens, kv_heads, dim], or with block_table [pages, page_size, kv_heads, dim]",
          p->k.rank);
  REQUIRE(plan, !packed_q || (p->cu_seqlens_q.rank == 1 && p->cu_seqlens_q.shape[0] > 0),
          "cu_seqlens_q must have the shape [batch + 1]");
  REQUIRE(plan, !is_present(&p->block_table) || p->block_table.rank == 2,
          "block_table must have the shape [batch, pages per sequence]");
  return HIPKILN_OK;
}

static shape with_last(const hipkiln_tensor* t, const char* meaning, count last) {
  shape result = shape_of(t, meaning);
  result.length[t->rank - 1] = last;
  return result;
}

static hipkiln_status read_heads(hipkiln_plan* plan, attention_call* call) {
  const problem* p = &call->problem;
  call->heads = length(&p->q, -2);
  call->kv_heads = length(&p->k, -2);
  call->head_dim = length(&p->q, -1);
  call->head_dim_v = length(&p->v, -1);
  REQUIRE(plan, length(&p->k, -1) == call->head_dim, "q has head dim %lld but k has %lld",
          call->head_dim, length(&p->k, -1));
  TRY(require_shape(plan, "v", &p->v,
                    with_last(&p->k, "k's, but for the head dim", call->head_dim_v)));
  TRY(require_shape(plan, "out", &p->out,
                    with_last(&p->q, "q's, with v's head dim", call->head_dim_v)));
  REQUIRE(plan, call->kv_heads > 0 && call->heads % call->kv_heads == 0,
          "q's %lld heads are not a multiple of the %lld KV heads", call->heads, call->kv_heads);
  call->group = call->heads / call->kv_heads;

  if (call->head_dim == 0 || call->head_dim % 8 || call->head_dim > MAX_HEAD_DIM ||
      call->head_dim_v == 0 || call->head_dim_v % 8 || call->head_dim_v > MAX_HEAD_DIM_V) {
    return refuse(plan, HIPKILN_UNSUPPORTED,
                  "head_dim is %lld and head_dim_v is %lld; they must be multiples of 8, from 8 up "
                  "to %d and %d", call->head_dim, call->head_dim_v, MAX_HEAD_DIM, MAX_HEAD_DIM_V);
  }
  return HIPKILN_OK;
}

static hipkiln_status check_optional(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                     int32_t dtype, shape expected) {
  if (!is_present(t)) return HIPKILN_OK;
  TRY(require_dtype(plan, name, t, dtype));
  return require_shape(plan, name, t, expected);
}

static hipkiln_status check_lengths(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                    shape expected) {
  if (!is_present(t)) return HIPKILN_OK;
  REQUIRE(plan, t->dtype == HIPKILN_INT32 || t->dtype == HIPKILN_INT64,
          "%s is %s; it must be int32 or int64", name, dtype_name(t->dtype));
  return require_shape(plan, name, t, expected);
}

/* The caller's upper bound on lengths, which can only be checked where they are all the same. */
static hipkiln_status read_bound(hipkiln_plan* plan, const char* name, count given, count capacity,
                                 bool varies, count* bound) {
  REQUIRE(plan, given >= 0, "%s is %lld; it must not be negative", name, given);
  REQUIRE(plan, given == 0 || varies || given >= capacity,
          "%s is %lld, but every sequence has length %lld", name, given, capacity);
  *bound = given ? least(given, capacity) : capacity;
  if (*bound < HIPKILN_MAX_SEQLEN) return HIPKILN_OK;
  return refuse(plan, HIPKILN_UNSUPPORTED, "%s is %lld; it must be under 2^29", name, *bound);
}

static hipkiln_status read_sequences(hipkiln_plan* plan, attention_call* call) {
  const problem* p = &call->problem;
  const bool packed_q = is_present(&p->cu_seqlens_q), packed_k = is_present(&p->cu_seqlens_k);
  const bool paged = is_present(&p->block_table);
  const count batch = call->batch = packed_q ? p->cu_seqlens_q.shape[0] - 1 : p->q.shape[0];
  const count pages = length(&p->block_table, -1);

  const shape boundaries = {"[batch + 1]", 1, {batch + 1}};
  TRY(check_lengths(plan, "cu_seqlens_q", &p->cu_seqlens_q, boundaries));
  TRY(check_lengths(plan, "cu_seqlens_k", &p->cu_seqlens_k, boundaries));
  TRY(check_lengths(plan, "seqlens_k", &p->seqlens_k, (shape){"[batch]", 1, {batch}}));
  TRY(check_optional(plan, "block_table", &p->block_table, HIPKILN_INT32,
                     (shape){"[batch, pages per sequence]", 2, {batch, pages}}));
  if (paged) TRY(require_last_stride_1(plan, "block_table", &p->block_table));
  REQUIRE(plan, pages <= HIPKILN_MAX_PAGES, "block_table has %lld columns; the limit is 2^28",
          pages);
  REQUIRE(plan, packed_k || paged || p->k.shape[0] == batch, "q has a batch of %lld but k has %lld",
          batch, length(&p->k, -4));

  call->capacity_q = length(&p->q, -3);
  call->capacity_k = batch > 0 && is_empty(&p->k) ? 0 : pages * length(&p->k, -3);
  TRY(read_bound(plan, "max_seqlen_q", p->max_seqlen_q, call->capacity_q, packed_q,
                 &call->max_seqlen_q));
  TRY(read_bound(plan, "max_seqlen_k", p->max_seqlen_k, call->capacity_k,
                 packed_k || is_present(&p->seqlens_k), &call->max_seqlen_k));

  const shape dense_lse = {"[batch, heads, sq]", 3, {batch, call->heads, call->capacity_q}};
  const shape packed_lse = {"[heads, tokens]", 2, {call->heads, call->capacity_q}};
  return check_optional(plan, "lse", &p->lse, HIPKILN_FP32, packed_q ? packed_lse : dense_lse);
}

static hipkiln_status read_window(hipkiln_plan* plan, attention_call* call) {
  const problem* p = &call->problem;
  REQUIRE_FLAG(plan, p, has_window, window_left);
  REQUIRE_FLAG(plan, p, has_window, window_right);
  const count left = p->has_window ? p->window_left : -1;
  const count right = p->has_window ? p->window_right : -1;
  REQUIRE(plan, left >= -1 && right >= -1,
          "window is (%lld, %lld); each side must be 0 or more, or -1 for unbounded", left, right);
  call->window_left = left < 0 ? HIPKILN_MAX_SEQLEN : least(left, HIPKILN_MAX_SEQLEN);
  call->window_right = right < 0 ? HIPKILN_MAX_SEQLEN : least(right, HIPKILN_MAX_SEQLEN);
  if (p->causal) call->window_right = 0;
  return HIPKILN_OK;
}

/* Where lengths vary, the bias is indexed by position in the sequence, and may be larger. */
static hipkiln_status check_bias(hipkiln_plan* plan, const attention_call* call) {
  const problem* p = &call->problem;
  if (!is_present(&p->bias)) return HIPKILN_OK;
  TRY(require_floats(plan, "bias", &p->bias));
  const bool q_varies = is_present(&p->cu_seqlens_q);
  const bool k_varies = is_present(&p->cu_seqlens_k) || is_present(&p->seqlens_k);
  const shape scores = {
      q_varies || k_varies ? "[batch, heads, max_seqlen_q, max_seqlen_k]"
                           : "[batch, heads, sq, sk]",
      4,
      {call->batch, call->heads, most(call->max_seqlen_q, q_varies * length(&p->bias, -2)),
       most(call->max_seqlen_k, k_varies * length(&p->bias, -1))}};
  return require_broadcast(plan, "bias", &p->bias, scores);
}

static hipkiln_status check_scores(hipkiln_plan* plan, const attention_call* call) {
  const problem* p = &call->problem;
  REQUIRE_FLAG(plan, p, has_scale, scale);
  REQUIRE_FLAG(plan, p, has_q_descale_value, q_descale_value);
  REQUIRE_FLAG(plan, p, has_k_descale_value, k_descale_value);
  REQUIRE_FLAG(plan, p, has_v_descale_value, v_descale_value);
  REQUIRE(plan, !p->has_scale || is_finite(p->scale), "scale is %g; it must be finite", p->scale);
  REQUIRE(plan, p->softcap == 0 || (0x1p-60f <= p->softcap && p->softcap <= 0x1p60f),
          "softcap is %g; it must be 0 for none, or from 2^-60 to 2^60", p->softcap);
  const shape per_head = {"[heads]", 1, {call->heads}};
  const shape per_sequence = {"[batch, heads]", 2, {call->batch, call->heads}};
  if (is_present(&p->sinks)) {
    TRY(require_floats(plan, "sinks", &p->sinks));
    TRY(require_shape(plan, "sinks", &p->sinks, per_head));
  }
  TRY(check_optional(plan, "alibi_slopes", &p->alibi_slopes, HIPKILN_FP32,
                     p->alibi_slopes.rank == 2 ? per_sequence : per_head));
  return check_bias(plan, call);
}

static hipkiln_status check_descale(hipkiln_plan* plan, const attention_call* call,
                                    const char* name, matrix_dtype dtype, bool has_value,
                                    float value, const hipkiln_tensor* t) {
  if (!has_value && !is_present(t)) return HIPKILN_OK;
  REQUIRE(plan, dtype == DTYPE_FP8, "%s is for FP8 inputs, but %c is %s", name, name[0],
          MATRIX_DTYPE_NAMES[dtype]);
  REQUIRE(plan, !has_value || is_finite(value), "%s is %g; it must be finite", name, value);
  if (!is_present(t)) return HIPKILN_OK;
  REQUIRE(plan, !has_value, "%s is given both as a number and as a tensor", name);
  TRY(require_dtype(plan, name, t, HIPKILN_FP32));
  return require_broadcast(plan, name, t,
                           (shape){"[batch, kv_heads]", 2, {call->batch, call->kv_heads}});
}

static hipkiln_status check_descales(hipkiln_plan* plan, const attention_call* call) {
  const problem* p = &call->problem;
#define DESCALE(x) p->has_##x##_descale_value, p->x##_descale_value, &p->x##_descale
  TRY(check_descale(plan, call, "q_descale", call->dtype, DESCALE(q)));
  TRY(check_descale(plan, call, "k_descale", call->kv_dtype, DESCALE(k)));
  TRY(check_descale(plan, call, "v_descale", call->kv_dtype, DESCALE(v)));
#undef DESCALE
  const double folded = (double)(p->has_scale ? p->scale : 1) *
                        (p->has_q_descale_value ? p->q_descale_value : 1) *
                        (p->has_k_descale_value ? p->k_descale_value : 1);
  REQUIRE(plan, -__FLT_MAX__ <= folded && folded <= __FLT_MAX__,
          "scale, q_descale and k_descale multiply to %g, which fp32 cannot hold", folded);
  return HIPKILN_OK;
}

static hipkiln_status read_dropout(hipkiln_plan* plan, attention_call* call) {
  const problem* p = &call->problem;
  REQUIRE(plan, 0 <= p->dropout_p && p->dropout_p <= 1, "dropout_p is %g; it must be from 0 to 1",
          p->dropout_p);
  TRY(check_optional(plan, "rng_state", &p->rng_state, HIPKILN_INT64,
                     (shape){"[seed and offset]", 1, {2}}));
  TRY(require_last_stride_1(plan, "rng_state", &p->rng_state));
  call->drops = p->dropout_p > 0;
  if (!call->drops) return HIPKILN_OK;
  REQUIRE(plan, is_present(&p->rng_state),
          "dropout_p needs an rng_state: a seed and an offset, as an int64 tensor on the device");
  const char* other = p->batch_invariant                             ? "batch_invariant"
                      : call->kv_dtype == DTYPE_FP8                  ? "FP8 inputs"
                      : most(call->head_dim, call->head_dim_v) > 256 ? "head dims over 256"
                                                                     : NULL;
  return other ? refuse(plan, HIPKILN_UNSUPPORTED, "dropout_p does not go with %s", other)
               : HIPKILN_OK;
}

bool has_dense_stride(const hipkiln_tensor* t) {
  return 0 <= stride_bytes(t, -3) && stride_bytes(t, -3) <= MAX_DENSE_STRIDE_BYTES;
}

/* A tensor map knows the tensor's bounds but not a sequence's. */
static bool is_dense_map(const hipkiln_tensor* t) { return t->rank == 4 && can_be_mapped(t); }

static void find_needs(attention_call* call) {
  const problem* p = &call->problem;
  call->needs_paged = is_present(&p->block_table) ? "block_table"
                      : !has_dense_stride(&p->k)  ? "k's token stride, negative or over 2 MiB,"
                      : !has_dense_stride(&p->v)  ? "v's token stride, negative or over 2 MiB,"
                                                  : NULL;
  call->needs_no_maps = is_present(&p->seqlens_k) ? "seqlens_k"
                        : !is_dense_map(&p->q)    ? "a packed, empty, broadcast or reversed q"
                        : !is_dense_map(&p->k)    ? "a packed, empty, broadcast or reversed k"
                        : !is_dense_map(&p->v)    ? "a broadcast or reversed v"
                                                  : NULL;
  call->needs_general = is_present(&p->bias)          ? "bias"
                        : p->softcap != 0              ? "softcap"
                        : is_present(&p->alibi_slopes) ? "alibi_slopes"
                                                       : NULL;
  const int store_bytes = 8 * element_bytes(&p->out);
  call->needs_narrow = !has_aligned_rows(&p->q)                     ? "q"
                       : !has_aligned_rows(&p->k)                   ? "k"
                       : !has_aligned_rows(&p->v)                   ? "v"
                       : !has_rows_aligned_to(&p->out, store_bytes) ? "out"
                                                                    : NULL;
  call->alignment_bytes =
      call->needs_narrow && !strcmp(call->needs_narrow, "out") ? store_bytes : 16;
}

score_rule scores_needed(const attention_call* call) {
  return is_present(&call->problem.bias) ? SCORES_GENERAL
         : call->needs_general           ? SCORES_COMPUTED
                                         : SCORES_PLAIN;
}

bool lengths_vary(const attention_call* call) {
  const problem* p = &call->problem;
  return is_present(&p->cu_seqlens_q) || is_present(&p->cu_seqlens_k) || is_present(&p->seqlens_k);
}

hipkiln_status require_alignment(hipkiln_plan* plan, const attention_call* call,
                                 const char* keyword) {
  if (!call->needs_narrow) return HIPKILN_OK;
  return refuse(plan, HIPKILN_UNSUPPORTED,
                "%s needs an alignment of %d bytes in the address, strides and row length of %s",
                keyword, call->alignment_bytes, call->needs_narrow);
}

hipkiln_status read_attention_call(hipkiln_plan* plan, attention_call* call) {
  TRY(check_memory(plan, &call->problem));
  return read_checked_attention_call(plan, call);
}

hipkiln_status read_checked_attention_call(hipkiln_plan* plan, attention_call* call) {
  const problem* p = &call->problem;
  TRY(read_dtypes(plan, call));
  TRY(check_out_dtype(plan, call));
  TRY(check_ranks(plan, p));
  TRY(read_heads(plan, call));
  TRY(read_sequences(plan, call));
  TRY(read_window(plan, call));
  TRY(check_scores(plan, call));
  TRY(read_dropout(plan, call));
  TRY(check_descales(plan, call));
  REQUIRE(plan, 0 <= p->num_splits && p->num_splits <= MAX_SPLITS,
          "num_splits is %d; it must be from 1 to %d", p->num_splits, MAX_SPLITS);
  find_needs(call);
  /* Narrow loads would take another instance, which may round differently. */
  return p->batch_invariant ? require_alignment(plan, call, "batch_invariant") : HIPKILN_OK;
}
