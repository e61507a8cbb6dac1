// Operations that move values between the lanes of a wave.
#pragma once

#include "emulator/runtime/scheduler.h"
#include "emulator/runtime/trace.h"

namespace hipkiln::emulator {

struct Exchange {
  u32 value;
  u32 source_lane;
  u64 result;
};

inline void perform_exchange(Wave& wave) {
  for_each_lane(wave, wave.running, [&](const Lane& lane) {
    Exchange& own = operands_of<Exchange>(lane);
    const u32 source = own.source_lane & (workgroup.wave_size - 1);
    own.result = wave.running >> source & 1 ? operands_of<Exchange>(wave.lanes[source]).value : 0;
  });
}

inline void broadcast(Wave& wave, u64 result) {
  for_each_lane(wave, wave.running,
                [&](const Lane& lane) { operands_of<Exchange>(lane).result = result; });
}

inline void perform_first_lane(Wave& wave) {
  broadcast(wave, operands_of<Exchange>(wave.lanes[first_of(wave.running)]).value);
}

inline void perform_vote(Wave& wave) {
  u64 votes = 0;
  for_each_lane(wave, wave.running, [&](const Lane& lane) {
    votes |= u64(operands_of<Exchange>(lane).value) << lane.index;
  });
  broadcast(wave, votes);
}

inline u64 take_part(const Operation& operation, Exchange operands, Site site,
                     const void* caller = nullptr) {
  join(operation, &operands, site, caller);
  return operands.result;
}

u32 exchange(u32 value, u32 source_lane, Site site) {
  static constexpr Operation kOperation{"a lane exchange", Needs::kLiveLanes, perform_exchange};
  return take_part(kOperation, {value, source_lane}, site);
}

u32 first_lane(u32 value, Site site) {
  static constexpr Operation kOperation{"readfirstlane", Needs::kAnyLanes, perform_first_lane};
  return take_part(kOperation, {value}, site, __builtin_return_address(0));
}

u64 vote(bool value, Site site) {
  static constexpr Operation kOperation{"a vote", Needs::kLiveLanes, perform_vote};
  return take_part(kOperation, {value}, site);
}

// Each group of lanes holds a matrix of 16-bit elements, row after row, with as many columns as
// the group has lanes. Each lane gets one column.
template <u32 GroupLanes, u32 Rows>
void perform_transpose(Wave& wave) {
  for (u32 first = 0; first < workgroup.wave_size; first += GroupLanes) {
    u16 matrix[GroupLanes * Rows];
    Lane* group = wave.lanes + first;
    for (u32 lane = 0; lane < GroupLanes; ++lane)
      __builtin_memcpy(matrix + lane * Rows, group[lane].operands, 2 * Rows);
    for (u32 lane = 0; lane < GroupLanes; ++lane) {
      Vec<u16, Rows> column;
      for (u32 row = 0; row < Rows; ++row) column[row] = matrix[row * GroupLanes + lane];
      __builtin_memcpy(group[lane].operands, &column, sizeof(column));
    }
  }
}

void transpose(void* elements, u32 bytes, Site site) {
  static constexpr Operation k8{"a transposed read", Needs::kAllLanes, perform_transpose<16, 4>};
  static constexpr Operation k16{"a transposed read", Needs::kAllLanes, perform_transpose<8, 8>};
  trace_transposition();
  join(bytes == 8 ? k8 : k16, elements, site);
}

}  // namespace hipkiln::emulator
