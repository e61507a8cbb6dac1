// Tiles in LDS that copies fill straight from global memory. They are read as those of lds.h are.
//
// The 64 lanes of a copy write a segment, one unbroken KiB, so padding can only go between those.
// A segment holds a cache line from each of 8 rows. Those rows are 8 apart, which puts the
// neighbouring rows that a read takes together in different segments, and so on different banks.
#pragma once

#include "hipkiln/tile/mma.h"

namespace hipkiln {

template <class Element, int Rows, int Columns, int PadBytes, bool Shuffled = false>
struct SegmentedTile {
  static constexpr int kRows = Rows;
  static constexpr u32 kLineBytes = 128, kSegmentRows = 8, kBandRows = kSegmentRows * kSegmentRows;
  static constexpr u32 kSegmentLanes = kSegmentRows * kLineBytes / kChunkBytes;
  static constexpr u32 kPitch = kSegmentRows * kLineBytes + PadBytes;
  static constexpr int kPanels = ceil_div<int>(Columns * Element::kBytes, kLineBytes);
  static constexpr int kSegmentsPerPanel = Rows / kSegmentRows;
  static_assert(Rows % kBandRows == 0);

  alignas(16) u8 bytes[kPanels * kSegmentsPerPanel * kPitch];

  // Which line of its segment the n-th row is, and also the reverse.
  HIPKILN_INLINE static constexpr u32 line_of(u32 n) {
    return Shuffled ? (n & 4) | (n & 1) << 1 | (n & 2) >> 1 : n;
  }

  HIPKILN_INLINE static u32 source_row(u32 segment, u32 lane) {
    const u32 place = line_of(lane * kChunkBytes / kLineBytes);
    return segment / kSegmentRows * kBandRows + place * kSegmentRows + segment % kSegmentRows;
  }

  HIPKILN_INLINE static constexpr u32 segment_offset(u32 panel, u32 segment) {
    return (panel * kSegmentsPerPanel + segment) * kPitch;
  }

  // Readers add a lane's offset to a constant one, which is right as long as no digit carries.
  HIPKILN_INLINE static constexpr u32 offset(u32 row, u32 byte) {
    return segment_offset(byte / kLineBytes, row / kBandRows * kSegmentRows + row % kSegmentRows) +
           line_of(row % kBandRows / kSegmentRows) * kLineBytes + byte % kLineBytes;
  }
};

// Where four groups of lanes read together, no padding avoids bank conflicts unless rows 8 apart
// are also two lines apart.
template <class Mma, int Rows, int Columns, int PadBytes>
struct SegmentsOfRows
    : SegmentedTile<typename Mma::Element, Rows, Columns, PadBytes, Mma::kGroups == 4> {
  using Depth = Slices<Mma, Columns * Mma::Element::kBytes>;

  HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
    const u8* const start = this->bytes + this->offset(Mma::line(), Depth::offset(0));
    return gather<Depth::kWords>(s, [&](int piece) {
      const int byte = piece * Mma::kOperandGroups * Depth::kPieceBytes;
      return load_lds<typename Depth::Piece>(start + this->offset(block * Mma::kLines, byte));
    });
  }
};

#if HIPKILN_TRANSPOSED_READ_BYTES
template <class Mma, int Rows, int Columns, int PadBytes>
struct SegmentsTransposedOnRead : SegmentedTile<typename Mma::Element, Rows, Columns, PadBytes> {
  using Depth = Slices<Mma, Rows * Mma::Element::kBytes>;

  HIPKILN_INLINE static constexpr int column_at(int line) { return line; }

  HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
    const Position origin = transposed_read_origin<Mma::kLines>();
    const u8* const start = this->bytes + this->offset(origin.row, origin.column * 2);
    return gather<Depth::kWords>(s, [&](int read) {
      const int byte = block * Mma::kLines * 2;
      return load_lds_transposed(start + this->offset(read * Mma::kRowsPerRead, byte));
    });
  }
};
#endif

}  // namespace hipkiln
