// Attention's two products interleaved with the softmax: each matrix instruction is followed by a
// few vector instructions, which issue while it runs.
//
//   matrix unit:  scores of tile t + 1           | output of tile t
//   vector unit:  the early weights of tile t    | its late weights, then the top scores of t + 1
//
// Between the two the pipeline masks tile t + 1, and after them it lets the softmax follow the top
// scores. Those are the only branches, and neither has a product in flight that it must rescale.
#pragma once

#include "hipkiln/attention/operands.h"
#include "hipkiln/attention/softmax_tasks.h"
#include "hipkiln/tile/tasks.h"

namespace hipkiln::attention {

template <class Config, class Keys, class Values>
class InterleavedProducts {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  using Scores = typename T::Scores;
  using Output = typename T::Output;
  using Weights = WeightTasks<Config, Values>;
  using Tops = TopScoreTasks<Config>;
  static constexpr int kColumns = T::kColumns;
  static constexpr int kScoreSteps = Scores::kRowBlocks * Keys::Depth::kCount;
  static constexpr int kOutputSteps = Output::kRowBlocks * Weights::kSlices;
  static_assert(!arch::kReplicatedOperands && Config::kWavesV == 1);

  static constexpr bool kFine = kFinelyInterleaved<Config>;
  static constexpr int kEarlySlices = ceil_div(Weights::kSlices, 2);
  static constexpr int kEarlyTasks = kEarlySlices * Weights::kPerSlice;
  static constexpr int kStepsBeforeLastSlice = kOutputSteps - Output::kRowBlocks;

  // The vector unit's turns in a step of the scores. Clang would put a step's FP8 instructions side
  // by side, with nothing behind the first, so there each is followed by a turn of its own.
  static constexpr int kTurns = Weights::kLateSums ? Keys::Depth::kWords / Mma::kOperandWords : 1;

 public:
  HIPKILN_INLINE InterleavedProducts(Softmax<Config>& softmax, Output& output)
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

  // In each step a pipeline calls `follow` and `next_scores`, masks those, and calls `accumulate`.

  HIPKILN_INLINE void follow(Scores& scores) {
    if constexpr (!kFine) tops_.run_all(scores);
    softmax_.follow(scores, tops_.top, [&](int column, float factor) HIPKILN_INLINE_LAMBDA {
      rescale<Config>(output_, column, factor);
    });
  }

  // It also spreads the calls `copy(0)` to `copy(Copies - 1)` between its instructions.
  template <int Copies = 0, class KeySlices, class Queries, class Copy = void (*)(int)>
  HIPKILN_INLINE Scores next_scores(Scores& scores, KeySlices& keys, const Queries& queries,
                                    Copy copy = {}) {
    Scores next = {};
    repeat<kScoreSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      const auto weigh_early = [&](int turn) HIPKILN_INLINE_LAMBDA {
        spread<kEarlyTasks, kScoreSteps * kTurns>(
            step * kTurns + turn, [&](int task) { weights_.run(task, scores, softmax_); });
      };
      score_step(next, step, keys, queries, [&](int done) HIPKILN_INLINE_LAMBDA {
        if (done >= kTurns) return;
        weigh_early(done - 1);
        end_phase();
      });
      // Or clang 22 sinks the instructions past the loads that should lie between them.
      if constexpr (KeySlices::kReloads && __clang_major__ >= 22) {
        hold(next.block[keys.block(step)][0]);
      }
      weigh_early(kTurns - 1);
      if constexpr (Copies > 0) spread<Copies, kScoreSteps>(step, copy);
      end_phase();
    });
    weights_.hold_first(kEarlySlices, softmax_);
    return next;
  }

  template <class ValueSlices>
  HIPKILN_INLINE void accumulate(Scores& scores, ValueSlices& values, const Scores& next) {
    repeat<kOutputSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      output_step(step, values);
      if (step < kStepsBeforeLastSlice) {
        weigh_late(scores, step);
      } else if constexpr (kFine) {
        sum_late(scores, step);
        spread<Tops::kCount, Output::kRowBlocks>(step - kStepsBeforeLastSlice,
                                                 [&](int task) { tops_.run(task, next); });
      }
      end_phase();
    });
    softmax_.count_rounded(weights_.slice);
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      softmax_.hold_sum(column);
      if constexpr (kFine) hold(tops_.top[column]);
    }
  }

  // The first tile has no softmax to run beside its scores.
  template <class KeySlices, class Queries, class ScoreRule>
  HIPKILN_INLINE Scores first_scores(KeySlices& keys, const Queries& queries, const ScoreRule& rule,
                                     int key) {
    Scores scores = {};
    repeat<kScoreSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      score_step(scores, step, keys, queries, [](int) {});
      end_phase();
    });
    rule.apply(scores, key);
    if constexpr (kFine) tops_.run_all(scores);
    return scores;
  }

  // The last tile has no next scores to run beside its early weights.
  template <class ValueSlices>
  HIPKILN_INLINE void accumulate_last(Scores& scores, ValueSlices& values) {
    HIPKILN_UNROLL
    for (int task = 0; task < kEarlyTasks; ++task) weights_.run(task, scores, softmax_);
    repeat<kOutputSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      output_step(step, values);
      if (step < kStepsBeforeLastSlice) {
        weigh_late(scores, step);
      } else {
        sum_late(scores, step);
      }
      end_phase();
    });
    softmax_.count_rounded(weights_.slice);
  }

 private:
  template <int Tasks, int Steps, class Run>
  HIPKILN_INLINE static void spread(int step, Run run) {
    if constexpr (!kFine) end_phase();
    run_share<Tasks, Steps>(step, run);
  }

  template <class KeySlices, class Queries, class After>
  HIPKILN_INLINE static void score_step(Scores& scores, int step, KeySlices& keys,
                                        const Queries& queries, After after) {
    typename Keys::Depth::Slice query[kColumns];
    HIPKILN_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      query[column] = queries.slice(column, keys.slice(step));
    }
    keys.take(step, [&](auto a) HIPKILN_INLINE_LAMBDA {
      Mma::accumulate(scores.block[keys.block(step)], a, query, after);
    });
  }

  template <class ValueSlices>
  HIPKILN_INLINE void output_step(int step, ValueSlices& values) {
    values.take(step, [&](auto a) {
      Mma::accumulate(output_.block[values.block(step)], a, weights_.slice[values.slice(step)]);
    });
  }

  HIPKILN_INLINE void weigh_late(Scores& scores, int step) {
    spread<Weights::kCount - kEarlyTasks, kStepsBeforeLastSlice>(
        step, [&](int task) { weights_.run(kEarlyTasks + task, scores, softmax_); });
  }

  HIPKILN_INLINE void sum_late(const Scores& weights, int step) {
    if constexpr (Weights::kLateSums > 0) {
      spread<Weights::kLateSums, Output::kRowBlocks>(
          step - kStepsBeforeLastSlice, [&](int task) { Weights::sum(task, weights, softmax_); });
    }
  }

  Softmax<Config>& softmax_;
  Output& output_;
  Weights weights_;
  Tops tops_;
};

}  // namespace hipkiln::attention
