// The latent pipeline, for head dims at which one wave has no registers for whole rows.
//
// kWavesV waves take the same queries. Each multiplies a part of the head dim, and they add up
// their partial scores through LDS. Each then computes a part of the output's columns. So every
// SIMD works even on 16 queries, and no product is computed twice.
//
//   write K(t) | partial scores | softmax, write V(t) | output |
//
// Each bar is a barrier. LDS holds one tile, and the next is on its way into registers. Where V is
// the first columns of K, it is there already, and its write and barrier are left out.
//
// The largest tile reads the keys half as often. There each wave has whole rows after all, and
// makes room for them by keeping a part of its queries in LDS. Where LDS is small, that takes
// eight waves of 16 queries, and steps of 16 keys.
#pragma once

#include "hipkiln/attention/kv.h"
#include "hipkiln/attention/operands.h"
#include "hipkiln/attention/order.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/products.h"
#include "hipkiln/attention/queries.h"
#include "hipkiln/attention/route.h"
#include "hipkiln/attention/scores.h"
#include "hipkiln/tile/prefetch.h"
#include "hipkiln/tile/two_way.h"

namespace hipkiln::attention {

// Adds up the scores of the waves that have the same queries. All of them get the same bits.
template <class Config>
class PartialScores {
  using T = Tiles<Config>;
  using Scores = typename T::Scores;
  static constexpr int kQuads = Scores::kLength / 4;

 public:
  HIPKILN_INLINE Scores sum(Scores own) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      HIPKILN_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        store_lds(&parts_[wave_index()][column][quad][lane_index()],
                  gather<4>(quad, [&](int j) { return own.at(column, j); }));
      }
    }
    __syncthreads();

    const int first = wave_index() - T::part();
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      HIPKILN_UNROLL
      for (int part = 0; part < Config::kWavesV; ++part) {
        Floats<4> theirs[kQuads];
        HIPKILN_UNROLL
        for (int quad = 0; quad < kQuads; ++quad) {
          theirs[quad] = load_lds<Floats<4>>(&parts_[first + part][column][quad][lane_index()]);
        }
        own.transform(column, [&](float sum, int j) {
          return part ? sum + theirs[j / 4][j % 4] : theirs[j / 4][j % 4];
        });
      }
    }
    return own;
  }

 private:
  Floats<4> parts_[Config::kWaves][T::kColumns][kQuads][arch::kWaveSize];
};

// Stands in for PartialScores where no other wave has the same queries.
struct WholeScores {
  template <class Scores>
  HIPKILN_INLINE Scores sum(Scores own) { return own; }
};

// Clamps each chunk's offset anew. Clang would hold two registers for every one, and then spill.
template <class Config>
struct FrugalKv : PagedKv<Config> {
  using PagedKv<Config>::PagedKv;

  HIPKILN_INLINE Chunk load(const u8* row, int offset) const {
    return PagedKv<Config>::load(row, offset + opaque(0));
  }
};

template <class Config, class Order, class ScoreRule>
class Latent {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  using Scores = typename T::Scores;
  using Output = typename T::Output;
  static constexpr bool kWholeRows = Config::kWavesV == 1;
  using Queries = Either<kWholeRows, QueriesPartlyInLds<Config, Config::kParkedSlices>,
                         QueriesInRegisters<Config, Config::kWavesV>>;
  using Tile = TwoWayTile<Mma, Config::kTileKv, most(Config::kHeadDim, Config::kHeadDimV),
                          Config::kKeyPitch>;
  using Keys = typename Tile::template ByRows<Config::kHeadDim, Config::kWavesV>;
  using Values = typename Tile::ByColumns;
  static constexpr bool kFrugal = kWholeRows || (Config::kHasAllRegisters && Values::kBlocks > 1);
  // Two waves with whole rows leave each other few registers, but also hide each other's waits.
  static constexpr bool kCrowded = kWholeRows && !Config::kHasAllRegisters;
  using AllKv = Either<kFrugal, FrugalKv<Config>, PagedKv<Config>>;
  using Kv = Either<kIsListed<Config>, ListedKv<Config, AllKv>, AllKv>;
  using Feed = Prefetcher<Tile, typename T::Element, Kv, T::kThreads>;

  struct Lds : Queries::Lds {
    Tile tile;
    [[no_unique_address]] Either<kWholeRows, WholeScores, PartialScores<Config>> scores;
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);

 public:
  HIPKILN_INLINE static void run(const Args& args) {
    Lds& lds = allocate_lds<Lds>();
    for_own_work<Order>(args, [&](const Args& args, const Work& work) HIPKILN_INLINE_LAMBDA {
      const ScoreRule rule(args, work);
      Softmax<Config> softmax(rule.softmax_scale());
      Output output = {};
      const Span counted = counted_keys<Config>(args, work);
      if (counted.size() > 0) {
        if (args.v_in_k) {
          loop<true>(args, work, counted, lds, rule, softmax, output);
        } else {
          loop<false>(args, work, counted, lds, rule, softmax, output);
        }
      }
      store_results<Config, Values, Order>(reread(args), work, softmax, Values::reorder(output));
    });
  }

 private:
  template <bool VInK>
  HIPKILN_INLINE static void loop(const Args& args, const Work& work, Span counted, Lds& lds,
                                  const ScoreRule& rule, Softmax<Config>& softmax, Output& output) {
    Feed keys(Kv(args, work, args.k, args.head_dim), counted.begin);
    Feed values(Kv(args, work, args.v, args.head_dim_v), counted.begin);
    keys.fetch();
    Queries queries(args, work, lds);
    if constexpr (Config::kHasAllRegisters && !kWholeRows) queries.move_to_accumulators();

    for (int key = counted.begin; key < counted.end; key += Config::kTileKv) {
      keys.store(lds.tile);
      (VInK ? keys : values).fetch();
      __syncthreads();
      Scores scores = lds.scores.sum(partial_scores({lds.tile, T::part()}, queries));
      rule.apply(scores, key);
      softmax.follow(scores, [&](int c, float factor) { rescale<Config>(output, c, factor); });
      softmax.exponentiate(scores);
      if constexpr (!VInK) {
        if constexpr (kWholeRows) __syncthreads();  // As the sum of partial scores does.
        values.store(lds.tile);
        keys.fetch();
        __syncthreads();
      }
      accumulate(output, {lds.tile, T::first_dim_v()}, scores);
      // This saves clang 22 some copies of the output, but with an FP8 cache makes it spill.
      if constexpr (kWholeRows && !kSame<typename Config::Cache, Fp8>) end_phase();
      __syncthreads();
    }
  }

  HIPKILN_INLINE static Scores partial_scores(const Keys& keys, const Queries& queries) {
    constexpr int kKeysAhead = kCrowded ? 2 : kOperandsAhead<Config>;
    constexpr int kQueriesAhead = kCrowded ? 1 : 2;
    Operands<Keys, Scores::kRowBlocks, false, kKeysAhead> operands(keys);
    typename Keys::Depth::Slice query[operands.kSlices][T::kColumns];
    const auto read_query = [&](int s) {
      HIPKILN_UNROLL
      for (int c = 0; c < T::kColumns; ++c) query[s][c] = queries.slice(c, s);
    };
    HIPKILN_UNROLL
    for (int s = 0; s < kQueriesAhead; ++s) read_query(s);
    Scores scores = {};
    HIPKILN_UNROLL
    for (int i = 0; i < operands.kCount; ++i) {
      const int s = operands.slice(i), later = s + kQueriesAhead;
      if (operands.block(i) == 0 && later < operands.kSlices) read_query(later);
      operands.take(i, [&](const auto& key) {
        Mma::accumulate(scores.block[operands.block(i)], key, query[s]);
      });
    }
    return scores;
  }

  HIPKILN_INLINE static void accumulate(Output& output, const Values& values,
                                        const Scores& scores) {
    constexpr int kBlocks = Values::kBlocks, kAhead = kBlocks > 1 ? 0 : kOperandsAhead<Config>;
    Operands<Values, Output::kRowBlocks / kBlocks, false, kAhead> operands(values);
    const auto weights = Products<Config, Keys, typename Values::Operand>::round(scores);
    HIPKILN_UNROLL
    for (int i = 0; i < operands.kCount; ++i) {
      operands.take(i, [&](const auto& slice) {
        HIPKILN_UNROLL
        for (int b = 0; b < kBlocks; ++b) {
          Mma::accumulate(output.block[kBlocks * operands.block(i) + b], Values::operand(slice, b),
                          weights.slice[operands.slice(i)]);
        }
      });
    }
  }
};

}  // namespace hipkiln::attention
