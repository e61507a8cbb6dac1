// How the splits of K become one sum. Partial sums are fp32 and are added in split order, so the
// result does not depend on the order in which workgroups run.
#pragma once

#include "hipkiln/gemm/output.h"

namespace hipkiln::gemm {

HIPKILN_INLINE float* partial_at(const Args& args, u32 split, u32 m, u32 n) {
  return args.partials + (u64(split) * args.m + m) * (ceil_div<u32>(args.n, 4) * 4) + n;
}

HIPKILN_INLINE Quad sum_of_partials(const Args& args, u32 m, u32 n) {
  constexpr int kInFlight = 8;
  const float* const first = partial_at(args, 0, m, n);
  const u64 stride = partial_at(args, 1, 0, 0) - args.partials;
  Quad sum = {};
  _Pragma("unroll 1")
  for (int done = 0; done < args.splits; done += kInFlight) {
    Quad partials[kInFlight];
    HIPKILN_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      partials[i] = load_global<Quad>(first + least<u32>(done + i, args.splits - 1) * stride);
    }
    HIPKILN_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const bool exists = done + i < args.splits;
      HIPKILN_UNROLL
      for (int e = 0; e < 4; ++e) sum[e] += exists ? partials[i][e] : 0.0f;
    }
  }
  return sum;
}

// In each of these, `is_last` follows the workgroup's stores of its partial sums, and says whether
// it is to finish the tile. `flag` is a word of LDS.

struct NoReduction {
  HIPKILN_INLINE static bool is_split(const Args&) { return false; }
  HIPKILN_INLINE static bool is_last(const Args&, const Work&, u32*) { return false; }
};

// `reduce_splits` follows, as a kernel of its own.
struct SeparateReduction : NoReduction {
  HIPKILN_INLINE static bool is_split(const Args& args) { return args.splits > 1; }
};

// The fences are of device scope: the splits of a tile may run on XCDs with different L2 caches.
struct LastArriverReduction : SeparateReduction {
  HIPKILN_INLINE static bool is_last(const Args& args, const Work& work, u32* flag) {
    release_fence();
    __syncthreads();
    if (thread_index() == 0) {
      const bool last = atomic_add(args.counters + work.tile, 1) == args.splits - 1;
      if (last) atomic_store(args.counters + work.tile, 0);
      store_lds(flag, u32(last));
    }
    __syncthreads();
    if (!uniform(load_lds<u32>(flag))) return false;
    acquire_fence();
    return true;
  }
};

// A thread for each quad of the output.
template <class Config>
HIPKILN_INLINE void reduce_splits(const Args& args) {
  constexpr bool kGrouped = Config::kGrouped;
  const u32 quads = ceil_div<u32>(args.n, 4);
  const u32 quad = workgroup_index() * HIPKILN_REDUCE_THREADS + thread_index();
  const u32 m = quad / quads, n = quad % quads * 4;
  admit_next_kernel();
  await_previous_kernel();
  if (m >= args.m) return;
  const u32 group = kGrouped ? group_of_row(args, m) : 0;
  if (kGrouped && group == args.groups) return;

  const Rows rows = Rows::of_a(args, kGrouped, m, args.m), columns = {n, u32(args.n)};
  const StoredFactors<Config> stored = {args, group, rows, columns};
  const u32 row_bits = stored.row_scale(0);
  Words<4> column_bits, bias_bits;
  HIPKILN_UNROLL
  for (int i = 0; i < 4; ++i) {
    column_bits[i] = stored.column_scale(i);
    bias_bits[i] = stored.bias(i);
  }
  const Quad sum = sum_of_partials(args, m, n);
  QuadFactors factors = {.row_scale = stored.scale_from(args.row_scale, row_bits)};
  HIPKILN_UNROLL
  for (int i = 0; i < 4; ++i) {
    factors.column_scale[i] = stored.scale_from(args.column_scale, column_bits[i]);
    factors.bias[i] = float_from(args.bias.kind, bias_bits[i]);
  }
  store_output(args, m, n, sum, factors);
}

}  // namespace hipkiln::gemm
