/* A dispatcher that accepts every problem, keeps the last one for tests to read, and launches
 * nothing. It asks for 100 bytes of workspace for each split. */
#include <string.h>

#include "hipkiln.h"

hipkiln_attention_problem last_problem;
char last_instance[256];

int32_t hipkiln_abi_version(void) { return HIPKILN_ABI_VERSION; }

hipkiln_status hipkiln_plan_attention(const hipkiln_device* device,
                                      const hipkiln_attention_problem* problem,
                                      hipkiln_plan* plan) {
  last_problem = *problem;
  strncpy(last_instance, problem->instance ? problem->instance : "", sizeof last_instance - 1);
  plan->launch_count = 0;
  plan->workspace_bytes = 100 * (uint64_t)problem->num_splits;
  return problem->workspace.bytes < plan->workspace_bytes ? HIPKILN_NEEDS_WORKSPACE : HIPKILN_OK;
}

#define LAUNCHES_NOTHING(op)                                                                    \
  hipkiln_status hipkiln_plan_##op(const hipkiln_device* device,                                \
                                   const hipkiln_##op##_problem* problem, hipkiln_plan* plan) { \
    plan->launch_count = 0;                                                                     \
    return HIPKILN_OK;                                                                          \
  }

LAUNCHES_NOTHING(attention_backward)
LAUNCHES_NOTHING(gemm_fp8)
LAUNCHES_NOTHING(gemm_mx)
LAUNCHES_NOTHING(merge_attention)
