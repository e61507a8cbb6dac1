/* How a call spreads its keys over workgroups: in fixed splits, or in even shares.
 *
 * Where a function takes `queries`, it is for a launch that has up to that many of each sequence.
 */
#pragma once

#include "attention/call.h"
#include "hipkiln/attention/args.h"

/* How many workgroups of that row the device holds at once. */
count resident_workgroups(const attention_row* row, const attention_call* call);

/* What one split leaves of one row for the merge: its values, its maximum and its sum. */
count slot_bytes(const attention_call* call);

/* The rows of one KV head that a decode launch expects of a sequence. */
count expected_decode_rows(const attention_call* call);

/* How many keys, at most, that many consecutive queries see between them. */
count keys_in_reach(const attention_call* call, count queries);

/* For a row that shares keys: into how many splits the host would cut every tile. */
count fixed_splits(const attention_row* row, const attention_call* call, count queries);

/* Whether the device should instead cut the keys, by the lengths that it finds. */
bool prefers_even_shares(const attention_row* row, const attention_call* call, count queries);

/* Fills in the even order's sizes. */
void form_teams(const attention_row* row, const attention_call* call, count queries,
                hipkiln_attention_args* args);

/* Fills in the invariant order's sizes, and returns how many items it may have. */
count divide_into_parts(const attention_row* row, const attention_call* call, count queries,
                        hipkiln_attention_args* args);

/* For a row in neither of those orders: into how many splits to cut every tile. */
count prefill_splits(const attention_row* row, const attention_call* call, count queries);

/* How many of each sequence's last queries get a split launch of their own, because their tiles
 * would make a last round that leaves most CUs idle. Mostly none. */
count trailing_queries(const attention_row* row, const attention_call* call);
