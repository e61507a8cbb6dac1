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

// Past the last index, these two repeat the last.

HIPKILN_INLINE float load_scale(const hipkiln_vector& scale, u32 index, u32 count) {
  if (!scale.data) return scale.value;
  return load_global<float>(scale.data + least(index, count - 1) * scale.stride);
}

// Converting is a step of its own, since it waits for the load.
HIPKILN_INLINE u32 load_bias_bits(const Args& args, u32 n) {
  if (!args.bias.data) return 0;
  const u8* const address = args.bias.data + least<u32>(n, args.n - 1) * args.bias.stride;
  if (args.bias_kind == HIPKILN_KIND_FP32) return load_global<u32>(address);
  return load_global<u16>(address);
}

HIPKILN_INLINE float bias_from(const Args& args, u32 bits) {
  if (args.bias_kind == HIPKILN_KIND_FP32) return bit_cast<float>(bits);
  return args.bias_kind == HIPKILN_KIND_FP16 ? to_float(Fp16{}, bits) : to_float(Bf16{}, bits);
}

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
    for_each_index([&](int i, u32 index) {
      const u32 m = work.first_m + index % Config::kTileM;
      const u32 n = work.first_n + index % Config::kTileN;
      row_scale_[i] = load_scale(args.row_scale, m, args.m);
      column_scale_[i] = load_scale(args.column_scale, n, args.n);
      bias_bits_[i] = load_bias_bits(args, n);
    });
  }

  HIPKILN_INLINE void store(const Args& args, Lds& lds) const {
    for_each_index([&](int i, u32 index) {
      if (index < Config::kTileM) store_lds(lds.row_scale + index, row_scale_[i]);
      if (index >= Config::kTileN) return;
      store_lds(lds.column_scale + index, column_scale_[i]);
      store_lds(lds.bias + index, bias_from(args, bias_bits_[i]));
    });
  }

 private:
  static constexpr int kCount = ceil_div(most(Config::kTileM, Config::kTileN), Config::kThreads);

  template <class Visit>
  HIPKILN_INLINE static void for_each_index(Visit visit) {
    HIPKILN_UNROLL
    for (int i = 0; i < kCount; ++i) visit(i, i * Config::kThreads + thread_index());
  }

  float row_scale_[kCount], column_scale_[kCount];
  u32 bias_bits_[kCount];
};

}  // namespace hipkiln::gemm
