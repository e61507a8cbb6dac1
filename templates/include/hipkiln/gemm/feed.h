// Brings an operand's K tiles into LDS, for a loop with few registers and instructions to spare.
//
// The workgroup's rows are one Buffer, so a thread holds a single offset, and whatever lies past
// the last row or the end of K arrives as zeros. Rows are from 0 to HIPKILN_NEAR_ROW_BYTES apart,
// which keeps every offset under 2^31. If rows are gathered, the Buffer is the whole operand, and
// a thread holds an offset for each of its rows.
#pragma once

#include "hipkiln/gemm/stage.h"

namespace hipkiln::gemm {

// A tile is filled in Parts, each a run of its rows. Each part takes the steps in order.
template <class Config, class Side, int Parts, bool Gathers = false>
class OperandFeed {
  using Tile = OperandTile<Config, Side>;
  using Element = typename Side::Element;
  static constexpr bool kDirect = HIPKILN_DIRECT_TO_LDS_BYTES == kChunkBytes;
  static constexpr u32 kPassBytes = Config::kThreads * kChunkBytes;
  static constexpr u32 kPassRows = kPassBytes / Tile::kRowBytes;
  static constexpr int kPasses = Tile::kRows / Parts / kPassRows;
  static_assert(kPasses * Parts * kPassRows == Tile::kRows && Tile::kLineBytes == Tile::kRowBytes);

 public:
  static constexpr int kCopies = kDirect ? Parts * kPasses : 0;  // For each step.

  HIPKILN_INLINE OperandFeed(const hipkiln_matrix& matrix, const Rows& rows, const Work& work)
      : stride_(matrix.row_stride), length_(bytes_of<Element>(work.length_k)) {
    const bool is_whole = rows.through.data;
    const u32 first_row = is_whole ? 0 : rows.first;
    const u32 count = is_whole ? rows.count : least(rows.end - first_row, Tile::kRows);
    buffer_ = {matrix.data + (first_row * matrix.row_stride + bytes_of<Element>(work.first_k)),
               (count - 1) * stride_ + length_};
    HIPKILN_UNROLL
    for (int pass = 0; pass < Parts * kPasses * Gathers; ++pass) {
      gathered_[pass] = (rows[pass * kPassRows + Tile::row_at(place())] - first_row) * stride_;
    }
    if constexpr (!kDirect) {
      HIPKILN_UNROLL
      for (int part = 0; part < Parts; ++part) fetch(0, part);
    }
  }

  HIPKILN_INLINE void fill(Tile& tile, int step, int part = 0) {
    HIPKILN_UNROLL
    for (int pass = part * kPasses; pass < (part + 1) * kPasses; ++pass) {
      u8* const first = tile.bytes + pass * kPassBytes;
#if HIPKILN_DIRECT_TO_LDS_BYTES == 16
      u8* const of_wave = first + wave_index() * arch::kWaveSize * kChunkBytes;
      copy_to_lds(buffer_, offset(step, pass),
                  copy_destination(of_wave, lane_index() * kChunkBytes));
#else
      store_lds(first + place(), fetched_[pass]);
#endif
    }
    if constexpr (!kDirect) fetch(step + 1, part);
    end_phase();
  }

 private:
  HIPKILN_INLINE static u32 place() { return thread_index() % Config::kThreads * kChunkBytes; }

  HIPKILN_INLINE u32 offset(int step, int pass) const {
    const u32 k = step * Tile::kRowBytes + Tile::column_at(place());
    if constexpr (Gathers) return k < length_ ? gathered_[pass] + k : buffer_.bytes;
    const u32 first = k < length_ ? Tile::row_at(place()) * stride_ + k : buffer_.bytes;
    return first + pass * kPassRows * stride_;
  }

  HIPKILN_INLINE void fetch(int step, int part) {
    HIPKILN_UNROLL
    for (int pass = part * kPasses; pass < (part + 1) * kPasses; ++pass) {
      fetched_[pass] = load_buffer<Chunk>(buffer_, offset(step, pass));
    }
  }

  Buffer buffer_;
  u32 stride_, length_;  // In bytes.
  u32 gathered_[Parts * kPasses];
  Chunk fetched_[Parts * kPasses];
};

}  // namespace hipkiln::gemm
