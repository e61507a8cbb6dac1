// A wave's queries, loaded once as B operands: into registers, or into LDS where those are short.
#pragma once

#include "hipkiln/attention/tiles.h"
#include "hipkiln/tile/lds.h"
#include "hipkiln/tile/rows.h"

namespace hipkiln::attention {

template <class Config>
using QueryDepth = Slices<typename Config::Mma, Config::kHeadDim * Config::Mma::Element::kBytes>;

// The lane's n-th piece of one query. Zeros pad it to the instance's head dim, which makes K's
// padding harmless.
template <class Config>
HIPKILN_INLINE auto load_query_piece(const Args& args, const Work& work, int column, int piece) {
  using T = Tiles<Config>;
  using Depth = QueryDepth<Config>;
  const Query query = work.query(T::row(column));
  const u8* const row =
      row_of(args.q, work.sequence.index, work.sequence.queries.begin + query.position, query.head);
  const int offset = Depth::offset(piece), row_bytes = args.head_dim * T::Element::kBytes;

  // Rows that suit wide loads end on a whole piece.
  constexpr int kPartWords = (Config::kNarrowLoads ? kRowGranuleBytes : Depth::kPieceBytes) / 4;
  return gather<Depth::kPieceBytes / 4>(0, [&](int part) {
    const int start = offset + 4 * kPartWords * part;
    if (start >= row_bytes) return Words<kPartWords>{};
    return load_words<kPartWords, typename T::Element, Config::kNarrowLoads>(row + start);
  });
}

template <class Config>
class QueriesInRegisters {
  using T = Tiles<Config>;
  using Depth = QueryDepth<Config>;

 public:
  struct Lds {};

  HIPKILN_INLINE QueriesInRegisters(const Args& args, const Work& work, Lds&) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      HIPKILN_UNROLL
      for (int s = 0; s < Depth::kCount; ++s) {
        slices_[column][s] = gather<Depth::kWords>(
            s, [&](int piece) { return load_query_piece<Config>(args, work, column, piece); });
      }
    }
  }

  HIPKILN_INLINE auto slice(int column, int s) const { return slices_[column][s]; }

 private:
  typename Depth::Slice slices_[T::kColumns][Depth::kCount];
};

// A barrier must come between the constructor and `slice`.
template <class Config>
class QueriesInLds {
  using T = Tiles<Config>;
  using Depth = QueryDepth<Config>;
  static constexpr int kPieces = Depth::kCount * Depth::kWords * 4 / Depth::kPieceBytes;

 public:
  struct Lds {
    TileOfRows<typename T::Mma, Config::kTileQ, Config::kHeadDim, Config::kKeyPitch> queries;
  };

  HIPKILN_INLINE QueriesInLds(const Args& args, const Work& work, Lds& lds) : lds_(lds) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      u8* const row = lds.queries.bytes + T::row(column) * Config::kKeyPitch;
      for (int piece = wave_index() % Config::kWavesV; piece < kPieces; piece += Config::kWavesV) {
        store_lds(row + Depth::offset(piece), load_query_piece<Config>(args, work, column, piece));
      }
    }
  }

  HIPKILN_INLINE auto slice(int column, int s) const {
    return lds_.queries.slice(T::first_row() / T::Mma::kLines + column, s);
  }

 private:
  const Lds& lds_;
};

template <class Config>
using Queries = Either<Config::kQueriesInLds, QueriesInLds<Config>, QueriesInRegisters<Config>>;

}  // namespace hipkiln::attention
