// Runs machine code: each wave in turn up to its next barrier, one instruction at a time.
#include "emulator/runtime/launch.h"
#include "simulator/instructions/control.h"
#include "simulator/instructions/lanes.h"
#include "simulator/instructions/memory.h"
#include "simulator/instructions/scalar.h"
#include "simulator/instructions/vector.h"

namespace hipkiln::simulator {
namespace {

Registers registers_of[kMaxWaves];
Counters counters_of[kMaxWaves];

void enter(Wave& wave) {
  current = wave.lanes;
  registers = &registers_of[wave.index];
  counters = &counters_of[wave.index];
}

void poison(void* memory, u32 bytes) {
  for (u32 word = 0; word < ceil_div(bytes, 4u); ++word) static_cast<u32*>(memory)[word] = kPoison;
}

// The initial state is that of LLVM's AMDGPU guide. Whatever the descriptor omits is poisoned.
void start(Wave& wave) {
  enter(wave);
  poison(registers->vectors, program->vector_registers * sizeof(Register));
  poison(registers->scalars, sizeof(registers->scalars));
  __builtin_memset(registers->loads_in_flight, 0, sizeof(registers->loads_in_flight));
  registers->scc = registers->msbs = registers->next = 0;
  counters->reset();
  for_each_of(wave.live, [](u32 lane) {
    registers->vectors[0].lanes[lane] = current->thread;
    poison(scratch[current->thread], program->scratch_bytes);
  });

  const auto give = [](u32 first, const auto& value) {
    if (first != kAbsent) __builtin_memcpy(registers->scalars + first, &value, sizeof(value));
  };
  give(kExec, wave.live);
  give(program->scratch_descriptor, kScratchDescriptor);
  give(program->scratch_offset, 0);
  give(program->kernarg_address, u64(kernarg_segment));
  for (int axis = 0; axis < 3; ++axis) give(program->workgroup_id[axis], workgroup.id[axis]);
  if (program->generation < 12) return;
  give(kTtmp + 7, workgroup.id[1] | workgroup.id[2] << 16);
  give(kTtmp + 8, wave.index << 25);
  give(kTtmp + 9, workgroup.id[0]);
}

// Up to its next barrier or its end, but for at most `turn` instructions. True if it could go on.
bool run(Wave& wave, u64 turn) {
  enter(wave);
  const u64 first_step = workgroup.step;
  while (wave.live && !wave.at_barrier && workgroup.step - first_step < turn) {
    program->reached[registers->next] = true;
    const Instruction& instruction = program->code[registers->next++];
    ++workgroup.step;
    site.line = instruction.line;
    if (program->path && wave.index == 0) program->path->add(instruction.line);
    enter_lane(0);
    instruction.execute(instruction);
  }
  *program->executed += workgroup.step - first_step;
  return wave.live && !wave.at_barrier;
}

template <class Visit>
bool any_of_all_waves(Visit visit) {
  bool any = false;
  for (u32 wave = 0; wave < workgroup.wave_count; ++wave) any |= visit(workgroup.waves[wave]);
  return any;
}

// True if the wave was waiting. As on the GPU, a barrier does not count waves that have ended.
bool pass_barrier(Wave& wave) {
  enter(wave);
  note_lds_progress();
  wave.at_barrier = false;
  return wave.live;
}

// The checks find a race in any order of the waves. Without them, waves keep abreast.
void run_workgroup() {
  constexpr u32 kFlushes = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero bits.
  __builtin_ia32_ldmxcsr(DefaultFloatMode::kBits | kFlushes * program->flushes_fp32_denormals);
  site = {program->listing, program->code->line};
  size_lds(program->lds_bytes, site);
  poison(lds.data, lds.bytes);
  for (u32 wave = 0; wave < workgroup.wave_count; ++wave) start(workgroup.waves[wave]);
  const u64 turn = program->checks_races ? ~u64(0) : 1;
  do {
    while (any_of_all_waves([turn](Wave& wave) { return run(wave, turn); })) continue;
    publish_accesses();
  } while (any_of_all_waves(pass_barrier));
}

template <u32 Count>
bool list(const Meaning (&table)[Count], u32& index, Meaning* meaning) {
  if (index < Count) return *meaning = table[index], true;
  index -= Count;
  return false;
}

}  // namespace

#pragma GCC visibility push(default)

// The rows of all tables, by number. False past the last.
extern "C" bool hipkiln_simulator_meaning(u32 index, Meaning* meaning) {
  return list(kControlInstructions, index, meaning) || list(kScalarInstructions, index, meaning) ||
         list(kVectorInstructions, index, meaning) || list(kLaneInstructions, index, meaning) ||
         list(kMemoryInstructions, index, meaning);
}

extern "C" u64 hipkiln_simulator_run(const Launch* launch, const u32* workgroups, u64 count,
                                     Report* outcome) {
  program = reinterpret_cast<const Program*>(launch->kernel);
  poison(kernarg_segment, sizeof(kernarg_segment));
  __builtin_memcpy(kernarg_segment, launch->kernarg, program->kernel.kernarg_bytes);
  return run_some(*launch, workgroups, count, *outcome, true, run_workgroup);
}

#pragma GCC visibility pop

}  // namespace hipkiln::simulator
