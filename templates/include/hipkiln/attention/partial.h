// Joins results over disjoint sets of keys.
#pragma once

namespace hipkiln::attention {

// The softmax denominator over some of a query's keys: sum * exp(maximum). Kept as two numbers,
// because at a large maximum their logarithm would lose the sum altogether.
struct Total {
  float maximum = -kInfinity, sum = 0;

  // The factor that takes weights relative to this maximum to a new one, which is no smaller.
  HIPKILN_INLINE float factor_to(float new_maximum) const {
    return maximum == new_maximum ? 1 : fast_exp2((maximum - new_maximum) * kLog2E);
  }

  HIPKILN_INLINE Total operator+(Total other) const {
    const float top = larger(maximum, other.maximum);
    return {top, sum * factor_to(top) + other.sum * other.factor_to(top)};
  }
};

// N neighbouring outputs of one query, over some of its keys.
template <int N>
struct Partial {
  Floats<N> sums = {};
  Total total;

  // Adds `load(0)` to `load(count - 1)`, for a count from 1 to Most. Nothing here waits for the
  // part before it, so the loads are in flight together.
  template <int Most, class Load>
  HIPKILN_INLINE void add(int count, Load load) {
    Partial parts[Most];
    HIPKILN_UNROLL
    for (int i = 0; i < Most; ++i) {
      if (i < count) parts[i] = load(i);
    }
    float top = total.maximum;
    HIPKILN_UNROLL
    for (int i = 0; i < Most; ++i) top = larger(top, parts[i].total.maximum);

    Partial all = {.total = {top, 0}};
    all.add_lower(*this);
    HIPKILN_UNROLL
    for (int i = 0; i < Most; ++i) all.add_lower(parts[i]);
    *this = all;
  }

 private:
  HIPKILN_INLINE void add_lower(const Partial& other) {
    const float factor = other.total.factor_to(total.maximum);
    total.sum += other.total.sum * factor;
    HIPKILN_UNROLL
    for (int i = 0; i < N; ++i) sums[i] += other.sums[i] * factor;
  }
};

}  // namespace hipkiln::attention
