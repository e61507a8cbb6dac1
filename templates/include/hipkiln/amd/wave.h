// Atoms that every AMD arch shares: indices, lane exchange, arithmetic and scheduling.
#pragma once

#include "hipkiln/amd/primitives.h"

namespace hipkiln {

// Promises that all lanes agree on a value, which moves it to a scalar register.
HIPKILN_INLINE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

HIPKILN_INLINE u32 workgroup_index() { return __builtin_amdgcn_workgroup_id_x(); }
HIPKILN_INLINE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
HIPKILN_INLINE u32 lane_index() { return thread_index() % arch::kWaveSize; }
HIPKILN_INLINE u32 wave_index() { return u32(uniform(thread_index())) / arch::kWaveSize; }

// In a matrix instruction a lane works on one line: a row of A, and a column of B and of D.
// The lanes that share a line are told apart by their group.
template <int Lines>
HIPKILN_INLINE int matrix_line() { return lane_index() % Lines; }
template <int Lines>
HIPKILN_INLINE int matrix_group() { return lane_index() / Lines; }
template <int Lines>
inline constexpr int kLanesBetweenGroups = Lines;
inline constexpr int kBlocksPerInstruction = 1;

// The value of lane `lane ^ Mask`.
template <int Mask>
HIPKILN_INLINE u32 exchange(u32 value) {
  if constexpr (Mask < 32) {
    return __builtin_amdgcn_ds_swizzle(value, Mask << 10 | 0x1F);
  } else {
    const u32 lane = opaque(thread_index()) % arch::kWaveSize;  // Not worth holding a register.
    return __builtin_amdgcn_ds_bpermute(4 * (lane ^ Mask), value);
  }
}

HIPKILN_INLINE bool any_lane(bool vote) { return __builtin_amdgcn_ballot_w64(vote) != 0; }
HIPKILN_INLINE int count_lanes(bool vote) {
  return __builtin_popcountll(__builtin_amdgcn_ballot_w64(vote));
}

// All lanes must name the same one.
HIPKILN_INLINE u32 from_lane(u32 value, int lane) { return __builtin_amdgcn_readlane(value, lane); }

// Four of the eight bytes of {low, high}.
template <u32 B0, u32 B1, u32 B2, u32 B3>
HIPKILN_INLINE u32 pick_bytes(u32 low, u32 high) {
  return __builtin_amdgcn_perm(high, low, B0 | B1 << 8 | B2 << 16 | B3 << 24);
}

// All ones if that bit of the word is set, or else zeros.
HIPKILN_INLINE u32 spread_bit(u32 word, int place) { return __builtin_amdgcn_sbfe(word, place, 1); }

// One instruction each. The transcendentals are good to about 1 ulp and know no denormals.
HIPKILN_INLINE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
HIPKILN_INLINE float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
HIPKILN_INLINE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
HIPKILN_INLINE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
template <int N>
HIPKILN_INLINE Floats<N> multiply_add(Floats<N> a, float b, float c) {
  return __builtin_elementwise_fma(a, Floats<N>(b), Floats<N>(c));
}
HIPKILN_INLINE float larger(float a, float b) { return __builtin_fmaxf(a, b); }
HIPKILN_INLINE float magnitude(float x) { return __builtin_fabsf(x); }

// The compiler moves no instruction across this point.
HIPKILN_INLINE void end_phase() { __builtin_amdgcn_sched_barrier(0); }

// The same, but for scalar arithmetic, with which it then fills the gaps between other work.
HIPKILN_INLINE void end_vector_phase() { __builtin_amdgcn_sched_barrier(4); }

// Keeps the optimiser from sinking a value to its first use. Unlike `hold`, it ties it to neither
// kind of register.
HIPKILN_INLINE void keep_in_place(float value) { __builtin_annotation(bit_cast<int>(value), ""); }

// Only Hopper needs this, since it widens FP8 operands. Here they are multiplied as they are.
HIPKILN_INLINE void hold_back_widening() {}

// Of the waves of a SIMD that could issue, the one with the highest priority (0 to 3) does.
template <int Priority>
HIPKILN_INLINE void set_priority() { __builtin_amdgcn_s_setprio(Priority); }

// Kernels of one stream do not overlap here, as they may on Hopper.
HIPKILN_INLINE void await_previous_kernel() {}
HIPKILN_INLINE void admit_next_kernel() {}

}  // namespace hipkiln
