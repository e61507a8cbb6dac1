/* What the GEMMs share, once an op has checked its call: choosing an instance, and its launches. */
#pragma once

#include "gemm/call.h"
#include "selector.h"

hipkiln_status plan_gemm(hipkiln_plan* plan, const row_table* table, const gemm_call* call,
                         request asked);
