// Attention's two products with the softmax woven through them: each matrix instruction is followed
// by a few vector instructions, which issue while it runs.
//
//   matrix unit:  scores of tile t + 1           | output of tile t
//   vector unit:  the early weights of tile t    | its late weights, then the top scores of t + 1
//
// Between the two the schedule masks tile t + 1, and after them it lets the softmax follow the top
// scores. Those are the only branches, and neither has a product in flight that it must rescale.
#pragma once

#include "hipkiln/attention/softmax.h"

namespace hipkiln::attention {

// `visit(0)` to `visit(N - 1)`. Unlike a loop, it is unrolled however large the body first looks.
template <int N, class Visit>
HIPKILN_INLINE void repeat(Visit visit) {
  if constexpr (N > 0) {
    repeat<N - 1>(visit);
    visit(N - 1);
  }
}

// The A operands of one product, in the order of their use, each read at least Ahead uses early.
template <class Tile, int Blocks, bool BlockByBlock, int Ahead>
class Operands {
 public:
  static constexpr int kSlices = Tile::Depth::kCount, kCount = Blocks * kSlices;

  HIPKILN_INLINE static int block(int i) { return BlockByBlock ? i / kSlices : i % Blocks; }
  HIPKILN_INLINE static int slice(int i) { return BlockByBlock ? i % kSlices : i / Blocks; }

  HIPKILN_INLINE explicit Operands(const Tile& tile) : tile_(tile) {
    HIPKILN_UNROLL
    for (int i = 0; i < least(Ahead, kCount); i += 2) read_pair(i);
  }

  template <class Use>
  HIPKILN_INLINE void take(int i, Use use) {
    if (i % 2 == 0) read_pair(i + Ahead);
    use(slices_[i]);
  }

 private:
  static_assert(Ahead % 2 == 0);

  // The later one first, so that one wait serves both.
  HIPKILN_INLINE void read_pair(int first) {
    HIPKILN_UNROLL
    for (int i = first + 1; i >= first; --i) {
      if (i >= kCount) continue;
      slices_[i] = tile_.slice(block(i), slice(i));
      if (Ahead < kCount) end_phase();
    }
  }

  const Tile& tile_;
  typename Tile::Depth::Slice slices_[kCount];
};

// Enough for their instructions, of which an operand may feed two, to outlast an LDS read.
template <class Config>
inline constexpr int kOperandsAhead = Config::Mma::kOperandWords < 4 ? 4 : 6;
inline constexpr int kAllOperands = 1024;

// Block by block, so that each block of scores can have the registers that earlier operands free.
template <class Config, class Keys, int Ahead>
using KeyOperands = Operands<Keys, Tiles<Config>::Scores::kRowBlocks, true, Ahead>;
template <class Config, class Values, int Ahead>
using ValueOperands = Operands<Values, Tiles<Config>::Output::kRowBlocks, false, Ahead>;

template <class Config, class Keys, class Values>
class Woven {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  using Element = typename T::Element;
  using Scores = typename T::Scores;
  using Output = typename T::Output;
  static constexpr int kColumns = T::kColumns, kSlices = Values::Depth::kCount;
  static constexpr int kScoreSteps = Scores::kRowBlocks * Keys::Depth::kCount;
  static constexpr int kOutputSteps = Output::kRowBlocks * kSlices;
  static_assert(!arch::kReplicatedOperands && Config::kWavesV == 1);

  // A 32x32 instruction hides about six vector instructions, though no packed ones. A 16x16 one
  // hides too few for the whole softmax, and a switch between the units may cost an instruction.
  // So there arithmetic is packed, a step's instructions stay together, and `follow` finds the top.
  static constexpr bool kLongInstructions = Mma::kLines == 32;
  static constexpr int kPerLot = kLongInstructions ? 1 : 2;
  using Lot = Floats<kPerLot>;

  // A word of weights takes two chores: its exponentials; then their sum and rounding, and the
  // next word's exponents. So nothing in a chore waits for the instruction before it.
  static constexpr int kPerWord = 4 / Element::kBytes;
  static constexpr int kSliceWords = Values::Depth::kWords, kChoresPerSlice = 2 * kSliceWords;
  static constexpr int kChores = kSlices * kChoresPerSlice;
  static constexpr int kEarlyChores = ceil_div(kSlices, 2) * kChoresPerSlice;
  static constexpr int kStepsBeforeLastSlice = kOutputSteps - Output::kRowBlocks;

 public:
  HIPKILN_INLINE Woven(Softmax<Config>& softmax, Output& output)
      : softmax_(softmax), output_(output) {}

  // Calls `step(parity, key, scores, next)` for each tile but the last, where `key` is the next
  // tile's first. Leaves the last tile's scores in `even`, and returns its parity.
  //
  // Two steps a turn let the two tiles of scores trade roles without moving. A second exit, after
  // the first step, would make clang copy them all the same.
  template <class Step>
  HIPKILN_INLINE static int for_each_step(Span keys, Scores& even, Step step) {
    constexpr int kTile = Config::kTileKv;
    int key = keys.begin + kTile;
    for (; key + kTile < keys.end; key += 2 * kTile) {
      Scores odd;
      step(0, key, even, odd);
      step(1, key + kTile, odd, even);
    }
    if (key >= keys.end) return 0;
    Scores odd;
    step(0, key, even, odd);
    // For a plain copy, clang moves `even` aside to compute `odd` in its registers, and spills.
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      even.transform(column, [&](float, int j) { return opaque(odd.at(column, j)); });
    }
    return 1;
  }

  // A step: follow, next_scores, the mask, accumulate.

  HIPKILN_INLINE void follow(Scores& scores) {
    if constexpr (!kLongInstructions) find_top(scores);
    softmax_.follow(scores, top_, [&](int column, float factor) HIPKILN_INLINE_LAMBDA {
      HIPKILN_UNROLL
      for (int b = 0; b < Output::kRowBlocks; ++b) {
        // Or clang 19 moves the whole output to the lower registers on every step, just in case.
        if constexpr (Config::kHasAllRegisters) keep_in_accumulators(output_.block[b][column]);
        output_.block[b][column] *= factor;
        if constexpr (Config::kHasAllRegisters) keep_in_accumulators(output_.block[b][column]);
      }
    });
  }

  template <class KeySlices, class Queries>
  HIPKILN_INLINE Scores next_scores(Scores& scores, KeySlices& keys, const Queries& queries) {
    Scores next = {};
    repeat<kScoreSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      score_step(next, step, keys, queries);
      share<kEarlyChores, kScoreSteps>(step, [&](int chore) { weigh(scores, chore); });
      end_phase();
    });
    hold_early_weights();
    return next;
  }

  template <class ValueSlices>
  HIPKILN_INLINE void accumulate(Scores& scores, ValueSlices& values, const Scores& next) {
    repeat<kOutputSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      output_step(step, values);
      if (step < kStepsBeforeLastSlice) {
        weigh_late(scores, step);
      } else if constexpr (kLongInstructions) {
        share<kTopChores, Output::kRowBlocks>(step - kStepsBeforeLastSlice,
                                              [&](int chore) { raise_top(next, chore); });
      }
      end_phase();
    });
    softmax_.count_rounded(weights_);
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      hold(softmax_.sum(column));
      if constexpr (kLongInstructions) hold(top_[column]);
    }
  }

  // The first tile has no softmax to run beside its scores.
  template <class KeySlices, class Queries, class ScoreRule>
  HIPKILN_INLINE Scores first_scores(KeySlices& keys, const Queries& queries, const ScoreRule& rule,
                                     int key) {
    Scores scores = {};
    repeat<kScoreSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      score_step(scores, step, keys, queries);
      end_phase();
    });
    rule.apply(scores, key);
    if constexpr (kLongInstructions) find_top(scores);
    return scores;
  }

  // Nor has the last any scores to run beside its early weights.
  template <class ValueSlices>
  HIPKILN_INLINE void accumulate_last(Scores& scores, ValueSlices& values) {
    HIPKILN_UNROLL
    for (int chore = 0; chore < kEarlyChores; ++chore) weigh(scores, chore);
    repeat<kOutputSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      output_step(step, values);
      if (step < kStepsBeforeLastSlice) weigh_late(scores, step);
      end_phase();
    });
    softmax_.count_rounded(weights_);
  }

 private:
  static constexpr int kTopChores = Scores::kLength / 2;

  // Does the step's even share of the chores.
  template <int Chores, int Steps, class Do>
  HIPKILN_INLINE static void share(int step, Do chore) {
    if constexpr (!kLongInstructions) end_phase();
    if constexpr (Chores > 0) {
      HIPKILN_UNROLL
      for (int i = 0; i < ceil_div(Chores, Steps); ++i) {
        const int index = ceil_div(step * Chores, Steps) + i;
        if (index < ceil_div((step + 1) * Chores, Steps)) chore(index);
      }
    }
  }

  template <class KeySlices, class Queries>
  HIPKILN_INLINE static void score_step(Scores& scores, int step, KeySlices& keys,
                                        const Queries& queries) {
    typename Keys::Depth::Slice query[kColumns];
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      query[column] = queries.slice(column, keys.slice(step));
    }
    keys.take(step, [&](auto a) { Mma::accumulate(scores.block[keys.block(step)], a, query); });
  }

  template <class ValueSlices>
  HIPKILN_INLINE void output_step(int step, ValueSlices& values) {
    values.take(step, [&](auto a) {
      Mma::accumulate(output_.block[values.block(step)], a, weights_[values.slice(step)]);
    });
  }

  HIPKILN_INLINE void weigh_late(Scores& scores, int step) {
    share<kChores - kEarlyChores, kStepsBeforeLastSlice>(
        step, [&](int chore) { weigh(scores, kEarlyChores + chore); });
  }

  HIPKILN_INLINE void weigh(const Scores& scores, int chore) {
    const int word = chore / 2;
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      if (chore == 0) take_exponents(scores, column, 0);
      if (chore % 2 == 0) {
        exponentiate(column);
      } else {
        add_and_round(column, word);
        if (chore + 1 < kChores) take_exponents(scores, column, word + 1);
      }
    }
  }

  HIPKILN_INLINE void take_exponents(const Scores& scores, int column, int word) {
    HIPKILN_UNROLL
    for (int first = 0; first < kPerWord; first += kPerLot) {
      Lot lot;
      HIPKILN_UNROLL
      for (int i = 0; i < kPerLot; ++i) lot[i] = scores.at(column, word * kPerWord + first + i);
      word_[column][first / kPerLot] = softmax_.exponents(column, lot);
    }
  }

  HIPKILN_INLINE void exponentiate(int column) {
    HIPKILN_UNROLL
    for (int i = 0; i < kPerWord; ++i) {
      Lot& lot = word_[column][i / kPerLot];
      lot[i % kPerLot] = fast_exp2(lot[i % kPerLot]);
    }
  }

  HIPKILN_INLINE void add_and_round(int column, int word) {
    const auto p = [&](int i) -> float { return word_[column][i / kPerLot][i % kPerLot]; };
    Lot& pair = pair_sums_[column];
    HIPKILN_UNROLL
    for (int i = 0; i < kPerWord / kPerLot; ++i) {
      if constexpr (kPerLot == 1) {
        softmax_.sum(column) += p(i);
      } else {
        pair = word + i ? pair + word_[column][i] : word_[column][i];
      }
    }
    if constexpr (kPerLot == 2) {
      if (2 * (word + 1) == kChores) softmax_.sum(column) += pair[0] + pair[1];
    }

    auto& slice = weights_[word / kSliceWords][column];
    if constexpr (kPerWord == 4) {
      slice[word % kSliceWords] = pack(Element{}, p(0), p(1), p(2), p(3));
    } else {
      slice[word % kSliceWords] = pack_finite(Element{}, p(0), p(1));
    }
  }

  HIPKILN_INLINE void raise_top(const Scores& scores, int chore) {
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      const float first = scores.at(column, 2 * chore), second = scores.at(column, 2 * chore + 1);
      top_[column] = larger(chore ? larger(top_[column], first) : first, second);
    }
  }

  HIPKILN_INLINE void find_top(const Scores& scores) {
    HIPKILN_UNROLL
    for (int chore = 0; chore < kTopChores; ++chore) raise_top(scores, chore);
  }

  HIPKILN_INLINE void hold_early_weights() {
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      if constexpr (kPerLot == 1) hold(softmax_.sum(column));
      if constexpr (kPerLot == 2) hold(pair_sums_[column]);
      HIPKILN_UNROLL
      for (int s = 0; s < kEarlyChores / kChoresPerSlice; ++s) hold(weights_[s][column]);
    }
  }

  Softmax<Config>& softmax_;
  Output& output_;
  typename Values::Depth::Slice weights_[kSlices][kColumns];
  Lot word_[kColumns][kPerWord / kPerLot];  // The word in hand: its exponents, then its weights.
  Lot pair_sums_[kColumns];                 // Of the tile's weights so far, if they are packed.
  float top_[kColumns];
};

}  // namespace hipkiln::attention
