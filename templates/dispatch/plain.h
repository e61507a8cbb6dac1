/* The planner of an op whose call is one launch, and needs one value of each axis. Such an op only
 * checks the call, and fills in its kernel's argument. */
#pragma once

#include "planner.h"

typedef struct plain_row {
  instance instance;
  const char* axes; /* As a matrix has them, sorted by name: "dtype: bf16, loads: wide". */
} plain_row;

typedef struct plain_launch {
  const char* axes; /* Those of the instance that it needs. */
  count threads;    /* Of the whole grid. */
} plain_launch;

hipkiln_status plan_plain(hipkiln_plan* plan, const row_table* table, request asked,
                          plain_launch launch, const void* args, size_t args_bytes);

/* As ENTRY_POINTS, given `read_call(hipkiln_plan*, const problem*, args_type*, plain_launch*)`. */
#define PLAIN_ENTRY_POINTS(op, args_type, read_call)                                    \
  extern const row_table op##_table;                                                    \
  typedef struct {                                                                      \
    hipkiln_##op##_problem problem;                                                     \
    target on;                                                                          \
  } op##_call;                                                                          \
  static hipkiln_status plan_call(hipkiln_plan* plan, op##_call* call, request asked) { \
    args_type args;                                                                     \
    plain_launch launch;                                                                \
    TRY(read_call(plan, &call->problem, &args, &launch));                               \
    return plan_plain(plan, &op##_table, asked, launch, &args, sizeof args);            \
  }                                                                                     \
  ENTRY_POINTS(op, plan_call)
