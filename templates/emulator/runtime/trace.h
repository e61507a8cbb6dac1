// Lists each lane's LDS loads and stores, if the launch asks for that.
#pragma once

#include "emulator/runtime/workgroup.h"

namespace hipkiln::emulator {

inline LdsTrace* lds_trace;

[[gnu::noinline, gnu::cold]] inline void append(LdsAccess::Kind kind, u32 offset, u32 bytes,
                                                Site site) {
  if (lds_trace->count == lds_trace->capacity)
    fault(site, "the trace of LDS is full, at %llu accesses", lds_trace->capacity);
  lds_trace->accesses[lds_trace->count++] = {
      workgroup.step, site.file, site.line, offset, u8(current->index), u8(bytes), kind};
}

inline void trace_access(LdsAccess::Kind kind, u32 offset, u32 bytes, Site site) {
  if (lds_trace) [[unlikely]] append(kind, offset, bytes, site);
}

// A transposed read begins as a plain one.
inline void trace_transposition() {
  if (lds_trace) [[unlikely]]
    lds_trace->accesses[lds_trace->count - 1].kind = LdsAccess::kTransposedRead;
}

}  // namespace hipkiln::emulator
