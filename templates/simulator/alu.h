// Makes an instruction of a function on one lane's values. The function's types say how its
// operands are read and its result is written.
#pragma once

#include "simulator/registers.h"

namespace hipkiln::simulator {

// Beside the numbers, and `bool` for a bit of a lane mask or for SCC, a source may be these.
enum Mixed : u32 {};       // fp32, or fp16 that is widened to it.
enum MixedBf16 : u32 {};   // fp32, or bf16.
enum LaneIndex : u32 {};   // Not an operand.
enum TruthTable : u32 {};  // Nor this.

// And a result these.
template <class T>
struct Flagged {
  T value;
  bool flag;  // A carry into a lane mask, or SCC.
};
template <u32 Shift>
struct Half {  // The rest of the register stays, on every arch.
  u16 bits;
};

template <class T>
inline constexpr bool kIsFlagged = false;
template <class T>
inline constexpr bool kIsFlagged<Flagged<T>> = true;

template <class T>
T from_bits(u64 bits) {
  if constexpr (kSame<T, bool>) return u32(bits);
  else if constexpr (sizeof(T) == 8) return bit_cast<T>(bits);
  else if constexpr (sizeof(T) == 4) return bit_cast<T>(u32(bits));
  else if constexpr (sizeof(T) == 2) return bit_cast<T>(u16(bits));
  else return T(bits);
}

template <class T>
auto to_bits(T value) {
  if constexpr (sizeof(T) == 8) return bit_cast<u64>(value);
  else if constexpr (sizeof(T) == 4) return bit_cast<u32>(value);
  else return u32(bit_cast<u16>(value));
}

template <class T>
class Source {
 public:
  Source(const Instruction& instruction, const Operand& operand) {
    if constexpr (kSame<T, bool>) {
      const bool named = operand.file != File::kNone;
      const LaneSet mask = read_mask(named ? operand : lane_mask_at(kVcc));
      for (u32 lane = 0; lane < kMaxWaveSize; ++lane) spare_[0].lanes[lane] = mask >> lane & 1;
    } else if constexpr (kSame<T, LaneIndex>) {
      for (u32 lane = 0; lane < kMaxWaveSize; ++lane) spare_[0].lanes[lane] = lane;
    } else if constexpr (kSame<T, TruthTable>) {
      fill(spare_[0], instruction.truth_table);
    } else if constexpr (kSame<T, Mixed>) {
      low_ = &read_modified(operand, operand.width / 8, spare_[0]);
      for (u32 lane = 0; operand.width == 16 && lane < kMaxWaveSize; ++lane)
        spare_[0].lanes[lane] = to_bits(f32(from_bits<f16>(spare_[0].lanes[lane])));
    } else if constexpr (kSame<T, MixedBf16>) {
      low_ = &read_modified(operand, operand.width / 8, spare_[0]);
      for (u32 lane = 0; operand.width == 16 && lane < kMaxWaveSize; ++lane)
        spare_[0].lanes[lane] <<= 16;
    } else if constexpr (kSame<T, f64>) {  // A literal of 32 bits is its upper half.
      Operand whole = operand;
      if (64 < whole.as_64_bits && whole.as_64_bits >> 32 == 0) whole.as_64_bits <<= 32;
      low_ = &read_word(whole, 8, 0, spare_[0]);
      spare_[1] = read_word(whole, 8, 1, spare_[1]), high_ = &spare_[1];
      for (u32& word : spare_[1].lanes)
        word = (word & ~(operand.absolute << 31)) ^ operand.negated << 31;
    } else if constexpr (sizeof(T) == 8) {
      low_ = &read_word(operand, 8, 0, spare_[0]);
      high_ = &read_word(operand, 8, 1, spare_[1]);
    } else {
      low_ = &read_modified(operand, sizeof(T), spare_[0]);
    }
  }

  T operator[](u32 lane) const {
    const u64 high = sizeof(T) == 8 ? high_->lanes[lane] : 0;
    return from_bits<T>(low_->lanes[lane] | high << 32);
  }

 private:
  Register spare_[2];
  const Register *low_ = spare_, *high_;
};

struct Results {
  Register low, high, flags;

  void set(u32 lane, bool flag) { flags.lanes[lane] = flag; }

  template <class T>
  void set(u32 lane, Flagged<T> result) { set(lane, result.value), set(lane, result.flag); }

  template <class T>
  void set(u32 lane, T value) {
    low.lanes[lane] = to_bits(value);
    if constexpr (sizeof(T) == 8) high.lanes[lane] = to_bits(value) >> 32;
  }

  // NaN becomes 0.
  template <class T>
  [[gnu::noinline]] void clamp(const Instruction& in) {
    for (u32 lane = 0; in.clamps && lane < workgroup.wave_size; ++lane) {
      const T value = from_bits<T>(low.lanes[lane]);
      low.lanes[lane] = to_bits(value > 0 ? least<T>(value, 1) : T(0));
    }
  }

  void write(const Instruction& in, bool*) { write_mask(in, in.operands[0], flags); }

  template <class T>
  void write(const Instruction& in, Flagged<T>*) {
    write(in, static_cast<T*>(nullptr));
    write_mask(in, in.operands[1], flags);
  }

  template <u32 Shift>
  void write(const Instruction& in, Half<Shift>*) {
    clamp<f16>(in);
    Operand half = in.operands[0];
    half.shift |= Shift, half.width = 16, half.keeps_rest = true;
    write_word(half, low);
  }

  // CDNA clears the upper half under a 16-bit result, and RDNA keeps it.
  template <class T>
  void write(const Instruction& in, T*) {
    if constexpr (kSame<T, f32> || kSame<T, f16>) clamp<T>(in);
    write_word(in.operands[0], low, least<u32>(8 * sizeof(T), 32), program->generation > 9);
    if constexpr (sizeof(T) == 8) merge(vectors(in.operands[0])[1], high);
  }
};

template <class T, T... Index>
struct Indices {};

template <class Result, class... Sources>
struct Signature {
  using Each = __make_integer_seq<Indices, int, sizeof...(Sources)>;

  template <auto Function, int First, int... Index>
  static void in_each_lane(const Instruction& in, Indices<int, Index...>) {
    [&](const Source<Sources>&... sources) {
      Results results;
      const u32 lanes = workgroup.wave_size;
      __builtin_assume(lanes == 32 || lanes == 64);
#pragma clang loop vectorize(assume_safety) interleave(disable) unroll(disable)
      for (u32 lane = 0; lane < lanes; ++lane) results.set(lane, Function(sources[lane]...));
      results.write(in, static_cast<Result*>(nullptr));
    }(Source<Sources>(in, in.operands[least(First + kIsFlagged<Result> + Index, 4)])...);
  }

  template <class T>
  static T uniform(const Operand& operand) {
    if constexpr (kSame<T, bool>) return registers->scc;
    else return from_bits<T>(read_modified_uniform(operand, sizeof(T)));
  }

  static u64 read_modified_uniform(const Operand& operand, u32 bytes) {
    const u64 sign = u64(1) << (8 * bytes - 1), bits = read_uniform(operand, bytes);
    return (bits & ~(operand.absolute * sign)) ^ operand.negated * sign;
  }

  template <auto Function, int First, int... Index>
  static void once(const Instruction& in, Indices<int, Index...>) {
    constexpr int kFirst = kSame<Result, bool> ? 0 : First;
    const Result result = Function(uniform<Sources>(in.operands[kFirst + Index])...);
    if constexpr (kSame<Result, bool>) {
      registers->scc = result;
    } else if constexpr (kIsFlagged<Result>) {
      write_uniform(in.operands[0], to_bits(result.value));
      registers->scc = result.flag;
    } else {
      write_uniform(in.operands[0], to_bits(result));
    }
  }
};

template <class Result, class... Sources>
Signature<Result, Sources...> signature_of(Result (*)(Sources...));

inline constexpr int kReadsItsResult = 0;  // As `First`: the old result is the first source.

template <auto Function, int First = 1>
void each(const Instruction& instruction) {
  using Types = decltype(signature_of(+Function));
  Types::template in_each_lane<Function, First>(instruction, typename Types::Each{});
}

template <auto Function, int First = 1>
void scalar(const Instruction& instruction) {
  using Types = decltype(signature_of(+Function));
  Types::template once<Function, First>(instruction, typename Types::Each{});
}

// One half of a packed pair. Of a pair of fp32, gfx1250 reads only the first scalar register.
template <class T>
Operand half_of_pair(Operand pair, bool high) {
  const bool upper = high ? pair.high_from_high : pair.low_from_high;
  if (high) pair.negated = pair.negated_high;
  if constexpr (sizeof(T) == 2) {
    pair.shift = 16 * upper, pair.width = 16;
  } else {
    if (pair.file == File::kConstant && upper && pair.as_32_bits && !program->is_cdna5)
      fault(site, "not simulated: the upper half of a packed constant");
    pair.first += upper && !(pair.file == File::kScalar && program->is_cdna5);
    pair.size = 1;
  }
  return pair;
}

// The function takes three sources, and whether this is the upper half.
template <class T, auto Function>
void packed(const Instruction& in) {
  Register results[2];
  for (const bool high : (bool[]){false, true}) {
    const Source<T> a(in, half_of_pair<T>(in.operands[1], high));
    const Source<T> b(in, half_of_pair<T>(in.operands[2], high));
    const Source<T> c(in, half_of_pair<T>(in.operands[3], high));
    const u32 shift = sizeof(T) == 2 ? 16 * high : 0;
#pragma clang loop vectorize(assume_safety)
    for (u32 lane = 0; lane < workgroup.wave_size; ++lane)
      results[high].lanes[lane] = to_bits(T(Function(a[lane], b[lane], c[lane], high))) << shift;
  }
  Register* const target = vectors(in.operands[0]);
  merge(target[0], results[0]);
  sizeof(T) == 2 ? merge(target[0], results[1], 0xffff0000) : merge(target[1], results[1]);
}

}  // namespace hipkiln::simulator
