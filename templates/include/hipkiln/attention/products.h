// Attention's two matrix products, over any K and V tiles with the interface of tile/lds.h.
#pragma once

#include "hipkiln/attention/operands.h"

namespace hipkiln::attention {

template <class Config, class Keys, class Values>
struct Products {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  using Element = typename T::Element;
  using Scores = typename T::Scores;
  using Output = typename T::Output;
  static constexpr int kColumns = T::kColumns;

  struct Weights {
    typename Values::Depth::Slice slice[Values::Depth::kCount][kColumns];
  };

  template <class Queries>
  HIPKILN_INLINE static Scores scores(const Keys& keys, const Queries& queries) {
    Scores scores = {};
    score_slice(scores, 0, keys, queries);
    return scores;
  }

  // For a K tile that holds only the n-th slice of the keys: fills in those scores, which are zero.
  template <class Queries>
  HIPKILN_INLINE static void score_slice(Scores& scores, int n, const Keys& keys,
                                         const Queries& queries) {
    constexpr int kBlocks = Keys::kRows / Mma::kLines;
    InOrder<Keys, kBlocks> operands(keys);
    HIPKILN_UNROLL
    for (int s = 0; s < Keys::Depth::kCount; ++s) {
      typename Keys::Depth::Slice query[kColumns];
      HIPKILN_UNROLL
      for (int column = 0; column < kColumns; ++column) query[column] = queries.slice(column, s);
      HIPKILN_UNROLL
      for (int block = 0; block < kBlocks; ++block) {
        operands.take(s * kBlocks + block, [&](auto key) {
          Mma::accumulate(scores.block[n * kBlocks + block], key, query);
          keep_order(scores.block[n * kBlocks + block]);
        });
      }
      end_slice();
      if (kSame<Element, Fp8> && Config::kHeadDim > 512 && s % 2) hold_back_widening();
    }
  }

  // Rounds the softmax's weights to the matrix instruction's type.
  HIPKILN_INLINE static Weights round(const Scores& scores) {
    Weights weights;
    HIPKILN_UNROLL
    for (int s = 0; s < Values::Depth::kCount; ++s) {
      HIPKILN_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        weights.slice[s][column] = as_operand(s, [&](int word) {
          const auto p = [&](int i) { return scores.at(column, word * 4 / Element::kBytes + i); };
          if constexpr (kSame<Element, Fp8>) {
            return pack(Element{}, p(0), p(1), p(2), p(3));
          } else {
            return pack_finite(Element{}, p(0), p(1));
          }
        });
      }
    }
    return weights;
  }

  HIPKILN_INLINE static void accumulate(Output& output, const Values& values,
                                        const Weights& weights) {
    InOrder<Values, Output::kRowBlocks> operands(values, T::first_dim_v() / Mma::kLines);
    HIPKILN_UNROLL
    for (int s = 0; s < Values::Depth::kCount; ++s) {
      HIPKILN_UNROLL
      for (int block = 0; block < Output::kRowBlocks; ++block) {
        operands.take(s * Output::kRowBlocks + block, [&](auto value) {
          Mma::accumulate(output.block[block], value, weights.slice[s]);
          keep_order(output.block[block]);
        });
      }
      end_slice();
    }
  }

 private:
  // On RDNA, clang by itself waits for each read of LDS in turn.
#if HIPKILN_FAMILY_RDNA3 || HIPKILN_FAMILY_RDNA4
  static constexpr int kAhead = 2;
#else
  static constexpr int kAhead = kAheadAsCompiled;
#endif
  template <class Tile, int Blocks>
  using InOrder =
      Operands<Tile, Blocks, false, (Blocks * Tile::Depth::kCount > 4 ? kAhead : kAheadAsCompiled)>;

  // Without this, clang may leave matrix instructions for later, and keep all their operands.
  HIPKILN_INLINE static void keep_order(const auto& blocks) {
    if constexpr (requires { Config::kKeepsOrder; }) {
      HIPKILN_UNROLL
      for (int c = 0; c < kColumns; ++c) hold(blocks[c][0]);
    }
  }

  // Replicated operands are twice the size, and clang reads so many ahead that it spills.
  HIPKILN_INLINE static void end_slice() {
    if constexpr (arch::kReplicatedOperands) end_phase();
  }

  // The s-th slice of a B operand, from the lane's own words. Where both halves of the wave must
  // hold all of B, they trade words.
  template <class Word>
  HIPKILN_INLINE static auto as_operand(int s, Word word) {
    constexpr int kWords = Values::Depth::kWords;
    if constexpr (!arch::kReplicatedOperands) {
      return gather<kWords>(s, word);
    } else {
      const auto own = gather<kWords / 2>(s, word);
      Words<kWords> both;
      HIPKILN_UNROLL
      for (int i = 0; i < kWords / 2; ++i) {
        const u32 other = from_other_half(Element{}, own[i]);
        both[i] = Mma::group() ? other : own[i];
        both[i + kWords / 2] = Mma::group() ? own[i] : other;
      }
      return both;
    }
  }
};

}  // namespace hipkiln::attention
