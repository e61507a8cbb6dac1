// A matrix instruction, among fibers: the lanes' operands are gathered into registers, and back.
#pragma once

#include "emulator/runtime/scaled_products.h"
#include "emulator/runtime/scheduler.h"

namespace hipkiln::emulator {

struct Multiply {
  const MatrixInstruction* instruction;
  const void* a;
  const void* b;
  void* accumulator;
  const ScaledInstruction* scaled;  // Instead of `instruction`.
  u32 a_scales, b_scales;
};

// Copies two words each of four lanes, from the lanes' own memory to registers or back.
template <bool ToRegisters>
void exchange_block(u32* const (&of_lanes)[4], int word, Register* registers, int lane) {
  using Pair = u64 __attribute__((aligned(4)));
  const auto pair = [&](int i) -> Pair& { return *reinterpret_cast<Pair*>(of_lanes[i] + word); };
  Words<4>& even = *reinterpret_cast<Words<4>*>(registers[word].lanes + lane);
  Words<4>& odd = *reinterpret_cast<Words<4>*>(registers[word + 1].lanes + lane);
  if constexpr (ToRegisters) {
    const auto words = bit_cast<Words<8>>(Vec<u64, 4>{pair(0), pair(1), pair(2), pair(3)});
    even = words.even, odd = words.odd;
  } else {
    const Words<8> words = __builtin_shufflevector(even, odd, 0, 4, 1, 5, 2, 6, 3, 7);
    for (int i = 0; i < 4; ++i) pair(i) = bit_cast<Vec<u64, 4>>(words)[i];
  }
}

template <bool ToRegisters, auto Operand>
void exchange_words(const Wave& wave, Register* registers, int count) {
  for (u32 lane = 0; lane < workgroup.wave_size; lane += 4) {
    u32* of_lanes[4];
    for (int i = 0; i < 4; ++i)
      of_lanes[i] = (u32*)(operands_of<Multiply>(wave.lanes[lane + i]).*Operand);
    for (int word = 0; word < count; word += 2)
      exchange_block<ToRegisters>(of_lanes, word, registers, lane);
  }
}

inline void perform_multiply(Wave& wave) {
  static Register a[16], b[16], sums[16];
  const MatrixInstruction& instruction = *operands_of<Multiply>(wave.lanes[0]).instruction;
  const int operands = operand_registers(instruction), results = accumulator_registers(instruction);
  exchange_words<true, &Multiply::a>(wave, a, operands);
  exchange_words<true, &Multiply::b>(wave, b, operands);
  exchange_words<true, &Multiply::accumulator>(wave, sums, results);
  multiply_registers(instruction, a, b, sums, current->site);
  exchange_words<false, &Multiply::accumulator>(wave, sums, results);
}

void multiply(const MatrixInstruction& instruction, const void* a, const void* b, void* accumulator,
              Site site) {
  static constexpr Operation kOperation{"a matrix instruction", Needs::kAllLanes, perform_multiply};
  Multiply operands{&instruction, a, b, accumulator};
  join(kOperation, &operands, site);
}

inline void perform_scaled_multiply(Wave& wave) {
  static Register a[16], b[16], sums[16], a_scales, b_scales;
  const ScaledInstruction scaled = *operands_of<Multiply>(wave.lanes[0]).scaled;
  const int results = accumulator_registers(plain(scaled, scaled.a));
  exchange_words<true, &Multiply::a>(wave, a, operand_registers(plain(scaled, scaled.a)));
  exchange_words<true, &Multiply::b>(wave, b, operand_registers(plain(scaled, scaled.b)));
  exchange_words<true, &Multiply::accumulator>(wave, sums, results);
  for (u32 lane = 0; lane < workgroup.wave_size; ++lane) {
    a_scales.lanes[lane] = operands_of<Multiply>(wave.lanes[lane]).a_scales;
    b_scales.lanes[lane] = operands_of<Multiply>(wave.lanes[lane]).b_scales;
  }
  multiply_registers(scaled, a, b, sums, a_scales, b_scales);
  exchange_words<false, &Multiply::accumulator>(wave, sums, results);
}

void multiply(const ScaledInstruction& scaled, const void* a, const void* b, void* accumulator,
              u32 a_scales, u32 b_scales, Site site) {
  static constexpr Operation kOperation{"a matrix instruction", Needs::kAllLanes,
                                        perform_scaled_multiply};
  Multiply operands{nullptr, a, b, accumulator, &scaled, a_scales, b_scales};
  join(kOperation, &operands, site);
}

}  // namespace hipkiln::emulator
