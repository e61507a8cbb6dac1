// How the pipelines that load through registers read a pair's two tensors.
#pragma once

#include "hipkiln/attention/kv.h"
#include "hipkiln/attention_backward/work.h"
#include "hipkiln/tile/mma.h"

namespace hipkiln::attention::backward {

// Like DenseKv, but for any strides and alignment. Rows past the end repeat the last.
template <class Element>
class LooseRows {
 public:
  struct Location {};
  using Row = const u8*;

  HIPKILN_INLINE LooseRows(const u8* first_row, i64 stride, int head_dim, int last)
      : first_row_(first_row), stride_(stride), row_bytes_(2 * head_dim), last_(last) {}

  HIPKILN_INLINE Row row(int first, int row_in_tile, Location) const {
    return first_row_ + u32(least(first + row_in_tile, last_)) * stride_;
  }

  HIPKILN_INLINE Chunk load(Row row, int offset) const {
    if (offset >= row_bytes_) return {};
    return load_words<4, Element, true>(row + offset);
  }

 private:
  const u8* first_row_;
  i64 stride_;
  int row_bytes_, last_;
};

template <class Pair, int Rows>
struct RowsOf : Pair {
  static constexpr int kTileKv = Rows;
  using Type = Either<Pair::kNarrowLoads, LooseRows<typename Pair::Cache>, DenseKv<RowsOf>>;
};

// A Source of tile/prefetch.h, which gives the rows of whatever step `next` then holds.
template <class Pass, class Pair>
class WalkedRows {
  using Rows = typename RowsOf<Pair, Pass::kStep>::Type;

 public:
  using Element = typename Pair::Cache;
  using Location = typename Rows::Location;
  using Row = typename Rows::Row;

  HIPKILN_INLINE WalkedRows(const hipkiln_backward_pass_args& all, const Work<Pass>& work,
                            const Step& next)
      : origin_(row_of(all.walked[Pair::kIndex], work.sequence.index, work.walked_origin(), 0)),
        head_stride_(all.walked[Pair::kIndex].head_stride),
        stride_(all.walked[Pair::kIndex].token_stride),
        head_dim_(Pair::head_dim(all.args)),
        last_(work.walked.end - 1),
        next_(next) {}

  HIPKILN_INLINE Location locate(int, int) const { return {}; }
  HIPKILN_INLINE Row row(int, int row_in_tile, Location) const {
    return rows().row(next_.first, row_in_tile, {});
  }
  HIPKILN_INLINE Chunk load(Row row, int offset) const { return rows().load(row, offset); }

 private:
  HIPKILN_INLINE Rows rows() const {
    return Rows(origin_ + u32(next_.head) * head_stride_, stride_, head_dim_, last_);
  }

  const u8* origin_;
  i64 head_stride_, stride_;
  int head_dim_, last_;
  const Step& next_;
};

// A wave's own rows, as B operands. Rows that may not be read are zeros or repeat another, and
// zeros pad each to the instance's head dim.
//
// The first Held slices stay in registers. The others are loaded again in every step, from the
// cache, a little ahead of their use; so `slice` must be called in order.
template <class Pass, class Pair, int Held>
class OwnRows {
  using T = Tiles<Pair>;
  using Depth = Slices<typename T::Mma, 2 * Pair::kHeadDim>;
  using Rows = typename RowsOf<Pair, Pass::kOwn>::Type;
  static constexpr int kAhead = 2;
  static_assert(Depth::kPieceBytes == kChunkBytes);

 public:
  HIPKILN_INLINE OwnRows(const hipkiln_backward_pass_args& all, const Work<Pass>& work)
      : rows_(row_of(all.own[Pair::kIndex], work.sequence.index, work.own_origin(), work.head),
              all.own[Pair::kIndex].token_stride, Pair::head_dim(all.args), work.seen.end - 1) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const int row = most(work.own.begin + T::row(column) - work.seen.begin, 0);
      own_[column] = rows_.row(work.seen.begin, row, {});
      HIPKILN_UNROLL
      for (int s = 0; s < Held; ++s) load(column, s, T::Mma::group());
    }
  }

  HIPKILN_INLINE typename Depth::Slice slice(int column, int s) const {
    HIPKILN_UNROLL
    for (int later = s == 0 ? 0 : s + kAhead; later <= s + kAhead; ++later) {
      if (Held <= later && later < Depth::kCount) load(column, later, T::Mma::fresh_group());
    }
    if constexpr (Held < Depth::kCount) end_phase();
    return slices_[column][s];
  }

 private:
  HIPKILN_INLINE void load(int column, int s, int group) const {
    auto row = own_[column];
    if constexpr (!Pair::kNarrowLoads) {  // Or the loop would keep each piece's offset.
      if (s >= Held) row.offset = opaque(row.offset);
    }
    slices_[column][s] = gather<Depth::kWords>(
        s, [&](int piece) { return rows_.load(row, Depth::offset(piece, group)); });
  }

  Rows rows_;
  typename Rows::Row own_[T::kColumns];
  mutable typename Depth::Slice slices_[T::kColumns][Depth::kCount];
};

}  // namespace hipkiln::attention::backward
