/* What the tuning tables say of a GEMM call. ops/gemm_fp8/tuning.py makes their keys. */
#pragma once

#include "gemm_fp8/call.h"
#include "index.h"
#include "tuning.h"

extern const row_index gemm_fp8_index;
extern const tuning_table gemm_fp8_tables[];

/* Null if no shape is near, or if the call forces its instance or its splits. */
const tuned_shape* tuned_gemm(const gemm_call* call);

count tuned_gemm_splits(const tuned_shape* shape, const gemm_call* call);
