// One K tile of a and of b: how it lies in LDS, and which chunks of it each thread brings there.
#pragma once

#include "hipkiln/gemm/work.h"
#include "hipkiln/tile/mma.h"

namespace hipkiln::gemm {

// The rows of a, then those of b. A copy fills LDS in lane order, which rules out padding, so each
// row's chunks are permuted instead. The generator picks the permutation that has no bank conflict.
template <class Config>
struct Stage {
  using Mma = typename Config::Mma;
  using Depth = Slices<Mma, kPanel>;

  alignas(128) u8 bytes[(Config::kTileM + Config::kTileN) * Config::kTileK];

  // Where in its row the chunk at `offset` lies, and the reverse.
  HIPKILN_INLINE static u32 swizzled(u32 row, u32 offset) {
    return offset ^ row * Config::kSwizzleStep / 2 % Config::kSwizzleChunks * kChunkBytes;
  }

  // The lane's s-th slice of one panel of the Mma::kLines rows from `first_row` on.
  HIPKILN_INLINE typename Depth::Slice slice(u32 first_row, u32 panel, int s) const {
    constexpr u32 kPeriod = most(1, 2 * Config::kSwizzleChunks / Config::kSwizzleStep);
    static_assert(Mma::kLines % kPeriod == 0, "every block of rows is permuted alike");
    const u8* const row = bytes + (first_row + Mma::line()) * Config::kTileK;
    return gather<Depth::kWords>(s, [&](int piece) {
      return load_lds<Chunk>(row + swizzled(Mma::line(), panel * kPanel + Depth::offset(piece)));
    });
  }
};

// A thread's chunks of each K tile of one operand, which takes Rows rows of a stage from FirstRow.
// Beyond the operand's last row and the split's last chunk, those are read again. So nothing
// outside the tensor is touched, and every step issues the same loads.
template <class Config, int FirstRow, int Rows>
class Operand {
  static constexpr u32 kAllChunks = Rows * Config::kTileK / kChunkBytes;

 public:
  static constexpr int kMostChunks = ceil_div<u32>(kAllChunks, Config::kThreads);
  static constexpr int kFewestChunks = kAllChunks / Config::kThreads;

  HIPKILN_INLINE Operand(const hipkiln_matrix& matrix, int first_row, int rows, const Work& work)
      : first_(matrix.data + first_row * matrix.row_stride + work.first_k),
        stride_(matrix.row_stride),
        last_row_(rows - first_row - 1),
        length_(work.length_k) {}

  // Calls visit(i, address in the tensor) for each of the thread's chunks of that step.
  template <class Visit>
  HIPKILN_INLINE void for_each_source(int step, Visit visit) const {
    for_each([&](int i) {
      const u32 k = least(step * Config::kTileK + column(i), length_ - kChunkBytes);
      visit(i, first_ + least(row(i), last_row_) * stride_ + k);
    });
  }

  template <class Visit>
  HIPKILN_INLINE static void for_each(Visit visit) {
    if (kAllChunks < Config::kThreads && wave_index() >= kAllChunks / arch::kWaveSize) return;
    HIPKILN_UNROLL
    for (int i = 0; i < kMostChunks; ++i) visit(i);
  }

  HIPKILN_INLINE static u8* place(Stage<Config>& stage, int i) {
    return stage.bytes + FirstRow * Config::kTileK + offset(i);
  }

  // Once the thread's chunks of that step are in the stage: zeroes those past the end of K.
  HIPKILN_INLINE void trim(Stage<Config>& stage, int step) const {
    const u32 remaining = length_ - step * Config::kTileK;
    if (remaining >= Config::kTileK) return;
    for_each([&](int i) {
      if (column(i) >= remaining) store_lds(place(stage, i), Chunk{});
    });
  }

 private:
  HIPKILN_INLINE static u32 offset(int i) {
    return (i * Config::kThreads + thread_index() % Config::kThreads) * kChunkBytes;
  }
  HIPKILN_INLINE static u32 row(int i) { return offset(i) / Config::kTileK; }
  HIPKILN_INLINE static u32 column(int i) {
    return Stage<Config>::swizzled(row(i), offset(i) % Config::kTileK);
  }

  const u8* first_;
  i64 stride_;
  u32 last_row_;
  u32 length_;
};

template <class Config>
using OperandA = Operand<Config, 0, Config::kTileM>;
template <class Config>
using OperandB = Operand<Config, Config::kTileM, Config::kTileN>;

}  // namespace hipkiln::gemm
