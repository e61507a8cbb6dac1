/* What every op's planner starts and ends with: reading the caller's structs, and filling in the
 * plan's workspace and launches. */
#pragma once

#include "message.h"
#include "selector.h"

#define EXPORT __attribute__((visibility("default")))

/* Defines hipkiln_plan_OP and hipkiln_explain_OP. They fill in the `problem` and `on` of an
 * OP_call, and leave the rest to `plan_call(hipkiln_plan*, OP_call*, request)`. */
#define ENTRY_POINTS(op, plan_call)                                                               \
  EXPORT hipkiln_status hipkiln_explain_##op(                                                     \
      const hipkiln_device* device, const hipkiln_##op##_problem* problem, hipkiln_plan* plan,    \
      hipkiln_verdict verdict, void* context) {                                                   \
    op##_call call;                                                                               \
    TRY(begin_plan(plan, device, &call.on, problem, &call.problem, sizeof call.problem));         \
    const request asked = {&call, call.on, .instance = call.problem.instance,                     \
                           .verdict = verdict, .context = context};                               \
    return plan_call(plan, &call, asked);                                                         \
  }                                                                                               \
  EXPORT hipkiln_status hipkiln_plan_##op(                                                        \
      const hipkiln_device* device, const hipkiln_##op##_problem* problem, hipkiln_plan* plan) {  \
    return hipkiln_explain_##op(device, problem, plan, NULL, NULL);                               \
  }

/* Empties the plan, reads the device, and copies the caller's problem into one of our size. */
hipkiln_status begin_plan(hipkiln_plan* plan, const hipkiln_device* device, target* on,
                          const void* given_problem, void* problem, size_t problem_bytes);

/* Records that the plan needs that many bytes, of which the first `zeroed_bytes` must be zero, and
 * checks that the workspace is large enough. */
hipkiln_status claim_workspace(hipkiln_plan* plan, hipkiln_workspace workspace, count bytes,
                               count zeroed_bytes);

/* Takes the next part of a workspace, of which `*taken` bytes are spoken for. Its address means
 * nothing until `claim_workspace` has passed. */
void* claim_part(const hipkiln_workspace* workspace, count* taken, count bytes);

/* Adds a launch of one of an instance's kernels, or refuses the call if the plan has no room. */
hipkiln_status add_launch(hipkiln_plan* plan, const instance* of, const kernel* launched,
                          count workgroups, const void* args, size_t args_bytes);

/* Adds a map to the last launch, or refuses the call if that has no room. */
hipkiln_status add_tensor_map(hipkiln_plan* plan, hipkiln_tensor_map map);
