// From sums to the output, a quad at a time: four neighbouring columns of one row.
#pragma once

#include "hipkiln/gemm/work.h"

namespace hipkiln::gemm {

using Quad = Floats<4>;

HIPKILN_INLINE Quad plus(Quad sum, Quad term) {
  HIPKILN_UNROLL
  for (int i = 0; i < 4; ++i) sum[i] += term[i];
  return sum;
}

// The scales and the bias of the whole sum, as they are stored.
template <class Config>
struct StoredFactors {
  const Args& args;
  u32 group;
  Rows m, n;

  HIPKILN_INLINE u32 row_scale(u32 i) const {
    return Config::kScalesSums ? load(args.row_scale, 0, m, i) : 0;
  }
  HIPKILN_INLINE u32 column_scale(u32 i) const {
    return Config::kScalesSums ? load(args.column_scale, args.b_scale_group_stride, n, i) : 0;
  }
  HIPKILN_INLINE u32 bias(u32 i) const { return load(args.bias, args.bias_group_stride, n, i); }

  HIPKILN_INLINE static float scale_from(const hipkiln_vector& vector, u32 bits) {
    return Config::kScalesSums ? float_from(vector.kind, bits) : 1;
  }

  HIPKILN_INLINE u32 load(const hipkiln_vector& vector, i64 group_stride, const Rows& rows,
                          u32 i) const {
    if (!vector.data) return bit_cast<u32>(vector.value);
    const i64 offset = group * group_stride + rows[i] * vector.stride;
    return load_float_bits(vector.kind, vector.data + offset);
  }
};

struct QuadFactors {
  float row_scale;
  Quad column_scale, bias;
};

HIPKILN_INLINE bool is_one_access(const Args& args, u32 n) {
  return args.out_quads && n + 4 <= args.n;
}

template <bool OneAccess>
HIPKILN_INLINE void store_quad(const Args& args, u32 m, u32 n, Quad sum, const QuadFactors& by) {
  Quad value;
  HIPKILN_UNROLL
  for (int i = 0; i < 4; ++i) {
    value[i] = multiply_add(sum[i] * by.row_scale, by.column_scale[i], by.bias[i]);
  }
  const auto packed = [&](auto element) {
    return gather<2>(0, [&](int i) { return pack(element, value[2 * i], value[2 * i + 1]); });
  };
  const bool is_fp32 = args.out_kind == HIPKILN_KIND_FP32;
  const Words<2> pairs = args.out_kind == HIPKILN_KIND_FP16 ? packed(Fp16{}) : packed(Bf16{});

  u8* const first = args.out.data + m * args.out.row_stride + n * args.out.column_stride;
  if constexpr (OneAccess) {
    is_fp32 ? store_global(first, value) : store_global(first, pairs);
  } else {
    HIPKILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      u8* const address = first + i * args.out.column_stride;
      if (n + i >= args.n) continue;
      is_fp32 ? store_global(address, float(value[i]))
              : store_global(address, u16(pairs[i / 2] >> i % 2 * 16));
    }
  }
}

HIPKILN_INLINE void store_output(const Args& args, u32 m, u32 n, Quad sum, const QuadFactors& by) {
  if (is_one_access(args, n)) return store_quad<true>(args, m, n, sum, by);
  store_quad<false>(args, m, n, sum, by);
}

// A tile's scales and bias. They are loaded before the K loop, which hides their latency.
template <class Config>
class TileFactors {
  using Stored = StoredFactors<Config>;

 public:
  struct Lds {
    alignas(16) float row_scale[Config::kTileM];
    float column_scale[Config::kTileN];
    float bias[Config::kTileN];

    HIPKILN_INLINE QuadFactors at(u32 m, u32 n) const {
      return {load_lds<float>(row_scale + m), load_lds<Quad>(column_scale + n),
              load_lds<Quad>(bias + n)};
    }
  };

  HIPKILN_INLINE TileFactors(const Args& args, const Work& work) {
    const Stored stored = {args, work.group, work.m, work.n};
    for_each_index([&](int i, u32 index) {
      row_scale_[i] = stored.row_scale(index % Config::kTileM);
      column_scale_[i] = stored.column_scale(index % Config::kTileN);
      bias_[i] = stored.bias(index % Config::kTileN);
    });
  }

  HIPKILN_INLINE void store(const Args& args, Lds& lds) const {
    for_each_index([&](int i, u32 index) {
      if (index < Config::kTileM) {
        store_lds(lds.row_scale + index, Stored::scale_from(args.row_scale, row_scale_[i]));
      }
      if (index >= Config::kTileN) return;
      store_lds(lds.column_scale + index, Stored::scale_from(args.column_scale, column_scale_[i]));
      store_lds(lds.bias + index, float_from(args.bias.kind, bias_[i]));
    });
  }

 private:
  static constexpr int kCount = ceil_div(most(Config::kTileM, Config::kTileN), Config::kThreads);

  template <class Visit>
  HIPKILN_INLINE static void for_each_index(Visit visit) {
    HIPKILN_UNROLL
    for (int i = 0; i < kCount; ++i) visit(i, i * Config::kThreads + thread_index());
  }

  u32 row_scale_[kCount], column_scale_[kCount], bias_[kCount];  // As they are stored.
};

}  // namespace hipkiln::gemm
