// The GEMM kernel for Hopper's tensor copies. Producer waves only fill a ring of stages, and the
// others only multiply, with no barrier between them until the epilogue. What lies outside a
// tensor comes as zeros and costs no traffic.
//
// With kPersistent, a workgroup stays for further tiles, whose stages fill during its epilogue.
#pragma once

#include "hipkiln/gemm/epilogue.h"
#include "hipkiln/gemm/stage_scales.h"
#include "hipkiln/gemm/warpgroup.h"
#include "hipkiln/gemm/wave_epilogue.h"

namespace hipkiln::gemm {

using MappedArgs = hipkiln_gemm_mapped_args;

template <class Config, class Scales, class Products, class Reduction>
class WarpSpecialized {
  using InStage = typename Scales::InStage;
  using TileA = typename Stage<Config>::A;
  static constexpr bool kGrouped = Config::kGrouped, kPersistent = Config::kPersistent;

  struct Slot : InStage {
    Stage<Config> stage;
  };
  struct LoopLds : Scales::Lds {
    Slot slots[Config::kBuffers];
  };
  struct InTurn {
    union {
      LoopLds loop;
      typename Epilogue<Config, Reduction>::Lds epilogue;
    };
  };
  struct SideBySide {
    LoopLds loop;
    typename WaveEpilogue<Config>::Lds epilogue;
  };
  struct Lds {
    Either<kPersistent, SideBySide, InTurn> of;
    RingBarriers<Config::kBuffers> barriers;
    u32 rows_of_a[kGrouped ? Config::kTileM : 1];
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);
  static constexpr int kConsumers = Config::kThreads / arch::kWaveSize;
  static constexpr int kProducers = Config::kProducerThreads;
  static constexpr bool kHasOwnCopies = kGrouped || InStage::kPerPanel;  // Beside tensor copies.
  // The paths are those of the stage. Its scales are both written and read by the generic one.
  static constexpr Proxy kWrites = kGrouped ? Proxy::kEither : Proxy::kAsync;
  static constexpr Proxy kReads =
      kSame<Products, WarpgroupProducts<Config>> ? Proxy::kAsync : Proxy::kGeneric;
  static_assert(!kPersistent || !kGrouped);
  using Slots = Ring<Slot, Config::kBuffers, kWrites, kReads>;

 public:
  HIPKILN_INLINE static void run(const MappedArgs& mapped) {
    Lds& lds = allocate_lds<Lds>();
    if (thread_index() == Config::kThreads) {
      prefetch_tensor_map(mapped.b_map);
      prefetch_tensor_map(mapped.a_map);
      lds.barriers.init(1 + kHasOwnCopies * kProducers, kConsumers);
      async_proxy_fence();
    }
    if constexpr (kGrouped) await_previous_kernel();
    const Work work = Work::mine<Config>(mapped.args);
    if (!work.exists) return;
    for (u32 m = thread_index(); kGrouped && m < Config::kTileM; m += Config::kThreads) {
      if (thread_index() < Config::kThreads) store_lds(lds.rows_of_a + m, work.m[m]);
    }
    __syncthreads();
    if constexpr (!kGrouped) await_previous_kernel();

    const int wave = uniform(wave_index());
    Slots ring(lds.of.loop.slots, lds.barriers);
    if (wave >= kConsumers) {
      if constexpr (Config::kConsumerRegisters) keep_registers<Config::kProducerRegisters>();
      if (wave >= kConsumers + kProducers / arch::kWaveSize) return;
      for_each_tile(mapped, work, [&](const Work& own, u32) { produce(mapped, own, lds, ring); });
      wait_for_chunks();
    } else {
      if constexpr (Config::kConsumerRegisters) take_registers<Config::kConsumerRegisters>();
      for_each_tile(mapped, work, [&](const Work& own, u32 tiles_done) {
        consume(mapped.args, own, lds, ring, tiles_done);
      });
    }
  }

 private:
  template <class Visit>
  HIPKILN_INLINE static void for_each_tile(const MappedArgs& mapped, const Work& first,
                                           Visit visit) {
    if constexpr (kPersistent) {
      const u32 tiles = mapped.args.tiles_m * mapped.args.tiles_n;
      _Pragma("unroll 1")
      for (u32 tile = first.tile, done = 0; tile < tiles; tile += gridDim.x, ++done) {
        visit(Work::mine<Config>(mapped.args, tile), done);
      }
    } else {
      visit(first, 0);
    }
  }

  HIPKILN_INLINE static u32 producer_index() { return thread_index() - Config::kThreads; }

  // A box takes all the tile's rows of a. Those of other groups are harmless, but cost traffic.
  HIPKILN_INLINE static void produce(const MappedArgs& mapped, const Work& work, Lds& lds,
                                     Slots& ring) {
    const u32 rows = least<u32>(work.m.end - work.m.first, Config::kTileM);
    const bool in_boxes = !kGrouped || (!work.m.through.data && 2 * rows > Config::kTileM);
    _Pragma("unroll 1")
    for (int step = 0; step < work.steps; ++step) {
      const u32 k = work.first_k + step * Config::kTileK;
      ring.fill([&](Slot& slot, Mbarrier& landed) {
        if (producer_index() == 0) {
          landed.arrive_expecting(sizeof slot.stage - !in_boxes * sizeof(TileA));
          copy_boxes(slot.stage.b, mapped.b_map, landed, k, work.n.first, work.group);
          if (in_boxes) copy_boxes(slot.stage.a, mapped.a_map, landed, k, work.m.first, 0);
        }
        if (!in_boxes) copy_rows(slot.stage.a, mapped.args, k, lds.rows_of_a, rows);
        if constexpr (!kGrouped) {
          slot.copy(mapped.args, work, work.m, step);
        } else if (producer_index() < arch::kWaveSize) {
          slot.copy(mapped.args, work, lds.rows_of_a, step);
        }
        if constexpr (kHasOwnCopies) landed.arrive_after_copies();
        __syncwarp();
      });
    }
  }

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
    for (u32 row = producer_index() / kAcross; row < rows; row += kProducers / kAcross) {
      const u8* const from = args.a.data + load_lds<u32>(sources + row) * args.a.row_stride + first;
      u8* const to = tile.bytes + row * TileA::kLineBytes + TileA::swizzled(row, in_line);
      HIPKILN_UNROLL
      for (u32 offset = 0; offset < TileA::kRowBytes; offset += TileA::kLineBytes) {
        copy_chunk(to + offset * TileA::kRows, from + offset, first + offset < end);
      }
    }
  }

  // The epilogue's barriers do not count the producers, once they have ended. Its stores need no
  // fence: each wave has by then waited for every copy, and for its own multiplies.
  HIPKILN_INLINE static void consume(const Args& args, const Work& work, Lds& lds, Slots& ring,
                                     u32 tiles_done) {
    using Ending = Either<kPersistent, WaveEpilogue<Config>, Epilogue<Config, Reduction>>;
    const Ending epilogue(args, work);
    Scales scales(args, work, lds.of.loop);
    Products products;
    _Pragma("unroll 1")
    for (int step = 0; step < work.steps; ++step) {
      const auto& of_step = scales.at(step, ring.current());
      products.add(ring.acquire().stage, of_step);
      __syncwarp();  // Every lane has read its scales.
      ring.release();
    }
    if constexpr (kPersistent) {
      epilogue.finish(products, lds.of.epilogue, tiles_done);
    } else {
      epilogue.finish(products, lds.of.epilogue);
    }
  }
};

}  // namespace hipkiln::gemm
