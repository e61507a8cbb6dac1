#include "attention/select.h"

#include "attention/conditions.h"
#include "attention/masks.h"
#include "attention/splits.h"

enum {
  CUTTING_KEYS = 512, /* A tile takes as long over these as cutting and merging do. */
  FILLING_ROWS = 512, /* Of a CU: two of the largest tiles. */
  LAST_RESORT = 1000,
};

/* Whether some sequences may be short enough to decode, and others not. */
static bool is_mixed(const attention_call* call) {
  return !only_decodes(call) && is_packed(call);
}

static bool may_decode(const attention_call* call) { return only_decodes(call) || is_mixed(call); }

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

/* If so, every CU takes tiles of every sequence, and their lengths even out by themselves. */
static bool each_fills_device(const attention_call* call) {
  return !is_packed(call) &&
         times(call->heads, call->max_seqlen_q) >= FILLING_ROWS * (count)call->on.compute_units;
}

/* Whether tiles may differ widely in length, or much of a packed buffer be unused. */
static bool is_ragged(const attention_call* call) {
  if (call->batch > 1) return lengths_vary(call) && !each_fills_device(call);
  return is_packed(call) && is_present(&call->problem.seqlens_k);
}

/* Of the whole batch, for that many heads that share their tiles. */
static count expected_tiles(const attention_row* row, const attention_call* call, count heads) {
  const count longest = ceil_div(times(call->max_seqlen_q, heads), row->tile_q);
  if (!is_packed(call)) return times(call->batch, longest);
  /* One sequence is the longest. If the others are short on average, they are taken to decode. */
  const count others = call->batch - 1, their_queries = call->capacity_q - call->max_seqlen_q;
  if (their_queries <= others * MAX_DECODE_QUERIES) return longest;
  return least(times(call->batch, longest),
               times(call->capacity_q, heads) / row->tile_q + ceil_div(call->batch, 2));
}

/* How many tiles the busiest CU takes, if each has queries of one head. */
static double rounds_of_tiles(const attention_row* row, const attention_call* call) {
  const count tiles = expected_tiles(row, call, 1);
  const count trailing = trailing_queries(row, call);
  const count splits = prefill_splits(row, call, trailing ? trailing : call->max_seqlen_q);
  const double last_round = splits == 1 ? 1 : 0.15 + 1.0 / splits; /* With the merge. */
  const double rounds =
      ceil_div(most(1, times(tiles, call->heads)), call->on.compute_units) - 1 + last_round;
  return is_ragged(call) ? 1.1 * rounds + 1 : rounds;
}

/* The same in the even order, where it need not be a whole number. */
static double rounds_of_shares(const attention_row* row, const attention_call* call) {
  const count keys = keys_in_reach(call, call->max_seqlen_q);
  const count tiles = expected_tiles(row, call, call->group);
  const double rounds = (double)times(tiles, call->kv_heads) / call->on.compute_units;
  return 1.05 * rounds + (double)CUTTING_KEYS / most(keys, CUTTING_KEYS);
}

/* Not for whole prompts of one length, which the other orders distribute as well, and with no
 * merge. Nor where `num_splits` forbids cuts, or is meant for the sequences that decode. Its cuts
 * know nothing of spans, and it skips no tile for a mask, so with those it is only for caches, or
 * for too few queries to fill the device. */
static bool suits_even_order(const attention_call* call) {
  const hipkiln_attention_problem* p = &call->problem;
  const count rows = times(times(call->batch, call->heads), call->max_seqlen_q);
  if (call->masks && rows >= FILLING_ROWS / 8 * (count)call->on.compute_units) {
    if (!is_present(&p->seqlens_k) || length(&p->mask, -1) > call->max_seqlen_q) return false;
  }
  if (is_packed(call)) return !p->num_splits;
  return p->num_splits != 1 && (is_ragged(call) || call->max_seqlen_k > 2 * call->max_seqlen_q);
}

/* The costs are rough times: a tile's padded work, plus what it costs in loads and barriers, plus
 * the price of each feature that the row carries. */
static double cost_of_step(const attention_row* row) {
  return (1 + 4.0 / row->tile_kv) * (row->head_dim + row->head_dim_v) * (row->paged ? 1.1 : 1) *
         (row->narrow ? 8 : 1);
}

/* Masks that the call has no use for cost a little; and if it needs no prelude, a launch more. */
static double cost_of_masks(const attention_row* row, const attention_call* call) {
  if (row->masks == call->masks) return 1;
  return has_extras(call) || call->drops ? 1 + 0.05 * (row->masks - call->masks)
                                         : LAST_RESORT * LAST_RESORT;
}

static estimate prefill_cost(const void* any_row, const void* call) {
  const attention_row* row = any_row;
  const double rounds = !row->shares_keys        ? rounds_of_tiles(row, call)
                        : suits_even_order(call) ? rounds_of_shares(row, call)
                                                 : LAST_RESORT * rounds_of_tiles(row, call);
  const double steps = rounds * (row->tile_q + 32.0) / row->speed * cost_of_masks(row, call);
  return (estimate){.cost = steps * cost_of_step(row) * (1 + 0.125 * row->scores)};
}

/* Decode waits for memory, so its loads are no quicker in a faster pipeline, and general scores
 * cost it little. */
static estimate decode_cost(const void* any_row, const void* call) {
  const attention_row* row = any_row;
  const count tiles = ceil_div(most(1, expected_decode_rows(call)), row->tile_q);
  const double steps = tiles * (row->tile_q / row->speed + 32.0) * cost_of_masks(row, call);
  return (estimate){.cost = steps * cost_of_step(row) * (1 + 0.025 * row->scores)};
}

/* Two instances may round differently, so this must not depend on the call's lengths or layout. */
static estimate invariant_cost(const void* any_row, const void* call) {
  (void)call;
  const attention_row* row = any_row;
  return (estimate){.cost = cost_of_step(row) * (1 + 0.125 * row->scores) / row->speed};
}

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

static const selector INVARIANT = {
    &attention_table, match, suggest_invariant, .cost = invariant_cost, .size_of = size_of};
static const selector PREFILL = {
    &attention_table, match, suggest, prefill_cost, size_of, .tuning = &attention_tuning};
static const selector DECODE = {&attention_table, match_decode, suggest, .cost = decode_cost};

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

static void report(const request* asked, attention_choice chosen) {
  const bool shared = chosen.prefill.row && chosen.decode.row;
  const request own = shared ? without_splits(*asked) : *asked;
  for (int i = 0; i < attention_table.row_count; ++i) {
    const attention_row* row = &attention_rows[i];
    const bool decodes = row->shares_keys && chosen.decode.row && row != chosen.prefill.row;
    const choice rival = decodes ? chosen.decode : chosen.prefill;
    char remark[HIPKILN_MAX_MESSAGE_BYTES];
    remark[0] = 0;
    if (shared && row == rival.row) {
      append(remark, "takes the sequences of %s %d queries", decodes ? "up to" : "more than",
             MAX_DECODE_QUERIES);
    } else if (row != rival.row && row->masks && !((const attention_call*)asked->call)->masks) {
      append(remark, "would serve, but is meant for calls with masks");
    } else if (!rival.row && chosen.decode.row) {
      append(remark, "would serve, but split_kv is preferred for so few queries");
    }
    const choice decider = chosen.decode.tuned ? chosen.decode : rival;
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
