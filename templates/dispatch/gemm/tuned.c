/* How GEMM calls are looked up in tuning tables. ops/gemm/tuning.py makes their keys. */
#include "gemm/cost.h"

enum { N, K, M, GROUPS };

static tuning_key key_of(const void* any_call) {
  const gemm_call* call = any_call;
  return (tuning_key){
      .kind = {call->scales == SCALES_BLOCK, call->grouped, call->a, call->b},
      .size = {[N] = call->n, [K] = call->k, [M] = call->m, [GROUPS] = call->groups},
  };
}

static count tiles(const void* row, const tuning_key* key) {
  const count tiles_n = ceil_div(key->size[N], ((const gemm_row*)row)->tile_n);
  return times(tiles_of_rows(row, key->size[M], key->size[GROUPS]), tiles_n);
}

static count most_splits(const void* any_row, const void* any_call) {
  const gemm_row* row = any_row;
  const gemm_call* call = any_call;
  return least(ceil_div(call->k, row->tile_k), MAX_SPLIT_K);
}

const tuning_rules gemm_tuning = {key_of, tiles, most_splits};
