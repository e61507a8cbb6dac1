// The kernel ahead of an instance with masks or a variant. Its first launch copies their arguments
// to the workspace, and packs a mask into bits. Its second lists each tile's route.
#pragma once

#include "hipkiln/attention/order.h"
#include "hipkiln/attention/route.h"
#include "hipkiln/attention/spanned.h"
#include "hipkiln/tile/lanes.h"

namespace hipkiln::attention {

// A bit for each byte that is not zero.
HIPKILN_INLINE u32 four_bits(u32 bytes) {
  const u32 ones = (((bytes & 0x7F7F7F7F) + 0x7F7F7F7F) | bytes) >> 7 & 0x01010101;
  return ones * 0x01020408 >> 24;
}

HIPKILN_INLINE void pack_mask(const hipkiln_prelude_args& all) {
  const hipkiln_byte_mask& mask = all.mask;
  const u32 index = workgroup_index() * HIPKILN_PRELUDE_THREADS + thread_index();
  if (index >= all.stored_words) return;
  const u32 words = ceil_div<u32>(mask.keys, 32), row = index / words, first = index % words * 32;
  const u32 matrix = row / all.stored_queries;
  const u8* const bytes = row_of(mask.rows, matrix / all.stored_heads, row % all.stored_queries,
                                 matrix % all.stored_heads) + first * mask.key_stride;
  const u32 count = least<u32>(mask.keys - first, 32);
  u32 bits = 0;
  if (count == 32 && mask.key_stride == 1 && u64(bytes) % kChunkBytes == 0) {
    const Words<8> loaded = gather<8>(0, [&](int i) { return load_global<Chunk>(bytes + 16 * i); });
    HIPKILN_UNROLL
    for (int i = 0; i < 8; ++i) bits |= four_bits(loaded[i]) << 4 * i;
  } else {
    _Pragma("unroll 8")
    for (u32 i = 0; i < 32; ++i) {
      bits |= u32(load_global<u8>(bytes + least(i, count - 1) * mask.key_stride) != 0) << i;
    }
  }
  store_global((u32*)all.extras.mask.rows.data + index, bits);
}

// A workgroup has one tile of queries. Its lanes take a tile of keys each, and its waves share out
// the rows.
template <class Config>
HIPKILN_INLINE void list_route(const hipkiln_prelude_args& all) {
  constexpr int kWaves = HIPKILN_PRELUDE_THREADS / arch::kWaveSize, kTile = Config::kTileKv;
  enum : u32 { kShows = 1, kHides = 2 };
  struct Lds {
    u32 found[kWaves][arch::kWaveSize];
  };
  static_assert(sizeof(Lds) == HIPKILN_PRELUDE_LDS_BYTES);
  Lds& lds = allocate_lds<Lds>();

  const Args& args = all.args;
  const hipkiln_routes& routes = all.extras.routes;
  const u32 tile = workgroup_index() / routes.heads, head = workgroup_index() % routes.heads;
  const Work work = within_spans(
      args, all.extras.key_spans,
      QueryTiles<Config>::at(args, tile / args.tiles * args.heads + head, tile % args.tiles));
  if (work.rows.size() <= 0) return;
  u32* const list = Listed<Config>::list_of(args, routes, work);

  u32 count = 0;
  for (int first = work.keys.begin; first < work.keys.end; first += arch::kWaveSize * kTile) {
    const int key = first + lane_index() * kTile, keys = least(work.keys.end - key, kTile);
    u32 found = 0;
#ifdef __clang__  // It would make 64 copies of this loop's body.
#pragma clang loop vectorize(disable) interleave(disable)
#endif
    _Pragma("unroll 4")
    for (int row = wave_index(); row < work.rows.size(); row += kWaves) {
      const u8* const own = mask_row(all.extras.mask, work.sequence, work.query(row));
      const MaskBits<kTile> bits(all.extras.mask, own, work.sequence, key);
      HIPKILN_UNROLL
      for (int i = 0; i < bits.kWords; ++i) {
        const u32 wanted = ~(~u64(0) << least(most(keys - 32 * i, 0), 32));
        found |= (bits.words[i] & wanted ? kShows : 0) | (~bits.words[i] & wanted ? kHides : 0);
      }
    }
    store_lds(&lds.found[wave_index()][lane_index()], found);
    __syncthreads();
    HIPKILN_UNROLL
    for (int wave = 0; wave < kWaves; ++wave) {
      found |= load_lds<u32>(&lds.found[wave][lane_index()]);
    }
    __syncthreads();

    const LaneSums shown = sum_over_lanes(found & kShows);
    const u32 place = 1 + count + shown.before;
    if (wave_index() == 0 && found & kShows && place < routes.length) {
      store_global(list + place, key | (found & kHides ? Listed<Config>::kPartial : 0));
    }
    count = least(count + shown.total, routes.length - 1);
  }
  if (thread_index() == 0) store_global(list, count);
}

template <class Config>
HIPKILN_INLINE void prelude(const hipkiln_prelude_args& all) {
  admit_next_kernel();
  if constexpr (kIsListed<Config>) {
    if (all.lists_routes) return list_route<Config>(all);
  }
  if (workgroup_index() == 0 && thread_index() == 0) {
    store_struct((hipkiln_attention_extras*)all.args.extras, all.extras);
  }
  if constexpr (kHasMask<Config>) pack_mask(all);
}

}  // namespace hipkiln::attention
