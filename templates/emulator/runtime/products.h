// What the matrix instructions compute, on a wave's registers. Sums are fused and in fp32, in the
// order of k.
#pragma once

#include "emulator/runtime/numbers.h"
#include "emulator/runtime/workgroup.h"

namespace hipkiln::emulator {

inline constexpr int kMaxRows = 32;
inline constexpr int kMaxDepth = 128;

// One word of each lane.
struct alignas(64) Register {
  u32 lanes[kMaxWaveSize];

  // Of 16 lanes, from a multiple of 16.
  template <class T = u32>
  Vec<T, 16>& row(int first) { return *reinterpret_cast<Vec<T, 16>*>(lanes + first); }
  Words<16> row(int first) const { return *reinterpret_cast<const Words<16>*>(lanes + first); }
};

constexpr int element_bits(Format format) {
  return format == Format::kFp16 || format == Format::kBf16 ? 16 : format == Format::kFp4 ? 4 : 8;
}

// How many of the lanes that share a row hold different parts of it.
inline int holders(const MatrixInstruction& instruction) {
  const bool replicated = instruction.operand_run == instruction.depth;
  return replicated ? 1 : workgroup.wave_size / instruction.rows;
}

inline int operand_registers(const MatrixInstruction& instruction) {
  return instruction.depth / holders(instruction) * element_bits(instruction.format) / 32;
}

inline int accumulator_registers(const MatrixInstruction& instruction) {
  return instruction.rows * instruction.rows / workgroup.wave_size;
}

// The element in the low bits of each word.
template <Format Elements, bool FlushesDenormals>
void decode(Words<16> words, Floats<16>& values) {
  const auto from_fp16 = [](Words<16> bits) {
    const auto halves = bit_cast<Vec<_Float16, 16>>(__builtin_convertvector(bits, Vec<u16, 16>));
    return __builtin_convertvector(halves, Floats<16>);
  };
  if constexpr (FlushesDenormals) {
    const u32 exponent = Elements == Format::kFp16 ? 0x7c00 : 0x7f80;
    words = (words & exponent) == 0 ? words & 0x8000 : words;
  }
  if constexpr (Elements == Format::kFp16) {
    values = from_fp16(words);
  } else if constexpr (Elements == Format::kBf16) {
    values = bit_cast<Floats<16>>(words << 16);
  } else if constexpr (Elements == Format::kFp4) {
    values = from_fp16((words & 8) << 12 | (words & 7) << 9) * 16384;
  } else {  // With one more bit of exponent, e4m3 is fp16 at another bias.
    constexpr bool kFnuz = Elements == Format::kFp8Fnuz;
    const Words<16> magnitude = words & 0x7f, sign = words & 0x80;
    const auto is_nan = kFnuz ? (words & 0xff) == 0x80 : magnitude == 0x7f;
    values = from_fp16(is_nan ? 0x7e00 : sign << 8 | magnitude << 7) * (kFnuz ? 128 : 256);
  }
}

using Factor = Floats<16>[kMaxDepth][kMaxRows / 16];  // By k, then by row of A or column of B.

template <Format Elements, bool FlushesDenormals>
void unpack(const MatrixInstruction& instruction, const Register* operand, Factor& factor) {
  constexpr int kPerWord = 32 / element_bits(Elements);
  const int rows = instruction.rows, run = instruction.operand_run, groups = holders(instruction);
  for (int group = 0; group < groups; ++group) {
    const Register* word = operand;
    for (int first = group * run; first < instruction.depth; first += groups * run)
      for (int k = first; k < first + run; k += kPerWord, ++word)
        for (int row = 0; row < rows; row += 16)
          for (int i = 0; i < kPerWord; ++i)
            decode<Elements, FlushesDenormals>(word->row(group * rows + row) >> 32 / kPerWord * i,
                                               factor[k + i][row / 16]);
  }
}

inline void unpack(const MatrixInstruction& instruction, const Register* operand, Factor& factor) {
  using enum Format;
  constexpr void (*kByFormat[][2])(const MatrixInstruction&, const Register*, Factor&) = {
      {unpack<kFp16, false>, unpack<kFp16, true>},
      {unpack<kBf16, false>, unpack<kBf16, true>},
      {unpack<kFp8Ocp, false>, unpack<kFp8Ocp, false>},
      {unpack<kFp8Fnuz, false>, unpack<kFp8Fnuz, false>},
      {unpack<kFp4, false>, unpack<kFp4, false>}};
  kByFormat[int(instruction.format)][instruction.flushes_denormals](instruction, operand, factor);
}

inline void check_replicas(const Register* operand, char name, Site site) {
  for (u32 lane = 0; lane < 16; ++lane) {
    for (int word = 0; word < 8; ++word) {
      if (operand[word].lanes[lane] == operand[word].lanes[lane + 16]) continue;
      current = &current->wave->lanes[lane + 16];
      fault(site, "differing halves: operand %c must be the same here as in lane %u", name, lane);
    }
  }
}

inline void multiply_registers(const MatrixInstruction& instruction, const Register* a,
                               const Register* b, Register* sums, Site site) {
  constexpr int kTogether = 4;  // So that one sum's latency hides behind the others.
  static Factor left, right;
  if (instruction.operand_run == instruction.depth) {
    check_replicas(a, 'A', site);
    check_replicas(b, 'B', site);
  }
  unpack(instruction, a, left);
  unpack(instruction, b, right);

  const int rows = instruction.rows, run = instruction.accumulator_run;
  const int groups = workgroup.wave_size / rows, registers = accumulator_registers(instruction);
  const int step = run == 1 ? groups : 1;  // From one register's row to the next one's.
  for (int group = 0; group < groups; ++group) {
    for (int first = 0; first < registers; first += kTogether) {
      const int row = (first & -run) * groups + group * run + (first & (run - 1));
      for (int column = 0; column < rows; column += 16) {
        const int lane = group * rows + column;
        Floats<16> sum[kTogether];
        for (int i = 0; i < kTogether; ++i) sum[i] = sums[first + i].row<float>(lane);
        for (int k = 0; k < instruction.depth; ++k) {
          const float* const of_a = reinterpret_cast<const float*>(left[k]) + row;
          for (int i = 0; i < kTogether; ++i) sum[i] += of_a[i * step] * right[k][column / 16];
        }
        for (int i = 0; i < kTogether; ++i) sums[first + i].row<float>(lane) = sum[i];
      }
    }
  }
}

}  // namespace hipkiln::emulator
