/* The dispatcher of toy_op.py's op. Its one kernel is given the problem as it is. */
#include <string.h>

#include "gradients.h"

int32_t hipkiln_abi_version(void) { return HIPKILN_ABI_VERSION; }

hipkiln_status hipkiln_plan_gradients(const hipkiln_device* device,
                                      const hipkiln_gradients_problem* problem,
                                      hipkiln_plan* plan) {
  hipkiln_launch* launch = plan->launches;
  launch->instance = launch->kernel = "gradients";
  launch->kernarg_bytes = sizeof *problem;
  memcpy(launch->kernarg, problem, sizeof *problem);
  plan->launch_count = 1;
  return HIPKILN_OK;
}
