/* From a call's tensors and parameters to the kernels' argument. */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/args.h"

/* Everything but the grid's fields and the workspace, which depend on the instance. */
hipkiln_attention_args attention_arguments(const attention_call* call);

/* What lets a kernel divide by `d` with a multiplication. `d` is from 1 to 2^31. */
hipkiln_divisor divisor(count d);
