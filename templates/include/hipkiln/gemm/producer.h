// The waves of warp_specialized.h that load. What lies outside a tensor comes as zeros, and costs
// no traffic.
#pragma once

#include "hipkiln/gemm/stage.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::gemm {

using MappedArgs = hipkiln_gemm_mapped_args;

template <class Config, class InStage>
class Producer {
  using TileA = typename Stage<Config>::A;
  static constexpr bool kGrouped = Config::kGrouped;
  static constexpr bool kHasOwnCopies = kGrouped || InStage::kPerPanel;  // Beside tensor copies.
  static constexpr int kThreads = Config::kProducerThreads;
  static constexpr int kFirstWave = Config::kThreads / arch::kWaveSize;

 public:
  static constexpr int kWaves = kThreads / arch::kWaveSize;
  static constexpr int kArrivals = 1 + kHasOwnCopies * kThreads;  // For each stage.

  // A box takes all the tile's rows of a. Those of other groups are harmless, but cost traffic.
  template <class Slots>
  HIPKILN_INLINE static void fill(Slots& ring, const MappedArgs& mapped, const Work& work,
                                  const u32* rows_of_a) {
    const u32 rows = least<u32>(work.m.end - work.m.first, Config::kTileM);
    const bool in_boxes = !kGrouped || (!work.m.through.data && 2 * rows > Config::kTileM);
    const bool is_first = kThreads == arch::kWaveSize || uniform(wave_index()) == kFirstWave;
    _Pragma("unroll 1")
    for (int step = 0; step < work.steps; ++step) {
      const u32 k = work.first_k + step * Config::kTileK;
      ring.fill([&](auto& slot, Mbarrier& landed) {
        if (is_first && is_elected()) {
          landed.arrive_expecting(sizeof slot.stage - !in_boxes * sizeof(TileA));
          copy_boxes(slot.stage.b, mapped.b_map, landed, k, work.n.first, work.group);
          if (in_boxes) copy_boxes(slot.stage.a, mapped.a_map, landed, k, work.m.first, 0);
        }
        if (!in_boxes) copy_rows(slot.stage.a, mapped.args, k, rows_of_a, rows);
        if constexpr (!kGrouped) {
          slot.copy(mapped.args, work, work.m, step);
        } else if (is_first) {
          slot.copy(mapped.args, work, rows_of_a, step);
        }
        if constexpr (kHasOwnCopies) landed.arrive_after_copies();
        __syncwarp();
      });
    }
  }

  // Workgroups tend to end together, and memory would be idle until their successors have begun.
  HIPKILN_INLINE static void prefetch_for_successor(const MappedArgs& mapped) {
    const u32 index = workgroup_index() + mapped.resident_workgroups;
    if (index >= gridDim.x) return;
    const Work next = Work::mine<Config>(mapped.args, index);
    if (!next.exists || !next.steps) return;
    const u32 first = bytes_of<typename Config::B::Element>(next.first_k);
    if (is_elected()) prefetch_box(mapped.b_map, first, next.n.first, next.group, 0);
  }

 private:
  HIPKILN_INLINE static u32 producer_index() { return thread_index() - Config::kThreads; }

  template <class Tile>
  HIPKILN_INLINE static void copy_boxes(Tile& tile, const void* map, Mbarrier& landed, u32 k,
                                        u32 first_row, u32 group) {
    const u32 first = bytes_of<typename Tile::Element>(k);
    HIPKILN_UNROLL
    for (u32 offset = 0; offset < Tile::kRowBytes; offset += Tile::kLineBytes) {
      copy_box(tile.bytes + offset * Tile::kRows, map, landed, first + offset, first_row, group, 0);
    }
  }

  // The tile's other rows keep what they held. Their sums are never stored.
  HIPKILN_INLINE static void copy_rows(TileA& tile, const Args& args, u32 k, const u32* sources,
                                       u32 rows) {
    using Element = typename TileA::Element;
    constexpr u32 kAcross = TileA::kLineBytes / kChunkBytes;
    const u32 in_line = producer_index() % kAcross * kChunkBytes;
    const u32 first = bytes_of<Element>(k) + in_line, end = bytes_of<Element>(args.k);
    _Pragma("unroll 4")
    for (u32 row = producer_index() / kAcross; row < rows; row += kThreads / kAcross) {
      const u8* const from = args.a.data + load_lds<u32>(sources + row) * args.a.row_stride + first;
      u8* const to = tile.bytes + row * TileA::kLineBytes + TileA::swizzled(row, in_line);
      HIPKILN_UNROLL
      for (u32 offset = 0; offset < TileA::kRowBytes; offset += TileA::kLineBytes) {
        copy_chunk(to + offset * TileA::kRows, from + offset, first + offset < end);
      }
    }
  }
};

}  // namespace hipkiln::gemm
