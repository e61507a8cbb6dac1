#include "gemm_fp8/tuned.h"

enum { N, K, M };

static tuning_key key_of(const gemm_call* call) {
  return (tuning_key){
      .kind = {call->scales},
      .size = {[N] = call->n, [K] = call->k, [M] = call->m},
  };
}

const tuned_shape* tuned_gemm(const gemm_call* call) {
  if (call->problem.instance || call->problem.split_k) return NULL;
  const tuning_key key = key_of(call);
  return find_tuned(gemm_fp8_tables, call->on, &key);
}

static count tiles(const tuning_key* key, const gemm_row* row) {
  return times(ceil_div(key->size[M], row->tile_m), ceil_div(key->size[N], row->tile_n));
}

count tuned_gemm_splits(const tuned_shape* shape, const gemm_call* call) {
  const gemm_row* row = &gemm_rows[shape->row];
  const tuning_key key = key_of(call);
  const count limit = least(ceil_div(call->k, row->tile_k), MAX_SPLIT_K);
  return scale_splits(shape, tiles(&shape->key, row), tiles(&key, row), limit);
}
