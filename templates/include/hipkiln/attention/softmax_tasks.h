// One tile's softmax, cut into tasks that are each small enough to issue while one matrix
// instruction runs. interleaving.h places them.
#pragma once

#include "hipkiln/attention/softmax.h"

namespace hipkiln::attention {

// With 64 lanes, a matrix instruction hides up to six vector instructions, though no packed ones.
// With 32 it hides too few for the whole softmax, and a switch between the units may cost an
// instruction. So there arithmetic is packed, and a step's instructions stay together.
template <class Config>
inline constexpr bool kFinelyInterleaved = arch::kWaveSize == 64;

// Turns scores into the rounded weights that multiply a tile of Values.
//
// A pair of weights takes two tasks: its exponentials; then their sum and rounding, and the next
// pair's exponents. So nothing in a task waits for the instruction before it.
//
// It keeps no reference to the Softmax, which clang 22 would then leave in scratch memory at head
// dim 72 on gfx1250.
template <class Config, class Values>
class WeightTasks {
  using Element = typename Tiles<Config>::Element;
  using Scores = typename Tiles<Config>::Scores;
  static constexpr int kColumns = Tiles<Config>::kColumns;
  static constexpr int kPairs = Scores::kLength / 2, kPairsPerWord = 2 / Element::kBytes;
  static constexpr int kSliceWords = Values::Depth::kWords;
  static constexpr int kPacking = kFinelyInterleaved<Config> ? 1 : 2;
  using Packed = Floats<kPacking>;

 public:
  static constexpr int kSlices = Values::Depth::kCount;
  static constexpr int kCount = 2 * kPairs, kPerSlice = kCount / kSlices;

  // FP8 products are too short to hide all that must precede them, so the tile's last pairs are
  // added to the sum only later, by as many tasks.
  static constexpr int kLateSums = Config::kLateSums / 2;

  typename Values::Depth::Slice slice[kSlices][kColumns];

  // The tasks of a tile run in order.
  HIPKILN_INLINE void run(int task, Scores& scores, Softmax<Config>& softmax) {
    const int pair = task / 2;
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      if (task == 0) take_exponents(softmax, scores, column, 0);
      if (task % 2 == 0) {
        exponentiate(column);
      } else {
        if (pair < kPairs - kLateSums) {
          add_to_sum(softmax, column, pair);
        } else {
          put_back(scores, column, pair);
        }
        round(column, pair);
        if (task + 1 < kCount) take_exponents(softmax, scores, column, pair + 1);
      }
    }
  }

  // One of kLateSums, which follow all the other tasks.
  HIPKILN_INLINE static void sum(int task, const Scores& weights, Softmax<Config>& softmax) {
    const int pair = kPairs - kLateSums + task;
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      HIPKILN_UNROLL
      for (int i = 0; i < 2; ++i) softmax.count(column, weights.at(column, 2 * pair + i));
      softmax.hold_sum(column);
    }
  }

  // Keeps the compiler from moving the tasks of the first `slices` past this point.
  HIPKILN_INLINE void hold_first(int slices, Softmax<Config>& softmax) {
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      if constexpr (kPacking == 1) softmax.hold_sum(column);
      if constexpr (kPacking == 2) hold(packed_sums_[column]);
      HIPKILN_UNROLL
      for (int s = 0; s < slices; ++s) hold(slice[s][column]);
    }
  }

 private:
  HIPKILN_INLINE void take_exponents(const Softmax<Config>& softmax, const Scores& scores,
                                     int column, int pair) {
    HIPKILN_UNROLL
    for (int first = 0; first < 2; first += kPacking) {
      Packed packed;
      HIPKILN_UNROLL
      for (int i = 0; i < kPacking; ++i) packed[i] = scores.at(column, 2 * pair + first + i);
      pair_[column][first / kPacking] = softmax.exponents(column, packed);
      // Or clang moves it into the next task, which is the longer one.
      if constexpr (kSame<Element, Fp8> && kPacking == 1) hold(float(pair_[column][first][0]));
    }
  }

  HIPKILN_INLINE void exponentiate(int column) {
    HIPKILN_UNROLL
    for (int i = 0; i < 2; ++i) {
      Packed& packed = pair_[column][i / kPacking];
      packed[i % kPacking] = fast_exp2(packed[i % kPacking]);
    }
  }

  HIPKILN_INLINE float weight(int column, int i) const {
    return pair_[column][i / kPacking][i % kPacking];
  }

  HIPKILN_INLINE void put_back(Scores& scores, int column, int pair) const {
    scores.transform(column, [&](float score, int j) {
      return j / 2 == pair ? weight(column, j % 2) : score;
    });
  }

  HIPKILN_INLINE void add_to_sum(Softmax<Config>& softmax, int column, int pair) {
    if constexpr (kPacking == 1) {
      HIPKILN_UNROLL
      for (int i = 0; i < 2; ++i) softmax.count(column, weight(column, i));
    } else {
      Packed& sums = packed_sums_[column];
      sums = pair == 0 ? pair_[column][0] : sums + pair_[column][0];
      if (pair + 1 == kPairs) softmax.count(column, sums[0] + sums[1]);
    }
  }

  HIPKILN_INLINE void round(int column, int pair) {
    const float first = weight(column, 0), second = weight(column, 1);
    const int word = pair / kPairsPerWord, place = word % kSliceWords;
    auto& rounded = slice[word / kSliceWords][column];
    if constexpr (kPairsPerWord == 1) {
      rounded[place] = pack_finite(Element{}, first, second);
    } else {
      rounded[place] = pair % 2 ? pack_high(Element{}, first, second, rounded[place])
                                : pack_low(Element{}, first, second);
    }
  }

  Packed pair_[kColumns][2 / kPacking];  // The current pair's exponents, then its weights.
  Packed packed_sums_[kColumns];         // Of the tile's weights so far.
};

// Finds each query's highest score in a lane, two scores to a task.
template <class Config>
struct TopScoreTasks {
  using Scores = typename Tiles<Config>::Scores;
  static constexpr int kCount = Scores::kLength / 2;

  float top[Tiles<Config>::kColumns];

  HIPKILN_INLINE void run(int task, const Scores& scores) {
    HIPKILN_UNROLL
    for (int column = 0; column < Tiles<Config>::kColumns; ++column) {
      const float first = scores.at(column, 2 * task), second = scores.at(column, 2 * task + 1);
      top[column] = larger(task > 0 ? larger(top[column], first) : first, second);
    }
  }

  HIPKILN_INLINE void run_all(const Scores& scores) {
    HIPKILN_UNROLL
    for (int task = 0; task < kCount; ++task) run(task, scores);
  }
};

}  // namespace hipkiln::attention
