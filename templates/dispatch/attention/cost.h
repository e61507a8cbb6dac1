/* Rough times of an attention call, by which the selector ranks the rows that serve it. */
#pragma once

#include "selector.h"

estimate prefill_cost(const void* row, const void* call);

/* Of the call's sequences that decode, in a row that shares keys. */
estimate decode_cost(const void* row, const void* call);

/* Two instances may round differently, so this must not depend on the call's lengths or layout. */
estimate invariant_cost(const void* row, const void* call);
