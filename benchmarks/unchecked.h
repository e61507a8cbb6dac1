// The emulator's memory calls without their checks, for emulator.py to time the checks against.
#pragma once

#include "emulator/calls.h"

namespace hipkiln::unchecked {

using emulator::Site;

alignas(16) inline u8 lds[320 << 10];
alignas(16) inline constexpr u8 kZeros[16] = {};

inline void* claim_lds(u32, Site) { return lds; }
inline u32* atomic_target(u32* address, Site) { return address; }
inline const void* read_global(const void* address, u32, Site) { return address; }
inline const void* read_constant(const void* address, u32, Site) { return address; }
inline const void* read_lds(const void* address, u32, Site) { return address; }

inline const void* read_buffer(const void* base, u32 buffer_bytes, u32 offset, u32, Site) {
  return offset < buffer_bytes ? static_cast<const u8*>(base) + offset : kZeros;
}

inline void write_global(void* address, const void* value, u32 bytes, Site) {
  __builtin_memcpy(address, value, bytes);
}

inline void write_lds(void* address, const void* value, u32 bytes, Site site) {
  unchecked::write_global(address, value, bytes, site);
}

inline void start_copy(const void* value, void* address, bool, Site site) {
  unchecked::write_global(address, value, 16, site);
}

}  // namespace hipkiln::unchecked
