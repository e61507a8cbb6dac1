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

HIPKILN_INLINE Words<4> load_buffer(Buffer buffer, u32 offset) {
  return __builtin_amdgcn_raw_buffer_load_b128(descriptor(buffer), offset, 0, 0);
}

// LDS. A kernel has one allocation, laid out as a struct.

template <class Layout>
HIPKILN_INLINE Layout& allocate_lds() {
  __attribute__((shared, aligned(128))) u8 bytes[sizeof(Layout)];
  return *(Layout*)bytes;
}

template <class T>
HIPKILN_INLINE T load_lds(const void* address) {
  return *(const HIPKILN_LDS T*)address;
}

template <class T>
HIPKILN_INLINE void store_lds(void* address, T value) {
  *(HIPKILN_LDS T*)address = value;
}

// Each lane reads 16-bit elements at its own address, and the whole wave then permutes them.
#if HIPKILN_TRANSPOSED_READ_BYTES == 8
// out[lane][e] = in[16 * (lane / 16) + 4 * e + lane % 16 / 4][lane % 4]
HIPKILN_INLINE Words<2> load_lds_transposed(const void* address) {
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

// Hides a value's origin from the optimiser, so that what is computed from it stays where it is
// written, and is not hoisted out of a loop into registers.
template <class T>
HIPKILN_INLINE T opaque(T value) {
  asm volatile("" : "+v"(value));
  return value;
}

}  // namespace hipkiln

// Orders LDS only. Fencing global memory too would cost a cache invalidation on RDNA.
HIPKILN_INLINE void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}
