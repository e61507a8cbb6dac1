// Reads what masks and variants add to a call.
#pragma once

#include "hipkiln/attention/extra_args.h"
#include "hipkiln/attention/work.h"
#include "hipkiln/tile/words.h"

namespace hipkiln::attention {

// A struct that an earlier kernel wrote. Only the fields that are used get loaded.
template <class T>
HIPKILN_INLINE T load_struct(const T& stored) {
  using Unit = Either<alignof(T) == 8, u64, u32>;
  struct {
    Unit units[sizeof(T) / sizeof(Unit)];
  } copy;
  HIPKILN_UNROLL
  for (u32 i = 0; i < sizeof(T) / sizeof(Unit); ++i) {
    copy.units[i] = load_constant<Unit>((const Unit*)&stored + i);
  }
  return bit_cast<T>(copy);
}

// One thread stores the whole struct.
template <class T>
HIPKILN_INLINE void store_struct(T* address, const T& value) {
  struct Units {
    u64 units[sizeof(T) / 8];
  };
  const auto copy = bit_cast<Units>(value);
  HIPKILN_UNROLL
  for (u32 i = 0; i < sizeof(T) / 8; ++i) store_global((u64*)address + i, copy.units[i]);
}

HIPKILN_INLINE const hipkiln_attention_extras& extras_of(const Args& args) {
  return *(const hipkiln_attention_extras*)args.extras;
}

// Where one query's span, or its list of keys, starts.
HIPKILN_INLINE const u8* list_of(const hipkiln_query_lists& lists, const Sequence& sequence,
                                 int position) {
  return lists.data + u32(sequence.index) * lists.batch_stride +
         u32(sequence.queries.begin + position) * lists.token_stride;
}

// The keys that a query sees, by its position and its span. If there are none, it is {0, 0}.
HIPKILN_INLINE Span spanned_keys(const auto& args, const hipkiln_query_lists& spans,
                                 const Sequence& sequence, int position) {
  Span keys = sequence.visible_keys(args, position);
  if (spans.data) {
    const u8* const own = list_of(spans, sequence, position);
    keys = {most(keys.begin, load_global<int>(own)),
            least(keys.end, load_global<int>(own + spans.item_stride))};
  }
  return keys.begin < keys.end ? keys : Span{};
}

// The lowest `begin` and the highest `end` of that many neighbouring lanes.
template <int Lanes = arch::kWaveSize>
HIPKILN_INLINE Span outer_bounds(Span own) {
  if constexpr (Lanes == 1) {
    return own;
  } else {
    return outer_bounds<Lanes / 2>({least<int>(own.begin, exchange<Lanes / 2>(own.begin)),
                                    most<int>(own.end, exchange<Lanes / 2>(own.end))});
  }
}

inline constexpr Span kNoKeys = {HIPKILN_MAX_SEQLEN, 0};  // Where a hull starts.

// The smallest span that holds both. An empty `more` adds nothing.
HIPKILN_INLINE Span hull_of(Span hull, Span more) {
  if (more.size() <= 0) return hull;
  return {least(hull.begin, more.begin), most(hull.end, more.end)};
}

// A query's row of either kind of mask; or null, if the query lies above the mask.
HIPKILN_INLINE const u8* mask_row(const auto& mask, const Sequence& sequence, Query query) {
  const int row = mask.queries == 1 ? 0 : query.position + mask.queries - sequence.queries.size();
  return row < 0 ? nullptr : row_of(mask.rows, sequence.index, row, query.head);
}

// Whether the mask shows a key. What lies above it or to its left is shown.
HIPKILN_INLINE bool is_open(const hipkiln_byte_mask& mask, const u8* row, const Sequence& sequence,
                            int key) {
  const int column = key + mask.keys - sequence.keys.size();
  if (!mask.rows.data) return true;
  const u8 byte =
      load_global<u8>((row ? row : mask.rows.data) + u32(most(column, 0)) * mask.key_stride);
  return !row | (column < 0) | (byte != 0);  // The load needs no branch.
}

// The bits of Keys keys from `first_key`. Those left of the mask are set, and those right of it
// may be anything.
template <int Keys>
struct MaskBits {
  static constexpr int kWords = ceil_div(Keys, 32);
  u32 words[kWords];

  HIPKILN_INLINE MaskBits(const hipkiln_bit_mask& mask, const u8* row, const Sequence& sequence,
                          int first_key) {
    const int column = first_key + mask.keys - sequence.keys.size(), last = (mask.keys - 1) >> 5;
    u32 stored[kWords + 1];
    HIPKILN_UNROLL
    for (int i = 0; i <= kWords; ++i) {
      const int index = (column >> 5) + i;
      const u32 word =
          load_global<u32>((row ? row : mask.rows.data) + 4 * most(least(index, last), 0));
      stored[i] = index < 0 || !row ? ~0u : word;
    }
    HIPKILN_UNROLL
    for (int i = 0; i < kWords; ++i) {
      words[i] = (u64(stored[i + 1]) << 32 | stored[i]) >> (column & 31);
    }
  }

  HIPKILN_INLINE bool has(int key) const { return words[key / 32] >> key % 32 & 1; }
};

}  // namespace hipkiln::attention
