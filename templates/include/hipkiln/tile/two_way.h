// A tile in LDS that is written once, as in lds.h, and then read both by rows and by columns.
//
// Each of Parts waves reads a part of every row. Its two views can each be given to `Operands`.
#pragma once

#include "hipkiln/tile/lds.h"

namespace hipkiln {

template <class Mma, int Rows, int Columns, int Pitch>
struct TwoWayTile : RowMajorTile<typename Mma::Element, Rows, Columns, Pitch> {
  using Base = RowMajorTile<typename Mma::Element, Rows, Columns, Pitch>;

  // Pitch suits the reads by rows. A transposing read of 32 columns from each of four rows needs
  // those rows four pitches apart, so there the two lowest pairs of bits trade places.
  HIPKILN_INLINE static constexpr int place(int row) {
    if (!HIPKILN_TRANSPOSED_READ_BYTES || Mma::kLines < 32) return row;
    return (row & ~15) | (row & 3) << 2 | (row >> 2 & 3);
  }

  template <int N>
  HIPKILN_INLINE void store(int row, int column, const Words<N> (&words)[1]) {
    Base::store(place(row), column, words);
  }

  HIPKILN_INLINE const u8* at(int row, int column) const {
    return this->bytes + place(row) * Pitch + column * 2;
  }

  // Rows are the operand's lines, and the wave has one of Parts runs of their slices. Past the
  // line's end it repeats the last slice, which the other operand must meet with zeros.
  template <int Length, int Parts>
  struct ByRows {
    using Line = Slices<Mma, Length * 2>;
    struct Depth {
      static constexpr int kCount = ceil_div(Line::kCount, Parts);
      using Slice = typename Line::Slice;
    };

    HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
      const int own = part * Depth::kCount + s;
      const bool may_overrun = (Parts - 1) * Depth::kCount + s >= Line::kCount;
      return Line::from_lds(tile.at(Mma::line(), 0) + block * Mma::kLines * Pitch,
                            may_overrun ? least(own, Line::kCount - 1) : own);
    }

    const TwoWayTile& tile;
    int part;
  };

  // In the two views below, the columns from `first` on are the lines, as in lds.h's transposed
  // tiles. One `slice` has the operands of kBlocks blocks, each with the depth of an `Operand`.
  // `column_at` holds for a product that has been through `reorder`.

#if HIPKILN_TRANSPOSED_READ_BYTES
  struct ByColumns {
    static constexpr int kBlocks = 1;
    using Depth = Slices<Mma, Rows * 2>;
    using Operand = ByColumns;

    HIPKILN_INLINE typename Depth::Slice slice(int block, int s) const {
      const Position origin = transposed_read_origin<Mma::kLines>();
      const u8* const start = tile.at(origin.row, first + origin.column) + block * Mma::kLines * 2;
      return gather<Depth::kWords>(s, [&](int read) {
        return load_lds_transposed(start + place(read * Mma::kRowsPerRead) * Pitch);
      });
    }

    HIPKILN_INLINE static auto operand(const typename Depth::Slice& slice, int) { return slice; }
    HIPKILN_INLINE static constexpr int column_at(int line) { return line; }
    template <class Product>
    HIPKILN_INLINE static Product reorder(const Product& product) { return product; }

    const TwoWayTile& tile;
    int first;
  };
#else
  // A lane reads four neighbouring columns of its rows, and uses one for each of four blocks.
  struct ByColumns {
    static constexpr int kBlocks = 4;
    static_assert(arch::kAccumulatorRun == kBlocks);
    struct Operand {
      using Depth = Slices<Mma, Rows * 2>;
    };
    static constexpr int kSliceRows = 2 * Operand::Depth::kWords;
    struct Depth {
      static constexpr int kCount = Operand::Depth::kCount;
      struct Slice {
        Words<2> rows[kSliceRows];
      };
    };

    HIPKILN_INLINE typename Depth::Slice slice(int blocks, int s) const {
      const u8* const start = tile.at(Mma::row(0, Mma::group()), first + kBlocks * Mma::line()) +
                              blocks * kBlocks * Mma::kLines * 2;
      typename Depth::Slice slice;
      HIPKILN_UNROLL
      for (int i = 0; i < kSliceRows; ++i) {
        slice.rows[i] = load_lds<Words<2>>(start + Mma::row(s * kSliceRows + i, 0) * Pitch);
      }
      return slice;
    }

    HIPKILN_INLINE static auto operand(const typename Depth::Slice& slice, int block) {
      return column_of<typename Mma::Element>(slice.rows, block);
    }

    HIPKILN_INLINE static constexpr int column_at(int line) {
      const int block = line / Mma::kLines, own = line % Mma::kLines;
      return block / 4 * 4 * Mma::kLines + own / 4 * 16 + block % 4 * 4 + own % 4;
    }

    // Renames a lane's accumulators, so that neighbours among them are neighbouring columns.
    template <class Product>
    HIPKILN_INLINE static Product reorder(const Product& product) {
      Product result = {};
      HIPKILN_UNROLL
      for (int column = 0; column < Product::kColumns; ++column) {
        result.transform(column, [&](float, int j) {
          const int block = j / Mma::kAccumulators, own = j % Mma::kAccumulators;
          return product.block[block / 4 * 4 + own % 4][column][own / 4 * 4 + block % 4];
        });
      }
      return result;
    }

    const TwoWayTile& tile;
    int first;
  };
#endif
};

}  // namespace hipkiln
