#include "planner.h"

/* A plan from the first release's header ends before this field. */
#define SHORTEST_PLAN_BYTES offsetof(hipkiln_plan, zeroed_bytes)

EXPORT int32_t hipkiln_abi_version(void) { return HIPKILN_ABI_VERSION; }

/* A struct from a later header may be longer than ours, provided that it uses nothing new. */
static hipkiln_status copy_sized(hipkiln_plan* plan, const char* name, const void* given,
                                 void* copy, size_t bytes) {
  REQUIRE(plan, given, "the %s is null", name);
  const uint32_t given_bytes = *(const uint32_t*)given;
  REQUIRE(plan, given_bytes >= sizeof(uint32_t), "the %s's `size` is not set to its sizeof", name);
  for (size_t i = bytes; i < given_bytes; ++i) {
    if (((const uint8_t*)given)[i] == 0) continue;
    return refuse(plan, HIPKILN_UNSUPPORTED, "the %s sets a field newer than this library",
                  name);
  }
  memset(copy, 0, bytes);
  memcpy(copy, given, least(bytes, given_bytes));
  return HIPKILN_OK;
}

static hipkiln_status read_device(hipkiln_plan* plan, const hipkiln_device* given, target* on) {
  hipkiln_device device;
  TRY(copy_sized(plan, "device", given, &device, sizeof device));
  REQUIRE(plan, device.arch, "the device's arch is null");
  REQUIRE(plan, device.compute_units > 0, "the device has %d compute units", device.compute_units);

  const size_t length = strcspn(device.arch, ":");
  for (int arch = 0; arch < ARCH_COUNT; ++arch) {
    if (strncmp(ARCHES[arch].name, device.arch, length) == 0 && ARCHES[arch].name[length] == 0) {
      *on = (target){arch, device.compute_units, device.product};
      return HIPKILN_OK;
    }
  }
  return refuse(plan, HIPKILN_UNSUPPORTED, "hipkiln has no kernels for the arch %.40s",
                device.arch);
}

static void record_workspace(hipkiln_plan* plan, count bytes, count zeroed_bytes) {
  plan->workspace_bytes = bytes;
  if (plan->size >= SHORTEST_PLAN_BYTES + sizeof plan->zeroed_bytes) {
    plan->zeroed_bytes = zeroed_bytes;
  }
}

hipkiln_status begin_plan(hipkiln_plan* plan, const hipkiln_device* device, target* on,
                          const void* given_problem, void* problem, size_t problem_bytes) {
  if (!plan || plan->size < SHORTEST_PLAN_BYTES) return HIPKILN_INVALID;
  plan->launch_count = 0;
  record_workspace(plan, 0, 0);
  plan->message[0] = 0;
  TRY(read_device(plan, device, on));
  return copy_sized(plan, "problem", given_problem, problem, problem_bytes);
}

hipkiln_status claim_workspace(hipkiln_plan* plan, hipkiln_workspace workspace, count bytes,
                               count zeroed_bytes) {
  record_workspace(plan, bytes, zeroed_bytes);
  if (bytes == 0) return HIPKILN_OK;
  if (!workspace.data || workspace.bytes < plan->workspace_bytes) {
    return refuse(plan, HIPKILN_NEEDS_WORKSPACE,
                  "the call needs a workspace of %lld bytes; it has %llu", bytes,
                  workspace.data ? (unsigned long long)workspace.bytes : 0);
  }
  REQUIRE(plan, (uintptr_t)workspace.data % 16 == 0, "workspace must be aligned to 16 bytes");
  return HIPKILN_OK;
}

void* claim_part(const hipkiln_workspace* workspace, count* taken, count bytes) {
  enum { ALIGNMENT = 256 };
  const uintptr_t start = (uintptr_t)workspace->data + *taken;
  *taken = times(ceil_div(*taken + bytes, ALIGNMENT), ALIGNMENT);
  return (void*)start;
}

hipkiln_status add_launch(hipkiln_plan* plan, const instance* of, const kernel* launched,
                          count workgroups, const void* args, size_t args_bytes) {
  if (plan->launch_count == HIPKILN_MAX_LAUNCHES) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "the call needs more than the %d launches of a plan",
                  HIPKILN_MAX_LAUNCHES);
  }
  if (args_bytes > HIPKILN_MAX_KERNARG_BYTES) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s has an argument of %zu bytes; the limit is %d",
                  launched->symbol, args_bytes, HIPKILN_MAX_KERNARG_BYTES);
  }
  /* HIP counts a grid's threads in 32 bits. */
  if (times(workgroups, launched->threads) > UINT32_MAX) {
    return refuse(plan, HIPKILN_UNSUPPORTED,
                  "the call needs %lld workgroups of %d threads, and the limit is 2^32 threads; "
                  "split the batch", workgroups, launched->threads);
  }
  hipkiln_launch* launch = &plan->launches[plan->launch_count++];
  launch->instance = of->main.symbol;
  launch->kernel = launched->symbol;
  launch->grid[0] = workgroups;
  launch->block[0] = launched->threads;
  launch->grid[1] = launch->grid[2] = launch->block[1] = launch->block[2] = 1;
  launch->lds_bytes = ARCHES[of->arch].dynamic_lds ? launched->lds_bytes : 0;
  launch->tensor_map_count = 0;
  launch->kernarg_bytes = args_bytes;
  memcpy(launch->kernarg, args, args_bytes);
  return HIPKILN_OK;
}

hipkiln_status add_tensor_map(hipkiln_plan* plan, hipkiln_tensor_map map) {
  hipkiln_launch* launch = &plan->launches[plan->launch_count - 1];
  if (launch->tensor_map_count == HIPKILN_MAX_TENSOR_MAPS) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s needs more than the %d tensor maps of a launch",
                  launch->kernel, HIPKILN_MAX_TENSOR_MAPS);
  }
  launch->tensor_maps[launch->tensor_map_count++] = map;
  return HIPKILN_OK;
}
