// Tiles in LDS that copies fill straight from global memory. They are read as those of lds.h are.
//
// The 64 lanes of a copy write one unbroken KiB, so padding can only go between such slabs. A slab
// holds a cache line from each of 8 rows. Those rows are 8 apart, which puts the neighbouring rows
// that a read takes together in different slabs, and the padding then puts them on different banks.
#pragma once

#include "hipkiln/tile/mma.h"

namespace hipkiln {

template <class Element, int Rows, int Columns, int PadBytes>
struct SlabTile {
  static constexpr int kRows = Rows;
  static constexpr u32 kLineBytes = 128, kSlabRows = 8, kBandRows = kSlabRows * kSlabRows;
  static constexpr u32 kSlabLanes = kSlabRows * kLineBytes / kChunkBytes;
  static constexpr u32 kPitch = kSlabRows * kLineBytes + PadBytes;
  static constexpr int kPanels = ceil_div<int>(Columns * Element::kBytes, kLineBytes);
  static constexpr int kSlabsPerPanel = Rows / kSlabRows;
  static_assert(Rows % kBandRows == 0);

  alignas(16) u8 bytes[kPanels * kSlabsPerPanel * kPitch];

  HIPKILN_INLINE static u32 source_row(u32 slab, u32 lane) {
    const u32 place = lane * kChunkBytes / kLineBytes;
    return slab / kSlabRows * kBandRows + place * kSlabRows + slab % kSlabRows;
  }

  HIPKILN_INLINE static constexpr u32 slab_offset(u32 panel, u32 slab) {
    return (panel * kSlabsPerPanel + slab) * kPitch;
  }

  // Readers add a lane's offset to a constant one, which is right as long as no digit carries.
  HIPKILN_INLINE static constexpr u32 offset(u32 row, u32 byte) {
    return slab_offset(byte / kLineBytes, row / kBandRows * kSlabRows + row % kSlabRows) +
           row % kBandRows / kSlabRows * kLineBytes + byte % kLineBytes;
  }
};

template <class Mma, int Rows, int Columns, int PadBytes>
struct SlabsOfRows : SlabTile<typename Mma::Element, Rows, Columns, PadBytes> {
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
struct SlabsTransposedOnRead : SlabTile<typename Mma::Element, Rows, Columns, PadBytes> {
  using Depth = Slices<Mma, Rows * Mma::Element::kBytes>;
  static constexpr int kRowsPerRead = HIPKILN_TRANSPOSED_READ_BYTES / 2 * Mma::kGroups;

  HIPKILN_INLINE static constexpr int column_at(int line) { return line; }

  HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
    const Position origin = transposed_read_origin<Mma::kLines>();
    const u8* const start = this->bytes + this->offset(origin.row, origin.column * 2);
    return gather<Depth::kWords>(s, [&](int read) {
      const int byte = block * Mma::kLines * 2;
      return load_lds_transposed(start + this->offset(read * kRowsPerRead, byte));
    });
  }
};
#endif

}  // namespace hipkiln
