#include "attention/gather.h"

#include "attention/arguments.h"
#include "attention/layouts.h"
#include "attention/masks.h"
#include "planner.h"

typedef hipkiln_attention_problem problem;

/* A contiguous tensor in the workspace. Lengths past its rank are 0. */
static hipkiln_tensor scratch(gather* g, int32_t dtype, int rank, count a, count b, count c) {
  hipkiln_tensor t = {.dtype = dtype, .rank = rank, .shape = {a, b, c}};
  count elements = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    t.stride[axis] = elements;
    elements = times(elements, t.shape[axis]);
  }
  t.data = claim_part(&g->decode.problem.workspace, &g->bytes, times(elements, element_bytes(&t)));
  return t;
}

/* Makes every row of K or V a page, which starts some whole number of units into the tensor. */
static hipkiln_status page_each_row(hipkiln_plan* plan, const char* name, hipkiln_tensor* t,
                                    hipkiln_units* units) {
  const count strides[] = {stride_bytes(t, -4), stride_bytes(t, -3)};
  const count unit = most(common_divisor(magnitude(strides[0]), magnitude(strides[1])), 16);
  count first = 0, pages = 1;
  for (int i = 0; i < 2 && !is_empty(t); ++i) {
    const count reach = (length(t, i - 4) - 1) * strides[i] / unit;
    first -= least(reach, 0), pages += magnitude(reach);
  }
  if (pages > INT32_MAX) {
    return refuse(plan, HIPKILN_UNSUPPORTED,
                  "with key_indices, %s may span 2^31 times the common divisor of its batch and "
                  "token strides, and it spans %lld", name, pages);
  }
  *units = (hipkiln_units){first, strides[0] / unit, strides[1] / unit};
  *t = (hipkiln_tensor){(void*)((uintptr_t)t->data - first * unit), t->dtype, 4,
                        {pages, 1, length(t, -2), length(t, -1)},
                        {unit / element_bytes(t), 0, t->stride[t->rank - 2], 1}};
  return HIPKILN_OK;
}

/* Joins a dense tensor's batch axis to its axis of queries, or if it cannot, returns false. */
static bool flatten(hipkiln_tensor* t, int query_axis) {
  const count batch = t->shape[0], queries = t->shape[query_axis];
  if (batch > 1 && queries > 1 && t->stride[0] != queries * t->stride[query_axis]) return false;
  if (queries == 1) t->stride[query_axis] = t->stride[0];
  t->shape[query_axis] = batch * queries;
  --t->rank;
  for (int i = 0; i < t->rank; ++i) t->shape[i] = t->shape[i + 1], t->stride[i] = t->stride[i + 1];
  return true;
}

/* Makes a dense tensor packed. If that takes a copy in the workspace, returns how to fill it. */
static hipkiln_repacking pack(gather* g, hipkiln_tensor* t) {
  if (flatten(t, 1)) return (hipkiln_repacking){0};
  const hipkiln_rows own = token_major(t);
  *t = scratch(g, t->dtype, 3, g->before.tokens, length(t, -2), length(t, -1));
  return (hipkiln_repacking){own, token_major(t), length(t, -1) * element_bytes(t)};
}

static hipkiln_repacking pack_lse(gather* g, hipkiln_tensor* t) {
  if (!is_present(t) || flatten(t, 2)) return (hipkiln_repacking){0};
  const hipkiln_rows own = head_major(t, 0);
  *t = scratch(g, t->dtype, 2, length(t, -2), g->before.tokens, 0);
  return (hipkiln_repacking){own, head_major(t, 0), sizeof(float)};
}

static hipkiln_repacking reversed(hipkiln_repacking copy) {
  return (hipkiln_repacking){copy.to, copy.from, copy.row_bytes};
}

/* A descale that differs between sequences must be given for each query. */
static void spread_descales(gather* g) {
  problem* p = &g->decode.problem;
  hipkiln_tensor* const own[] = {&p->q_descale, &p->k_descale, &p->v_descale};
  if (!stride_bytes(own[0], -2) && !stride_bytes(own[1], -2) && !stride_bytes(own[2], -2)) return;
  const count tokens = g->before.tokens, heads = g->before.kv_heads;
  const uintptr_t all = (uintptr_t)scratch(g, HIPKILN_FP32, 3, tokens, 3, heads).data;
  g->before.token_descales = (float*)all;
  for (int i = 0; i < 3; ++i) {
    *own[i] = (hipkiln_tensor){(void*)(all + i * heads * sizeof(float)), HIPKILN_FP32, 2,
                               {tokens, heads}, {3 * heads, 1}};
  }
}

static hipkiln_gather_args gather_arguments(const attention_call* call, count tokens) {
  const hipkiln_attention_args all = attention_arguments(call);
#define SAME(field) .field = all.field
  return (hipkiln_gather_args){
      SAME(batch), SAME(heads), SAME(kv_heads), SAME(seqlen_q), SAME(seqlen_k),
      SAME(window_left), SAME(window_right), SAME(page_size), SAME(by_page_size),
      SAME(cu_seqlens_q), SAME(cu_seqlens_k), SAME(seqlens_k), SAME(block_table),
      .key_indices = query_lists(&call->problem.key_indices),
      .key_spans = query_lists(&call->problem.key_spans),
      .mask = byte_mask(call),
      .descales = {all.q_descale, all.k_descale, all.v_descale},
      .count = length(&call->problem.key_indices, -1),
      .tokens = tokens,
  };
#undef SAME
}

/* Makes each query a sequence, whose row of a block table lists its keys. The gather kernel leaves
 * out the keys that a mask or the window hides, so the call that decodes has neither. */
static void make_lists(gather* g) {
  hipkiln_gather_args* args = &g->before;
  attention_call* decode = &g->decode;
  problem* p = &decode->problem;
  p->key_spans = p->mask = p->cu_seqlens_k = (hipkiln_tensor){0};
  p->cu_seqlens_q = scratch(g, HIPKILN_INT32, 1, args->tokens + 1ll, 0, 0);
  p->seqlens_k = scratch(g, HIPKILN_INT32, 1, args->tokens, 0, 0);
  p->block_table = scratch(g, HIPKILN_INT32, 2, args->tokens, args->count, 0);
  args->starts = p->cu_seqlens_q.data, args->lengths = p->seqlens_k.data;
  args->table = p->block_table.data;
  const hipkiln_units k = args->units[0], v = args->units[1];
  if (k.first != v.first || k.per_page != v.per_page || k.per_slot != v.per_slot) {
    const void* own = scratch(g, HIPKILN_INT32, 2, args->tokens, args->count, 0).data;
    args->value_table_offset = (uintptr_t)own - (uintptr_t)args->table;
  }
  decode->batch = decode->capacity_q = args->tokens;
  decode->max_seqlen_q = 1;
  decode->capacity_k = decode->max_seqlen_k = args->count;
  decode->window_left = decode->window_right = HIPKILN_MAX_SEQLEN;
  decode->needs_paged = "key_indices";
}

hipkiln_status size_gather(hipkiln_plan* plan, const attention_call* call, gather* g) {
  const bool packed = is_packed(call);
  const count tokens = times(call->capacity_q, packed ? 1 : call->batch);
  if (tokens >= HIPKILN_MAX_SEQLEN || length(&call->problem.key_indices, -1) > HIPKILN_MAX_PAGES) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "key_indices may list 2^28 keys for 2^29 queries");
  }
  TRY(require_alignment(plan, call, "key_indices"));
  *g = (gather){.decode = *call, .before = gather_arguments(call, tokens)};
  problem* p = &g->decode.problem;
  g->before.extras = claim_part(&p->workspace, &g->bytes, sizeof *g->before.extras);
  TRY(page_each_row(plan, "k", &p->k, &g->before.units[0]));
  TRY(page_each_row(plan, "v", &p->v, &g->before.units[1]));
  make_lists(g);
  spread_descales(g);
  g->after = g->before;
  g->after.only_copies = true;
  if (packed) return HIPKILN_OK;
  g->before.copies[0] = pack(g, &p->q);
  g->after.copies[0] = reversed(pack(g, &p->out));
  g->after.copies[1] = reversed(pack_lse(g, &p->lse));
  return HIPKILN_OK;
}

hipkiln_status add_gather(hipkiln_plan* plan, const attention_row* row,
                          const hipkiln_gather_args* args) {
  if (args->only_copies && !args->copies[0].row_bytes && !args->copies[1].row_bytes) {
    return HIPKILN_OK;
  }
  const kernel own = {row->gather, HIPKILN_PRELUDE_THREADS, HIPKILN_PRELUDE_LDS_BYTES};
  return add_launch(plan, &row->instance, &own, args->tokens, args, sizeof *args);
}
