// Hopper's warpgroup multiply: four waves together multiply 64 rows by a tile in LDS, and go on
// with other work meanwhile. Accumulators lie in the lanes just as they do for mma.sync.
#pragma once

#include "hipkiln/nvidia/wgmma_shapes.h"
#include "hipkiln/tile/mma.h"

namespace hipkiln {

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWarpgroupWaves = 4;
inline constexpr int kWarpgroupRows = 64;
template <class Element>
inline constexpr int kWgmmaDepth = 32 / Element::kBytes;

HIPKILN_INLINE int warpgroup_index() { return uniform(thread_index() / kWarpgroupThreads); }

// The layout that both wgmma and the tensor copy know: panels that are 128 bytes wide, whose rows
// have their eight chunks permuted by the row's number.
template <int Rows, int Columns, class Element_>
struct alignas(1024) SwizzledTile {
  using Element = Element_;
  static constexpr int kRows = Rows, kColumns = Columns;
  static constexpr int kRowBytes = 128, kPanelColumns = kRowBytes / Element::kBytes;
  static constexpr int kPanels = (Columns + kPanelColumns - 1) / kPanelColumns;

  u8 panel[kPanels][Rows * kRowBytes];

  HIPKILN_INLINE static constexpr int column_at(int line) { return line; }

  HIPKILN_INLINE u8* chunk(u32 row, u32 index) {
    return panel[index / 8] + row * kRowBytes + (index ^ row) % 8 * kChunkBytes;
  }

  // The part from a row that is a multiple of 8, and a column that starts a panel.
  HIPKILN_INLINE SwizzledTile& from(u32 row, u32 column) const {
    return *(SwizzledTile*)(panel[column / kPanelColumns] + row * kRowBytes);
  }

  // The operand that is the step-th 32 bytes of the rows from `first_row` on.
  HIPKILN_INLINE u64 columns(int step, int first_row = 0) const {
    return descriptor(first_row * kRowBytes + step / 4 * sizeof(panel[0]) + step % 4 * 32);
  }

  // The operand that is the step-th 16 rows, from some panel on, for a multiply with TransposeB.
  HIPKILN_INLINE u64 rows(int step, int first_column = 0) const {
    return descriptor(step * kWgmmaDepth<Element> * kRowBytes +
                      first_column / kPanelColumns * sizeof(panel[0]));
  }

  // The same as `columns`, but the wave's 16 rows of it, in registers.
  HIPKILN_INLINE Words<4> load_columns(int step, int first_row) {
    return load_matrices(lanes_chunk(step, first_row));
  }

  HIPKILN_INLINE void store_columns(int step, int first_row, Words<4> words) {
    store_matrices(lanes_chunk(step, first_row), words);
  }

 private:
  HIPKILN_INLINE u8* lanes_chunk(int step, int first_row) {
    return chunk(first_row + lane_index() % 16, 2 * step + lane_index() / 16);
  }

  // In units of 16 bytes: the start, the step between panels, and that between groups of 8 rows.
  HIPKILN_INLINE u64 descriptor(u32 offset) const {
    constexpr u32 kSwizzle128 = 1u << 30;
    const u32 low = lds_offset(this) / 16 + (offset / 16 + (sizeof(panel[0]) / 16 << 16));
    return u64(kSwizzle128 | 8 * kRowBytes / 16) << 32 | low;
  }
};

// An accumulator's columns for one step, rounded, as the register operand of another multiply.
// In FP8, the 16 columns of a chunk come in the order 0, 1, 8, 9, 2, 3, 10, 11 and so on.
template <class Element, class Tile>
HIPKILN_INLINE Words<4> as_wgmma_operand(const Tile& tile, int step) {
  return gather<4>(0, [&](int i) {
    const int first = (2 * step + i / 2) * 4 / Element::kBytes;
    const auto at = [&](int j) { return tile.at(i % 2, first + j); };
    if constexpr (kSame<Element, Fp8>) {
      return pack(Element{}, at(0), at(1), at(2), at(3));
    } else {
      return pack(Element{}, at(0), at(1));
    }
  });
}

// Keeps the compiler from moving a use of the accumulators across this point.
template <class Tile>
HIPKILN_INLINE void pin(Tile& tile) {
  HIPKILN_UNROLL
  for (int column = 0; column < Tile::kColumns; ++column) {
    tile.transform(column, [](float value, int) {
      asm volatile("" : "+f"(value)::"memory");
      return value;
    });
  }
}

// Starts `issue(0)` to `issue(Steps - 1)`, as one batch of multiplies into `tile`.
template <int Steps, class Tile, class Issue>
HIPKILN_INLINE void start_multiplies(Tile& tile, Issue issue) {
  pin(tile);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  HIPKILN_UNROLL
  for (int step = 0; step < Steps; ++step) issue(step);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until at most Pending batches are still running, the one into `tile` not among them.
template <int Pending, class Tile>
HIPKILN_INLINE void wait_for_multiplies(Tile& tile) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  pin(tile);
}

// Warpgroups may trade registers, within what the workgroup was launched with.
template <int Registers>
HIPKILN_INLINE void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
HIPKILN_INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Waits for the rest of this warpgroup. Its barriers come after those of Turns.
HIPKILN_INLINE void sync_warpgroup(int warpgroup) {
  asm volatile("bar.sync %0, 128;" ::"r"(4 + warpgroup) : "memory");
}

// Lets warpgroups 0 to Count - 1 do something in turn, round and round, over named barriers.
template <int Count>
class Turns {
 public:
  HIPKILN_INLINE explicit Turns(int warpgroup) : own_(warpgroup) {
    if (warpgroup == Count - 1) pass();
  }

  HIPKILN_INLINE void await() const {
    if (Count > 1) asm volatile("bar.sync %0, 256;" ::"r"(1 + own_) : "memory");
  }

  HIPKILN_INLINE void pass() const {
    if (Count > 1) asm volatile("bar.arrive %0, 256;" ::"r"(1 + (own_ + 1) % Count) : "memory");
  }

 private:
  int own_;
};

}  // namespace hipkiln
