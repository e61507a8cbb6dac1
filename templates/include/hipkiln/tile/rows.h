// Reading and writing pieces of a tensor's rows, whose length and alignment vary at run time.
#pragma once

#include "hipkiln/tile/words.h"

namespace hipkiln {

// Rows are whole multiples of this many bytes: eight elements of the narrowest type.
inline constexpr int kRowGranuleBytes = 8;

// N words. With Narrow, the address need only be aligned to one element.
template <int N, class Element, bool Narrow>
HIPKILN_INLINE Words<N> load_words(const u8* address) {
  if constexpr (Narrow) {
    Words<N> words = {};
    HIPKILN_UNROLL
    for (int byte = 0; byte < 4 * N; byte += Element::kBytes) {
      const u32 bits = load_global<Either<Element::kBytes == 1, u8, u16>>(address + byte);
      words[byte / 4] |= bits << byte % 4 * 8;
    }
    return words;
  } else {
    return load_global<Words<N>>(address);
  }
}

// The chunk at `offset` in a row. Past the row's end it repeats some of the row, so nothing outside
// the tensor is read.
template <class Element, bool Narrow>
HIPKILN_INLINE Chunk load_from_row(const u8* row, int offset, int row_bytes) {
  constexpr int kPartBytes = Narrow ? kRowGranuleBytes : kChunkBytes;
  return gather<4>(0, [&](int part) {
    const u32 start = least(offset + part * kPartBytes, row_bytes - kPartBytes);
    return load_words<kPartBytes / 4, Element, Narrow>(row + start);
  });
}

// Each word starts with a pair of elements, of Bytes each. With Narrow, the address need only be
// aligned to one of them.
template <bool Narrow, int Bytes = 2, int N>
HIPKILN_INLINE void store_to_row(u8* address, const Words<N>& pairs) {
  if constexpr (Narrow) {
    HIPKILN_UNROLL
    for (int i = 0; i < 2 * N; ++i) {
      const Either<Bytes == 1, u8, u16> element = pairs[i / 2] >> i % 2 * 8 * Bytes;
      store_global(address + Bytes * i, element);
    }
  } else if constexpr (Bytes == 2) {
    store_global(address, pairs);
  } else if constexpr (N == 1) {
    store_global(address, u16(pairs[0]));
  } else {
    const auto word = [&](int i) { return pick_bytes<0, 1, 4, 5>(pairs[2 * i], pairs[2 * i + 1]); };
    store_global(address, gather<N / 2>(0, word));
  }
}

}  // namespace hipkiln
