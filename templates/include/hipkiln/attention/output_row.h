// Finishes a query's row: adds its sink, normalises and rounds the output, and works out the LSE.
#pragma once

#include "hipkiln/attention/softmax.h"
#include "hipkiln/tile/rows.h"

namespace hipkiln::attention {

// Turns weighted sums of values into one query's results, two at a time, and stores them.
template <class Config, class Out>
struct RowWriter {
  u8* row;
  float factor;

  // The pair fills the word, or in FP8, its low half.
  HIPKILN_INLINE u32 finish(float first, float second) const {
    if constexpr (kSame<Out, Fp8>) {
      return pack_saturated(Out{}, normalised(first), normalised(second));
    } else {
      return pack(Out{}, normalised(first), normalised(second));
    }
  }

  template <int N>
  HIPKILN_INLINE void store(int dim, const Words<N>& pairs) const {
    store_to_row<Config::kNarrowLoads, Out::kBytes>(row + Out::kBytes * dim, pairs);
  }

  HIPKILN_INLINE void store_four(int dim, Floats<4> sums) const {
    store(dim, Words<2>{finish(sums[0], sums[1]), finish(sums[2], sums[3])});
  }

  // Adding zero turns -0 into 0, which keys of weight zero may or may not have done already. And
  // clang must not make one instruction of the product and its rounding to fp16 in only one kernel.
  HIPKILN_INLINE float normalised(float sum) const {
    if constexpr (kIsInvariant<Config>) return opaque(sum * factor + 0.f);
    return sum * factor;
  }
};

// One query's row of the output, given the Total over all its keys and any factor its sums lack.
template <class Config>
class OutputRow {
  using Element = typename Config::Query;

 public:
  HIPKILN_INLINE OutputRow(const Args& args, const Sequence& sequence, Query query, Total keys,
                           float factor = 1)
      : args_(args) {
    out_ = sequence.row(args.out, query);
    lse_ = args.lse.data ? sequence.row(args.lse, query) : nullptr;

    total_ = keys;
    factor_ = factor;
    if (args.sinks.data) {
      const float sink = sink_of(args, query.head);
      total_ = keys + Total{sink, sink == -kInfinity ? 0.f : 1.f};
      factor_ *= keys.factor_to(total_.maximum);
    }
    factor_ *= total_.sum == 0 ? 0 : fast_reciprocal(total_.sum);
    if constexpr (kDrops<Config>) factor_ *= args.dropout.gain;
    if constexpr (kSame<typename Config::Cache, Fp8>) {
      const int kv_head = query.head / args.by_group;
      factor_ *= args.value_scale * lookup_or(1, args.v_descale, sequence.index, kv_head);
    }
  }

  HIPKILN_INLINE void store_lse() const {
    if (lse_) store_global(lse_, total_.maximum + fast_log2(total_.sum) * kLn2);
  }

  // Calls `write` with the RowWriter for the call's type of output.
  template <class Write>
  HIPKILN_INLINE void with_writer(Write write) const {
    const int kind = args_.out_kind;
    if constexpr (HIPKILN_HAS_FP8) {
      if (__builtin_expect(kind == HIPKILN_KIND_FP8, false)) {
        const float scale =
            args_.out_scale ? load_constant<float>(args_.out_scale) : args_.out_scale_value;
        return write(RowWriter<Config, Fp8>{out_, factor_ * fast_reciprocal(scale)});
      }
    }
    if constexpr (kSame<Element, Fp8>) {
      if (kind == HIPKILN_KIND_FP16) return write(RowWriter<Config, Fp16>{out_, factor_});
    }
    write(RowWriter<Config, Either<kSame<Element, Fp8>, Bf16, Element>>{out_, factor_});
  }

 private:
  const Args& args_;
  u8 *out_, *lse_;
  Total total_;
  float factor_;
};

}  // namespace hipkiln::attention
