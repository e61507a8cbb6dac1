/* The rows of gemm_mx, which are those of any GEMM. */
#pragma once

#include "gemm/rows.h"

typedef gemm_row gemm_mx_row;

extern const row_table gemm_mx_table;
