/* The tensor maps of Hopper's attention kernels. See attention/loaders.h. */
#pragma once

#include "attention/call.h"

/* The tokens in one tensor copy of K or V, or 0 if the call cannot use tensor maps. */
int box_rows(const attention_row* row, const attention_call* call);

/* These add to the plan's last launch. A map's box is one panel wide, and has `rows` tokens. */
hipkiln_status add_map_of_rows(hipkiln_plan* plan, const hipkiln_tensor* t, size_t kernarg_offset,
                               int rows);
hipkiln_status add_attention_maps(hipkiln_plan* plan, const attention_row* row,
                                  const attention_call* call);
