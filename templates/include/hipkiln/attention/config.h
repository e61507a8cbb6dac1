// Every part is a template over a Config, the struct of constants in an instance's source.
// templates/attention/base.hip.j2 gives all instances these members, and each pipeline adds more:
//
//   Mma                  The matrix instruction, with the element type that it multiplies.
//   Query, Cache         The element types in memory: of Q, and of K and V.
//   kHeadDim, kHeadDimV  The head dims of its tiles. A call's may be smaller, and are padded.
//   kNarrowLoads         Whether rows may be aligned to only one element.
//   kTileQ, kTileKv      The queries of a workgroup's tile, and the keys of one step.
//   kWaves, kWavesV      The waves that compute, and how many of them share each query.
//   kQueriesInLds        Whether Q stays in LDS, where registers are short.
//   kLdsBytes            The size that the generator worked out for the pipeline's LDS.
//
// An instance without a feature lacks that feature's members. These tests ask for them.
#pragma once

namespace hipkiln::attention {

// Whether a query's bits must not depend on the rest of the call. See stretches.h.
template <class Config>
inline constexpr bool kIsInvariant = requires { Config::kStretchKeys; };

// Whether it has dropout.
template <class Config>
inline constexpr bool kDrops = requires { Config::kHasDropout; };

// An instance's `masks` axis: from 1 on it serves `key_spans`, and at 2 also `mask`.
template <class Config>
inline constexpr bool kHasSpans = requires { requires Config::kMasks >= 1; };
template <class Config>
inline constexpr bool kHasMask = requires { requires Config::kMasks >= 2; };

// Whether the prelude lists the tiles of keys that `mask` leaves: see route.h. It does not for the
// even order, which cuts tiles by their lengths alone.
template <class Config>
inline constexpr bool kIsListed = requires { Config::kListsRoutes; };

}  // namespace hipkiln::attention
