/* A call with `key_indices`, as one that decodes from pages of one key: see attention/gather.h. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/extra_args.h"

typedef struct gather {
  attention_call decode;
  hipkiln_gather_args before, after;
  count bytes; /* At the start of the workspace. */
} gather;

hipkiln_status size_gather(hipkiln_plan* plan, const attention_call* call, gather* result);

/* It adds nothing if these arguments leave nothing to do. */
hipkiln_status add_gather(hipkiln_plan* plan, const attention_row* row,
                          const hipkiln_gather_args* args);
