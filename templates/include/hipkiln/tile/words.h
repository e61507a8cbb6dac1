// Cutting, joining and transposing packed elements within one lane.
#pragma once

namespace hipkiln {

// The unit in which tiles move through registers.
inline constexpr int kChunkBytes = 16;
using Chunk = Words<kChunkBytes / 4>;

// The Count words from `first` on.
template <int Count, int N>
HIPKILN_INLINE Words<Count> part(const Words<N>& words, int first) {
  Words<Count> result;
  HIPKILN_UNROLL
  for (int i = 0; i < Count; ++i) result[i] = words[first + i];
  return result;
}

// The index-th run of N words in the sequence piece(0), piece(1), ...
template <int N, class Piece>
HIPKILN_INLINE Words<N> gather(int index, Piece piece) {
  constexpr int kPieceWords = sizeof(piece(0)) / 4;
  constexpr int kPieces = N / kPieceWords;
  static_assert(kPieces * kPieceWords == N);
  Words<N> result;
  HIPKILN_UNROLL
  for (int p = 0; p < kPieces; ++p) {
    const auto words = bit_cast<Words<kPieceWords>>(piece(index * kPieces + p));
    HIPKILN_UNROLL
    for (int i = 0; i < kPieceWords; ++i) result[p * kPieceWords + i] = words[i];
  }
  return result;
}

// A chunk of From, as one or two chunks of To.
template <class To, class From>
HIPKILN_INLINE auto widen(Chunk chunk) {
  if constexpr (kSame<To, From>) {
    return chunk;
  } else {
    return gather<8>(0, [&](int word) { return widen_fp8(To{}, chunk[word]); });
  }
}

// Element `index` of each of several rows, packed.
template <class Element, int Rows, int N>
HIPKILN_INLINE auto column_of(const Words<N> (&rows)[Rows], int index) {
  constexpr int kPerWord = 4 / Element::kBytes;
  const int word = index / kPerWord, place = index % kPerWord;
  const auto halves = [](u32 a, u32 b, bool upper) {
    return upper ? pick_bytes<2, 3, 6, 7>(a, b) : pick_bytes<0, 1, 4, 5>(a, b);
  };
  const auto interleaved_bytes = [&](int row) {
    const u32 a = rows[row][word], b = rows[row + 1][word];
    return place >= 2 ? pick_bytes<2, 6, 3, 7>(a, b) : pick_bytes<0, 4, 1, 5>(a, b);
  };
  return gather<Rows / kPerWord>(0, [&](int i) {
    if constexpr (Element::kBytes == 2) {
      return halves(rows[2 * i][word], rows[2 * i + 1][word], place);
    } else {
      return halves(interleaved_bytes(4 * i), interleaved_bytes(4 * i + 2), place % 2);
    }
  });
}

}  // namespace hipkiln
