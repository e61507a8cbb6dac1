// The GEMM kernel for Hopper's tensor copies. Producer waves only fill a ring of stages, and the
// others only multiply, with no barrier between them until the epilogue.
//
// With kPersistent, a workgroup stays for further tiles, whose stages fill during its epilogue.
#pragma once

#include "hipkiln/gemm/epilogue.h"
#include "hipkiln/gemm/producer.h"
#include "hipkiln/gemm/stage_scales.h"
#include "hipkiln/gemm/warpgroup.h"
#include "hipkiln/gemm/wave_epilogue.h"

namespace hipkiln::gemm {

template <class Products>
inline constexpr Proxy kReadsOf = Proxy::kGeneric;
template <class Products>
  requires requires { Products::kReads; }
inline constexpr Proxy kReadsOf<Products> = Products::kReads;

template <class Config, class Scales, class Products, class Reduction>
class WarpSpecialized {
  using InStage = typename Scales::InStage;
  using Loading = Producer<Config, InStage>;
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
  // The proxies through which a stage is written and read. Its scales use the generic one for both.
  static constexpr Proxy kWrites = kGrouped ? Proxy::kEither : Proxy::kAsync;
  static constexpr Proxy kReads = kReadsOf<Products>;
  // Looking ahead delays the release of a stage, so it is not for tiles that wait for memory.
  static constexpr bool kLooksAhead =
      kReads == Proxy::kAsync && Config::kTileM >= 128 && Config::kBuffers > 2;
  static_assert(!kPersistent || !kGrouped);
  using Slots = Ring<Slot, Config::kBuffers, kWrites, kReads>;

 public:
  HIPKILN_INLINE static void run(const MappedArgs& mapped) {
    Lds& lds = held_in_register(allocate_lds<Lds>());
    if (thread_index() == Config::kThreads) {
      prefetch_tensor_map(mapped.b_map);
      prefetch_tensor_map(mapped.a_map);
      lds.barriers.init(Loading::kArrivals, kConsumers);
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
      if (wave >= kConsumers + Loading::kWaves) return;
      for_each_tile(mapped, work, [&](const Work& own, u32) {
        Loading::fill(ring, mapped, own, lds.rows_of_a);
      });
      if (kGrouped && wave == kConsumers) Loading::prefetch_for_successor(mapped);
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

  // The epilogue's barriers do not count the producers, once they have ended. Its stores need no
  // fence: each wave has by then waited for every copy, and for its own multiplies.
  HIPKILN_INLINE static void consume(const Args& args, const Work& work, Lds& lds, Slots& ring,
                                     u32 tiles_done) {
    using Ending = Either<kPersistent, WaveEpilogue<Config>, Epilogue<Config, Reduction>>;
    const Ending epilogue(args, work);
    Products products;
    if constexpr (kLooksAhead) {
      multiply_looking_ahead(products, ring, work.steps);
    } else {
      multiply(products, Scales(args, work, lds.of.loop), ring, work.steps);
    }
    if constexpr (kPersistent) {
      epilogue.finish(products, lds.of.epilogue, tiles_done);
    } else {
      epilogue.finish(products, lds.of.epilogue);
    }
  }

  HIPKILN_INLINE static void multiply(Products& products, Scales scales, Slots& ring, int steps) {
    _Pragma("unroll 1")
    for (int step = 0; step < steps; ++step) {
      const auto& of_step = scales.at(step, ring.current());
      products.add(ring.acquire().stage, of_step);
      __syncwarp();  // Every lane has read its scales.
      ring.release();
    }
  }

  // Awaits each stage, and prepares its step, during the multiplies of the one before. Between two
  // batches a warpgroup then only adds, which takes less time than the other's batch.
  HIPKILN_INLINE static void multiply_looking_ahead(Products& products, Slots& ring, int steps) {
    if (steps == 0) return;
    const auto prepare = [&] {
      const Slot& slot = ring.acquire();
      return products.prepare(slot.stage, slot);
    };
    auto step = prepare();
    _Pragma("unroll 1")
    for (int left = steps - 1; left >= 0; --left) {
      const auto release = ring.release_later();
      products.add(step, [&] {
        if (left > 0) step = prepare();
      });
      __syncwarp();
      release();
    }
  }
};

}  // namespace hipkiln::gemm
