/* Turns a call with `key_indices` into one that decodes from pages of one key. The kernel that
 * writes its block table is in include/hipkiln/attention/gather.h. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/extra_args.h"

typedef struct gather {
  attention_call decode;             /* The call that the attention kernel sees. */
  hipkiln_gather_args before, after; /* Of the gather kernel's launches on either side of that. */
  count bytes;                       /* What they keep at the start of the workspace. */
} gather;

hipkiln_status size_gather(hipkiln_plan* plan, const attention_call* call, gather* result);

/* It adds nothing if these arguments leave nothing to do. */
hipkiln_status add_gather(hipkiln_plan* plan, const attention_row* row,
                          const hipkiln_gather_args* args);
