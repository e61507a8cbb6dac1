// Joins the results of attention over disjoint keys. A thread has one chunk of one query's row, and
// takes the parts in order, so the result's bits are always the same.
#pragma once

#include "hipkiln/attention/lookups.h"
#include "hipkiln/attention/partial.h"
#include "hipkiln/merge_attention/args.h"
#include "hipkiln/tile/rows.h"

namespace hipkiln::attention {

template <class Element>
class MergedChunk {
  using Sum = Partial<HIPKILN_MERGE_CHUNK>;

 public:
  HIPKILN_INLINE MergedChunk(const hipkiln_merge_args& args, u32 index) : args_(args) {
    const u32 row = index / args.chunks_per_row, query = row / args.heads;
    offset_ = index % args.chunks_per_row * i64(kChunkBytes);
    head_ = row % args.heads;
    token_ = query % args.tokens;
    batch_ = query / args.tokens;
  }

  // Loads `Batch` parts at a time.
  template <int Batch, bool Narrow>
  HIPKILN_INLINE void merge() const {
    const u8* outs = in(args_.outs) + offset_;
    const u8* lses = in(args_.lses);
    Sum sum;
    _Pragma("unroll 1")
    for (int left = args_.parts; left > 0; left -= Batch) {
      Chunk out[Batch];
      float lse[Batch];
      HIPKILN_UNROLL
      for (int i = 0; i < Batch; ++i) {
        out[i] = Chunk{};
        lse[i] = -kInfinity;
        if (i >= left) continue;
        out[i] = load_words<4, Element, Narrow>(outs + i * args_.outs_part_stride);
        lse[i] = load_global<float>(lses + i * args_.lses_part_stride);
      }
      sum.template add<Batch>(Batch, [&](int i) { return widened(out[i], lse[i]); });
      outs += Batch * args_.outs_part_stride;
      lses += Batch * args_.lses_part_stride;
    }
    admit_next_kernel();
    store<Narrow>(sum);
  }

 private:
  HIPKILN_INLINE u8* in(const hipkiln_rows& rows) const {
    return row_of(rows, batch_, token_, head_);
  }

  // A part that saw no key may hold anything, and 0 times NaN is NaN.
  HIPKILN_INLINE static Sum widened(Chunk out, float lse) {
    const bool is_empty = lse == -kInfinity;
    Sum part = {.total = {lse, is_empty ? 0.f : 1.f}};
    HIPKILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 pair = is_empty ? 0 : out[i];
      part.sums[2 * i] = to_float(Element{}, u16(pair));
      part.sums[2 * i + 1] = to_float(Element{}, u16(pair >> 16));
    }
    return part;
  }

  template <bool Narrow>
  HIPKILN_INLINE void store(const Sum& sum) const {
    const float factor = sum.total.sum == 0 ? 0 : fast_reciprocal(sum.total.sum);
    store_to_row<Narrow>(in(args_.out) + offset_, gather<4>(0, [&](int i) {
      return pack(Element{}, sum.sums[2 * i] * factor, sum.sums[2 * i + 1] * factor);
    }));
    if (offset_ > 0) return;
    store_global(in(args_.lse), sum.total.maximum + fast_log2(sum.total.sum) * kLn2);
  }

  const hipkiln_merge_args& args_;
  i64 offset_;
  u32 batch_, token_, head_;
};

template <class Element, int Threads>
HIPKILN_INLINE void merge_attention(const hipkiln_merge_args& args) {
  const u32 index = workgroup_index() * Threads + thread_index();
  if (index >= args.chunks) return;
  const MergedChunk<Element> chunk(args, index);
  if (!args.is_aligned) {
    chunk.template merge<1, true>();
  } else if (args.parts <= 2) {  // The commonest call. A batch of four has twice the arithmetic.
    chunk.template merge<2, false>();
  } else {
    chunk.template merge<4, false>();
  }
}

}  // namespace hipkiln::attention
