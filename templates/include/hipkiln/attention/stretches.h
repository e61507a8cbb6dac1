// The arithmetic that makes an instance batch-invariant.
//
// A sequence's keys are cut into stretches at the multiples of kStretchKeys, and steps start at the
// multiples of kTileKv. Each stretch has a softmax of its own, and a query's stretches are joined
// one at a time, from the first to the last. A step or a stretch that a query does not see changes
// none of its bits, but for the sign of a zero, which RowWriter drops.
//
// So it does not matter which rows share a tile, nor who does the joining: the workgroup that has
// several stretches in a row, or the merge kernel. Both round alike, because these instances are
// compiled with no product fused into a sum unless the source asks for it.
#pragma once

#include "hipkiln/attention/softmax.h"

namespace hipkiln::attention {

// A query's results over its earlier stretches, with those of the next.
class Join {
 public:
  HIPKILN_INLINE Join(Total earlier, Total next)
      : total(earlier + next),
        earlier_factor_(earlier.factor_to(total.maximum)),
        next_factor_(next.factor_to(total.maximum)) {}

  HIPKILN_INLINE float operator()(float earlier, float next) const {
    return multiply_add(earlier, earlier_factor_, next * next_factor_);
  }

  const Total total;

 private:
  const float earlier_factor_, next_factor_;
};

// What Work::split holds in the invariant order, where a Work is one stretch of a tile.
struct Stretch {
  short part;  // Of the tile's keys, or Work::kWhole. A part is a run of stretches.
  bool is_first, is_last;  // In its part.
};

// A wave's results over the stretches of a part so far. Between two stretches they wait in the
// workspace, since no pipeline has registers to spare. Each thread reads back only its own.
template <class Config>
class Carry {
  using T = Tiles<Config>;
  using Pair = Floats<2>;  // Of sums, or a Total. On Hopper, no more sums are neighbours.
  static constexpr int kPairs = T::Output::kLength / 2;
  static_assert(T::kColumns * (kPairs + 1) * T::kThreads * sizeof(Pair) == Config::kCarryBytes);

 public:
  template <class Results>
  HIPKILN_INLINE Carry(const Results& softmax, const typename T::Output& sums) : output(sums) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const auto result = softmax.result(column);
      totals_[column] = result.total;
      output.scale(column, result.output_factor);
    }
  }

  HIPKILN_INLINE void join_to_earlier(const Args& args) {
    const u8* const own = own_pairs(args);
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const auto total = load_global<Pair>(own + offset(column, kPairs));
      const Join join(bit_cast<Total>(total), totals_[column]);
      totals_[column] = join.total;
      Pair earlier;
      output.transform(column, [&](float sum, int j) {
        if (j % 32 == 0) end_phase();  // Or all the loads come first, and long rows spill.
        if (j % 2 == 0) earlier = load_global<Pair>(own + offset(column, j / 2));
        return join(earlier[j % 2], sum);
      });
    }
  }

  HIPKILN_INLINE void keep(const Args& args) const {
    u8* const own = own_pairs(args);
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      store_global(own + offset(column, kPairs), bit_cast<Pair>(totals_[column]));
      HIPKILN_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        store_global(own + offset(column, pair),
                     Pair{output.at(column, 2 * pair), output.at(column, 2 * pair + 1)});
      }
    }
  }

  HIPKILN_INLINE typename Softmax<Config>::Result result(int column) const {
    return {totals_[column], 1};
  }

  typename T::Output output;

 private:
  HIPKILN_INLINE static u8* own_pairs(const Args& args) {
    return args.notes + u64(workgroup_index()) * Config::kCarryBytes +
           opaque(thread_index()) * sizeof(Pair);
  }

  HIPKILN_INLINE static constexpr int offset(int column, int pair) {
    return (column * (kPairs + 1) + pair) * T::kThreads * sizeof(Pair);
  }

  Total totals_[T::kColumns];
};

}  // namespace hipkiln::attention
