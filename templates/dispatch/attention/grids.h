/* Divides a call among the instances that were chosen for it, and sizes the grid of each. */
#pragma once

#include "attention/call.h"
#include "attention/select.h"
#include "hipkiln/attention/args.h"

/* A launch of an attention kernel, which a merge follows if it splits. */
typedef struct pass {
  const attention_row* row;
  attention_call call;
  hipkiln_attention_args args;
  count workgroups;
} pass;

/* For the sequences with that many queries, both ends included. */
pass pass_over(const attention_call* call, choice chosen, count fewest_queries, count most_queries);

/* Returns how many there are. */
int list_passes(const attention_call* call, attention_choice chosen, pass passes[2]);
