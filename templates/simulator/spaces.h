// The address spaces: where each lane's access goes, and the emulator's checks of it.
#pragma once

#include "emulator/runtime/global.h"
#include "simulator/alu.h"
#include "simulator/counters.h"

namespace hipkiln::simulator {

inline constexpr u32 kMaxKernargBytes = 4096, kMaxScratchBytes = 8192;

alignas(64) inline u8 kernarg_segment[kMaxKernargBytes];
alignas(64) inline u8 scratch[kMaxThreads][kMaxScratchBytes];

// Scalar loads may be widened to the next 16 bytes.
inline bool in_kernarg_segment(u64 address, u32 bytes) {
  const u64 offset = address - u64(kernarg_segment);
  const u32 size = least(ceil_div(program->kernarg_segment_bytes, 16u) * 16, kMaxKernargBytes);
  return offset < size && offset + bytes <= size;
}

// Each space is made from an instruction, and then reads or writes for all active lanes.
class Global {
 public:
  Global(const Instruction& in, u32 bytes) : bytes_(bytes) {
    const Operand &vector = in.operands[1], &base = in.operands[2];
    const u64 first = read_uniform(base, 8) + in.offset;
    if (base.file == File::kNone) {
      const Source<u64> addresses(in, vector);
      for (u32 lane = 0; lane < workgroup.wave_size; ++lane) at_[lane] = first + addresses[lane];
    } else {  // gfx1250 alone takes the lane's offset for signed.
      const Source<u32> offsets(in, vector);
      for (u32 lane = 0; lane < workgroup.wave_size; ++lane) {
        const i64 offset = program->is_cdna5 ? i64(i32(offsets[lane])) : i64(offsets[lane]);
        at_[lane] = first + offset * (in.scales_offset ? bytes : 1);
      }
    }
  }

  u64 address(u32 lane) const { return at_[lane]; }

  void read(Chunks& data) const {
    Run checked = {};
    for_each_of(lanes_, [&](u32 lane) __attribute__((always_inline)) {
      if (!checked.holds(at_[lane], bytes_)) checked = check_read(at_[lane]);
      copy_bytes(&data[lane], reinterpret_cast<void*>(at_[lane]), bytes_);
    });
  }

  void write(const Chunks& data) const {
    for_each_of(lanes_, [&](u32 lane) {
      check_store(at_[lane], bytes_, site);
      copy_bytes(reinterpret_cast<void*>(at_[lane]), &data[lane], bytes_);
    });
  }

 protected:
  explicit Global(u32 bytes) : bytes_(bytes) {}

  u32 bytes_;
  LaneSet lanes_ = exec();
  u64 at_[kMaxWaveSize];

 private:
  struct Run {
    u64 start, bytes;
    bool holds(u64 address, u32 size) const {
      return address - start < bytes && address - start + size <= bytes;
    }
  };

  // Returns the bytes around the address that other lanes may read with no further check.
  [[gnu::noinline]] Run check_read(u64 address) const {
    if (in_kernarg_segment(address, bytes_)) return {};
    const Region& region = check_load(address, bytes_, site);
    if (region.role == Role::kWorkspace) return {};
    u64 in_run = address - region.address;
    for (u32 i = 0; i < region.rank; ++i) {
      const Axis& axis = region.axes[i];
      in_run -= least(in_run / axis.stride_bytes, axis.count - 1) * axis.stride_bytes;
    }
    return {address - in_run, region.run_bytes};
  }
};

// Each lane's own memory, for spilled registers.
class Scratch {
 public:
  Scratch(const Instruction& in, u32 bytes) : Scratch(in, bytes, read_uniform(in.operands[2], 4)) {}

  Scratch(const Instruction& in, u32 bytes, u32 base)
      : offsets_(in, in.operands[1]), first_(base + in.offset), bytes_(bytes) {
    if (in.scales_offset) fault(site, "not simulated: a scaled offset into scratch");
  }

  void read(Chunks& data) const {
    for_each_of(exec(), [&](u32 lane) { copy_bytes(&data[lane], place(lane), bytes_); });
  }

  void write(const Chunks& data) const {
    for_each_of(exec(), [&](u32 lane) { copy_bytes(place(lane), &data[lane], bytes_); });
  }

 private:
  u8* place(u32 lane) const {
    const u32 offset = first_ + offsets_[lane];
    if (u64(offset) + bytes_ > program->scratch_bytes)
      fault(site, "scratch access out of bounds: %u bytes at byte %d of %u", bytes_, int(offset),
            program->scratch_bytes);
    return scratch[current->thread] + offset;
  }

  Source<u32> offsets_;
  u32 first_, bytes_;
};

// gfx90a reaches scratch through a buffer. This is the one that a wave starts with.
inline constexpr u32 kScratchDescriptor[4] = {0, 1u << 31, ~0u, 1u << 23};

// A raw buffer. Past its end, loads give zeros and stores do nothing. The layouts of descriptors
// are LLVM's, and the range check is that of AMD's rocjitsu.
class Buffer : Global {
 public:
  Buffer(const Instruction& in, u32 bytes) : Global(bytes), in_(in) {
    const u32* const words = scalars(in.operands[2].first, 4);
    is_scratch_ = __builtin_memcmp(words, kScratchDescriptor, sizeof(kScratchDescriptor)) == 0;
    if (is_scratch_) return;
    const u64 low = words[0] | u64(words[1]) << 32, high = words[2] | u64(words[3]) << 32;
    const u32 address_bits = program->is_cdna5 ? 57 : 48;
    const u64 base = low & ((u64(1) << address_bits) - 1);
    const u64 size = program->is_cdna5 ? (low >> 57 | high << 7) & ((u64(1) << 45) - 1) : words[2];
    if (!is_raw(words))
      fault(site, "not simulated: the buffer descriptor %08x %08x %08x %08x, which is not raw",
            words[0], words[1], words[2], words[3]);

    const Source<u32> offsets(in, in.operands[1]);
    const u64 scalar_offset = read_uniform(in.operands[3], 4);
    for_each_of(exec(), [&](u32 lane) {
      const u64 offset = u32(offsets[lane] + in.offset) + scalar_offset;
      at_[lane] = base + offset;
      if (offset >= size) {
        lanes_ &= ~(LaneSet(1) << lane);
      } else if (offset + bytes > size) {
        fault(site, "straddling buffer access: %u bytes at %llu, in a buffer of %llu", bytes,
              offset, size);
      }
    });
  }

  void read(Chunks& data) const {
    if (is_scratch_) return as_scratch().read(data);
    for_each_of(exec() & ~lanes_, [&](u32 lane) { data[lane] = 0; });
    Global::read(data);
  }

  void write(const Chunks& data) const {
    is_scratch_ ? as_scratch().write(data) : Global::write(data);
  }

 private:
  // A buffer has type 0. Before gfx1250 it also needs a format, and on RDNA the check by bytes.
  static bool is_raw(const u32* words) {
    const u32 flags = words[3];
    if (program->is_cdna5) return flags >> 12 == 0;
    if (flags >> 30 || flags >> 23 & 1) return false;
    if (program->generation == 9) return flags >> 15 & 15;
    return words[1] >> 16 == 0 && flags >> 28 == 3 && flags >> 12 & 63;
  }

  Scratch as_scratch() const {
    return {in_, bytes_, u32(read_uniform(in_.operands[3], 4)) / workgroup.wave_size};
  }

  const Instruction& in_;
  bool is_scratch_;
};

// Its checks take most of the time, so each size of access has its own code.
class Lds {
 public:
  Lds(const Instruction& in, u32 bytes) : Lds(in, bytes, in.offset) {}
  Lds(const Instruction& in, u32 bytes, u32 offset)
      : offsets_(*vectors(in.operands[1])), first_(offset), bytes_(bytes) {}

  [[gnu::always_inline]] void read(Chunks& data) const { access<false>(data); }
  [[gnu::always_inline]] void write(Chunks& data) const { access<true>(data); }

 private:
  template <bool Writes>
  [[gnu::always_inline]] void access(Chunks& data) const {
    u32 low_bits = 0;
    for (u32 lane = 0; lane < workgroup.wave_size; ++lane)
      low_bits |= first_ + offsets_.lanes[lane];
    const u32 piece = piece_bytes(low_bits, bytes_);
    for (u32 done = 0; done < bytes_; done += piece) {
      if (piece == 16) access_piece<Writes, 16>(data, done);
      if (piece == 8) access_piece<Writes, 8>(data, done);
      if (piece == 4) access_piece<Writes, 4>(data, done);
      if (piece == 2) access_piece<Writes, 2>(data, done);
      if (piece == 1) access_piece<Writes, 1>(data, done);
    }
  }

  template <bool Writes, u32 Bytes>
  [[gnu::noinline]] void access_piece(Chunks& data, u32 done) const {
    const Site here = site;
    Lane* const lanes = current->wave->lanes;
    for (LaneSet rest = exec(); rest; rest &= rest - 1) {
      const u32 lane = first_of(rest);
      current = lanes + lane;
      current->site = here;
      u8* const own = reinterpret_cast<u8*>(&data[lane]) + done;
      const u32 offset = first_ + done + offsets_.lanes[lane];
      const Span span = locate(Writes ? "LDS store" : "LDS load", offset, Bytes, here);
      if (!program->checks_races) [[unlikely]] {
        copy_bytes(Writes ? lds.data + offset : own, Writes ? own : lds.data + offset, Bytes);
      } else if (Writes) {
        store_span(span, own, Bytes, here);
      } else {
        copy_bytes(own, load_span(span, here), Bytes);
      }
    }
  }

  const Register& offsets_;
  u32 first_, bytes_;
};

}  // namespace hipkiln::simulator
