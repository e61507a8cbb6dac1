/* `key_spans`, `mask` and `key_indices`: their checks, and how the kernels address them. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/extra_args.h"

/* Sets `call->masks` and `call->needs_masks`. The rest of the call must have been read. */
hipkiln_status read_masks(hipkiln_plan* plan, attention_call* call);

/* Whether the call has a mask with any element. */
bool has_mask(const attention_call* call);

hipkiln_query_lists query_lists(const hipkiln_tensor* t);
hipkiln_byte_mask byte_mask(const attention_call* call);
