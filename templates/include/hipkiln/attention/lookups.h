// Uses the divisors, lists, tables and tensors that args.h describes.
#pragma once

#include "hipkiln/attention/args.h"

namespace hipkiln::attention {

using Args = hipkiln_attention_args;

// `n` must be under 2^31.
HIPKILN_INLINE u32 operator/(u32 n, hipkiln_divisor by) {
  return u32(u64(2 * n) * by.multiplier >> 32) >> by.shift;
}

template <class T>
HIPKILN_INLINE T lookup(const hipkiln_list& list, int index) {
  return load_constant<T>(list.data + index * list.stride);
}

// `absent` stands in for a table that the call does not have.
HIPKILN_INLINE float lookup_or(float absent, const hipkiln_table& table, int sequence, int item) {
  if (!table.data) return absent;
  const u8* const row = table.data + sequence * table.batch_stride;
  return load_constant<float>(row + item * table.item_stride);
}

HIPKILN_INLINE float sink_of(const auto& args, int head) {
  if (args.sinks_kind == HIPKILN_KIND_FP32) return lookup<float>(args.sinks, head);
  const u16 bits = load_global<u16>(args.sinks.data + head * args.sinks.stride);
  return args.sinks_kind == HIPKILN_KIND_FP16 ? to_float(Fp16{}, bits) : to_float(Bf16{}, bits);
}

HIPKILN_INLINE u8* row_of(const hipkiln_rows& rows, u32 batch, u32 token, u32 head) {
  return rows.data + batch * rows.batch_stride + token * rows.token_stride +
         head * rows.head_stride;
}

}  // namespace hipkiln::attention
