/* A well-formed backward problem, reduced to what choosing and launching kernels depends on. */
#pragma once

#include "attention/call.h"

enum { MAX_BACKWARD_HEAD_DIM = 256 };

typedef struct attention_backward_call {
  hipkiln_attention_backward_problem problem;
  target on;
  attention_call forward; /* The call that it gives the gradients of. */

  /* Each names a tensor that needs more than the leanest instance has, or is null. */
  const char* needs_narrow;
  const char* needs_no_maps;
} attention_backward_call;

/* Checks `call->problem`, and fills in the fields after `on`. */
hipkiln_status read_backward_call(hipkiln_plan* plan, attention_backward_call* call);
