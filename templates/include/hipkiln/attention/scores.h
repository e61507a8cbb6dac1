// Score rules: from a tile of dot products to masked scores.
//
// A pipeline makes one rule for each Work, and calls `apply(scores, first_key)` on each tile, or
// else `apply_early` and then `apply_late`. A rule may leave a positive factor, `softmax_scale()`,
// for the softmax to apply, where it costs nothing.
#pragma once

#include "hipkiln/attention/mask.h"
#include "hipkiln/attention/tanh.h"
#include "hipkiln/tile/stored_float.h"

namespace hipkiln::attention {

template <class Config>
HIPKILN_INLINE float dot_product_scale(const Args& args, const Work& work) {
  if constexpr (!kSame<typename Config::Cache, Fp8>) return args.scale;
  return args.scale * lookup_or(1, args.q_descale, work.sequence.index, work.kv_head) *
         lookup_or(1, args.k_descale, work.sequence.index, work.kv_head);
}

// Scale and mask. Tiles that no edge crosses are not touched.
template <class Config, class AnyMask = Mask<Config>>
class PlainScores {
  using Scores = typename Tiles<Config>::Scores;
  static constexpr bool kOneCondition = requires(AnyMask mask) { mask.cross_all(true); };

 public:
  struct Lds {};

  HIPKILN_INLINE PlainScores(const Args& args, const Work& work)
      : mask_(args, work), scale_(dot_product_scale<Config>(args, work)) {
    if constexpr (kOneCondition) mask_.cross_all(!deferred());
  }

  HIPKILN_INLINE float softmax_scale() const {
    return deferred() ? scale_ : only_negates() ? -scale_ : 1;
  }

  HIPKILN_INLINE void apply(Scores& scores, int first_key) const {
    if (__builtin_expect(mask_.crosses(first_key) || (!kOneCondition && !deferred()), false)) {
      if (__builtin_expect(!deferred(), false)) {
        const float scale = opaque(only_negates() ? -1 : scale_);
        HIPKILN_UNROLL
        for (int column = 0; column < Scores::kColumns; ++column) scores.scale(column, scale);
      }
      mask_.apply(scores, first_key);
    }
  }

  // The same in two parts. The late one needs few registers, so it may run while loads fill many.
  HIPKILN_INLINE void apply_early(Scores& scores, int first_key) const { apply(scores, first_key); }
  HIPKILN_INLINE void apply_late(Scores&, int) const {}

 private:
  // Whether the scale is left to the softmax. A zero or negative one would turn the mask's -inf
  // into NaN or +inf, so it is applied first. Compared as integers, it needs no vector register.
  HIPKILN_INLINE bool deferred() const { return bit_cast<int>(scale_) > bit_cast<int>(0x1p-100f); }

  // Whether only a negative scale's sign is applied first. The queries of fp16_queries.h bring a
  // factor of any size, so the scale's size must wait for the softmax, where the two meet.
  HIPKILN_INLINE bool only_negates() const {
    return !kSame<typename Tiles<Config>::Element, typename Config::Query> && scale_ < -0x1p-100f;
  }

  AnyMask mask_;
  float scale_;
};

// In place of BiasChunks: every element of the bias is loaded by itself.
struct NoBiasChunks {
  struct Lds {};
  HIPKILN_INLINE NoBiasChunks(const Args&, const Work&) {}
};

// Scale, softcap, bias, ALiBi and mask, in that order. Each is skipped by a wave-uniform branch.
//
// With ReadsBias, registers are short, so it loads its arguments anew for each tile. Without, it is
// ComputedScores, which keeps them in registers and leaves a factor to the softmax.
template <class Config, bool ReadsBias = true, class Chunks = NoBiasChunks>
class GeneralScores {
  using T = Tiles<Config>;
  using Scores = typename T::Scores;

 public:
  using Lds = typename Chunks::Lds;

  HIPKILN_INLINE GeneralScores(const Args& args, const Work& work)
      : args_(args),
        work_(work),
        chunks_(args, work),
        mask_(args, work),
        scale_(dot_product_scale<Config>(args, work)),
        softcap_(args.softcap),
        has_alibi_(args.alibi_slopes.data) {
    if (args.softcap != 0) {
      scale_ *= fast_reciprocal(args.softcap);
      if (!ReadsBias) unit_ = args.softcap;
    } else if (!ReadsBias && 0x1p-20f < scale_ && scale_ < 0x1p20f) {
      unit_ = scale_;
      scale_ = 1;
    }
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      if (!ReadsBias) alibis_[column] = alibi_of(args, column);
    }
  }

  // Scores are left in units of the cap or the scale. With a bias, that could overflow.
  HIPKILN_INLINE float softmax_scale() const { return unit_; }

  template <bool WithAlibi = true>
  HIPKILN_INLINE void apply(Scores& scores, int first_key) const {
    if constexpr (!kSame<Chunks, NoBiasChunks>) {
      if (chunks_.has(first_key)) return apply_with_chunks(scores, first_key);
    }
    // A fast pipeline cannot wait for scalar loads in every step, and keeps its few in registers.
    const Args& args = ReadsBias ? reread(args_) : args_;
    const int lane_key = opaque(first_key + T::Mma::row(0, T::Mma::group()));
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      if (ReadsBias || scale_ != 1) scores.scale(column, opaque(scale_));
      if ((ReadsBias ? args.softcap : softcap_) != 0) {
        take_tanh(scores, column);
        if (ReadsBias) scores.scale(column, args.softcap);
      }
      if (ReadsBias && args.bias.data) add_bias(scores, column, lane_key);
      const bool has_alibi = ReadsBias ? args.alibi_slopes.data != nullptr : has_alibi_;
      if (WithAlibi && has_alibi) add_alibi(scores, column, lane_key);
    }
    if (mask_.crosses(first_key)) mask_.apply(scores, first_key);
  }

  // The same in two parts, as PlainScores has. What the mask has hidden, ALiBi leaves hidden.
  HIPKILN_INLINE void apply_early(Scores& scores, int first_key) const {
    const bool is_needed = scale_ != 1 || softcap_ != 0 || mask_.crosses(first_key);
    if (is_needed) apply<false>(scores, first_key);
  }

  HIPKILN_INLINE void apply_late(Scores& scores, int first_key) const {
    end_phase();
    if (__builtin_expect(!has_alibi_, false)) return;
    const int lane_key = opaque(first_key + T::Mma::row(0, T::Mma::group()));
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      add_alibi(scores, column, lane_key);
      // Or clang packs the arithmetic, which then cannot run beside a matrix instruction.
      if (arch::kWaveSize == 64) scores.transform(column, [](float s, int) { return opaque(s); });
    }
  }

  // The rest is for quick_softmax.h, which has short cuts for a tile that needs only the softcap,
  // or only ALiBi.

  // If it needs only the softcap, the factor of a dot product inside the tanh; or else 0.
  HIPKILN_INLINE float lone_cap_factor(int first_key) const {
    const auto is_moderate = [](float x) { return 0x1p-14f < x && x < 0x1p14f; };
    const bool is_alone = !args_.alibi_slopes.data && !mask_.crosses(first_key);
    return is_alone && is_moderate(args_.softcap) && is_moderate(scale_) ? scale_ : 0;
  }

  HIPKILN_INLINE bool has_lone_alibi(int first_key) const {
    const bool is_alone = args_.softcap == 0 && scale_ == 1 && !mask_.crosses(first_key);
    return args_.alibi_slopes.data && is_alone;
  }

  struct Alibi {
    float slope;
    int diagonal;
  };

  HIPKILN_INLINE Alibi alibi(int column) const { return alibis_[column]; }

 private:
  // The last factor before the bias shares its instruction.
  HIPKILN_INLINE void apply_with_chunks(Scores& scores, int first_key) const {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns && args_.softcap != 0; ++column) {
      scores.scale(column, opaque(scale_));
      take_tanh(scores, column);
    }
    const float factor = args_.softcap != 0 ? args_.softcap : scale_;
    if (args_.bias_kind == HIPKILN_KIND_FP16) {
      chunks_.template add<Fp16>(scores, first_key, factor);
    } else {
      chunks_.template add<Bf16>(scores, first_key, factor);
    }
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns && args_.alibi_slopes.data; ++column) {
      add_alibi(scores, column, opaque(first_key + T::Mma::row(0, T::Mma::group())));
    }
    if (mask_.crosses(first_key)) mask_.apply(scores, first_key);
  }

  HIPKILN_INLINE void add_bias(Scores& scores, int column, int lane_key) const {
    const Args& args = reread(args_);
    const Query query = work_.query(opaque(T::row(column)));
    const u8* const row = row_of(args.bias, work_.sequence.index, query.position, query.head);
    const auto address = [&](int j) {
      return row +
             u32(least(lane_key + T::Mma::row(j, 0), work_.keys.end - 1)) * args.bias_key_stride;
    };
    add_stored(scores, column, args.bias_kind, address);
  }

  HIPKILN_INLINE Alibi alibi_of(const Args& args, int column) const {
    const Query query = work_.query(opaque(T::row(column)));
    const float slope = lookup_or(0, args.alibi_slopes, work_.sequence.index, query.head);
    return {ReadsBias ? slope : slope * fast_reciprocal(unit_),
            work_.sequence.diagonal(query.position)};
  }

  HIPKILN_INLINE void add_alibi(Scores& scores, int column, int lane_key) const {
    const Alibi alibi = ReadsBias ? alibi_of(reread(args_), column) : alibis_[column];
    const float distance = alibi.diagonal - lane_key;
    scores.transform(column, [&](float s, int j) {
      return multiply_add(-alibi.slope, magnitude(distance - T::Mma::row(j, 0)), s);
    });
  }

  const Args& args_;
  const Work& work_;
  [[no_unique_address]] Chunks chunks_;
  Either<kSame<Chunks, NoBiasChunks>, Mask<Config>, RemadeMask<Config>> mask_;
  float scale_, unit_ = 1;
  // Only ComputedScores uses the rest.
  float softcap_;
  bool has_alibi_;
  Alibi alibis_[T::kColumns];
};

// Without the bias, whose loads take more registers than a fast pipeline has to spare.
template <class Config>
using ComputedScores = GeneralScores<Config, false>;

}  // namespace hipkiln::attention
