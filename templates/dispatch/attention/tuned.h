/* What the tuning tables say of an attention call. ops/attention/tuning.py makes their keys. */
#pragma once

#include "attention/call.h"
#include "attention/rows.h"
#include "index.h"
#include "tuning.h"

extern const row_index attention_index;
extern const tuning_table attention_tables[];

/* Null if no shape is near, or if the call forces its instance or its splits. */
const tuned_shape* tuned_attention(const attention_call* call);

count tuned_attention_splits(const tuned_shape* shape, const attention_call* call);
