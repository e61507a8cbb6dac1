// The matrix instructions. Sums are fused and in fp32, in the order of k.
#pragma once

#include "emulator/runtime/numbers.h"
#include "emulator/runtime/scheduler.h"

namespace hipkiln::emulator {

inline constexpr int kMaxRows = 32;
inline constexpr int kMaxDepth = 128;

struct Multiply {
  const MatrixInstruction* instruction;
  const void* a;
  const void* b;
  void* accumulator;
};

// Four elements of an operand. Every run is a multiple of that.
template <Format Elements>
Vec<float, 4> decode(const void* operand, int first) {
  if constexpr (Elements == Format::kFp16) {
    return __builtin_convertvector(static_cast<const Vec<_Float16, 4>*>(operand)[first / 4],
                                   Vec<float, 4>);
  } else if constexpr (Elements == Format::kBf16) {
    const auto bits = static_cast<const Vec<u16, 4>*>(operand)[first / 4];
    return bit_cast<Vec<float, 4>>(__builtin_convertvector(bits, Words<4>) << 16);
  } else {
    const u8* codes = static_cast<const u8*>(operand) + first;
    const float* values = fp8_encoding(Elements).values;
    return {values[codes[0]], values[codes[1]], values[codes[2]], values[codes[3]]};
  }
}

struct alignas(64) Factors {
  float a[kMaxDepth][kMaxRows];  // [k][row], the rows in the order in which lanes accumulate them.
  float b[kMaxRows][kMaxDepth + 4];  // [column][k]
};

template <Format Elements>
void gather(const Wave& wave, const MatrixInstruction instruction, Factors& factors) {
  const auto [format, rows, depth, operand_run, accumulator_run] = instruction;
  const int groups = workgroup.wave_size / rows;  // The lanes that share a row.
  const int per_lane = rows / groups;
  const int holders = operand_run == depth ? 1 : groups;
  for (int row = 0; row < rows; ++row) {
    const int turn = row >> __builtin_ctz(accumulator_run), in_run = row & (accumulator_run - 1);
    const int owner = turn & (groups - 1), earlier_runs = turn >> __builtin_ctz(groups);
    const int slot = owner * per_lane + earlier_runs * accumulator_run + in_run;
    for (int group = 0; group < holders; ++group) {
      const Multiply& held = operands_of<Multiply>(wave.lanes[group * rows + row]);
      int element = 0;
      for (int run = group * operand_run; run < depth; run += holders * operand_run) {
        for (int k = run; k < run + operand_run; k += 4, element += 4) {
          const Vec<float, 4> a = decode<Elements>(held.a, element);
          const Vec<float, 4> b = decode<Elements>(held.b, element);
          for (int i = 0; i < 4; ++i) factors.a[k + i][slot] = a[i];
          __builtin_memcpy(&factors.b[row][k], &b, sizeof(b));
        }
      }
    }
  }
}

// Several lanes advance together, so that one sum's latency hides behind the others.
template <int PerLane, int Lanes>
void accumulate(const Wave& wave, int rows, int depth, const Factors& factors) {
  using Sums = Vec<float, PerLane>;
  for (int group = 0; group * PerLane < rows; ++group) {
    for (int column = 0; column < rows; column += Lanes) {
      const Lane* lanes = wave.lanes + group * rows + column;
      Sums sums[Lanes];
      for (int i = 0; i < Lanes; ++i)
        __builtin_memcpy(&sums[i], operands_of<Multiply>(lanes[i]).accumulator, sizeof(Sums));
      for (int k = 0; k < depth; ++k) {
        Sums a;
        __builtin_memcpy(&a, &factors.a[k][group * PerLane], sizeof(a));
        for (int i = 0; i < Lanes; ++i) sums[i] += a * factors.b[column + i][k];
      }
      for (int i = 0; i < Lanes; ++i)
        __builtin_memcpy(operands_of<Multiply>(lanes[i]).accumulator, &sums[i], sizeof(Sums));
    }
  }
}

inline void check_replicas(const Wave& wave) {
  for (u32 index = 0; index < 16; ++index) {
    const Multiply& low = operands_of<Multiply>(wave.lanes[index]);
    const Multiply& high = operands_of<Multiply>(wave.lanes[index + 16]);
    const bool a_differs = __builtin_memcmp(low.a, high.a, 32) != 0;
    if (!a_differs && __builtin_memcmp(low.b, high.b, 32) == 0) continue;
    current = &wave.lanes[index + 16];
    fault(current->site, "differing halves: operand %c must be the same here as in lane %u",
          a_differs ? 'A' : 'B', index);
  }
}

inline void perform_multiply(Wave& wave) {
  static Factors factors;
  const MatrixInstruction& instruction = *operands_of<Multiply>(wave.lanes[0]).instruction;
  if (instruction.operand_run == instruction.depth) check_replicas(wave);
  switch (instruction.format) {
    case Format::kFp16: gather<Format::kFp16>(wave, instruction, factors); break;
    case Format::kBf16: gather<Format::kBf16>(wave, instruction, factors); break;
    case Format::kFp8Ocp: gather<Format::kFp8Ocp>(wave, instruction, factors); break;
    case Format::kFp8Fnuz: gather<Format::kFp8Fnuz>(wave, instruction, factors); break;
  }
  const int rows = instruction.rows, depth = instruction.depth;
  switch (rows * rows / workgroup.wave_size) {
    case 4: return accumulate<4, 8>(wave, rows, depth, factors);
    case 8: return accumulate<8, 8>(wave, rows, depth, factors);
    case 16: return accumulate<16, 4>(wave, rows, depth, factors);
  }
}

void multiply(const MatrixInstruction& instruction, const void* a, const void* b, void* accumulator,
              Site site) {
  static constexpr Operation kOperation{"a matrix instruction", Needs::kAllLanes, perform_multiply};
  Multiply operands{&instruction, a, b, accumulator};
  join(kOperation, &operands, site);
}

}  // namespace hipkiln::emulator
