#include "attention/select.h"

#include "attention/conditions.h"
#include "attention/cost.h"
#include "attention/masks.h"

static fit match(const void* any_row, const void* any_call, count splits, char* why) {
  const attention_row* row = any_row;
  const attention_call* call = any_call;
  const bool invariant = call->problem.batch_invariant;
  NEED_VARIANT(why, row, call);
  NEED(why, THIS_SERIES, call->drops || !row->drops, "serves only calls with dropout");
  NEED(why, THIS_SERIES, invariant || !row->invariant, "serves only calls with batch_invariant");
  NEED(why, THIS_SERIES, row->invariant || !invariant,
       "has another tile order, and batch_invariant needs `tile_order: invariant`");
  NEED(why, THIS_SERIES, row->drops || !call->drops,
       "has no dropout, and dropout_p needs `dropout: with`, as in the set `training`");
  NEED(why, THIS_SERIES, row->dtype == call->dtype && row->kv_dtype == call->kv_dtype,
       "has dtype %s and kv_dtype %s, not %s and %s", MATRIX_DTYPE_NAMES[row->dtype],
       MATRIX_DTYPE_NAMES[row->kv_dtype], MATRIX_DTYPE_NAMES[call->dtype],
       MATRIX_DTYPE_NAMES[call->kv_dtype]);
  const bool packs_heads = row->shares_keys || row->invariant;
  NEED(why, THIS_SERIES,
       !packs_heads || times(call->max_seqlen_q, call->group) <= MOST_ROWS,
       "takes at most 2^30 queries in a sequence, summed over the heads of a KV head");
  NEED(why, THIS_SERIES, splits <= 1 || packs_heads,
       "cannot split the keys, as num_splits asks; only split_kv and the even order can%s",
       call->drops ? ", and the shipped kernels for dropout are neither" : "");
  NEED_HEAD_DIMS(why, row, call);
  NEED(why, THIS_SERIES,
       row->paged || (!call->needs_paged && !(row->tensor_maps && call->needs_no_maps)),
       "is dense, and %s needs `kv_layout: paged`",
       call->needs_paged ? call->needs_paged : call->needs_no_maps);
  NEED_SCORES(why, row, call);
  NEED_MASKS(why, row, call);
  NEED(why, THIS_SERIES, row->gather || !is_present(&call->problem.key_indices),
       "takes one head at a time, and key_indices needs split_kv or `tile_order: even`");
  NEED(why, THIS_SERIES, row->narrow || !call->needs_narrow,
       "needs an alignment of %d bytes in the address, strides and row length of %s%s",
       call->alignment_bytes, call->needs_narrow,
       splits > 1 ? "; without num_splits, other instances may serve" : "");
  return SERVES;
}

static fit match_decode(const void* any_row, const void* call, count splits, char* why) {
  const attention_row* row = any_row;
  NEED(why, THIS_SERIES, row->shares_keys, "cannot share a sequence's keys among workgroups");
  return match(row, call, splits, why);
}

static int size_of(const void* row) { return ((const attention_row*)row)->head_dim; }

static void suggest_entry(char* text, const char* opening, const attention_call* call,
                          bool decode) {
  append(text, "%s, dtype: %s", opening, MATRIX_DTYPE_NAMES[call->dtype]);
  if (call->kv_dtype != call->dtype) append(text, ", kv_dtype: fp8");
  suggest_head_dims(text, call);
  const bool invariant = call->problem.batch_invariant;
  if (call->needs_paged || call->needs_narrow || invariant || call->masks) {
    append(text, ", kv_layout: paged");
  }
  if (call->needs_general) append(text, ", scores: general");
  if (call->needs_narrow) append(text, ", loads: narrow");
  if (invariant) append(text, ", tile_order: invariant");
  if (call->drops) append(text, ", dropout: with");
  suggest_extras(text, call);
  append(text, "%s}", decode ? ", pipeline: split_kv" : "");
}

static void suggest(char* text, const char* opening, const void* any_call) {
  const attention_call* call = any_call;
  if (!only_decodes(call)) suggest_entry(text, opening, call, false);
  if (only_decodes(call) || call->problem.num_splits > 1) suggest_entry(text, opening, call, true);
}

static void suggest_invariant(char* text, const char* opening, const void* call) {
  suggest_entry(text, opening, call, false);
}

static const selector PREFILL = {&attention_table, match, suggest, .cost = prefill_cost,
                                 .size_of = size_of, .tuning = &attention_tuning};
static const selector DECODE = {&attention_table, match_decode, suggest, .cost = decode_cost};
static const selector INVARIANT = {&attention_table, match, suggest_invariant,
                                   .cost = invariant_cost, .size_of = size_of};

/* Whether some sequences may be short enough to decode, and others not. */
static bool is_mixed(const attention_call* call) {
  return !only_decodes(call) && is_packed(call);
}

static bool may_decode(const attention_call* call) { return only_decodes(call) || is_mixed(call); }

/* Where the sequences that decode go to another row, `num_splits` is meant for that one. */
static request without_splits(request asked) {
  asked.splits = 0;
  return asked;
}

static attention_choice choose(const request* asked) {
  const attention_call* call = asked->call;
  const choice tuned = has_extras(call) ? (choice){0} : tuned_row(&PREFILL, asked);
  if (tuned.row) { /* It takes the whole call, as it did when it was timed. */
    const bool decodes = ((const attention_row*)tuned.row)->shares_keys && only_decodes(call);
    return decodes ? (attention_choice){.decode = tuned} : (attention_choice){.prefill = tuned};
  }
  const choice decode = may_decode(call) ? cheapest_row(&DECODE, asked) : (choice){0};
  if (decode.row && only_decodes(call)) return (attention_choice){.decode = decode};

  const request rest = is_mixed(call) ? without_splits(*asked) : *asked;
  const choice prefill = cheapest_row(&PREFILL, &rest);
  const attention_row* row = prefill.row;
  /* In one launch, sequences that wait for memory run beside those that compute. */
  bool takes_all = row && row->shares_keys && decode_cost(row, call).cost <= 2 * decode.cost;
  /* With a prelude, a plan has room for only one merge, or one list of routes. */
  if (row && decode.row && (row->prelude || ((const attention_row*)decode.row)->prelude)) {
    takes_all |= row->instance.second_symbol || has_mask(call);
  }
  if (decode.row && !takes_all) return (attention_choice){prefill, decode};
  const bool can_split = row && serves(&PREFILL, asked, row);
  return (attention_choice){.prefill = can_split ? prefill : cheapest_row(&PREFILL, asked)};
}

/* Each row is compared with the winner of the part of the call that it could take. */
static void report(const request* asked, attention_choice chosen) {
  const bool shared = chosen.prefill.row && chosen.decode.row;
  const request own = shared ? without_splits(*asked) : *asked;
  for (int i = 0; i < attention_table.row_count; ++i) {
    const attention_row* row = &attention_rows[i];
    const bool decodes = row->shares_keys && chosen.decode.row && row != chosen.prefill.row;
    const choice winner = decodes ? chosen.decode : chosen.prefill;
    char remark[HIPKILN_MAX_MESSAGE_BYTES];
    remark[0] = 0;
    if (shared && row == winner.row) {
      append(remark, "takes the sequences of %s %d queries", decodes ? "up to" : "more than",
             MAX_DECODE_QUERIES);
    } else if (row != winner.row && row->masks && !((const attention_call*)asked->call)->masks) {
      append(remark, "would serve, but is meant for calls with masks");
    } else if (!winner.row && chosen.decode.row) {
      append(remark, "would serve, but split_kv is preferred for so few queries");
    }
    const choice decider = chosen.decode.tuned ? chosen.decode : winner;
    report_row(decodes ? &DECODE : &PREFILL, &own, row, decider, remark[0] ? remark : NULL);
  }
}

hipkiln_status select_attention(hipkiln_plan* plan, const request* asked,
                                attention_choice* chosen) {
  if (((const attention_call*)asked->call)->problem.batch_invariant) {
    *chosen = (attention_choice){0};
    return select_row(plan, &INVARIANT, asked, &chosen->prefill);
  }
  *chosen = choose(asked);
  if (asked->verdict) report(asked, *chosen);
  if (!chosen->prefill.row && !chosen->decode.row) return refuse_call(plan, &PREFILL, asked);
  return HIPKILN_OK;
}
