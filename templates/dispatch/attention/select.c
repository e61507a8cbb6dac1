#include "attention/select.h"

#include "attention/splits.h"
#include "tensor.h"
#include "verdicts.h"

/* In the order in which they are tested, so a row that fails a later one is a nearer miss. */
typedef enum condition {
  WRONG_ARCH,
  NOT_THE_NAMED_ONE,
  WRONG_DTYPE,
  TOO_MANY_QUERIES,
  CANNOT_SPLIT,
  HEAD_DIM_TOO_LARGE,
  NOT_PAGED,
  NOT_GENERAL,
  NOT_NARROW,
  SERVES,
} condition;

static bool is_decode(const attention_row* row) { return row->decodes; }

/* Whether some of the call's sequences may be short enough to decode. */
static bool may_decode(const attention_call* call) {
  return call->max_seqlen_q <= MAX_DECODE_QUERIES || is_present(&call->problem.cu_seqlens_q);
}

/* The first condition that keeps a row from serving the call. With `in_part`, another row takes
 * the sequences that this one is not meant for. */
static condition match(const attention_row* row, const attention_call* call, bool in_part) {
  const hipkiln_attention_problem* p = &call->problem;
  const bool short_enough = in_part ? may_decode(call) : call->max_seqlen_q <= MAX_DECODE_QUERIES;
  if (row->arch != call->on.arch) return WRONG_ARCH;
  if (p->instance && strcmp(p->instance, row->name) != 0) return NOT_THE_NAMED_ONE;
  if (row->dtype != call->dtype || row->kv_dtype != call->kv_dtype) return WRONG_DTYPE;
  if (is_decode(row) && !short_enough) return TOO_MANY_QUERIES;
  if (p->num_splits > 1 && !is_decode(row) && !in_part) return CANNOT_SPLIT;
  if (row->head_dim < call->head_dim || row->head_dim_v < call->head_dim_v)
    return HEAD_DIM_TOO_LARGE;
  if (call->needs_paged && !row->paged) return NOT_PAGED;
  if (call->needs_no_maps && row->tensor_maps) return NOT_PAGED;
  if (call->needs_general && !row->general) return NOT_GENERAL;
  if (call->needs_narrow && !row->narrow) return NOT_NARROW;
  return SERVES;
}

static void describe(char* text, condition failed, const attention_row* row,
                     const attention_call* call) {
  switch (failed) {
    case NOT_THE_NAMED_ONE:
      append(text, NOT_NAMED_VERDICT);
      break;
    case WRONG_DTYPE:
      append(text, "has dtype %s and kv_dtype %s, not %s and %s", MATRIX_DTYPE_NAMES[row->dtype],
             MATRIX_DTYPE_NAMES[row->kv_dtype], MATRIX_DTYPE_NAMES[call->dtype],
             MATRIX_DTYPE_NAMES[call->kv_dtype]);
      break;
    case TOO_MANY_QUERIES:
      append(text, "takes up to %d queries a sequence, not %lld", MAX_DECODE_QUERIES,
             call->max_seqlen_q);
      break;
    case HEAD_DIM_TOO_LARGE:
      append(text, "serves head_dim up to %d and head_dim_v up to %d, not %lld and %lld",
             row->head_dim, row->head_dim_v, call->head_dim, call->head_dim_v);
      break;
    case NOT_PAGED:
      append(text, "is dense, and %s needs `kv_layout: paged`",
             call->needs_paged ? call->needs_paged : call->needs_no_maps);
      break;
    case NOT_GENERAL:
      append(text, "has plain scores, and %s needs `scores: general`", call->needs_general);
      break;
    case NOT_NARROW:
      append(text,
             "needs an alignment of 16 bytes, which the address, strides or row length of %s lack",
             call->needs_narrow);
      break;
    case CANNOT_SPLIT:
      append(text, "cannot split the keys, as num_splits asks; only split_kv can");
      break;
    case WRONG_ARCH: /* Rows of other arches are never mentioned. */
    case SERVES:
      break;
  }
}

/* How many tiles the busiest CU takes. Decode splits to even that out, so all its tiles count. */
static double rounds(const attention_row* row, const attention_call* call) {
  if (is_decode(row)) return ceil_div(most(1, expected_decode_rows(call)), row->tile_q);
  count tiles = times(call->batch, ceil_div(call->max_seqlen_q, row->tile_q));
  if (is_present(&call->problem.cu_seqlens_q)) {
    /* One sequence is the longest. If the others are short on average, they are taken to decode. */
    const count others = call->batch - 1, their_queries = call->capacity_q - call->max_seqlen_q;
    tiles = their_queries <= others * MAX_DECODE_QUERIES
                ? ceil_div(call->max_seqlen_q, row->tile_q)
                : least(tiles, call->capacity_q / row->tile_q + ceil_div(call->batch, 2));
  }
  const count trailing = trailing_queries(row, call);
  const count splits = prefill_splits(row, call, trailing ? trailing : call->max_seqlen_q);
  const double last_round = splits == 1 ? 1 : 0.15 + 1.0 / splits; /* With the merge. */
  return ceil_div(most(1, times(tiles, call->heads)), call->on.compute_units) - 1 + last_round;
}

/* A rough time, only to rank rows of one kind: a tile's padded work, plus what it costs in loads
 * and barriers, plus the price of each feature that the row carries. */
static double cost(const attention_row* row, const attention_call* call) {
  const double tile =
      (row->tile_q + 32.0) * (1 + 4.0 / row->tile_kv) * (row->head_dim + row->head_dim_v);
  return rounds(row, call) * tile / row->speed * (row->paged ? 1.1 : 1) *
         (row->general ? 1.25 : 1) * (row->narrow ? 8 : 1);
}

typedef struct ranking {
  const attention_call* call;
  attention_choice best;
  double least_cost[2]; /* By is_decode. */
} ranking;

static next_offer rank(int index, void* context) {
  ranking* so_far = context;
  const attention_row* row = &attention_rows[index];
  const condition failed = match(row, so_far->call, true);
  if (failed != SERVES) return failed == HEAD_DIM_TOO_LARGE ? NEXT_SIZE : NEXT_FAMILY;
  const attention_row** rival = is_decode(row) ? &so_far->best.decode : &so_far->best.prefill;
  const double own = cost(row, so_far->call);
  if (!*rival || own < so_far->least_cost[is_decode(row)]) {
    *rival = row;
    so_far->least_cost[is_decode(row)] = own;
  }
  return NEXT_ROW;
}

/* A tuned row takes the whole call, as it did when it was timed. */
static attention_choice best_of_each_kind(const attention_call* call) {
  const tuned_shape* tuned = tuned_attention(call);
  const attention_row* row = tuned ? &attention_rows[tuned->row] : NULL;
  if (row && match(row, call, false) == SERVES) {
    return (attention_choice){is_decode(row) ? NULL : row, is_decode(row) ? row : NULL, tuned};
  }
  ranking all = {.call = call};
  offer_rows(&attention_index, call->on.arch, call->problem.instance, rank, &all);
  return all.best;
}

static void suggest_entry(miss* missed, const attention_call* call, bool decode) {
  char* text = missed->entries;
  begin_entry(missed);
  append(text, ", dtype: %s", MATRIX_DTYPE_NAMES[call->dtype]);
  if (call->kv_dtype != call->dtype) append(text, ", kv_dtype: fp8");
  append(text, ", head_dim: %lld", call->head_dim);
  if (call->head_dim_v != call->head_dim) append(text, ", head_dim_v: %lld", call->head_dim_v);
  if (call->needs_paged || call->needs_narrow) append(text, ", kv_layout: paged");
  if (call->needs_general) append(text, ", scores: general");
  if (call->needs_narrow) append(text, ", loads: narrow");
  append(text, "%s}", decode ? ", pipeline: split_kv" : "");
}

static hipkiln_status refuse_call(hipkiln_plan* plan, const attention_call* call) {
  const hipkiln_attention_problem* p = &call->problem;
  if (p->num_splits > 1 && !may_decode(call)) {
    return refuse(plan, HIPKILN_UNSUPPORTED,
                  "num_splits is for up to %d queries a sequence, not %lld", MAX_DECODE_QUERIES,
                  call->max_seqlen_q);
  }

  const attention_row* nearest = NULL;
  condition failed = NOT_THE_NAMED_ONE;
  for (const attention_row* row = attention_rows; row->name; ++row) {
    const condition own = match(row, call, false);
    const bool is_wider = own == failed && nearest && row->head_dim > nearest->head_dim;
    if (own > failed || (is_wider && own == HEAD_DIM_TOO_LARGE)) nearest = row, failed = own;
  }
  miss missed = {"attention", call->on.arch, p->instance, nearest ? nearest->name : NULL, "", ""};
  if (nearest) describe(missed.reason, failed, nearest, call);
  const bool few_queries = call->max_seqlen_q <= MAX_DECODE_QUERIES;
  if (!few_queries) suggest_entry(&missed, call, false);
  if (few_queries || p->num_splits > 1) suggest_entry(&missed, call, true);
  return refuse_miss(plan, &missed);
}

hipkiln_status choose_attention(hipkiln_plan* plan, const attention_call* call,
                                attention_choice* choice) {
  attention_choice best = best_of_each_kind(call);
  if (best.decode && match(best.decode, call, false) == SERVES) best.prefill = NULL;
  const attention_row* only = !best.decode ? best.prefill : !best.prefill ? best.decode : NULL;
  if ((!best.prefill && !best.decode) || (only && match(only, call, false) != SERVES)) {
    return refuse_call(plan, call);
  }
  *choice = best;
  return HIPKILN_OK;
}

void report_attention(const attention_call* call, attention_choice choice, hipkiln_verdict verdict,
                      void* context) {
  const bool shared = choice.prefill && choice.decode;
  for (const attention_row* row = attention_rows; row->name; ++row) {
    const condition failed = match(row, call, shared);
    if (failed == WRONG_ARCH) continue;
    const attention_row* rival = is_decode(row) ? choice.decode : choice.prefill;
    char reason[HIPKILN_MAX_MESSAGE_BYTES] = "";
    if (failed != SERVES) {
      describe(reason, failed, row, call);
    } else if (choice.tuned && row == rival) {
      describe_tuned(reason, choice.tuned);
    } else if (choice.tuned) {
      append(reason, OUTTUNED_VERDICT);
    } else if (row == rival && shared) {
      append(reason, "takes the sequences of %s %d queries", is_decode(row) ? "up to" : "more than",
             MAX_DECODE_QUERIES);
    } else if (rival) {
      describe_rank(reason, row == rival, cost(row, call), cost(rival, call));
    } else {
      append(reason, "would serve, but split_kv is made for so few queries");
    }
    verdict(context, row->name, row == rival, reason);
  }
}
