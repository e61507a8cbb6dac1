// The emulated twin of include/hipkiln/amd/primitives.h, which says what each primitive means.
// Each takes one more argument, the place of the call, for the report of a fault.
#pragma once

#include "emulator/builtins/arithmetic.h"
#include "emulator/builtins/lanes.h"
#include "emulator/builtins/matrix.h"
#include "emulator/calls.h"

#define __global__
#define __device__
// The empty declaration uses up `extern "C"`. The template lets entry.h read the bound back.
#define __launch_bounds__(threads, waves_per_eu) \
  void hipkiln_unused();                         \
  template <int HipkilnThreads>                  \
    requires(HipkilnThreads == (threads))

namespace hipkiln {

namespace emulator {

template <class T>
inline constexpr bool kAccessible = sizeof(T) <= 16 && (sizeof(T) & (sizeof(T) - 1)) == 0;

template <class T>
inline T fetch(const void* address) {
  static_assert(kAccessible<T>, "an access has 1, 2, 4, 8 or 16 bytes");
  T value;
  __builtin_memcpy(&value, address, sizeof(T));
  return value;
}

#if HIPKILN_FAMILY_CDNA
inline constexpr bool kCopiesInLaneOrder = true;
#else
inline constexpr bool kCopiesInLaneOrder = false;
#endif

}  // namespace emulator

template <class T>
inline T load_global(const void* address, emulator::Site site = {}) {
  return emulator::fetch<T>(emulator::read_global(address, sizeof(T), site));
}

template <class T>
inline T load_streamed(const void* address, emulator::Site site = {}) {
  return load_global<T>(address, site);
}

template <class T>
inline T load_constant(const void* address, emulator::Site site = {}) {
  return emulator::fetch<T>(emulator::read_constant(address, sizeof(T), site));
}

template <class T>
inline void store_global(void* address, T value, emulator::Site site = {}) {
  static_assert(emulator::kAccessible<T>, "an access has 1, 2, 4, 8 or 16 bytes");
  emulator::write_global(address, &value, sizeof(T), site);
}

struct Buffer {
  const void* base;
  u32 bytes;
};

template <class T>
inline T load_buffer(Buffer buffer, u32 offset, emulator::Site site = {}) {
  return emulator::fetch<T>(
      emulator::read_buffer(buffer.base, buffer.bytes, offset, sizeof(T), site));
}

using emulator::acquire_fence;
using emulator::release_fence;

inline u32 atomic_add(u32* address, u32 value, emulator::Site site = {}) {
  return __atomic_fetch_add(emulator::atomic_target(address, site), value, __ATOMIC_RELAXED);
}

inline void atomic_store(u32* address, u32 value, emulator::Site site = {}) {
  *emulator::atomic_target(address, site) = value;
}

#if HIPKILN_FAMILY_CDNA
inline void add_to_global(float* address, float value, emulator::Site site = {}) {
  store_global(address, load_global<float>(address, site) + value, site);
}
#endif

template <class Layout>
inline Layout& allocate_lds(emulator::Site site = {}) {
  return *static_cast<Layout*>(emulator::claim_lds(sizeof(Layout), site));
}

template <class T>
inline T load_lds(const void* address, emulator::Site site = {}) {
  return emulator::fetch<T>(emulator::read_lds(address, sizeof(T), site));
}

template <class T>
inline void store_lds(void* address, T value, emulator::Site site = {}) {
  static_assert(emulator::kAccessible<T>, "an access has 1, 2, 4, 8 or 16 bytes");
  emulator::write_lds(address, &value, sizeof(T), site);
}

#if HIPKILN_TRANSPOSED_READ_BYTES
inline auto load_lds_transposed(const void* address, emulator::Site site = {}) {
  auto elements = load_lds<Words<HIPKILN_TRANSPOSED_READ_BYTES / 4>>(address, site);
  emulator::transpose(&elements, sizeof(elements), site);
  return elements;
}
#endif

#if HIPKILN_DIRECT_TO_LDS_BYTES == 16
inline void copy_to_lds(const void* global, void* lds, emulator::Site site = {}) {
  const void* value = emulator::read_global(global, 16, site);
  emulator::start_copy(value, lds, emulator::kCopiesInLaneOrder, site);
}

inline void* copy_destination(u8* first, u32 offset) { return first + offset; }

#if HIPKILN_FAMILY_CDNA
inline void stream_to_lds(const void* global, void* lds, emulator::Site site = {}) {
  copy_to_lds(global, lds, site);
}

inline void copy_to_lds(Buffer buffer, u32 offset, void* lds, emulator::Site site = {}) {
  const void* value = emulator::read_buffer(buffer.base, buffer.bytes, offset, 16, site);
  emulator::start_copy(value, lds, emulator::kCopiesInLaneOrder, site);
}
#endif

template <int Pending>
inline void wait_for_copies(emulator::Site site = {}) {
  static_assert(0 <= Pending && Pending < 63);
  emulator::wait_for_copies(Pending, site);
}
#endif

inline void wait_for_lds(emulator::Site site = {}) { emulator::wait_for_lds(site); }

inline void bare_barrier(emulator::Site site = {}) { emulator::barrier(site); }

template <class T>
inline T opaque(T value) {
  return value;
}

inline u32 opaque_uniform(u32 value) { return value; }

template <class... Field>
inline void load_together(Field...) {}

inline u32 any_word() { return ~0u; }

template <class T>
inline void hold(const T&) {}

template <class T>
inline void force_into_accumulators(T&) {}
template <class T>
inline void keep_in_accumulators(T&) {}

template <class Args>
inline const Args& reread(const Args& args, emulator::Site site = {}) {
  emulator::check_reread(&args, sizeof(Args), site);
  return args;
}

}  // namespace hipkiln

inline void __syncthreads(hipkiln::emulator::Site site = {}) {
  hipkiln::wait_for_lds(site);
  hipkiln::bare_barrier(site);
}
