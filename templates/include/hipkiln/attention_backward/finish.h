// The kernel after the passes. Each range of its workgroups has one job: to sum up the gradients of
// the sinks, to clear unused packed rows, to sum up those of the bias, to join the splits of dK and
// dV, or to round dQ. Every sum is taken in a fixed order.
#pragma once

#include "hipkiln/attention_backward/prepare.h"
#include "hipkiln/tile/stored_float.h"

namespace hipkiln::attention::backward {

template <class Config>
class Finish {
  using Element = typename Config::Mma::Element;
  using AllArgs = hipkiln_backward_finish_args;
  static constexpr u32 kThreads = HIPKILN_EDGE_THREADS;
  struct Lds {
    float terms[kThreads];
  };
  static_assert(sizeof(Lds) == HIPKILN_EDGE_LDS_BYTES);

 public:
  HIPKILN_INLINE static void run(const AllArgs& all) {
    Lds& lds = allocate_lds<Lds>();
    admit_next_kernel();
    u32 index = workgroup_index();
    if (index < all.sink_workgroups) return sum_sink(all, index, lds);
    index -= all.sink_workgroups;
    if (index < all.clearing_workgroups) return clear_unused(all, index);
    index -= all.clearing_workgroups;
    if constexpr (Config::kRule == Rule::kGeneral) {
      if (index < all.bias_workgroups) return sum_bias(all, index, lds);
      index -= all.bias_workgroups;
    }
    if (index < all.key_workgroups) return join_splits(all.args, index);
    if constexpr (Config::kIsFused) round_dq(all.args, index - all.key_workgroups);
  }

 private:
  // Sums over the threads that are `width` apart. The first `width` threads get their sums.
  HIPKILN_INLINE static float sum_across(float term, u32 width, Lds& lds) {
    store_lds(&lds.terms[thread_index()], term);
    __syncthreads();
    float sum = 0;
    for (u32 i = thread_index(); thread_index() < width && i < kThreads; i += width) {
      sum += load_lds<float>(&lds.terms[i]);
    }
    return sum;
  }

  // A sink is a key whose value is zero.
  HIPKILN_INLINE static void sum_sink(const AllArgs& all, u32 head, Lds& lds) {
    using Tile = NoteTile<Config>;
    constexpr u32 kQuads = Tile::kRows / 4;
    const Tile* const tiles = (const Tile*)all.args.notes + head * all.args.query_tiles;
    const float sink = sink_of(all, head) * kOffsetUnit<Config>;
    float sum = 0;
    for (u32 i = thread_index(); i < all.args.query_tiles * kQuads; i += kThreads) {
      const auto quad = [&](Note note) {
        return load_global<Floats<4>>(tiles[i / kQuads].words[note] + i % kQuads * 4);
      };
      const Floats<4> offsets = quad(kOffset), shifts = quad(kShift);
      HIPKILN_UNROLL
      for (int j = 0; j < 4; ++j) {
        const float exponent = (sink + offsets[j]) * (kLog2E / kOffsetUnit<Config>);
        sum += fast_exp2(exponent > 0 ? 0 : exponent) * shifts[j];
      }
    }
    sum = sum_across(sum, 1, lds);
    if (thread_index() == 0) {
      store_float(all.sinks_kind, all.dsinks + head * all.dsinks_stride, sum);
    }
  }

  // An element of the bias gets the gradients of all the visible scores that it was added to.
  HIPKILN_INLINE static void sum_bias(const AllArgs& all, u32 index, Lds& lds) {
    const Args& args = all.args;
    const u32 row = index / all.bias_row_sections, width = kThreads / all.bias_slices;
    const u32 query = row % all.bias_queries, head = row / all.bias_queries % all.bias_heads;
    const u32 batch = row / all.bias_queries / all.bias_heads;
    const u32 rounds = all.bias_slices == 1 ? HIPKILN_BIAS_ROUNDS : 1;
    const auto added_to = [](u32 at, u32 length, int count) {
      return length == 1 ? Span{0, count} : Span{int(at), int(at) + 1};
    };
    const Span sequences = added_to(batch, all.bias_batch, args.batch);
    const Span heads = added_to(head, all.bias_heads, args.heads);
    const u32 first_key = index % all.bias_row_sections * rounds * width + thread_index() % width;

    float sums[HIPKILN_BIAS_ROUNDS] = {};
    for (int b = sequences.begin; b < sequences.end; ++b) {
      const Sequence sequence = Sequence::at(args, b);
      const int count = least(sequence.queries.size(), args.max_seqlen_q);
      const Span queries = added_to(query, all.bias_queries, count);
      const u32 terms = queries.begin < count ? queries.size() * heads.size() : 0;
      for (u32 term = thread_index() / width; term < terms; term += all.bias_slices) {
        const u32 i = queries.begin + term / heads.size(), h = heads.begin + term % heads.size();
        const Span visible = spanned_keys(args, all.key_spans, sequence, i);
        add_row(sums, score_gradients(args, b, h, i), all.bias_keys == 1, first_key, width, rounds,
                {visible.begin, least(visible.end, args.max_seqlen_k)});
      }
    }
    if (all.bias_slices > 1) sums[0] = sum_across(sums[0], width, lds);
    HIPKILN_UNROLL
    for (u32 round = 0; round < HIPKILN_BIAS_ROUNDS; ++round) {
      const u32 key = first_key + round * width;
      if (round >= rounds || thread_index() >= width || key >= all.bias_keys) continue;
      u8* const element = row_of(all.dbias, batch, query, head) + key * all.dbias_key_stride;
      store_float(args.bias_kind, element, sums[round]);
    }
  }

  // Adds one query's gradients, each to the sum of its key. With `all`, the bias is broadcast over
  // the keys, so the thread that has key 0 adds them all to its first sum.
  HIPKILN_INLINE static void add_row(float (&sums)[HIPKILN_BIAS_ROUNDS], const float* row, bool all,
                                     int first_key, int width, int rounds, Span keys) {
    if (all) {
      for (int j = keys.begin; first_key == 0 && j < keys.end; ++j) {
        sums[0] += load_global<float>(row + j);
      }
    } else if (keys.size() > 0) {
      HIPKILN_UNROLL
      for (int round = 0; round < HIPKILN_BIAS_ROUNDS; ++round) {
        const int key = first_key + least(round, rounds - 1) * width;
        const float term = load_global<float>(row + least(most(key, keys.begin), keys.end - 1));
        sums[round] += keys.begin <= key && key < keys.end ? term : 0;  // Loads need no branch.
      }
    }
  }

  // Zeroes the rows of a packed tensor that lie before its first sequence, or after its last.
  HIPKILN_INLINE static void clear_unused(const AllArgs& all, u32 index, const hipkiln_rows& rows,
                                          const hipkiln_list& cu_seqlens, u32 tokens, u32 heads,
                                          int length) {
    using Row = EdgeRow<HIPKILN_EDGE_ROWS>;
    if (!cu_seqlens.data) return;
    const u32 begin = lookup<u32>(cu_seqlens, 0);
    const u32 used = lookup<u32>(cu_seqlens, all.args.batch) - begin;
    for (u32 n = index; n < tokens - least(used, tokens); n += all.clearing_workgroups) {
      for (u32 head = thread_index() / Row::kLanes; head < heads; head += HIPKILN_EDGE_ROWS) {
        u8* const row = row_of(rows, 0, n < begin ? n : n + used, head);
        for (int dim = Row::first_dim(); dim < length; dim += Row::kDimsAtOnce) {
          store_to_row<Config::kNarrowLoads>(row + 2 * dim, Chunk{});
        }
      }
    }
  }

  HIPKILN_INLINE static void clear_unused(const AllArgs& all, u32 index) {
    const Args& a = all.args;
    clear_unused(all, index, a.dq, a.cu_seqlens_q, a.seqlen_q, a.heads, a.head_dim);
    clear_unused(all, index, a.dk, a.cu_seqlens_k, all.key_tokens, a.kv_heads, a.head_dim);
    clear_unused(all, index, a.dv, a.cu_seqlens_k, all.key_tokens, a.kv_heads, a.head_dim_v);
  }

  // Stores the thread's chunks of a row of at most Dims. `load(dim)` gives four of its floats.
  template <int Dims, class Row, class Load>
  HIPKILN_INLINE static void store_rounded(u8* row, int length, float factor, Load load) {
    constexpr int kRounds = ceil_div(Dims, Row::kDimsAtOnce);
    Floats<4> quads[kRounds][2];
    HIPKILN_UNROLL
    for (int i = 0; i < 2 * kRounds; ++i) {
      const int dim = i / 2 * Row::kDimsAtOnce + Row::first_dim();
      quads[i / 2][i % 2] = load(least(dim, Dims - Row::kChunkDims) + i % 2 * 4);
    }
    HIPKILN_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int dim = round * Row::kDimsAtOnce + Row::first_dim();
      const Chunk chunk = gather<4>(0, [&](int i) {
        const Floats<4> quad = quads[round][i / 2];
        return pack(Element{}, quad[i % 2 * 2] * factor, quad[i % 2 * 2 + 1] * factor);
      });
      if (dim < length) store_to_row<Config::kNarrowLoads>(row + 2 * dim, chunk);
    }
  }

  HIPKILN_INLINE static void join_splits(const Args& args, u32 index) {
    using Row = EdgeRow<Config::kTileKeys>;
    const Row own(args, index, args.kv_heads, Partials<Config>::numbers(args));
    if (u32(own.position) >= u32(key_room(args, own.sequence))) return;
    const float* const first =
        Partials<Config>::row(args, own.sequence.index, own.head, own.position);
    const auto joined = [&](int dim) {
      Floats<4> sums = {};
      for (u32 split = 0; split < args.splits; ++split) {
        const auto terms = load_global<Floats<4>>(first + split * Partials<Config>::kDims + dim);
        HIPKILN_UNROLL
        for (int i = 0; i < 4; ++i) sums[i] += terms[i];
      }
      return sums;
    };
    const auto at = [&](const hipkiln_rows& rows) {
      return row_of(rows, own.sequence.index, own.sequence.keys.begin + own.position, own.head);
    };
    store_rounded<Config::kHeadDim, Row>(at(args.dk), args.head_dim, 1, joined);
    store_rounded<Config::kHeadDimV, Row>(at(args.dv), args.head_dim_v, 1,
                                          [&](int dim) { return joined(Config::kHeadDim + dim); });
  }

  HIPKILN_INLINE static void round_dq(const Args& args, u32 index) {
    using Row = EdgeRow<Config::kTileQueries>;
    const Row own(args, index, args.heads, QueryRecords<Config>::numbers(args));
    const Sequence& sequence = own.sequence;
    if (u32(own.position) >= u32(sequence.queries.size())) return;
    const QueryRecords<Config> records(args, sequence.index);
    const float* const sums = records.sums(own.head * args.query_tiles + own.tile);
    store_rounded<Config::kHeadDim, Row>(
        row_of(args.dq, sequence.index, sequence.queries.begin + own.position, own.head),
        args.head_dim, args.scale,
        [&](int dim) { return load_global<Floats<4>>(sums + Config::Sums::place(own.row, dim)); });
  }
};

}  // namespace hipkiln::attention::backward
