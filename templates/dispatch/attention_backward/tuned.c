/* How backward calls are looked up in tuning tables. ops/attention_backward/tuning.py makes their
 * keys. */
#include "attention_backward/call.h"
#include "attention_backward/rows.h"

enum { ALL_KV_HEADS, KEYS, QUERIES, GROUP, REACH };

static tuning_key key_of(const void* any_call) {
  const attention_backward_call* call = any_call;
  const attention_call* forward = &call->forward;
  const bool needs_two_passes = call->problem.deterministic || is_present(&call->problem.dbias);
  return (tuning_key){
      .kind = {forward->dtype, forward->head_dim, forward->head_dim_v, lengths_vary(forward),
               forward->window_right == 0, scores_needed(forward), forward->drops, needs_two_passes,
               call->needs_narrow != NULL},
      .size = {[ALL_KV_HEADS] = times(forward->batch, forward->kv_heads),
               [KEYS] = forward->max_seqlen_k,
               [QUERIES] = forward->max_seqlen_q,
               [GROUP] = forward->group,
               [REACH] = least(forward->max_seqlen_k, forward->window_left)},
  };
}

static count tiles(const void* any_row, const tuning_key* key) {
  const attention_backward_row* row = any_row;
  return times(key->size[ALL_KV_HEADS], ceil_div(key->size[KEYS], row->key_pass.own));
}

static count most_splits(const void* row, const void* call) {
  (void)row, (void)call;
  return MAX_SPLITS;
}

const tuning_rules attention_backward_tuning = {key_of, tiles, most_splits};
