// What an emulated kernel asks of the runtime. All checks and all matrix arithmetic are behind
// these calls, so that they are compiled once and not with every instance.
#pragma once

#define HIPKILN_INLINE inline
#define HIPKILN_INLINE_LAMBDA
#define HIPKILN_UNROLL

#include "hipkiln/prelude.h"

#pragma GCC visibility push(default)
namespace hipkiln::emulator {

// As a default argument, `{}` is the place of the call.
struct Site {
  const char* file = __builtin_FILE();
  u32 line = __builtin_LINE();
};

struct Kernel {
  void (*run)(const void* kernarg);
  u32 kernarg_bytes;
  u32 threads;
  u32 wave_size;
};

enum class Format { kFp16, kBf16, kFp8Ocp, kFp8Fnuz, kFp4 };

// D[rows, rows] += A[rows, depth] @ B[depth, rows]. Lane l works on row l % rows of A and on that
// column of B and D. Lanes that share it take turns along the other axis, a run of elements each.
struct MatrixInstruction {
  Format format;
  int rows;
  int depth;
  int operand_run;  // If this is `depth`, the lanes that share a row must all hold the whole of it.
  int accumulator_run;
  bool flushes_denormals = false;  // Of A and B.
};

// The same with MX scales: an e8m0 byte for each 32 of the depth, of each row of A and column of B.
// Each operand has its own format, and its runs are 16 bytes.
struct ScaledInstruction {
  struct Side {
    Format format;
    int selector;  // Of the scale's byte on CDNA4, and of the half of the wave on CDNA5.
  } a, b;
  int rows;
  int depth;
  int accumulator_run;
};

[[noreturn, gnu::format(printf, 2, 3)]] void fault(Site, const char* format, ...);

[[gnu::const]] u32 thread_id();
[[gnu::const]] u32 workgroup_id(int axis);

// Memory. Those that return a pointer say where the bytes are to be read.
const void* read_global(const void* address, u32 bytes, Site);
const void* read_constant(const void* address, u32 bytes, Site);
const void* read_buffer(const void* base, u32 buffer_bytes, u32 offset, u32 bytes, Site);
void write_global(void* address, const void* value, u32 bytes, Site);
u32* atomic_target(u32* address, Site);
void check_reread(const void* args, u32 bytes, Site);
void release_fence();
void acquire_fence();
void* claim_lds(u32 bytes, Site);
const void* read_lds(const void* address, u32 bytes, Site);
void write_lds(void* address, const void* value, u32 bytes, Site);
void start_copy(const void* value, void* lds, bool in_lane_order, Site);

// Each of these returns once the whole wave has called it; `first_lane` also serves part of one.
u32 exchange(u32 value, u32 source_lane, Site);
[[clang::convergent]] u32 first_lane(u32 value, Site);
u64 vote(bool value, Site);
void transpose(void* elements, u32 bytes, Site);
void multiply(const MatrixInstruction&, const void* a, const void* b, void* accumulator, Site);
void multiply(const ScaledInstruction&, const void* a, const void* b, void* accumulator,
              u32 a_scales, u32 b_scales, Site);
void wait_for_copies(u32 still_pending, Site);
void wait_for_lds(Site);
void barrier(Site);

float exp2(float);
float log2(float);
float from_fp8(u8, Format);
u8 to_fp8(float, Format);
u16 to_fp16_toward_zero(float);

}  // namespace hipkiln::emulator
#pragma GCC visibility pop
