// LDS, and the copies that fill it straight from global memory.
#pragma once

#include "emulator/runtime/races.h"
#include "emulator/runtime/scheduler.h"
#include "emulator/runtime/trace.h"

namespace hipkiln::emulator {

// A copy that no wait has covered yet, kept at the granule that it fills.
struct Copy {
  Site site;
  u32 wave;
  u32 next;  // The granule of the same lane's next copy.
};

// A lane counts only its own copies. If others issue more, the hardware's count is higher, and
// its wait covers at least as much.
struct CopyQueue {
  u32 count;
  u32 oldest;
  u32 newest;
};

inline struct {
  // The kernel's pointers point here, where nothing is mapped: an access that bypasses the
  // primitives, and so the checks, faults.
  u8* window;
  u32 bytes;
  alignas(kGranuleBytes) u8 data[kMaxLdsBytes];
  ByteSet written[kGranules];
  bool in_flight[kGranules];
  Copy copies[kGranules];
  CopyQueue queues[kMaxThreads];
} lds;

inline void start_lds(const Kernel& kernel) {
  lds.bytes = 0;
  __builtin_memset(lds.queues, 0, kernel.threads * sizeof(CopyQueue));
  for (u32 wave = 0; wave < workgroup.wave_count; ++wave) complete_accesses(workgroup.waves[wave]);
  publish_accesses();
}

void* claim_lds(u32 bytes, Site site) {
  if (bytes == lds.bytes) return lds.window;
  if (lds.bytes) fault(site, "second LDS allocation: %u bytes, after one of %u", bytes, lds.bytes);
  const u32 limit_bytes = least(workgroup.launch->lds_limit_bytes, kMaxLdsBytes);
  if (bytes > limit_bytes) fault(site, "too much LDS: %u bytes, of %u", bytes, limit_bytes);
  lds.bytes = bytes;
  const u32 granules = ceil_div(bytes, kGranuleBytes);
  __builtin_memset(lds.written, 0, granules * sizeof(ByteSet));
  __builtin_memset(lds.in_flight, 0, granules);
  return lds.window;
}

[[gnu::always_inline]] inline Span locate(const char* access, const void* address, u32 bytes,
                                          Site site) {
  current->site = site;
  const u64 offset = reinterpret_cast<u64>(address) - reinterpret_cast<u64>(lds.window);
  if (offset >= lds.bytes || offset + bytes > lds.bytes)
    fault(site, "%s out of bounds: %u bytes at byte %lld of %u", access, bytes, i64(offset),
          lds.bytes);
  check_alignment(access, offset, bytes, site);
  const u32 granule = offset / kGranuleBytes;
  if (lds.in_flight[granule]) {
    const Copy& copy = lds.copies[granule];
    fault(site, "copy in flight: %s at byte %llu, before wave %u has waited for its copy (%s:%u)",
          access, offset, copy.wave, copy.site.file, copy.site.line);
  }
  return {u32(offset), granule, ByteSet(((1 << bytes) - 1) << offset % kGranuleBytes)};
}

const void* read_lds(const void* address, u32 bytes, Site site) {
  const Span span = locate("LDS load", address, bytes, site);
  if (span.bytes & ~lds.written[span.granule])
    fault(site, "unwritten LDS: a load of %u bytes at byte %u; if another lane writes them, a "
          "barrier or a wait is missing", bytes, span.offset);
  if (!writes.all_published(span)) {
    writes.check_other_waves(span, "a load of", "wrote", site);
    writes.check_other_lanes(span, writes.own_bytes(span), "a load of", "wrote", site);
  }
  reads.record(span, site);
  trace_access(LdsAccess::kRead, span.offset, bytes, site);
  return lds.data + span.offset;
}

// `same` marks a store of what the bytes already hold. Lanes of a wave may all store one value.
inline void check_overwrite(Span span, bool same, const char* access, Site site) {
  if (!reads.all_published(span)) {
    reads.check_other_waves(span, access, "read", site);
    if (!same) reads.check_other_lanes(span, 0, access, "read", site);
  }
  if (!writes.all_published(span)) {
    writes.check_other_waves(span, access, "wrote", site);
    if (!same) writes.check_other_lanes(span, 0, access, "wrote", site);
  }
}

void write_lds(void* address, const void* value, u32 bytes, Site site) {
  const Span span = locate("LDS store", address, bytes, site);
  u8* target = lds.data + span.offset;
  if (!reads.all_published(span) || !writes.all_published(span))
    check_overwrite(span, __builtin_memcmp(target, value, bytes) == 0, "a store to", site);
  writes.record(span, site);
  lds.written[span.granule] |= span.bytes;
  copy_bytes(target, value, bytes);
  trace_access(LdsAccess::kWrite, span.offset, bytes, site);
}

void wait_for_lds(Site site) {
  static constexpr Operation kOperation{"a wait for LDS", Needs::kLiveLanes,
                                        [](Wave& wave) { complete_accesses(wave); }};
  join(kOperation, nullptr, site);
}

// gfx950 takes one destination per wave, the first active lane's, and adds 16 bytes per lane.
// Lane 0 runs first in a step, so its copies are known when the other lanes make theirs.
inline void check_lane_order(Span span, Site site) {
  static u64 step_of_first_lane[kGranules];
  const u32 lane = current->index;
  if (lane == 0) step_of_first_lane[span.granule] = workgroup.step;
  const u32 first = span.granule - lane;
  if (span.granule < lane || step_of_first_lane[first] != workgroup.step ||
      lds.copies[first].site.line != site.line)
    fault(site, "copy out of lane order: byte %u is not lane 0's destination plus %u", span.offset,
          16 * lane);
}

// The bytes are stored at once, and withheld: any access to them faults until the wait.
void start_copy(const void* value, void* address, bool in_lane_order, Site site) {
  const Span span = locate("copy to LDS", address, kGranuleBytes, site);
  const u32 wave = current->wave->index;
  lds.copies[span.granule] = {site, wave};
  if (in_lane_order) check_lane_order(span, site);
  check_overwrite(span, false, "a copy into", site);
  // A copy does not queue behind its own wave's loads and stores.
  const Trace &read = reads.trace(wave, span.granule), &write = writes.trace(wave, span.granule);
  if (const Trace& own = read.pending ? read : write; own.pending)
    fault(site, "LDS race within a wave: a copy into byte %u, with no wait for LDS since this wave "
          "used it (%s:%u)", span.offset, own.file, own.line);

  __builtin_memcpy(lds.data + span.offset, value, kGranuleBytes);
  lds.in_flight[span.granule] = true;
  CopyQueue& queue = lds.queues[current->thread];
  (queue.count++ ? lds.copies[queue.newest].next : queue.oldest) = span.granule;
  queue.newest = span.granule;
}

inline void land_copies(Wave& wave) {
  constexpr ByteSet kWholeGranule = 0xffff;
  for_each_lane(wave, wave.running, [](const Lane& lane) {
    for (CopyQueue& queue = lds.queues[lane.thread]; queue.count > operands_of<u32>(lane);
         --queue.count) {
      const u32 granule = queue.oldest;
      lds.in_flight[granule] = false;
      lds.written[granule] = kWholeGranule;
      writes.touch(lane, granule, lds.copies[granule].site).complete = kWholeGranule;
      queue.oldest = lds.copies[granule].next;
    }
  });
}

void wait_for_copies(u32 still_pending, Site site) {
  static constexpr Operation kOperation{"a wait for copies", Needs::kLiveLanes, land_copies};
  join(kOperation, &still_pending, site);
}

}  // namespace hipkiln::emulator
