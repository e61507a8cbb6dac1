/* The order of prefill's tiles, as far as the host can work it out. See attention/order.h. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/args.h"

/* `args` has the grid already. `all_heads` counts on through the batch, unless it is packed. */
void form_sections(const attention_row* row, const attention_call* call, count all_heads,
                   hipkiln_attention_args* args);
