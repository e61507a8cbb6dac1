// Tiles in LDS that a workgroup writes chunk by chunk, and each wave reads as A operands.
//
// All have the same interface. A thread hands `store` one chunk from each of kBundle rows, the rows
// being `source_row(bundle, 0 ...)`. `slice(block, s)` is then the s-th slice of the operand whose
// lines are the block-th Mma::kLines. Pitch, the bytes from one LDS row to the next, is chosen
// by the generator so that those reads are free of bank conflicts.
#pragma once

#include "hipkiln/tile/mma.h"

namespace hipkiln {

// Rows as they lie in global memory.
template <class Element, int Rows, int Columns, int Pitch>
struct RowMajorTile {
  static constexpr int kRows = Rows, kColumns = Columns, kBundle = 1;
  static constexpr int kChunksTogether = 8;  // Neighbouring lanes fill one pass over the banks.

  alignas(16) u8 bytes[Rows * Pitch];

  HIPKILN_INLINE static int source_row(int bundle, int) { return bundle; }

  template <int N>
  HIPKILN_INLINE void store(int row, int column, const Words<N> (&words)[1]) {
    u8* const start = bytes + row * Pitch + column * Element::kBytes;
    HIPKILN_UNROLL
    for (int i = 0; i < N; i += 4) store_lds(start + 4 * i, part<4>(words[0], i));
  }
};

// Its rows are the operand's lines.
template <class Mma, int Rows, int Columns, int Pitch>
struct TileOfRows : RowMajorTile<typename Mma::Element, Rows, Columns, Pitch> {
  using Depth = Slices<Mma, Columns * Mma::Element::kBytes>;

  HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
    return Depth::from_lds(this->bytes + (block * Mma::kLines + Mma::line()) * Pitch, s);
  }
};

// In the two tiles below, columns are the operand's lines, and a lane gets the rows that it would
// hold in an accumulator. So an accumulator can be the B operand without leaving its lane.
// `column_at(line)` says which column a line stands for.

// Transposed by the LDS read.
template <class Mma, int Rows, int Columns, int Pitch>
struct TileTransposedOnRead : RowMajorTile<typename Mma::Element, Rows, Columns, Pitch> {
  using Depth = Slices<Mma, Rows * Mma::Element::kBytes>;

  HIPKILN_INLINE static constexpr int column_at(int line) { return line; }

#if HIPKILN_TRANSPOSED_READ_BYTES
  HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
    const Position origin = transposed_read_origin<Mma::kLines>();
    const u8* const start =
        this->bytes + origin.row * Pitch + (block * Mma::kLines + origin.column) * 2;
    return gather<Depth::kWords>(
        s, [&](int read) { return load_lds_transposed(start + read * Mma::kRowsPerRead * Pitch); });
  }
#endif
};

// For FP8. Pairs of rows are interleaved on the way in, which makes 16-bit elements that the LDS
// read can transpose.
template <class Mma, int Rows, int Columns, int Pitch>
struct TileOfRowPairs {
  using Depth = Slices<Mma, Rows>;
  static constexpr int kRows = Rows, kColumns = Columns, kBundle = 2;
  static constexpr int kChunksTogether = 4;  // Each takes twice its size here.
  static constexpr int kPairsPerLane = HIPKILN_TRANSPOSED_READ_BYTES / 2;  // In one read.

  alignas(16) u8 bytes[Rows / 2 * Pitch];

  HIPKILN_INLINE static constexpr int column_at(int line) { return line; }

  HIPKILN_INLINE static int source_row(u32 pair, int i) {
    const u32 run = pair / kPairsPerLane, place = pair % kPairsPerLane;
    return Mma::row(2 * (run / Mma::kGroups * kPairsPerLane + place), run % Mma::kGroups) + i;
  }

  HIPKILN_INLINE void store(int pair, int column, const Chunk (&rows)[2]) {
    const auto interleaved = [&](int word) {
      const u32 a = rows[0][word], b = rows[1][word];
      return Words<2>{pick_bytes<0, 4, 1, 5>(a, b), pick_bytes<2, 6, 3, 7>(a, b)};
    };
    HIPKILN_UNROLL
    for (int i = 0; i < 2; ++i) {
      store_lds(bytes + pair * Pitch + 2 * column + i * kChunkBytes, gather<4>(i, interleaved));
    }
  }

#if HIPKILN_TRANSPOSED_READ_BYTES
  HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
    constexpr int kReadBytes = Mma::kRowsPerRead * Pitch;
    const Position origin = transposed_read_origin<Mma::kLines>();
    const u8* const start = bytes + origin.row * Pitch + (block * Mma::kLines + origin.column) * 2;
    return gather<Depth::kWords>(
        s, [&](int read) { return load_lds_transposed(start + read * kReadBytes); });
  }
#endif
};

// Transposed in registers on the way in, Bundle rows at a time.
template <class Mma, int Rows, int Columns, int Pitch, int Bundle>
struct TileTransposedOnWrite {
  using Element = typename Mma::Element;
  using Depth = Slices<Mma, Rows * Element::kBytes>;
  static constexpr int kRows = Rows, kColumns = Columns, kBundle = Bundle;
  static constexpr int kChunksTogether = 4;  // More would write to the same banks.

  alignas(16) u8 bytes[Columns * Pitch];

  // Swaps bits 2 and 3, and so is its own inverse. Neighbouring lanes write columns 8 apart, which
  // would share banks; lines 4 apart do not.
  HIPKILN_INLINE static constexpr int column_at(int line) {
    return (line & ~12) | (line & 4) << 1 | (line & 8) >> 1;
  }

  HIPKILN_INLINE static int source_row(u32 bundle, int i) {
    constexpr u32 kPieceLength = Depth::kPieceBytes / Element::kBytes;
    const u32 piece = bundle * Bundle / kPieceLength, place = bundle * Bundle % kPieceLength;
    const u32 j = piece / Mma::kGroups * kPieceLength + place;
    return Mma::row(j, piece % Mma::kGroups) + Mma::row(i, 0);
  }

  template <int N>
  HIPKILN_INLINE void store(int bundle, int column, const Words<N> (&rows)[Bundle]) {
    u8* const start = bytes + column_at(column) * Pitch + bundle * Bundle * Element::kBytes;
    HIPKILN_UNROLL
    for (int i = 0; i < 4 * N / Element::kBytes; ++i) {
      store_lds(start + column_at(i) * Pitch, column_of<Element>(rows, i));
    }
  }

  HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
    return Depth::from_lds(bytes + (block * Mma::kLines + Mma::line()) * Pitch, s);
  }
};

template <class Mma, int Rows, int Columns, int Pitch, int Bundle>
using TransposedTile = Either<Bundle == 1, TileTransposedOnRead<Mma, Rows, Columns, Pitch>,
                              TileTransposedOnWrite<Mma, Rows, Columns, Pitch, Bundle>>;

// The same rows in both forms. It is a TileOfRows, and is filled as the transposed tile is.
template <class ByRows, class ByColumns>
struct TileTwice : ByRows {
  static constexpr int kBundle = ByColumns::kBundle, kChunksTogether = ByColumns::kChunksTogether;

  ByColumns by_columns;

  HIPKILN_INLINE static int source_row(u32 bundle, int i) {
    return ByColumns::source_row(bundle, i);
  }

  template <int N>
  HIPKILN_INLINE void store(int bundle, int column, const Words<N> (&rows)[kBundle]) {
    HIPKILN_UNROLL
    for (int i = 0; i < kBundle; ++i) {
      const Words<N> row[] = {rows[i]};
      ByRows::store(source_row(bundle, i), column, row);
    }
    by_columns.store(bundle, column, rows);
  }
};

}  // namespace hipkiln
