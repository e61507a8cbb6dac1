// The kernel before the passes. It writes each query's notes, and clears its sums of dQ.
#pragma once

#include "hipkiln/attention/dropout.h"
#include "hipkiln/attention_backward/edge_rows.h"
#include "hipkiln/attention_backward/outline.h"

namespace hipkiln::attention::backward {

// The dot product of two rows that eight lanes share. Each of the lanes gets the result.
template <class Config, class Row>
HIPKILN_INLINE float dot_product(const u8* a, const u8* b, int length) {
  using Element = typename Config::Mma::Element;
  constexpr int kRounds = ceil_div(Config::kHeadDimV, Row::kDimsAtOnce);
  Chunk left[kRounds] = {}, right[kRounds] = {};
  HIPKILN_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    const int dim = round * Row::kDimsAtOnce + Row::first_dim();
    if (dim >= length) continue;
    left[round] = load_words<4, Element, Config::kNarrowLoads>(a + 2 * dim);
    right[round] = load_words<4, Element, Config::kNarrowLoads>(b + 2 * dim);
  }
  float sum = 0;
  HIPKILN_UNROLL
  for (int i = 0; i < 8 * kRounds; ++i) {
    const auto at = [&](Chunk* row) {
      return to_float(Element{}, row[i / 8][i % 8 / 2] >> i % 2 * 16);
    };
    sum = multiply_add(at(left), at(right), sum);
  }
  sum += bit_cast<float>(exchange<1>(bit_cast<u32>(sum)));
  sum += bit_cast<float>(exchange<2>(bit_cast<u32>(sum)));
  return sum + bit_cast<float>(exchange<4>(bit_cast<u32>(sum)));
}

// A plain rule's offset is in the units of its exponent. With a bias, that could overflow.
template <class Config>
inline constexpr float kOffsetUnit = Config::kRule == Rule::kPlain ? kLog2E : 1;

template <class Config>
HIPKILN_INLINE void prepare(const hipkiln_backward_prepare_args& all) {
  using Row = EdgeRow<Config::kTileQueries>;
  const Args& args = all.args;
  const Row own(args, workgroup_index(), args.heads, QueryRecords<Config>::numbers(args));
  const QueryRecords<Config> records(args, own.sequence.index);
  const u32 tile = own.head * args.query_tiles + own.tile;
  const bool exists = u32(own.position) < u32(own.sequence.queries.size());
  const auto at = [&](const hipkiln_rows& rows) {
    return row_of(rows, own.sequence.index, own.sequence.queries.begin + own.position, own.head);
  };
  admit_next_kernel();

  const float lse = exists ? load_global<float>(at(all.lse)) : -kInfinity;
  const float dlse = exists && all.dlse.data ? load_global<float>(at(all.dlse)) : 0;
  const float dot = dot_product<Config, Row>(at(all.dout), at(all.out), exists * args.head_dim_v);

  if constexpr (Config::kIsFused) {
    constexpr int kFloats = HIPKILN_EDGE_ROWS * Config::Sums::kDims;
    float* const sums = records.sums(tile) + own.row / HIPKILN_EDGE_ROWS * kFloats;
    HIPKILN_UNROLL
    for (int i = 0; i < kFloats; i += 4 * HIPKILN_EDGE_THREADS) {
      store_global(sums + i + 4 * thread_index(), Floats<4>{});
    }
  }

  if constexpr (kHasSpans<Config>) {
    const u32 run = (own.tile * Config::kTileQueries + own.row) / HIPKILN_EDGE_ROWS;
    const int first_query = own.position - own.row % HIPKILN_EDGE_ROWS;
    if (args.hulls && own.head == 0) Outline<Config>::leave(all, own.sequence, first_query, run);
  }
  if (args.variant && workgroup_index() == 0 && thread_index() == 0) {
    store_struct(args.variant, all.variant);
  }

  if (Row::first_dim() > 0) return;
  const auto note = [&](int which, auto value) {
    store_global(&records.notes(tile)->words[which][NoteTile<Config>::place(own.row)], value);
  };
  const bool has_weights = lse != -kInfinity;  // If not, even NaN in `dlse` counts for nothing.
  note(kOffset, has_weights ? -lse * kOffsetUnit<Config> : -kInfinity);
  note(kShift, has_weights ? dlse - dot : 0);
  if constexpr (kHasSpans<Config>) {
    const Span keys =
        exists ? spanned_keys(args, all.key_spans, own.sequence, own.position) : Span{};
    note(kFirstKey<Config>, keys.begin);
    note(kKeyCount<Config>, keys.size());
  }
  if constexpr (Config::kDrops) {
    RowCounter counter = {};
    if (args.dropout.state) {
      counter = RowCounter::of(args.dropout, own.sequence.index, {own.position, int(own.head)});
    }
    note(kStride, counter.stride);
    note(kStart, counter.start);
  }
}

}  // namespace hipkiln::attention::backward
