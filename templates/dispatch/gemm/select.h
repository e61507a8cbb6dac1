/* Which instance serves a GEMM call, and into how many splits it cuts K. */
#pragma once

#include "selector.h"

selector gemm_selector(const row_table* table);
