// Two spans of keys for each run of a few queries, by which the passes skip work. The *hull* holds
// every key that any of the queries sees. In the *core*, `mask` hides nothing from any of them.
// So a mask for padding, causality or documents costs no hidden tiles, and is read only at edges.
#pragma once

#include "hipkiln/attention_backward/work.h"

namespace hipkiln::attention::backward {

// In prepare.h, the workgroup that has a run's first head leaves its spans for all the heads.
template <class Config>
class Outline {
  static constexpr int kRun = HIPKILN_EDGE_ROWS, kWaves = HIPKILN_EDGE_THREADS / arch::kWaveSize;

 public:
  HIPKILN_INLINE static void leave(const hipkiln_backward_prepare_args& all,
                                   const Sequence& sequence, int first_query, u32 run) {
    const Args& args = all.args;
    const int position = first_query + lane_index() % kRun;
    Span hull = kNoKeys;
    if (u32(position) < u32(sequence.queries.size())) {
      hull = hull_of(hull, spanned_keys(args, all.key_spans, sequence, position));
    }
    hull = outer_bounds<kRun>(hull);
    if constexpr (kHasMask<Config>) {
      if (args.cores && u32(first_query) < u32(sequence.queries.size())) {
        const Opening open = joined(scan(args.mask, sequence, first_query));
        hull = {most(hull.begin, open.to_any.hull.begin), least(hull.end, open.to_any.hull.end)};
        store(args.cores, run, open.to_all.if_unbroken());
      }
    }
    store(args.hulls, run, hull);
  }

 private:
  struct Opening {
    Positions to_any, to_all;
  };
  struct Lds {
    u32 words[kWaves][HIPKILN_EDGE_LDS_BYTES / 4 / kWaves];
  };

  // Each thread takes some of the keys. The last query stands in for those past the end.
  HIPKILN_INLINE static Opening scan(const hipkiln_byte_mask& mask, const Sequence& sequence,
                                     int first_query) {
    Opening found;
    _Pragma("unroll 1")
    for (int key = thread_index(); key < sequence.keys.size(); key += HIPKILN_EDGE_THREADS) {
      int seeing = 0;
      HIPKILN_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int query = least(first_query + i, sequence.queries.size() - 1);
        seeing += is_open(mask, mask_row(mask, sequence, {query, 0}), sequence, key);
      }
      if (seeing > 0) found.to_any.add({{key, key + 1}, 1});
      if (seeing == kRun) found.to_all.add({{key, key + 1}, 1});
    }
    return found;
  }

  HIPKILN_INLINE static Opening joined(const Opening& own) {
    constexpr int kWords = sizeof(Opening) / 4;
    struct Stored {
      u32 words[kWords];
    };
    Lds& lds = allocate_lds<Lds>();
    auto stored = bit_cast<Stored>(Opening{own.to_any.of_wave(), own.to_all.of_wave()});
    HIPKILN_UNROLL
    for (int i = 0; i < kWords; ++i) store_lds(&lds.words[wave_index()][i], stored.words[i]);
    __syncthreads();
    Opening all;
    HIPKILN_UNROLL
    for (int wave = 0; wave < kWaves; ++wave) {
      HIPKILN_UNROLL
      for (int i = 0; i < kWords; ++i) stored.words[i] = load_lds<u32>(&lds.words[wave][i]);
      all.to_any.add(bit_cast<Opening>(stored).to_any);
      all.to_all.add(bit_cast<Opening>(stored).to_all);
    }
    return all;
  }

  HIPKILN_INLINE static void store(int* spans, u32 run, Span span) {
    if (thread_index() == 0) store_global(spans + 2 * run, bit_cast<Words<2>>(span));
  }
};

}  // namespace hipkiln::attention::backward
