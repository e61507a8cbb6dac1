// Loads, stores and copies to LDS.
#pragma once

#include "simulator/spaces.h"

namespace hipkiln::simulator {

template <class Space>
inline constexpr Counter kLoadCounter = kSame<Space, Lds> ? kLds : kLoads;

inline void spread(const Chunks& data, u32 words, Register* target) {
  Register values[4];
  for (u32 lane = 0; lane < workgroup.wave_size; ++lane)
    for (u32 word = 0; word < 4; ++word) values[word].lanes[lane] = data[lane][word];
  for (u32 word = 0; word < words; ++word) merge(target[word], values[word]);
}

inline void collect(const Operand& operand, u32 shift, Chunks& data) {
  const Register* const source = vectors(operand);
  for (u32 word = 0; word < operand.size; ++word)
    for (u32 lane = 0; lane < workgroup.wave_size; ++lane)
      data[lane][word] = source[word].lanes[lane] >> shift;
}

template <class Space, u32 Bytes>
void load(const Instruction& in) {
  Chunks data;
  Space(in, Bytes).read(data);
  spread(data, Bytes / 4, start_load<Register>(kLoadCounter<Space>, in.operands[0]));
}

// A T, extended to the whole register, or to the half of it that starts at bit `HalfAt`.
template <class Space, class T, int HalfAt = -1>
void load_narrow(const Instruction& in) {
  Chunks data;
  Space(in, sizeof(T)).read(data);
  Register values;
  constexpr u32 kShift = most(HalfAt, 0), kBits = HalfAt < 0 ? ~0u : 0xffffu << kShift;
  for_each_of(exec(), [&](u32 lane) { values.lanes[lane] = u32(T(data[lane][0])) << kShift; });
  merge(*start_load<Register>(kLoadCounter<Space>, in.operands[0]), values, kBits);
}

template <class Space, u32 Bytes, u32 Shift = 0>
void store(const Instruction& in) {
  Chunks data;
  collect(in.operands[0], Shift, data);
  Space(in, Bytes).write(data);
  if constexpr (kSame<Space, Lds>) issue(kLds);
  else start_store();
}

// Two accesses, whose offsets count in units of `Stride` times their size.
template <u32 Bytes, u32 Stride>
void load_two(const Instruction& in) {
  Chunks first, second;
  Lds(in, Bytes, in.offset * Bytes * Stride).read(first);
  Lds(in, Bytes, in.offset1 * Bytes * Stride).read(second);
  Register* const target = start_load<Register>(kLds, in.operands[0]);
  spread(first, Bytes / 4, target);
  spread(second, Bytes / 4, target + Bytes / 4);
}

template <u32 Bytes, u32 Stride>
void store_two(const Instruction& in) {
  Chunks data;
  collect(in.operands[0], 0, data);
  Lds(in, Bytes, in.offset * Bytes * Stride).write(data);
  collect(in.operands[2], 0, data);
  Lds(in, Bytes, in.offset1 * Bytes * Stride).write(data);
  issue(kLds);
}

// Each group of lanes reads a matrix of 16-bit elements, row after row. Each lane gets a column.
template <u32 GroupLanes, u32 Rows>
void load_transposed(const Instruction& in) {
  Chunks rows, columns;
  if (exec()) require_all_lanes();
  Lds(in, 2 * Rows).read(rows);
  for (u32 first = 0; first < workgroup.wave_size; first += GroupLanes) {
#pragma unroll
    for (u32 at = 0; at < GroupLanes * Rows; ++at)
      reinterpret_cast<u16*>(&columns[first + at % GroupLanes])[at / GroupLanes] =
          reinterpret_cast<u16*>(&rows[first + at / Rows])[at % Rows];
  }
  spread(columns, Rows / 2, start_load<Register>(kLds, in.operands[0]));
}

// On CDNA, lanes fill LDS in order from the address in M0. gfx1250 gives each lane an address.
template <class Space, u32 Bytes>
void copy(const Instruction& in) {
  const bool in_lane_order = in.operands[0].file == File::kNone;
  const Source<u32> addresses(in, in.operands[0]);
  const u32 first = in.offset + (in_lane_order ? *scalars(kM0, 1) : 0);
  InFlight& entry = issue(in_lane_order ? kLoads : kCopies);
  entry.lanes = exec(), entry.bytes = Bytes;
  Space(in, Bytes).read(entry.data);
  for_each_of(exec(), [&](u32 lane) {
    const u32 offset = first + (in_lane_order ? lane * Bytes : addresses[lane]);
    entry.offsets[lane] = offset;
    for_each_piece(offset, Bytes, [&](u32 done, u32 bytes) {
      const Span span = locate("copy to LDS", offset + done, bytes, site);
      const u8* const value = reinterpret_cast<u8*>(&entry.data[lane]) + done;
      if (program->checks_races) copy_into_span(span, value, bytes, site);
    });
  });
}

// Its fourth operand, if it has one, takes the old value.
template <auto Function>
void atomic(const Instruction& in) {
  const Global memory(in, sizeof(u32));
  const Register& operands = *vectors(in.operands[0]);
  Register before;
  for_each_of(exec(), [&](u32 lane) {
    check_alignment("atomic", memory.address(lane), sizeof(u32), site);
    check_atomic(memory.address(lane), site);
    u32& word = *reinterpret_cast<u32*>(memory.address(lane));
    word = Function(before.lanes[lane] = word, operands.lanes[lane]);
  });
  if (in.operands[3].file == File::kNone) issue(store_counter());
  else merge(*start_load<Register>(kLoads, in.operands[3]), before);
}

template <class T = u32>
void load_scalars(const Instruction& in) {
  const auto& [target, base, offset, _, _, _] = in.operands;
  const u32 bytes = target.size * sizeof(T);
  const i64 distance = offset.file == File::kScalar
                           ? read_uniform(offset, 4) * (in.scales_offset ? bytes : 1)
                           : offset.as_64_bits;
  const u64 address = read_uniform(base, 8) + distance + in.offset;
  check_alignment("scalar load", address, sizeof(T), site);
  if (!in_kernarg_segment(address, bytes)) check_constant_load(address, bytes, site);
  u32* const words = start_load<u32>(kScalarLoads, target);
  for (u32 i = 0; i < target.size; ++i) words[i] = reinterpret_cast<const T*>(address)[i];
}

inline void invalidate(const Instruction&) {
  issue(kLoads);
  for_each_of(all_lanes(), [](u32) { acquire_fence(); });
}

#define ACCESSES(Space, prefix)                                                                    \
  {prefix "_load_ubyte " prefix "_load_u8", load_narrow<Space, u8>},                               \
  {prefix "_load_sbyte " prefix "_load_i8", load_narrow<Space, i8>},                               \
  {prefix "_load_ushort " prefix "_load_u16", load_narrow<Space, u16>},                            \
  {prefix "_load_sshort " prefix "_load_i16", load_narrow<Space, i16>},                            \
  {prefix "_load_d16_u8 " prefix "_load_u8_d16", load_narrow<Space, u8, 0>},                       \
  {prefix "_load_d16_b16 " prefix "_load_u16_d16", load_narrow<Space, u16, 0>},                    \
  {prefix "_load_d16_hi_u8 " prefix "_load_u8_d16_hi", load_narrow<Space, u8, 16>},                \
  {prefix "_load_d16_hi_b16 " prefix "_load_u16_d16_hi", load_narrow<Space, u16, 16>},             \
  {prefix "_load_dword " prefix "_load_b32", load<Space, 4>},                                      \
  {prefix "_load_dwordx2 " prefix "_load_b64", load<Space, 8>},                                    \
  {prefix "_load_dwordx3 " prefix "_load_b96", load<Space, 12>},                                   \
  {prefix "_load_dwordx4 " prefix "_load_b128", load<Space, 16>},                                  \
  {prefix "_store_byte " prefix "_store_b8", store<Space, 1>},                                     \
  {prefix "_store_short " prefix "_store_b16", store<Space, 2>},                                   \
  {prefix "_store_byte_d16_hi " prefix "_store_d16_hi_b8 " prefix "_store_b8_d16_hi",              \
   store<Space, 1, 16>},                                                                           \
  {prefix "_store_short_d16_hi " prefix "_store_d16_hi_b16 " prefix "_store_b16_d16_hi",           \
   store<Space, 2, 16>},                                                                           \
  {prefix "_store_dword " prefix "_store_b32", store<Space, 4>},                                   \
  {prefix "_store_dwordx2 " prefix "_store_b64", store<Space, 8>},                                 \
  {prefix "_store_dwordx3 " prefix "_store_b96", store<Space, 12>},                                \
  {prefix "_store_dwordx4 " prefix "_store_b128", store<Space, 16>}

// CDNA's `ds_read` and `ds_write` come here by their later names, `ds_load` and `ds_store`.
inline constexpr Meaning kMemoryInstructions[] = {
  ACCESSES(Global, "global"),
  ACCESSES(Buffer, "buffer"),
  ACCESSES(Scratch, "scratch"),
  ACCESSES(Lds, "ds"),
  {"ds_load2_b32 ds_load_2addr_b32", load_two<4, 1>},
  {"ds_load2_b64 ds_load_2addr_b64", load_two<8, 1>},
  {"ds_load2st64_b32 ds_load_2addr_stride64_b32", load_two<4, 64>},
  {"ds_load2st64_b64 ds_load_2addr_stride64_b64", load_two<8, 64>},
  {"ds_store2_b32 ds_store_2addr_b32", store_two<4, 1>},
  {"ds_store2_b64 ds_store_2addr_b64", store_two<8, 1>},
  {"ds_store2st64_b32 ds_store_2addr_stride64_b32", store_two<4, 64>},
  {"ds_store2st64_b64 ds_store_2addr_stride64_b64", store_two<8, 64>},
  {"ds_load_b64_tr_b16", load_transposed<16, 4>},
  {"ds_load_tr16_b128", load_transposed<8, 8>},

  {"global_load_lds_dword global_load_async_to_lds_b32", copy<Global, 4>},
  {"global_load_lds_dwordx4 global_load_async_to_lds_b128", copy<Global, 16>},
  {"buffer_load_dword:lds", copy<Buffer, 4>},
  {"buffer_load_dwordx4:lds", copy<Buffer, 16>},
  {"global_atomic_add global_atomic_add_u32", atomic<[](u32 old, u32 a) { return old + a; }>},
  {"global_atomic_add_f32", atomic<[](u32 old, u32 a) {
     return __builtin_bit_cast(u32, __builtin_bit_cast(float, old) + __builtin_bit_cast(float, a));
   }>},

  {"s_load_dword s_load_dwordx2 s_load_dwordx4 s_load_dwordx8 s_load_dwordx16", load_scalars<>},
  {"s_load_b32 s_load_b64 s_load_b96 s_load_b128 s_load_b256 s_load_b512", load_scalars<>},
  {"s_load_u8", load_scalars<u8>},
  {"s_load_u16", load_scalars<u16>},

  // Caches are not simulated. These count as the fences of a hand-off, if their scope is the GPU.
  {"buffer_wbl2:sc1 global_wb:scope:SCOPE_DEV", [](auto&) { start_write_back(); }},
  {"buffer_inv:sc1 buffer_wbinvl1_vol buffer_gl1_inv global_inv:scope:SCOPE_DEV", invalidate},
  {"global_wb", [](auto&) { issue(kStores); }},
  {"buffer_gl0_inv global_prefetch_b8", [](auto&) {}},
};

#undef ACCESSES

}  // namespace hipkiln::simulator
