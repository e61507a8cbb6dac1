/* The arguments of a call's variant: their checks, and how the kernels get them. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/extra_args.h"

bool has_variant_arguments(const hipkiln_attention_problem* problem);

/* Checks them against what a row's variant takes, and converts them. The variant may be null. */
hipkiln_status read_variant_arguments(hipkiln_plan* plan, const variant_row* variant,
                                      const attention_call* call, hipkiln_variant_args* args);
