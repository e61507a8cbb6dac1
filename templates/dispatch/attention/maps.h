/* The tensor maps of Hopper's attention kernels. See attention/loaders.h. */
#pragma once

#include "attention/call.h"

/* Of a copy from K or V; or 0 if they go by chunks alone. */
int box_rows(const attention_row* row, const attention_call* call);

/* These add to the plan's last launch. A box is one panel of so many tokens. */
hipkiln_status add_map_of_rows(hipkiln_plan* plan, const hipkiln_tensor* t, size_t kernarg_offset,
                               int rows);
hipkiln_status add_attention_maps(hipkiln_plan* plan, const attention_row* row,
                                  const attention_call* call);
