// Where the kernels of a call leave things for one another. Every sequence has whole tiles there,
// so nothing needs a check of bounds. The dispatcher sizes it, in attention_backward/plan.c.
#pragma once

#include "hipkiln/attention_backward/work.h"

namespace hipkiln::attention::backward {

// What the passes need to know of each query, a word each.
enum Note {
  kOffset,  // Added to a score, this gives its weight's exponent. It is -inf for no weights.
  kShift,   // Added to dP: the gradient of the query's LSE, less its sum of P dP.
  kStride,  // With dropout, its RowCounter.
  kStart,
};

// With spans, two more follow: the first key that the query sees, and how many.
template <class Config>
inline constexpr int kFirstKey = Config::kDrops ? 4 : 2;
template <class Config>
inline constexpr int kKeyCount = kFirstKey<Config> + 1;

// The notes of a tile of queries, in the order in which the lanes of a key pass read them.
template <class Config>
struct NoteTile {
  using Mma = typename Config::Mma;
  static constexpr int kRows = Config::kTileQueries;
  static constexpr int kNotes = kFirstKey<Config> + 2 * kHasSpans<Config>;
  static constexpr int kQuads = kRows / Mma::kGroups / 4;  // Of one note, in each lane.

  alignas(16) float words[kNotes][kRows];

  HIPKILN_INLINE static u32 place(u32 row) {
    constexpr u32 kRun = arch::kAccumulatorRun;
    const u32 group = row / kRun % Mma::kGroups;
    const u32 j = row / (kRun * Mma::kGroups) * kRun + row % kRun;
    return (j / 4 * Mma::kGroups + group) * 4 + j % 4;
  }

  HIPKILN_INLINE const float* quad(int note, int i) const {
    return words[note] + (i * Mma::kGroups + Mma::group()) * 4;
  }
};

// A tile's sums of dQ, in fp32, for a fused pass, in the order of `Config::Sums::place`.
template <class Config>
HIPKILN_INLINE float* sums_of(float* all, u32 tile) {
  return all + u64(tile) * (Config::kTileQueries * Config::Sums::kDims);
}

// The tiles of one sequence's queries.
template <class Config>
class QueryRecords {
 public:
  static constexpr int kRows = Config::kTileQueries;

  HIPKILN_INLINE static TileNumbers<kRows> numbers(const Args& args) {
    return {args.cu_seqlens_q, args.seqlen_q};
  }

  HIPKILN_INLINE QueryRecords(const Args& args, int sequence)
      : notes_((NoteTile<Config>*)args.notes),
        sums_(args.sums),
        first_(numbers(args).first_of(sequence)),
        each_head_(args.query_tiles) {}

  HIPKILN_INLINE u32 tile(u32 head, u32 position) const {
    return head * each_head_ + first_ + position / kRows;
  }

  HIPKILN_INLINE NoteTile<Config>* notes(u32 tile) const { return notes_ + tile; }
  HIPKILN_INLINE float* sums(u32 tile) const { return sums_of<Config>(sums_, tile); }

 private:
  NoteTile<Config>* notes_;
  float* sums_;
  u32 first_, each_head_;
};

// Where splits share a tile of keys, each leaves an fp32 row of dK and then dV for every key.
template <class Config>
struct Partials {
  static constexpr int kRows = Config::kTileKeys, kDims = Config::kHeadDim + Config::kHeadDimV;

  HIPKILN_INLINE static TileNumbers<kRows> numbers(const Args& args) {
    return {args.cu_seqlens_k, args.seqlen_k};
  }

  // The next split's follows it.
  HIPKILN_INLINE static float* row(const Args& args, int sequence, u32 head, u32 key) {
    const u64 first = u64(head * args.key_tiles + numbers(args).first_of(sequence)) * kRows;
    return args.partials + (first + key) * args.splits * kDims;
  }
};

// For the gradient of a bias: that of each score that a query sees, in fp32.
HIPKILN_INLINE float* score_gradients(const Args& args, u32 sequence, u32 head, u32 query) {
  const u64 row = (u64(sequence) * args.heads + head) * args.max_seqlen_q + query;
  return args.score_gradients + row * args.max_seqlen_k;
}

}  // namespace hipkiln::attention::backward
