/* Which instance serves a GEMM call, and into how many splits it cuts K. */
#pragma once

#include "gemm_fp8/tuned.h"

typedef struct gemm_choice {
  const gemm_row* row;
  count splits;
  double ns;                /* An estimate, good only for ranking. */
  const tuned_shape* tuned; /* What decided, if not the heuristics. */
} gemm_choice;

hipkiln_status choose_gemm(hipkiln_plan* plan, const gemm_call* call, gemm_choice* choice);

void report_gemm(const gemm_call* call, gemm_choice choice, hipkiln_verdict verdict, void* context);
