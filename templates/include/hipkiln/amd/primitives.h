// HIP's keywords, and every way in which a kernel touches memory, waits or synchronises.
//
// Inline assembly and address spaces appear only here. The emulator replaces this header with one
// that checks each access, so a primitive added here needs its twin in emulator/.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __launch_bounds__(threads, waves_per_eu)                \
  __attribute__((amdgpu_flat_work_group_size(threads, threads), \
                 amdgpu_waves_per_eu(waves_per_eu)))

#include "hipkiln/prelude.h"

#define HIPKILN_GLOBAL __attribute__((address_space(1)))
#define HIPKILN_LDS __attribute__((address_space(3)))
#define HIPKILN_CONSTANT __attribute__((address_space(4)))

namespace hipkiln {

// Global memory. T has 1, 2, 4, 8 or 16 bytes, and the address is a multiple of that.

template <class T>
HIPKILN_INLINE T load_global(const void* address) {
  return *(const HIPKILN_GLOBAL T*)address;
}

// The same, with a hint that the caches need not keep it.
template <class T>
HIPKILN_INLINE T load_streamed(const void* address) {
  return __builtin_nontemporal_load((const HIPKILN_GLOBAL T*)address);
}

// For what no kernel of the launch writes. A wave-uniform address makes this a scalar load.
template <class T>
HIPKILN_INLINE T load_constant(const void* address) {
  return *(const HIPKILN_CONSTANT T*)address;
}

template <class T>
HIPKILN_INLINE void store_global(void* address, T value) {
  *(HIPKILN_GLOBAL T*)address = value;
}

// A wave-uniform span of global memory, under 2 GiB. An access lies wholly inside it, or wholly
// past its end, where it reads zeros.
struct Buffer {
  const void* base;
  u32 bytes;
};

HIPKILN_INLINE __amdgpu_buffer_rsrc_t descriptor(Buffer buffer) {
  return __builtin_amdgcn_make_buffer_rsrc((void*)buffer.base, 0, buffer.bytes, arch::kBufferFlags);
}

// T has 4 or 16 bytes.
template <class T>
HIPKILN_INLINE T load_buffer(Buffer buffer, u32 offset) {
  if constexpr (sizeof(T) == 4) {
    return __builtin_amdgcn_raw_buffer_load_b32(descriptor(buffer), offset, 0, 0);
  } else {
    return __builtin_amdgcn_raw_buffer_load_b128(descriptor(buffer), offset, 0, 0);
  }
}

// Handing data to another workgroup: every writing wave releases; barrier; one lane updates a
// counter. On the other side, one lane sees the count; barrier; every reading wave acquires.

HIPKILN_INLINE void release_fence() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }
HIPKILN_INLINE void acquire_fence() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }

// Returns the old value.
HIPKILN_INLINE u32 atomic_add(u32* address, u32 value) {
  return __hip_atomic_fetch_add((HIPKILN_GLOBAL u32*)address, value, __ATOMIC_RELAXED,
                                __HIP_MEMORY_SCOPE_AGENT);
}

HIPKILN_INLINE void atomic_store(u32* address, u32 value) {
  __hip_atomic_store((HIPKILN_GLOBAL u32*)address, value, __ATOMIC_RELAXED,
                     __HIP_MEMORY_SCOPE_AGENT);
}

#if HIPKILN_FAMILY_CDNA
// For a sum that no workgroup of the launch reads. The memory must be the GPU's own.
HIPKILN_INLINE void add_to_global(float* address, float value) {
  __builtin_amdgcn_global_atomic_fadd_f32((HIPKILN_GLOBAL float*)address, value);
}
#endif

// LDS. A kernel has one allocation, laid out as a struct.

template <class Layout>
HIPKILN_INLINE Layout& allocate_lds() {
  __attribute__((shared, aligned(128))) u8 bytes[sizeof(Layout)];
  return *(Layout*)bytes;
}

// `__restrict__` gives a read an alias scope. Without one, clang 22 makes it wait for every pending
// copy, which would drain a prefetch. Waiting for copies is the kernel's job.
template <class T>
HIPKILN_INLINE T load_lds(const void* __restrict__ address) {
  return *(const HIPKILN_LDS T*)address;
}

template <class T>
HIPKILN_INLINE void store_lds(void* address, T value) {
  *(HIPKILN_LDS T*)address = value;
}

// Each lane reads 16-bit elements at its own address, and the whole wave then permutes them.
#if HIPKILN_TRANSPOSED_READ_BYTES == 8
// out[lane][e] = in[16 * (lane / 16) + 4 * e + lane % 16 / 4][lane % 4]
HIPKILN_INLINE Words<2> load_lds_transposed(const void* __restrict__ address) {
  return bit_cast<Words<2>>(
      __builtin_amdgcn_ds_read_tr16_b64_v4i16((HIPKILN_LDS Vec<short, 4>*)address));
}
#elif HIPKILN_TRANSPOSED_READ_BYTES == 16
// out[lane][e] = in[8 * (lane / 8) + e][lane % 8]
HIPKILN_INLINE Words<4> load_lds_transposed(const void* address) {
  return bit_cast<Words<4>>(
      __builtin_amdgcn_ds_load_tr16_b128_v8i16((HIPKILN_LDS Vec<short, 8>*)address));
}
#endif

// Waits and barriers. For another wave to use LDS that this one has read or written, this one
// waits, and then both pass a barrier.

// Emits nothing. The builtins for waits and barriers do not by themselves hold accesses in place.
HIPKILN_INLINE void keep_memory_order() { asm volatile("" ::: "memory"); }

// Waits until this wave's LDS loads and stores are complete. It does not cover copies.
HIPKILN_INLINE void wait_for_lds() {
  keep_memory_order();
#if HIPKILN_FAMILY_CDNA
  __builtin_amdgcn_s_waitcnt(0xC07F);  // lgkmcnt(0)
#elif HIPKILN_FAMILY_RDNA3
  __builtin_amdgcn_s_waitcnt(0xFC07);  // lgkmcnt(0)
#elif HIPKILN_FAMILY_RDNA4 || HIPKILN_FAMILY_CDNA5
  // s_wait_dscnt 0. After inline assembly, the compiler would go on to add waits of its own.
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
#else
#error "this family's wait for LDS is missing"
#endif
  keep_memory_order();
}

// Waits for the other waves, and for no memory operation.
HIPKILN_INLINE void bare_barrier() {
  keep_memory_order();
  __builtin_amdgcn_s_barrier();
  keep_memory_order();
}

// Copies move 16 bytes a lane from global memory to LDS, without registers, and finish in order.
// `wait_for_copies<N>` waits until at most N of this wave's are pending; `__syncthreads` does not.
#if HIPKILN_DIRECT_TO_LDS_BYTES == 16 && HIPKILN_FAMILY_CDNA
// Lane 0 must take part, and each lane's `lds` must be lane 0's plus 16 * lane.
HIPKILN_INLINE void copy_to_lds(const void* global, void* lds) {
  __builtin_amdgcn_global_load_lds((HIPKILN_GLOBAL void*)global, (HIPKILN_LDS void*)lds, 16, 0, 0);
}

// The same, with the hint of `load_streamed`.
HIPKILN_INLINE void stream_to_lds(const void* global, void* lds) {
  constexpr int kNonTemporal = 2;
  __builtin_amdgcn_global_load_lds((HIPKILN_GLOBAL void*)global, (HIPKILN_LDS void*)lds, 16, 0,
                                   kNonTemporal);
}

// `first + offset`, where `first` is lane 0's destination. The hardware adds the offset itself.
HIPKILN_INLINE void* copy_destination(u8* first, u32) { return first; }

// Past the buffer's end it writes zeros.
HIPKILN_INLINE void copy_to_lds(Buffer buffer, u32 offset, void* lds) {
  __builtin_amdgcn_raw_ptr_buffer_load_lds(descriptor(buffer), (HIPKILN_LDS void*)lds, 16, offset,
                                           0, 0, 0);
}

template <int Pending>
HIPKILN_INLINE void wait_for_copies() {
  static_assert(0 <= Pending && Pending < 63);
  keep_memory_order();
  __builtin_amdgcn_s_waitcnt(0x0F70 | Pending % 16 | Pending / 16 << 14);  // vmcnt(Pending)
  keep_memory_order();
}
#elif HIPKILN_DIRECT_TO_LDS_BYTES == 16
HIPKILN_INLINE void copy_to_lds(const void* global, void* lds) {
  __builtin_amdgcn_global_load_async_to_lds_b128((HIPKILN_GLOBAL Vec<int, 4>*)global,
                                                 (HIPKILN_LDS Vec<int, 4>*)lds, 0, 0);
}

HIPKILN_INLINE void* copy_destination(u8* first, u32 offset) { return first + offset; }

template <int Pending>
HIPKILN_INLINE void wait_for_copies() {
  static_assert(0 <= Pending && Pending < 63);
  keep_memory_order();
  __builtin_amdgcn_s_wait_asynccnt(Pending);
  keep_memory_order();
}
#endif

// Hides a value's origin from the optimiser, so that what is computed from it stays where it is
// written, and is not hoisted out of a loop into registers.
template <class T>
HIPKILN_INLINE T opaque(T value) {
#if HIPKILN_FAMILY_CDNA5
  // Inline assembly reaches only the first 256 registers here, and crowding those causes spills.
  u32 zero = 0;
  asm volatile("" : "+s"(zero));
  return bit_cast<T>(bit_cast<u32>(value) ^ zero);
#else
  asm volatile("" : "+v"(value));
  return value;
#endif
}

// The same for a wave-uniform value, which stays in a scalar register.
HIPKILN_INLINE u32 opaque_uniform(u32 value) {
  asm volatile("" : "+s"(value));
  return value;
}

// The argument's fields are loaded by this point, with one wait for all. Clang would load each
// under the branch that uses it, and wait there.
template <class... Field>
HIPKILN_INLINE void load_together(Field... fields) {
  const auto hold_scalar = [](auto field) HIPKILN_INLINE_LAMBDA { asm volatile("" ::"s"(field)); };
  (hold_scalar(fields), ...);
}

// Whatever a free register holds. Unlike a zero, it costs no instruction.
HIPKILN_INLINE u32 any_word() {
  u32 word;
  asm volatile("" : "=v"(word));
  return word;
}

// The value is computed by this point. The optimiser would otherwise sink it to its first use.
template <class T>
HIPKILN_INLINE void hold(const T& value) {
  asm volatile("" ::"v"(value));
}

// On CDNA, puts a value in the upper 256 registers, which only matrix instructions compute with.
template <class T>
HIPKILN_INLINE void force_into_accumulators([[maybe_unused]] T& value) {
#if HIPKILN_FAMILY_CDNA
  asm volatile("" : "+a"(value));
#endif
}

// The same for a sum. Clang 22 places those better by itself.
template <class T>
HIPKILN_INLINE void keep_in_accumulators([[maybe_unused]] T& value) {
  if constexpr (__clang_major__ < 22) force_into_accumulators(value);
}

// The kernel's argument, loaded anew from here on. Left alone, the compiler loads all its fields
// on entry, and spills scalar registers to keep those that are used late or seldom.
// The parameter must be that argument, unchanged. It cannot be read here, because its address would
// put a copy in scratch memory, so the emulator faults on any other value.
template <class Args>
HIPKILN_INLINE const Args& reread(const Args&) {
  auto address = (const HIPKILN_CONSTANT Args*)__builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(address));
  return *(const Args*)address;
}

}  // namespace hipkiln

// Orders LDS only. Fencing global memory too would cost a cache invalidation on RDNA.
HIPKILN_INLINE void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}
