// A kernel's instructions, as Python decodes them. The driver's interface.py has the same structs.
#pragma once

#include "emulator/runtime/interface.h"

namespace hipkiln::simulator {

using namespace emulator;

// `off`, `null` and an absent operand are kNone, which reads as zero and takes no result.
enum class File : u8 { kNone, kConstant, kScalar, kVector };

struct Operand {
  u64 as_64_bits;  // A constant such as 1.0 has the bits of the type that it is read as.
  u32 as_32_bits;
  u32 as_16_bits;  // Or a pair of such.
  u16 first;  // A register, as encoded. Accumulation registers follow the vector ones.
  u8 size;
  File file;
  u8 msb_shift;     // Where `s_set_vgpr_msb` has its high bits.
  u8 shift, width;  // The bits of the register that are meant. But see `scaled_matrix`.
  bool sign_extended, negated, absolute;
  bool keeps_rest;  // A result leaves the other bits as they were.
  bool low_from_high, high_from_high, negated_high;  // Of a packed pair.
};

struct Instruction;
using Execute = void (*)(const Instruction&);

// Operands are in the listing's order, except that a memory access has its data first.
struct Instruction {
  Execute execute;
  u32 line;
  u32 target;  // Of a branch.
  int offset, offset1;
  u8 vmcnt, lgkmcnt;
  u8 truth_table;
  bool scales_offset;
  bool writes_exec;
  bool clamps;  // A float result, to between 0 and 1.
  Operand operands[6];
};

// A row of the instruction tables.
struct Meaning {
  const char* names;  // Each may have `:modifier`s, and `@generation` if others differ.
  Execute execute;
};

inline constexpr u8 kAbsent = 0xff;

// The lines that each workgroup's first wave runs, until there is no more room.
struct Path {
  u32 length;
  u32 lines[1 << 20];

  void add(u32 line) {
    const bool is_new = length == 0 || lines[length - 1] != line;  // A dual issue has two records.
    if (is_new && length < sizeof(lines) / sizeof(line)) lines[length++] = line;
  }
};

struct Program {
  Kernel kernel;  // First, so that a Launch can point here.
  const char* listing;
  const Instruction* code;
  u8* reached;    // By instruction.
  u64* executed;  // Wave instructions, in all.
  Path* path;     // Or null.
  u32 vector_registers;
  u32 lds_bytes;
  u32 scratch_bytes;
  u32 kernarg_segment_bytes;
  u8 generation;  // 9 for CDNA 2 to 4, 11 or 12.
  bool is_cdna5;  // gfx1250 has its own buffer descriptor, signed offsets and packed operands.
  bool has_several_l2s;
  bool fp8_is_fnuz;
  bool matrix_flushes_denormals;
  bool flushes_fp32_denormals;
  bool checks_races;  // In LDS.
  // The scalar registers that start with these, or kAbsent.
  u8 scratch_descriptor, kernarg_address, workgroup_id[3], scratch_offset;
};

}  // namespace hipkiln::simulator
