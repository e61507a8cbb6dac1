/* What the forward and the backward pass both ask of a row, and both suggest for the matrix.
 *
 * The conditions are macros because `NEED` measures a row's nearness by the line of its `match`.
 */
#pragma once

#include "attention/call.h"
#include "selector.h"

static inline bool has_variant(const variant_row* own, const char* name) {
  return own && strcmp(own->name, name) == 0;
}

static inline const char* masks_name(mask_kinds masks) {
  return masks == MASKS_ANY ? "any" : "spans";
}

/* This comes first in a `match`, so that a row with another variant is never the nearest. */
#define NEED_VARIANT(why, row, call)                                                         \
  NEED(why, THIS_SERIES, (call)->problem.variant || !(row)->variant,                         \
       "serves only calls that name the variant %s", (row)->variant->name);                  \
  NEED(why, THIS_SERIES,                                                                     \
       !(call)->problem.variant || has_variant((row)->variant, (call)->problem.variant),     \
       "does not have the variant %.64s", (call)->problem.variant)

#define NEED_HEAD_DIMS(why, row, call)                                                       \
  NEED(why, THIS_SIZE,                                                                       \
       (call)->head_dim <= (row)->head_dim && (call)->head_dim_v <= (row)->head_dim_v,       \
       "serves head_dim up to %d and head_dim_v up to %d, not %lld and %lld",                \
       (row)->head_dim, (row)->head_dim_v, (call)->head_dim, (call)->head_dim_v)

#define NEED_SCORES(why, row, call)                                                          \
  NEED(why, THIS_SERIES, (row)->scores >= scores_needed(call),                               \
       "has %s scores, and %s needs `scores: general`%s",                                    \
       (row)->scores == SCORES_PLAIN ? "plain" : "computed", (call)->needs_general,          \
       scores_needed(call) == SCORES_COMPUTED ? " or `computed`" : "")

#define NEED_MASKS(why, row, call)                                                           \
  NEED(why, THIS_SERIES, (row)->masks >= (call)->masks,                                      \
       "does not serve %s, which needs `masks: %s`", (call)->needs_masks,                    \
       masks_name((call)->masks))

/* Each of these appends some axes to a suggested entry. */

static inline void suggest_head_dims(char* text, const attention_call* call) {
  append(text, ", head_dim: %lld", call->head_dim);
  if (call->head_dim_v != call->head_dim) append(text, ", head_dim_v: %lld", call->head_dim_v);
}

static inline void suggest_extras(char* text, const attention_call* call) {
  if (call->masks) append(text, ", masks: %s", masks_name(call->masks));
  if (call->problem.variant) append(text, ", variant: %.64s", call->problem.variant);
}
