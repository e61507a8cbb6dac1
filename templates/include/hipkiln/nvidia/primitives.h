// The primitives of amd/primitives.h, for HIP's NVIDIA platform.
#pragma once

#include "hipkiln/prelude.h"

namespace hipkiln {

template <class T>
HIPKILN_INLINE T load_global(const void* address) {
  __builtin_assume(__isGlobal(address));
  return *(const T*)address;
}

// Whole chunks are read once. Keeping them out of L1 took 2% off a long decode on an H100.
template <>
HIPKILN_INLINE Words<4> load_global(const void* address) {
  Words<4> words;
  asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(address));
  return words;
}

// Not `ld.global.nc`, which ptxas is free to move above `await_previous_kernel`.
template <class T>
HIPKILN_INLINE T load_constant(const void* address) {
  return load_global<T>(address);
}

template <class T>
HIPKILN_INLINE void store_global(void* address, T value) {
  __builtin_assume(__isGlobal(address));
  *(T*)address = value;
}

// With no branch.
HIPKILN_INLINE void store_global_if(bool wanted, void* address, Words<4> words) {
  asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %0, 0;\n"
               "  @wanted st.global.v4.b32 [%1], {%2, %3, %4, %5}; }"
               ::"r"(+wanted), "l"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3]) : "memory");
}

struct Buffer {
  const void* base;
  u32 bytes;
};

template <class T>
HIPKILN_INLINE T load_buffer(Buffer buffer, u32 offset) {
  const u8* const address = (const u8*)buffer.base + offset;
  if constexpr (sizeof(T) == 4) {
    return offset < buffer.bytes ? load_global<T>(address) : 0;
  } else {
    T words = {};
    asm volatile("{ .reg .pred inside; setp.lt.u32 inside, %5, %6;\n"
                 "  @inside ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                 : "l"(address), "r"(offset), "r"(buffer.bytes));
    return words;
  }
}

HIPKILN_INLINE void release_fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
HIPKILN_INLINE void acquire_fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

HIPKILN_INLINE u32 atomic_add(u32* address, u32 value) { return atomicAdd(address, value); }

HIPKILN_INLINE void atomic_store(u32* address, u32 value) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

// Static shared memory ends at 48 KiB, so the launch supplies it.
template <class Layout>
HIPKILN_INLINE Layout& allocate_lds() {
  extern __shared__ __align__(1024) u8 dynamic_lds[];
  return *(Layout*)dynamic_lds;
}

HIPKILN_INLINE u32 lds_offset(const void* address) { return __cvta_generic_to_shared(address); }

template <class T>
HIPKILN_INLINE T load_lds(const void* address) {
  return *(const T*)address;
}

template <class T>
HIPKILN_INLINE void store_lds(void* address, T value) {
  *(T*)address = value;
}

// out[lane][e] = in[8 * (e / 2) + 2 * (lane % 4) + e % 2][lane / 4]
HIPKILN_INLINE Words<4> load_lds_transposed(const void* address) {
  Words<4> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(lds_offset(address))
               : "memory");
  return words;
}

// Four matrices of 8 chunks, whose addresses the lanes give. Lanes 4n to 4n + 3 have the n-th
// chunk of each.
HIPKILN_INLINE Words<4> load_matrices(const void* address) {
  Words<4> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(lds_offset(address))
               : "memory");
  return words;
}

HIPKILN_INLINE void store_matrices(void* address, Words<4> words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(lds_offset(address)), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3])
               : "memory");
}

// The two paths to LDS, by PTX's names. Tensor copies and wgmma take the asynchronous one. Loads,
// stores, ldmatrix and cp.async take the generic one, and barriers order only those.
enum class Proxy { kGeneric, kAsync, kEither };

// A barrier here orders LDS accesses by itself.
HIPKILN_INLINE void wait_for_lds() {}
HIPKILN_INLINE void bare_barrier() { __syncthreads(); }

// Each copy is a group of its own, so that waits count copies, as they do on AMD.
HIPKILN_INLINE void copy_to_lds(const void* global, void* lds) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;\n"
               "cp.async.commit_group;" ::"r"(lds_offset(lds)), "l"(global)
               : "memory");
}

// Four bytes, in no group: an mbarrier learns of their arrival.
HIPKILN_INLINE void copy_word(void* lds, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(lds_offset(lds)), "l"(global)
               : "memory");
}

HIPKILN_INLINE void prefetch_tensor_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

template <int Pending>
HIPKILN_INLINE void wait_for_copies() {
  static_assert(0 <= Pending && Pending < 63);
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

template <class Args>
HIPKILN_INLINE const Args& reread(const Args& args) {
  return args;
}

template <class T>
HIPKILN_INLINE T opaque(T value) {
  u32 bits = bit_cast<u32>(value);
  asm volatile("" : "+r"(bits));
  return bit_cast<T>(bits);
}

// hipkiln's driver lets a kernel start while the one before it in the stream is ending. So every
// kernel must await that one, before it writes, or reads what that one may have written.
HIPKILN_INLINE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// The next kernel may start once every workgroup has come here, or ended.
HIPKILN_INLINE void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }

}  // namespace hipkiln
