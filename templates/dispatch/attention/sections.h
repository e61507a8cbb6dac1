/* The order of prefill's tiles, as far as the host can work it out. See attention/order.h. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/args.h"

/* `args` has the grid already. `all_heads` is batch * heads, or for a packed call, heads. */
void form_sections(const attention_row* row, const attention_call* call, count all_heads,
                   hipkiln_attention_args* args);
