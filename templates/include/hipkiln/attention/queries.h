// A wave's queries, loaded once as B operands: into registers, or into LDS where those are short.
#pragma once

#include "hipkiln/attention/tiles.h"
#include "hipkiln/tile/lds.h"
#include "hipkiln/tile/rows.h"

namespace hipkiln::attention {

template <class Config>
using QueryDepth = Slices<typename Config::Mma, Config::kHeadDim * Config::Mma::Element::kBytes>;

template <class Config>
HIPKILN_INLINE const u8* query_row(const Args& args, const Work& work, int column) {
  return work.sequence.row(args.q, work.query(Tiles<Config>::row(column)));
}

// The lane's n-th piece of one query. Zeros pad it to the instance's head dim, which makes K's
// padding harmless. If the row is known to be Whole, it needs none.
template <class Config, bool Whole = false>
HIPKILN_INLINE auto load_query_piece(const Args& args, const u8* row, int piece, int group) {
  using T = Tiles<Config>;
  using Depth = QueryDepth<Config>;
  const int offset = Depth::offset(piece, group);
  const int row_bytes = args.head_dim * T::Element::kBytes;

  // Rows that suit wide loads end on a whole piece.
  constexpr int kPartWords = (Config::kNarrowLoads ? kRowGranuleBytes : Depth::kPieceBytes) / 4;
  return gather<Depth::kPieceBytes / 4>(0, [&](int part) {
    const int start = offset + 4 * kPartWords * part;
    if (!Whole && start >= row_bytes) return Words<kPartWords>{};
    return load_words<kPartWords, typename T::Element, Config::kNarrowLoads>(row + start);
  });
}

// With several Parts, the wave has only its own run of the slices.
template <class Config, int Parts = 1>
class QueriesInRegisters {
  using T = Tiles<Config>;
  using Depth = QueryDepth<Config>;
  static constexpr int kSlices = ceil_div(Depth::kCount, Parts);

 public:
  struct Lds {};

  HIPKILN_INLINE QueriesInRegisters(const Args& args, const Work& work, Lds&) {
    // With no lane to pad, the loads need no branches, and share one address.
    constexpr bool kHasShortCut = Parts == 1 && !Config::kNarrowLoads && Config::kHeadDim <= 256;
    if (kHasShortCut && args.head_dim == Config::kHeadDim) {
      load<true>(args, work);
    } else {
      load<false>(args, work);
    }
  }

  HIPKILN_INLINE auto slice(int column, int s) const { return slices_[column][s]; }

  HIPKILN_INLINE void move_to_accumulators() {
    HIPKILN_UNROLL
    for (int i = 0; i < T::kColumns * kSlices; ++i) {
      force_into_accumulators(slices_[i / kSlices][i % kSlices]);
    }
  }

 private:
  template <bool Whole>
  HIPKILN_INLINE void load(const Args& args, const Work& work) {
    const int first = Parts > 1 ? T::part() * kSlices : 0;
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const u8* const row = query_row<Config>(args, work, column);
      const int group = T::Mma::fresh_group();
      HIPKILN_UNROLL
      for (int s = 0; s < kSlices; ++s) {
        slices_[column][s] = gather<Depth::kWords>(first + s, [&](int piece) {
          return load_query_piece<Config, Whole>(args, row, piece, group);
        });
      }
    }
  }

  typename Depth::Slice slices_[T::kColumns][kSlices];
};

// The last Parked slices lie in LDS, each where only its own lane reads it.
template <class Config, int Parked>
class QueriesPartlyInLds {
  using T = Tiles<Config>;
  using Slice = typename QueryDepth<Config>::Slice;
  static constexpr int kHeld = QueryDepth<Config>::kCount - Parked;

 public:
  struct Lds : QueriesInRegisters<Config>::Lds {
    alignas(16) u8 parked[Parked * T::kColumns * T::kThreads * sizeof(Slice)];
  };

  HIPKILN_INLINE QueriesPartlyInLds(const Args& args, const Work& work, Lds& lds)
      : held_(args, work, lds), own_(lds.parked + u32(thread_index() * sizeof(Slice))) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      HIPKILN_UNROLL
      for (int s = kHeld; s < kHeld + Parked; ++s) store_lds(at(column, s), held_.slice(column, s));
    }
  }

  HIPKILN_INLINE Slice slice(int column, int s) const {
    return s < kHeld ? held_.slice(column, s) : load_lds<Slice>(at(column, s));
  }

 private:
  HIPKILN_INLINE u8* at(int column, int s) const {
    return own_ + ((s - kHeld) * T::kColumns + column) * T::kThreads * sizeof(Slice);
  }

  QueriesInRegisters<Config> held_;
  u8* own_;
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
    // Waves with the same queries share the pieces. A batch is loaded before any of it is stored.
    constexpr int kBatch = Config::kNarrowLoads ? 1 : least(ceil_div(kPieces, Config::kWavesV), 4);
    const int own = wave_index() % Config::kWavesV;
    _Pragma("unroll 1")
    for (int first = own; first < kPieces; first += kBatch * Config::kWavesV) {
      typename Depth::Piece loaded[T::kColumns][kBatch];
      for_each_piece<kBatch>(first, [&](int column, int i, int piece) {
        const u8* const row = query_row<Config>(args, work, column);
        loaded[column][i] = load_query_piece<Config>(args, row, piece, T::Mma::fresh_group());
      });
      for_each_piece<kBatch>(first, [&](int column, int i, int piece) {
        u8* const row = lds.queries.bytes + T::row(column) * Config::kKeyPitch;
        if (piece < kPieces) store_lds(row + Depth::offset(piece), loaded[column][i]);
      });
    }
  }

  HIPKILN_INLINE auto slice(int column, int s) const {
    return lds_.queries.slice(T::first_row() / T::Mma::kLines + column, s);
  }

 private:
  template <int Count, class Visit>
  HIPKILN_INLINE static void for_each_piece(int first, Visit visit) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      HIPKILN_UNROLL
      for (int i = 0; i < Count; ++i) visit(column, i, first + i * Config::kWavesV);
    }
  }

  const Lds& lds_;
};

template <class Config>
using Queries = Either<Config::kQueriesInLds, QueriesInLds<Config>, QueriesInRegisters<Config>>;

}  // namespace hipkiln::attention
