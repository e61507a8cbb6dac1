// The two passes, and how their tiles are shared out among waves and lanes.
//
// With P the weights, and dS = P (dP - sum(P dP)) the gradient of the scores:
//
//                 lanes own   and walk over   S       dP       and sum up
//   key pass      K and V     Q and dO        Q K'    dO V'    dK' += Q' dS,  dV' += dO' P
//   query pass    Q and dO    K and V         K Q'    V dO'    dQ' += K' dS
//
// So each has a first pair of tensors, Q and K, and a second, dO and V. Either pair goes through
// the forward pass's two products. The own rows play the role of its queries, and the walked rows
// that of its keys and values. A fused key pass also sums up dQ, and needs no query pass.
#pragma once

#include "hipkiln/attention/tiles.h"
#include "hipkiln/attention_backward/args.h"

namespace hipkiln::attention::backward {

using Args = hipkiln_backward_args;

enum class Rule { kPlain, kComputed, kGeneral };

// One of the pairs, as a Config for the forward pass's parts.
template <class Pass, int Index, int Parts = Pass::kParts>
struct Pair {
  using Mma = typename Pass::Mma;
  using Cache = typename Mma::Element;
  static constexpr int kIndex = Index;
  static constexpr int kHeadDim = Index == 0 ? Pass::kHeadDim : Pass::kHeadDimV;
  static constexpr int kHeadDimV = kHeadDim;
  static constexpr bool kNarrowLoads = Pass::kNarrowLoads;
  static constexpr int kTileQ = Pass::kOwn, kTileKv = Pass::kStep;
  static constexpr int kWaves = Pass::kWaves * Parts / Pass::kParts, kWavesV = Parts;
  static constexpr bool kPartsByWarpgroup = true;  // Neighbouring waves have different rows.
#if !HIPKILN_FAMILY_CDNA5
  static constexpr bool kKeepsOrder = true;  // See products.h. On CDNA5 it would crowd registers.
#endif

  HIPKILN_INLINE static int head_dim(const Args& args) {
    return Index == 0 ? args.head_dim : args.head_dim_v;
  }
};

template <class Pass>
using First = Pair<Pass, 0>;
template <class Pass>
using Second = Pair<Pass, 1>;

// A tile of S, P, dP or dS. A lane's columns are own rows, and their accumulators walked ones.
template <class Pass>
using ScoreTile = typename Tiles<First<Pass>>::Scores;

}  // namespace hipkiln::attention::backward
