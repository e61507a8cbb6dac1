/* What the GEMMs share, once an op has checked its call: choosing an instance, and its launches. */
#pragma once

#include "gemm/call.h"
#include "selector.h"

/* The parts of an op's selector. */
fit match_gemm(const void* row, const void* call, count splits, char* why);
estimate cost_of_gemm(const void* row, const void* call);
void suggest_gemm(char* text, const char* opening, const void* call);
extern const tuning_rules GEMM_TUNING;

hipkiln_status plan_gemm(hipkiln_plan* plan, const selector* op, const gemm_call* call,
                         request asked);
