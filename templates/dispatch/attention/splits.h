/* How a call with too little work for the device spreads its keys over more workgroups. */
#pragma once

#include "attention/call.h"
#include "attention/rows.h"

/* The rows of one KV head that a decode launch expects of a sequence. */
count expected_decode_rows(const attention_call* call);

/* How many keys, at most, some consecutive queries see between them. */
count keys_in_reach(const attention_call* call, count queries);

count decode_splits(const attention_row* row, const attention_call* call);

/* For a prefill launch that has that many queries of each sequence. */
count prefill_splits(const attention_row* row, const attention_call* call, count queries);

/* How many of each sequence's last queries get a split launch of their own, because their tiles
 * would make a last round that leaves most CUs idle. Mostly none. */
count trailing_queries(const attention_row* row, const attention_call* call);
