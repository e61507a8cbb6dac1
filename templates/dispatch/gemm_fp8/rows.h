/* The rows of gemm_fp8, which are those of any GEMM. */
#pragma once

#include "gemm/rows.h"

typedef gemm_row gemm_fp8_row;

extern const row_table gemm_fp8_table;
