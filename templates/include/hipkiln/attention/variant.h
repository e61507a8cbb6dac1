// What the code of a variant is made of, and the score rule that applies one.
//
// The generator writes a variant as a struct. It is made from the variant's arguments, and its
// `operator()(score, place)` gives a Varied. No operation here can fault, whatever its operands.
#pragma once

#include "hipkiln/attention/extras.h"
#include "hipkiln/attention/tanh.h"
#include "hipkiln/attention/tiles.h"

namespace hipkiln::attention::variant {

struct Place {
  int batch, head, query, key;
};

struct Varied {
  float score, slope;  // The slope is the new score's derivative by the old.
  bool is_visible;
};

template <class T>
HIPKILN_INLINE T scalar(const hipkiln_variant_args& stored, int i) {
  return bit_cast<T>(load_constant<u32>(&stored.scalars[i]));
}

inline constexpr int kAnyLength = 0;

// A length that is known spares the clamp of an index that the expression has clamped itself.
template <class Element, int... Lengths>
class Table {
 public:
  HIPKILN_INLINE Table(const hipkiln_variant_args& stored, int i)
      : table_(load_struct(stored.tables[i])) {}

  template <class... Index>
  HIPKILN_INLINE auto operator()(Index... indices) const {
    int axis = 3 - int(sizeof...(Index)), offset = 0;
    const auto step = [&](int index, int length) {
      const int last = length == kAnyLength ? table_.last[axis] : length - 1;
      offset += most(least(index, last), 0) * table_.stride[axis];
    };
    ((++axis, step(indices, Lengths)), ...);
    const u8* const address = table_.data + offset;
    if constexpr (kSame<Element, Fp16> || kSame<Element, Bf16>) {
      return to_float(Element{}, load_global<u16>(address));
    } else if constexpr (kSame<Element, bool>) {
      return load_global<u8>(address) != 0;
    } else {
      return load_global<Element>(address);
    }
  }

 private:
  hipkiln_variant_table table_;
};

// Integers wrap around.
HIPKILN_INLINE int add(int a, int b) { return u32(a) + u32(b); }
HIPKILN_INLINE int subtract(int a, int b) { return u32(a) - u32(b); }
HIPKILN_INLINE int times(int a, int b) { return u32(a) * u32(b); }
HIPKILN_INLINE int negate(int a) { return subtract(0, a); }
HIPKILN_INLINE int abs(int a) { return a < 0 ? negate(a) : a; }

// A division by the size of `b`, rounded down. The one slow step depends on `b` alone, so a tile
// that has one divisor pays for it once.
struct Division {
  int quotient, remainder;

  HIPKILN_INLINE Division(int a, int b) {
    const u32 size = most<u32>(abs(b), 1), sign = a >> 31, dividend = a ^ sign;
    const u32 rough = u64(dividend) * (~0u / size) >> 32;  // It is at most 1 too small.
    const u32 rest = dividend - rough * size;
    quotient = (rough + (rest >= size)) ^ sign;
    remainder = (least(rest, rest - size) ^ sign) + (size & sign);
  }
};

HIPKILN_INLINE int floor_divide(int a, int b) {
  const Division by_size(a, b);
  return b > 0 ? by_size.quotient : b ? negate(add(by_size.quotient, by_size.remainder != 0)) : 0;
}

HIPKILN_INLINE int modulo(int a, int b) {
  const int remainder = Division(a, b).remainder;
  return remainder ? remainder + least(b, 0) : 0;
}

HIPKILN_INLINE float add(float a, float b) { return a + b; }
HIPKILN_INLINE float subtract(float a, float b) { return a - b; }
HIPKILN_INLINE float times(float a, float b) { return a * b; }
HIPKILN_INLINE float negate(float a) { return -a; }
HIPKILN_INLINE float abs(float a) { return magnitude(a); }

// One step of Newton's method makes a quotient exact if a float can hold it.
HIPKILN_INLINE float divide(float a, float b) {
  const float reciprocal = fast_reciprocal(b), rough = a * reciprocal;
  const float better = multiply_add(multiply_add(-rough, b, a), reciprocal, rough);
  return better == better ? better : rough;
}

HIPKILN_INLINE float floor_divide(float a, float b) { return __builtin_floorf(divide(a, b)); }
HIPKILN_INLINE float modulo(float a, float b) { return multiply_add(-floor_divide(a, b), b, a); }
HIPKILN_INLINE float exp(float a) { return fast_exp2(a * kLog2E); }
HIPKILN_INLINE float log(float a) { return fast_log2(a) * kLn2; }
HIPKILN_INLINE float tanh(float a) { return fast_tanh(a); }

// Towards zero, and no further than an int reaches. NaN gives 0.
HIPKILN_INLINE int to_int(float a) {
  return a == a ? int(least(most(a, -0x1p31f), 0x1.fffffep30f)) : 0;
}

// What the rule has hidden stays hidden.
template <class Config, class Rule, class Variant>
class VariedScores : public Rule {
  using T = Tiles<Config>;
  using Scores = typename T::Scores;

 public:
  HIPKILN_INLINE VariedScores(const Args& args, const Work& work)
      : Rule(args, work), args_(args), work_(work) {}

  HIPKILN_INLINE float softmax_scale() const {
    return Variant::kChangesScores ? 1 : Rule::softmax_scale();
  }

  HIPKILN_INLINE void apply(Scores& scores, int first_key) const {
    Rule::apply(scores, first_key);
    const Variant variant(extras_of(reread(args_)).variant);
    const int lane_key = first_key + T::Mma::row(0, T::Mma::fresh_group());
    const float unit = Rule::softmax_scale();
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const Query query = work_.query(T::row(column));
      const int position = work_.sequence.diagonal(query.position);
      scores.transform(column, [&](float score, int j) {
        if (j % kAtOnce == 0) end_phase();
        const Place place = {work_.sequence.index, query.head, position,
                             lane_key + T::Mma::row(j, 0)};
        const Varied varied = variant(score * unit, place);
        if (!Variant::kChangesScores) return varied.is_visible ? score : -kInfinity;
        return (varied.is_visible & (score != -kInfinity)) ? varied.score : -kInfinity;
      });
    }
  }

  HIPKILN_INLINE void apply_early(Scores& scores, int first_key) const { apply(scores, first_key); }
  HIPKILN_INLINE void apply_late(Scores&, int) const {}

 private:
  static constexpr int kAtOnce = 16;  // With more in flight, a fast pipeline would spill.

  const Args& args_;
  const Work& work_;
};

}  // namespace hipkiln::attention::variant
