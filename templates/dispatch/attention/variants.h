/* A call's variant: whether a row has it, and its arguments. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/extra_args.h"
#include "selector.h"

/* The conditions of a `match`. They come first, so a row with another variant is never nearest. */
#define NEED_VARIANT(why, row, call)                                                              \
  NEED(why, THIS_SERIES, (call)->problem.variant || !(row)->variant,                              \
       "serves only calls that name the variant %s", (row)->variant->name);                       \
  NEED(why, THIS_SERIES, !(call)->problem.variant || is_named((row)->variant, call),              \
       "does not have the variant %.64s", (call)->problem.variant)

bool is_named(const variant_row* variant, const attention_call* call);

/* Appends the axes that the call's masks and variant need, for a suggested entry. */
void suggest_extras(char* text, const attention_call* call);

/* Checks them against what the variant takes, and converts them. Without one, there may be none. */
hipkiln_status read_variant_arguments(hipkiln_plan* plan, const variant_row* variant,
                                      const attention_call* call, hipkiln_variant_args* args);
