// Reads K's and V's operands from LDS ahead of the matrix instructions that use them.
#pragma once

#include "hipkiln/attention/tiles.h"

namespace hipkiln::attention {

inline constexpr int kAheadAsCompiled = -2;  // The compiler places the reads.

// The A operands of one product, in the order of their use, each read at least Ahead uses early.
template <class Tile, int Blocks, bool BlockByBlock, int Ahead>
class Operands {
 public:
  static constexpr int kSlices = Tile::Depth::kCount, kCount = Blocks * kSlices;
  static constexpr bool kReloads = false;

  HIPKILN_INLINE static int block(int i) { return BlockByBlock ? i / kSlices : i % Blocks; }
  HIPKILN_INLINE static int slice(int i) { return BlockByBlock ? i % kSlices : i / Blocks; }

  HIPKILN_INLINE explicit Operands(const Tile& tile, int first_block = 0)
      : tile_(tile), first_block_(first_block) {
    HIPKILN_UNROLL
    for (int i = 0; i < least(Ahead, kCount); i += 2) read_pair(i);
  }

  template <class Use>
  HIPKILN_INLINE void take(int i, Use use) {
    if (Ahead == kAheadAsCompiled) read(i);
    if (Ahead >= 0 && i % 2 == 0) read_pair(i + Ahead);
    use(slices_[i]);
  }

 private:
  static_assert(Ahead % 2 == 0);

  HIPKILN_INLINE void read(int i) { slices_[i] = tile_.slice(first_block_ + block(i), slice(i)); }

  // The later one first, so that one wait serves both.
  HIPKILN_INLINE void read_pair(int first) {
    HIPKILN_UNROLL
    for (int i = first + 1; i >= first; --i) {
      if (i >= kCount) continue;
      read(i);
      if (Ahead < kCount) end_phase();
    }
  }

  const Tile& tile_;
  int first_block_;
  typename Tile::Depth::Slice slices_[kCount];
};

// So many operands keep the matrix unit busy for as long as an LDS read takes. With narrow
// instructions, each operand feeds two.
template <class Config>
inline constexpr int kOperandsAhead = Config::Mma::kOperandWords < 4 ? 4 : 6;
inline constexpr int kAllOperands = 1024;

// Block by block, so that each block of scores can have the registers that earlier operands free.
template <class Config, class Keys, int Ahead>
using KeyOperands = Operands<Keys, Tiles<Config>::Scores::kRowBlocks, true, Ahead>;
template <class Config, class Values, int Ahead>
using ValueOperands = Operands<Values, Tiles<Config>::Output::kRowBlocks, false, Ahead>;

}  // namespace hipkiln::attention
