/* The words in which every op says why a row was chosen, or why none was. */
#pragma once

#include "planner.h"

#define NOT_NAMED_VERDICT "is not the instance that the call names"
#define OUTTUNED_VERDICT "would serve, but a tuning table decided"

/* A call that no row serves. */
typedef struct miss {
  const char* op;
  arch_id arch;
  const char* named;   /* The instance that the call asks for, if any. */
  const char* nearest; /* Null if the arch has no row, or none of that name. */
  char reason[HIPKILN_MAX_MESSAGE_BYTES];  /* What keeps the nearest from serving. */
  char entries[HIPKILN_MAX_MESSAGE_BYTES]; /* Lines of a matrix that would serve. */
} miss;

/* Starts one more of its `entries`. The op appends the axes and the closing brace. */
void begin_entry(miss* missed);

hipkiln_status refuse_miss(hipkiln_plan* plan, const miss* missed);

/* For a row that serves the call, beside the one that the heuristics chose. */
void describe_rank(char* text, bool chosen, double cost, double chosen_cost);
