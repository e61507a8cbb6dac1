// The fifth product of the interleaved pipeline: dQ = dS K, for a step's queries.
//
// It sums over all the waves' keys, so dS goes through LDS. Each wave then takes a quarter of the
// head dim, for which it holds K a second time, transposed, and adds its result to the workspace.
#pragma once

#include "hipkiln/attention_backward/phases.h"
#include "hipkiln/attention_backward/workspace.h"
#include "hipkiln/tile/lds.h"

namespace hipkiln::attention::backward {

// The layout of dQ's sums in the workspace. They lie in the order of the accumulators, so that a
// wave's atomic addition covers whole cache lines.
template <int Dims>
struct SumsByLane {
  static constexpr int kDims = Dims;

  HIPKILN_INLINE static constexpr u32 place(u32 row, u32 dim) {
    return row / 16 * 16 * Dims + dim / 16 * 256 + row % 4 * 64 + row % 16 / 4 * 16 + dim % 16;
  }
};

template <class Pass>
class FusedDq {
  using T = Tiles<First<Pass>>;
  using Mma = typename T::Mma;
  static constexpr int kDims = Pass::kHeadDim / Pass::kWaves, kPitch = Pass::kGradientPitch;
  using Sums = Accumulators<Mma, Pass::kStep, kDims>;
  static constexpr bool kTransposesOnRead = HIPKILN_TRANSPOSED_READ_BYTES;
  static_assert(Mma::kLines == 16 && arch::kAccumulatorRun == 4);

 public:
  using Tile = Either<kTransposesOnRead, TileTransposedOnRead<Mma, Pass::kOwn, Pass::kStep, kPitch>,
                      TileOfRows<Mma, Pass::kStep, Pass::kOwn, kPitch>>;
  static constexpr int kShares = T::kColumns * T::Scores::kRowBlocks;
  static constexpr int kAdditions = Sums::kColumns * Sums::kLength;

  HIPKILN_INLINE FusedDq(const hipkiln_backward_pass_args& all, const Work<Pass>& work)
      : records_(all.args, work.sequence.index) {
    const hipkiln_rows& k = all.own[0];
    const u8* const first =
        row_of(k, work.sequence.index, work.own_origin() + work.seen.begin, work.head);
    const u32 stride = k.token_stride;
    HIPKILN_UNROLL
    for (int i = 0; i < Depth::kCount * Sums::kColumns; ++i) {
      const int s = i / Sums::kColumns, c = i % Sums::kColumns;
      const u32 dim =
          least<u32>(first_dim() + c * Mma::kLines + Mma::line(), all.args.head_dim - 1);
      const auto element = [&](int e) -> u32 {  // Where dS is zero, any finite one will do.
        const int key = least(work.own.begin + key_of(s, e), work.seen.end - 1) - work.seen.begin;
        return load_global<u16>(first + (most(key, 0) * stride + 2 * dim));
      };
      keys_[s][c] = gather<Depth::kWords>(0, [&](int i) {
        // Given four words at once, clang 22 would put every product's results there too.
        u32 word = element(2 * i) | element(2 * i + 1) << 16;
        force_into_accumulators(word);
        return word;
      });
    }
    aim(work.first_step);
  }

  // Writes four of the lane's gradients, which have been rounded.
  HIPKILN_INLINE void share(Tile& tile, int i, const auto& gradients) const {
    constexpr int kWords = sizeof(gradients[0][0]) / 4;
    const int c = i % T::kColumns, block = i / T::kColumns;
    const Words<2> four = part<2>(gradients[2 * block / kWords][c], 2 * block % kWords);
    const int key = first_key_ + c * Mma::kLines, query = Mma::row(4 * block, Mma::group());
    if constexpr (kTransposesOnRead) {
      store_lds(tile.bytes + key * kPitch + 2 * query, four);
    } else {
      HIPKILN_UNROLL
      for (int j = 0; j < 4; ++j) {
        store_lds(tile.bytes + (query + j) * kPitch + 2 * key, u16(four[j / 2] >> j % 2 * 16));
      }
    }
  }

  HIPKILN_INLINE void start(const Tile& tile, int n) { phase_.start(tile, n); }

  HIPKILN_INLINE void multiply(const Tile& tile, auto hidden, auto next) {
    sums_ = {};
    const auto one = [&](auto slice, int block, int s, int use) HIPKILN_INLINE_LAMBDA {
      const int c = use % Sums::kColumns;
      multiply_part<Mma>(sums_.block[block][c], slice, keys_[s][c], use / Sums::kColumns);
    };
    phase_.run(tile, AsRead{}, one, hidden, next);
  }

  // Says which step the sums belong to.
  HIPKILN_INLINE void aim(Step step) {
    target_ = records_.sums(records_.tile(step.head, step.first));
  }

  // Before the first `multiply`, it adds zeros.
  HIPKILN_INLINE void add(int i) const {
    const int c = i % Sums::kColumns, j = i / Sums::kColumns;
    const u32 own = sizeof(float) * (Pass::Sums::place(0, first_dim()) + lane_index());
    const u32 place = Pass::Sums::place(Mma::row(j, 0), c * Mma::kLines);
    add_to_global((float*)((u8*)target_ + own) + place, sums_.at(c, j));
  }

 private:
  using Depth = typename Tile::Depth;

  HIPKILN_INLINE static int first_dim() { return wave_index() * kDims; }

  // The key that the e-th element of the lane's s-th slice stands for.
  HIPKILN_INLINE static int key_of(int s, int e) {
    return kTransposesOnRead ? Mma::row(s * 2 * Depth::kWords + e, Mma::group())
                             : Depth::offset(s) / 2 + e;
  }

  QueryRecords<Pass> records_;
  int first_key_ = T::row(0);
  typename Depth::Slice keys_[Depth::kCount][Sums::kColumns];
  Phase<Mma, Tile, Sums::kRowBlocks, Sums::kColumns * Depth::kWords / Mma::kOperandWords> phase_;
  Sums sums_ = {};
  float* target_;
};

// Stands in for FusedDq where a query pass computes dQ.
struct NoFusedDq {
  struct Tile {};
  static constexpr int kShares = 0, kAdditions = 0;

  HIPKILN_INLINE NoFusedDq(const auto&...) {}
  HIPKILN_INLINE void share(const auto&...) const {}
  HIPKILN_INLINE void add(int) const {}
};

}  // namespace hipkiln::attention::backward
