/* The launches ahead of an instance with masks or a variant. Their kernel is in
 * include/hipkiln/attention/prelude.h. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/extra_args.h"

/* What a call keeps at the start of its workspace. */
typedef struct prelude {
  const attention_row* row; /* Null if the call needs none. */
  hipkiln_prelude_args args;
  count route_workgroups, bytes;
} prelude;

/* `grid` is that of the row's own launch. */
hipkiln_status size_prelude(hipkiln_plan* plan, const attention_row* row,
                            const attention_call* call, const hipkiln_attention_args* grid,
                            prelude* result);

hipkiln_status add_prelude(hipkiln_plan* plan, const prelude* sized);
