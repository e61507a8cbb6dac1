// The epilogue of a workgroup that goes on to further tiles, whose stages are already filling. Each
// wave finishes its sums where they lie, and passes the results through a small buffer of its own,
// a strip at a time, so that each store covers whole cache lines.
#pragma once

#include "hipkiln/gemm/output.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::gemm {

template <class Config>
class WaveEpilogue {
  using Mma = typename Config::Mma;
  using Factors = typename TileFactors<Config>::Lds;
  static constexpr u32 kRows = 2 * Mma::kLines, kRowBytes = 128;  // Of a strip.
  using Strip = u8[kRows][kRowBytes + kChunkBytes];               // Padded.
  static_assert(Config::kWavesK == 1 && !Config::kSplits);

 public:
  struct Lds {
    Factors factors[2];  // Tiles take turns, so one barrier is enough.
    alignas(16) Strip strips[Config::kThreads / arch::kWaveSize];
  };

  HIPKILN_INLINE WaveEpilogue(const Args& args, const Work& work)
      : args_(args), work_(work), factors_(args, work) {}

  template <class Products>
  HIPKILN_INLINE void finish(Products& part, Lds& lds, u32 tiles_done) const {
    Factors& factors = lds.factors[tiles_done % 2];
    Strip& strip = lds.strips[part.wave];
    admit_next_kernel();
    factors_.store(args_, factors);
    sync_threads<Config::kThreads>();
    apply(factors, part);
    if (args_.out_kind == HIPKILN_KIND_BF16) return store<u16>(part, strip, packed<Bf16>);
    if (args_.out_kind == HIPKILN_KIND_FP16) return store<u16>(part, strip, packed<Fp16>);
    store<float>(part, strip, [](Floats<2> two) { return two; });
  }

 private:
  template <class Element>
  HIPKILN_INLINE static u32 packed(Floats<2> two) {
    return pack(Element{}, two[0], two[1]);
  }

  template <class Products>
  HIPKILN_INLINE static void apply(const Factors& by, Products& part) {
    const u32 line = Mma::fresh_line(), group = Mma::fresh_group();
    HIPKILN_UNROLL
    for (int i = 0; i < Products::Sums::kColumns; ++i) {
      const float of_row = load_lds<float>(by.row_scale + part.first_m(i) + line);
      part.sums.transform(i, [&](float sum, int j) {
        const u32 n = part.first_n + Mma::row(j - j % 2, group);
        const float bias = load_lds<Floats<2>>(by.bias + n)[j % 2];
        if constexpr (!Config::kScalesSums) return sum + bias;
        return multiply_add(sum * of_row, load_lds<Floats<2>>(by.column_scale + n)[j % 2], bias);
      });
    }
  }

  // A result is as wide as Bits. The choice of copy is made once, to keep the usual code straight.
  template <class Bits, class Products, class Round>
  HIPKILN_INLINE void store(const Products& part, Strip& strip, Round round) const {
    const hipkiln_matrix& out = args_.out;
    const u32 odd_bytes = (u64(out.data) | out.row_stride | args_.n * sizeof(Bits)) % kChunkBytes;
    if (args_.out_quads && !odd_bytes) {
      for_each<Bits>(part, strip, round, [&](u32 m, u32 n) { copy_chunks<Bits>(strip, m, n); });
    } else {
      for_each<Bits>(part, strip, round, [&](u32 m, u32 n) { copy_singly<Bits>(strip, m, n); });
    }
  }

  // Fills each strip in turn, and calls `copy` with its first row and column of the output.
  template <class Bits, class Products, class Round, class Copy>
  HIPKILN_INLINE void for_each(const Products& part, Strip& strip, Round round, Copy copy) const {
    constexpr u32 kWidth = kRowBytes / sizeof(Bits);
    u8* const own = &strip[Mma::fresh_line()][Mma::row(0, Mma::fresh_group()) * sizeof(Bits)];
    HIPKILN_UNROLL
    for (int i = 0; i < Products::Sums::kColumns; i += 2) {
      HIPKILN_UNROLL
      for (u32 from_n = 0; from_n < Products::kN; from_n += kWidth) {
        __syncwarp();
        HIPKILN_UNROLL
        for (u32 n = 0; n < kWidth; n += Mma::kLines) {
          const auto& blocks = part.sums.block[(from_n + n) / Mma::kLines];
          store_lds(own + n * sizeof(Bits), round(blocks[i]));
          store_lds(own + n * sizeof(Bits) + sizeof strip / 2, round(blocks[i + 1]));
        }
        __syncwarp();
        copy(work_.m.first + part.first_m(i), work_.n.first + part.first_n + from_n);
      }
    }
  }

  template <class Bits>
  HIPKILN_INLINE void copy_chunks(const Strip& strip, u32 first_m, u32 first_n) const {
    constexpr u32 kAcross = kRowBytes / kChunkBytes, kDown = arch::kWaveSize / kAcross;
    const u32 row = lane_index() / kAcross, offset = lane_index() % kAcross * kChunkBytes;
    const u32 m = first_m + row, n = first_n + offset / sizeof(Bits);
    u8* const first = args_.out.data + m * args_.out.row_stride + u64(n) * sizeof(Bits);
    Chunk chunks[kRows / kDown];
    HIPKILN_UNROLL
    for (u32 i = 0; i < kRows / kDown; ++i) {
      chunks[i] = load_lds<Chunk>(&strip[row + i * kDown][offset]);
    }
    HIPKILN_UNROLL
    for (u32 i = 0; i < kRows / kDown; ++i) {
      store_global_if(m + i * kDown < work_.m.end && n < args_.n,
                      first + i * kDown * args_.out.row_stride, chunks[i]);
    }
  }

  template <class Bits>
  HIPKILN_INLINE void copy_singly(const Strip& strip, u32 first_m, u32 first_n) const {
    constexpr u32 kWidth = kRowBytes / sizeof(Bits);
    const hipkiln_matrix& out = args_.out;
    _Pragma("unroll 2")
    for (u32 i = lane_index(); i < kRows * kWidth; i += arch::kWaveSize) {
      const u32 m = first_m + i / kWidth, n = first_n + i % kWidth;
      const Bits bits = load_lds<Bits>(&strip[i / kWidth][i % kWidth * sizeof(Bits)]);
      if (m >= work_.m.end || n >= args_.n) continue;
      store_global(out.data + m * out.row_stride + n * out.column_stride, bits);
    }
  }

  const Args& args_;
  const Work& work_;
  TileFactors<Config> factors_;
};

}  // namespace hipkiln::gemm
