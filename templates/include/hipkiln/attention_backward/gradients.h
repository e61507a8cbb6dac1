// From a step's dot products to its weights, P, and to the gradients of its scores, dS.
//
// A rule has two halves: `weigh` needs only S, and `differentiate` also dP. Factors that are the
// same for every score, which are the scale and dropout's gain in dV, are left to the results.
#pragma once

#include "hipkiln/attention/dropout.h"
#include "hipkiln/attention/mask.h"
#include "hipkiln/attention/variant.h"
#include "hipkiln/attention_backward/workspace.h"
#include "hipkiln/tile/stored_float.h"

namespace hipkiln::attention::backward {

// What the rules have in common. Until it has been `finished`, a dropped weight is negative.
template <class Pass>
class Gradients {
 public:
  using T = Tiles<First<Pass>>;
  using Tile = ScoreTile<Pass>;

  HIPKILN_INLINE Gradients(const Args& args, const Work<Pass>& work)
      : args_(args),
        work_(work),
        first_own_(work.own.begin + T::row(0)),
        threshold_(args.dropout.threshold),
        gain_(args.dropout.gain) {
    const Span seen = mask().seen_by_all();
    whole_steps_ = {uniform(seen.begin), uniform(seen.end - Pass::kStep + 1)};
  }

  // The weight, negated if dropout drops it.
  HIPKILN_INLINE float marked(float weight, Step step, const auto& notes, int column, int j) const {
    if constexpr (Pass::kDrops) {
      const RowCounter row = {bit_cast<u32>(notes.at(kStride, column, j)),
                              bit_cast<u32>(notes.at(kStart, column, j))};
      if (!row.keeps(key(step, column, j), threshold_)) return -weight;
    }
    return weight;
  }

  HIPKILN_INLINE float gradient(float weight, float dp, const auto& notes, int column,
                                int j) const {
    const float shift = notes.at(kShift, column, j);
    if constexpr (!Pass::kDrops) return weight * (dp + shift);
    return magnitude(weight) * multiply_add(weight > 0 ? dp : 0, gain_, shift);
  }

  HIPKILN_INLINE static float finished(float weight) {
    return Pass::kDrops && weight < 0 ? 0 : weight;
  }

  HIPKILN_INLINE static Tile finished(Tile weights) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      weights.transform(column, [](float weight, int) { return finished(weight); });
    }
    return weights;
  }

 protected:
  HIPKILN_INLINE bool is_masked(Step step, const auto& notes) const {
    if constexpr (!kHasSpans<Pass>) {
      return step.first < whole_steps_.begin || step.first >= whole_steps_.end;
    } else {  // A query must see the lane's first key and its last.
      constexpr int kLastColumn = T::kColumns - 1, kLastRow = Tile::kLength - 1;
      bool sees_all = true;
      HIPKILN_UNROLL
      for (int i = 0; i < (Pass::kOwnsKeys ? Tile::kLength : T::kColumns); ++i) {
        sees_all &= Pass::kOwnsKeys ? spans(step, notes, 0, i) & spans(step, notes, kLastColumn, i)
                                    : spans(step, notes, i, 0) & spans(step, notes, i, kLastRow);
      }
      return any_lane(!sees_all);
    }
  }

  HIPKILN_INLINE bool spans(Step step, const auto& notes, int column, int j) const {
    const int first = bit_cast<int>(notes.at(kFirstKey<Pass>, column, j));
    return u32(key(step, column, j) - first) < bit_cast<u32>(notes.at(kKeyCount<Pass>, column, j));
  }

  HIPKILN_INLINE void hide(Tile& scores, int column, Step step, const auto& notes, float as) const {
    if constexpr (kHasSpans<Pass>) {
      scores.transform(column,
                       [&](float s, int j) { return spans(step, notes, column, j) ? s : as; });
    } else {
      mask().apply(scores, column, step.first, as);
    }
  }

  // It is made anew for each step that needs it, to spare registers.
  HIPKILN_INLINE Mask<First<Pass>> mask() const {
    return Mask<First<Pass>>([&](int row) { return work_.visible(args_, work_.own.begin + row); });
  }

  HIPKILN_INLINE int own(int column) const { return first_own_ + column * T::Mma::kLines; }
  HIPKILN_INLINE static int walked(Step step, int j) {
    return step.first + T::Mma::row(0, T::Mma::group()) + T::Mma::row(j, 0);
  }
  HIPKILN_INLINE int key(Step step, int column, int j) const {
    return Pass::kOwnsKeys ? own(column) : walked(step, j);
  }
  HIPKILN_INLINE int query(Step step, int column, int j) const {
    return Pass::kOwnsKeys ? walked(step, j) : own(column);
  }

  const Args& args_;
  const Work<Pass>& work_;
  Span whole_steps_;
  int first_own_;
  u32 threshold_;
  float gain_;
};

// Scale and mask. It can also take one score at a time, for pipelines that spread the work out.
template <class Pass>
class PlainGradients : public Gradients<Pass> {
  using typename Gradients<Pass>::Tile;

 public:
  static constexpr bool kWeighsEarly = true;

  // A scale of zero would turn a hidden score into NaN.
  HIPKILN_INLINE PlainGradients(const Args& args, const Work<Pass>& work)
      : Gradients<Pass>(args, work),
        scale_log2_(magnitude(args.scale) < 0x1p-126f ? 0x1p-126f : args.scale * kLog2E) {}

  HIPKILN_INLINE void hide(Tile& scores, Step step, const auto& notes) const {
    if (__builtin_expect(this->is_masked(step, notes), false)) {
      const float hidden = opaque(scale_log2_) * -kInfinity;
      HIPKILN_UNROLL
      for (int c = 0; c < Tile::kColumns; ++c) {
        Gradients<Pass>::hide(scores, c, step, notes, hidden);
      }
    }
  }

  HIPKILN_INLINE float exponent(float score, const auto& notes, int column, int j) const {
    return multiply_add(score, scale_log2_, notes.at(kOffset, column, j));
  }

  HIPKILN_INLINE void weigh(Tile& scores, Step step, const auto& notes) const {
    hide(scores, step, notes);
    HIPKILN_UNROLL
    for (int c = 0; c < Tile::kColumns; ++c) {
      scores.transform(c, [&](float score, int j) {
        return this->marked(fast_exp2(exponent(score, notes, c, j)), step, notes, c, j);
      });
    }
  }

  HIPKILN_INLINE void differentiate(Tile& weights, Tile& dp, Step, const auto& notes) const {
    HIPKILN_UNROLL
    for (int c = 0; c < Tile::kColumns; ++c) {
      dp.transform(c, [&](float d, int j) {
        return this->gradient(weights.at(c, j), d, notes, c, j);
      });
    }
  }

 private:
  float scale_log2_;
};

// Softcap, bias, ALiBi, mask, variant and dropout, where the call has them. It does everything in
// the second half, so that only one column's slopes of the cap need registers.
template <class Pass>
class GeneralGradients : public Gradients<Pass> {
  using typename Gradients<Pass>::Tile;
  using Gradients<Pass>::args_, Gradients<Pass>::work_;
  static constexpr bool kReadsBias = Pass::kRule == Rule::kGeneral;
  static constexpr bool kVaries = requires { typename Pass::Variant; };

 public:
  static constexpr bool kWeighsEarly = false;

  using Gradients<Pass>::Gradients;

  HIPKILN_INLINE void weigh(Tile&, Step, const auto&) const {}

  HIPKILN_INLINE void differentiate(Tile& scores, Tile& dp, Step step, const auto& notes) const {
    const Args& args = reread(args_);
    const int head = Pass::kOwnsKeys ? step.head : work_.head;
    const bool is_masked = this->is_masked(step, notes);
    const bool reads_mask = kHasMask<Pass> && args.mask.rows.data && !work_.is_open(step);
    step.first = opaque(step.first);
    HIPKILN_UNROLL
    for (int c = 0; c < Tile::kColumns; ++c) {
      float slopes[Tile::kLength];
      scale(args, scores, c, slopes);
      if (kReadsBias && args.bias.data) add_bias(args, scores, step, head, c);
      if (args.alibi_slopes.data) add_alibi(args, scores, step, head, c);
      if (is_masked) this->hide(scores, c, step, notes, -kInfinity);
      if (reads_mask) apply_mask(args, scores, step, head, c);
      float varied_slopes[Tile::kLength];
      if constexpr (kVaries) {
        vary<typename Pass::Variant>(args, scores, step, head, c, varied_slopes);
      }

      // Under a bias that dwarfs the scores, one rounding that the forward pass did not make
      // could lift an exponent far above zero.
      scores.transform(c, [&](float score, int j) {
        const float exponent = (score + notes.at(kOffset, c, j)) * kLog2E;
        return fast_exp2(exponent > 0 ? 0 : exponent);
      });
      if (Pass::kDrops && args.dropout.state) {
        scores.transform(c, [&](float w, int j) { return this->marked(w, step, notes, c, j); });
      }
      dp.transform(c, [&](float d, int j) {
        return this->gradient(scores.at(c, j), d, notes, c, j);
      });
      if constexpr (kVaries) dp.transform(c, [&](float d, int j) { return d * varied_slopes[j]; });
      if (kReadsBias && !Pass::kOwnsKeys && args.score_gradients) record(args, dp, step, c);
      dp.transform(c, [&](float gradient, int j) { return gradient * slopes[j]; });
    }
  }

 private:
  HIPKILN_INLINE static void scale(const Args& args, Tile& scores, int c, float* slopes) {
    if (args.softcap == 0) {
      scores.transform(c, [&](float score, int j) { return slopes[j] = 1, score * args.scale; });
    } else {
      scores.scale(c, args.scale * fast_reciprocal(args.softcap));
      take_tanh(scores, c);
      scores.transform(c, [&](float tanh, int j) {
        slopes[j] = multiply_add(-tanh, tanh, 1);
        return tanh * args.softcap;
      });
    }
  }

  // Rows that may not be read take the bias of the nearest row that may, and are masked later.
  HIPKILN_INLINE void add_bias(const Args& args, Tile& scores, Step step, int head, int c) const {
    const i64 own_stride = Pass::kOwnsKeys ? args.bias_key_stride : args.bias.token_stride;
    const i64 stride = Pass::kOwnsKeys ? args.bias.token_stride : args.bias_key_stride;
    const u32 own = least(most(opaque(this->own(c)), work_.seen.begin), work_.seen.end - 1);
    const u8* const row = row_of(args.bias, work_.sequence.index, 0, head) + own * own_stride;
    const auto address = [&](int j) {
      return row + u32(least(this->walked(step, j), work_.walked.end - 1)) * stride;
    };
    add_stored(scores, c, args.bias_kind, address);
  }

  HIPKILN_INLINE void add_alibi(const Args& args, Tile& scores, Step step, int head, int c) const {
    const float slope = lookup_or(0, args.alibi_slopes, work_.sequence.index, head);
    const float distance = work_.sequence.diagonal(this->query(step, c, 0)) - this->key(step, c, 0);
    scores.transform(c, [&](float score, int j) {
      const float further = (Pass::kOwnsKeys ? 1 : -1) * Gradients<Pass>::T::Mma::row(j, 0);
      return multiply_add(-slope, magnitude(distance + further), score);
    });
  }

  // Scores past the sequence's end read the mask's nearest element, and are hidden already. Those
  // above the mask or left of it are open.
  HIPKILN_INLINE void apply_mask(const Args& args, Tile& scores, Step step, int head, int c) const {
    struct Axis {
      int shift, last;  // From a position to its place in the mask, and the last such place.
      i64 stride;
    };
    const hipkiln_byte_mask& mask = args.mask;
    const Sequence& sequence = work_.sequence;
    const Axis queries = {mask.queries == 1 ? 0 : mask.queries - sequence.queries.size(),
                          mask.queries - 1, mask.rows.token_stride};
    const Axis keys = {mask.keys - sequence.keys.size(), mask.keys - 1, mask.key_stride};
    const Axis own = Pass::kOwnsKeys ? keys : queries, walked = Pass::kOwnsKeys ? queries : keys;
    const auto offset = [](const Axis& axis, int place) {
      return u32(least(most(place, 0), axis.last)) * axis.stride;
    };
    const int own_place = opaque(this->own(c)) + own.shift;
    const u8* const line = row_of(mask.rows, sequence.index, 0, head) + offset(own, own_place);
    u32 bytes[Tile::kLength];
    HIPKILN_UNROLL
    for (int j = 0; j < Tile::kLength; ++j) {
      bytes[j] = load_global<u8>(line + offset(walked, this->walked(step, j) + walked.shift));
    }
    scores.transform(c, [&](float score, int j) {
      const bool is_outside = (own_place | (this->walked(step, j) + walked.shift)) < 0;
      return (is_outside | (bytes[j] != 0)) ? score : -kInfinity;
    });
  }

  template <class Variant>
  HIPKILN_INLINE void vary(const Args& args, Tile& scores, Step step, int head, int c,
                           float* slopes) const {
    const Variant variant(*args.variant);
    scores.transform(c, [&](float score, int j) {
      const int query = work_.sequence.diagonal(this->query(step, c, j));
      const auto varied =
          variant(score, {work_.sequence.index, head, query, this->key(step, c, j)});
      const bool is_visible =
          varied.is_visible & (score != -kInfinity) & (varied.score != -kInfinity);
      slopes[j] = is_visible ? varied.slope : 0;
      return is_visible ? varied.score : -kInfinity;
    });
  }

  // Leaves the gradients in the workspace, where finish.h sums up those of the bias.
  HIPKILN_INLINE void record(const Args& args, const Tile& gradients, Step step, int c) const {
    const int query = opaque(this->own(c));
    const bool exists = query < least(work_.own.end, args.max_seqlen_q);
    const int end = exists ? least(work_.walked.end, args.max_seqlen_k) : 0;
    float* const row = score_gradients(args, work_.sequence.index, work_.head, query);
    HIPKILN_UNROLL
    for (int j = 0; j < Tile::kLength; ++j) {
      const int key = this->walked(step, j);
      if (key < end) store_global(row + key, gradients.at(c, j));
    }
  }
};

template <class Pass>
using RuleOf = Either<Pass::kRule == Rule::kPlain, PlainGradients<Pass>, GeneralGradients<Pass>>;

}  // namespace hipkiln::attention::backward
