// Reading and writing pieces of a tensor's rows, whose length and alignment vary at run time.
#pragma once

#include "hipkiln/tile/words.h"

namespace hipkiln {

// Rows are whole multiples of this many bytes: eight elements of the narrowest type.
inline constexpr int kRowGranuleBytes = 8;

// N words at `offset` in a row. With Narrow, the row need only be aligned to its elements.
// Past the row's end it repeats some of the row, so nothing outside the tensor is read.
template <int N, class Element, bool Narrow>
HIPKILN_INLINE Words<N> load_from_row(const u8* row, int offset, int row_bytes) {
  if constexpr (!Narrow) {
    return load_global<Words<N>>(row + u32(least(offset, row_bytes - 4 * N)));
  } else {
    return gather<N>(0, [&](int granule) {
      const int start = least(offset + granule * kRowGranuleBytes, row_bytes - kRowGranuleBytes);
      Words<kRowGranuleBytes / 4> words = {};
      HIPKILN_UNROLL
      for (int byte = 0; byte < kRowGranuleBytes; byte += Element::kBytes) {
        const u32 bits = load_global<Either<Element::kBytes == 1, u8, u16>>(row + start + byte);
        words[byte / 4] |= bits << byte % 4 * 8;
      }
      return words;
    });
  }
}

// Stores value(0) to value(Count - 1) as 16-bit elements.
template <int Count, class Element, bool Narrow, class Value>
HIPKILN_INLINE void store_to_row(u8* address, Value value) {
  if constexpr (Narrow || Count == 1) {
    HIPKILN_UNROLL
    for (int i = 0; i < Count; ++i) store_global(address + 2 * i, u16(pack(Element{}, value(i), 0)));
  } else {
    const auto pair = [&](int i) { return pack(Element{}, value(2 * i), value(2 * i + 1)); };
    store_global(address, gather<Count / 2>(0, pair));
  }
}

}  // namespace hipkiln
