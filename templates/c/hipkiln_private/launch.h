/* The functions of hipkiln_launch.h. Names that end in an underscore are private. */
#pragma once

#include <pthread.h>
#include <unistd.h>

#include "files.h"

#define HIPKILN_TRY_(call)                     \
  do {                                         \
    const hipkiln_status status_ = (call);     \
    if (status_ != HIPKILN_OK) return status_; \
  } while (0)

typedef struct hipkiln_module_ {
  uint8_t* image; /* HIP may go on reading it after loading it. */
  hipModule_t module;
  hipFunction_t functions[HIPKILN_MOST_KERNELS_];
} hipkiln_module_;

struct hipkiln_library {
  char* folder; /* Absolute. */
  int index;
  hipDeviceProp_t properties;
  hipkiln_device device;
  pthread_mutex_t lock; /* Of the modules. */
  hipkiln_module_ modules[HIPKILN_CODE_OBJECT_COUNT_ + 1];
};

static inline hipkiln_status hipkiln_hip_(hipError_t result, const char* doing, const char* what,
                                          hipkiln_error* error) {
  if (result == hipSuccess) return HIPKILN_OK;
  (void)hipGetLastError(); /* Or the program would find it later, and blame its own call. */
  return hipkiln_fail_(error, HIPKILN_DEVICE_ERROR, "%s %s failed with %s (%d)", doing, what,
                       hipGetErrorName(result), (int)result);
}

/* Makes the library's device current, until `hipkiln_leave_`. */
static inline hipkiln_status hipkiln_enter_(const hipkiln_library* library, int* previous,
                                            hipkiln_error* error) {
  HIPKILN_TRY_(hipkiln_hip_(hipGetDevice(previous), "finding", "the current device", error));
  if (*previous == library->index) return HIPKILN_OK;
  return hipkiln_hip_(hipSetDevice(library->index), "choosing", "the library's device", error);
}

static inline void hipkiln_leave_(const hipkiln_library* library, int previous) {
  if (previous != library->index) (void)hipSetDevice(previous);
}

/* Whether HIP's processors are WGPs, on an arch that has those. HIP reads the setting this way. */
static inline int hipkiln_counts_wgps_(void) {
  const char* setting = getenv("GPU_ENABLE_WGP_MODE");
  return !setting || strcmp(setting, "true") == 0 || atoi(setting) != 0;
}

static inline hipkiln_status hipkiln_read_device_(hipkiln_library* library, hipkiln_error* error) {
  hipDeviceProp_t* facts = &library->properties;
  char name[32];
  snprintf(name, sizeof name, "hip:%d", library->index);
  HIPKILN_TRY_(hipkiln_hip_(hipGetDeviceProperties(facts, library->index), "opening", name, error));
  facts->gcnArchName[strcspn(facts->gcnArchName, ":")] = 0;
  const hipkiln_arch_* arch = HIPKILN_KNOWN_ARCHES_;
  while (arch->name && strcmp(arch->name, facts->gcnArchName) != 0) ++arch;
  if (!arch->name) {
    return hipkiln_fail_(error, HIPKILN_UNSUPPORTED,
                         "the library was built for " HIPKILN_ARCHES_ ", but %s is %s, for which "
                         "hipkiln has no kernels; `hipkiln doctor` lists the arches that it has",
                         name, facts->gcnArchName);
  }
  library->device.size = sizeof library->device;
  library->device.compute_units =
      facts->multiProcessorCount * (hipkiln_counts_wgps_() ? arch->cus_per_wgp : 1);
  library->device.arch = facts->gcnArchName;
  library->device.product = facts->name;
  for (const hipkiln_code_object_* object = HIPKILN_CODE_OBJECTS_; object->instance; ++object) {
    if (strcmp(object->arch, facts->gcnArchName) == 0) return HIPKILN_OK;
  }
  return hipkiln_fail_(error, HIPKILN_UNSUPPORTED,
                       "the library was built for " HIPKILN_ARCHES_ ", but %s is %s; build for it "
                       "with `hipkiln build --arch %s`", name, facts->gcnArchName,
                       facts->gcnArchName);
}

/* Code objects are read later, when the program may have changed its working folder. */
static inline hipkiln_status hipkiln_locate_(hipkiln_library* library, const char* folder,
                                             hipkiln_error* error) {
  char here[4096] = "";
  if (*folder != '/' && !getcwd(here, sizeof here)) {
    return hipkiln_fail_(error, HIPKILN_BAD_LIBRARY, "cannot find %s: %s", folder, strerror(errno));
  }
  library->folder = hipkiln_join_(here, folder);
  char* dispatcher = hipkiln_join_(folder, HIPKILN_DISPATCHER_);
  hipkiln_status status = HIPKILN_OK;
  if (!library->folder || !dispatcher) {
    status = hipkiln_no_memory_(error);
  } else if (access(dispatcher, R_OK) != 0) {
    status = hipkiln_fail_(error, HIPKILN_BAD_LIBRARY, "cannot read %s: %s; " HIPKILN_REMEDY_,
                           dispatcher, strerror(errno));
  }
  free(dispatcher);
  return status;
}

static inline hipkiln_status hipkiln_open(const char* folder, int device, hipkiln_library** library,
                                          hipkiln_error* error) {
  if (!library) return hipkiln_fail_(error, HIPKILN_INVALID, "the library's out pointer is null");
  *library = NULL;
  if (!folder) return hipkiln_fail_(error, HIPKILN_INVALID, "the folder is null");
  if (hipkiln_abi_version() != HIPKILN_ABI_VERSION) {
    return hipkiln_fail_(error, HIPKILN_BAD_LIBRARY, "the dispatcher has ABI version %d and "
                         "hipkiln.h has %d; " HIPKILN_REMEDY_, hipkiln_abi_version(),
                         HIPKILN_ABI_VERSION);
  }
  hipkiln_library* opened = (hipkiln_library*)calloc(1, sizeof *opened);
  if (!opened) return hipkiln_no_memory_(error);
  opened->index = device;
  pthread_mutex_init(&opened->lock, NULL);
  hipkiln_status status = hipkiln_locate_(opened, folder, error);
  if (status == HIPKILN_OK) status = hipkiln_read_device_(opened, error);
  if (status == HIPKILN_OK) {
    *library = opened;
  } else {
    hipkiln_close(opened);
  }
  return status;
}

static inline const hipkiln_device* hipkiln_device_of(const hipkiln_library* library) {
  return library ? &library->device : NULL;
}

static inline hipkiln_status hipkiln_load_module_(const char* folder,
                                                  const hipkiln_code_object_* object,
                                                  hipkiln_module_* loaded, hipkiln_error* error) {
  uint8_t* image = (uint8_t*)malloc(object->bytes + 1);
  if (!image) return hipkiln_no_memory_(error);
  hipkiln_status status = hipkiln_read_(folder, object, image, error);
  if (status == HIPKILN_OK) {
    /* In any other mode, loading would spoil a graph capture under way. */
    hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
    (void)hipThreadExchangeStreamCaptureMode(&mode);
    status =
        hipkiln_hip_(hipModuleLoadData(&loaded->module, image), "loading", object->path, error);
    (void)hipThreadExchangeStreamCaptureMode(&mode);
  }
  if (status == HIPKILN_OK) {
    loaded->image = image;
  } else {
    free(image);
  }
  return status;
}

/* Needs the library's lock, and its device current. */
static inline hipkiln_status hipkiln_function_(hipkiln_library* library,
                                               const hipkiln_launch* launch,
                                               hipFunction_t* function, hipkiln_error* error) {
  if (!launch->instance || !launch->kernel || launch->kernarg_bytes > sizeof launch->kernarg) {
    return hipkiln_fail_(error, HIPKILN_INVALID, "the plan has a launch that no planner made");
  }
  const hipkiln_code_object_* object = hipkiln_find_(launch->instance);
  if (!object || strcmp(object->arch, library->device.arch) != 0) {
    return hipkiln_fail_(error, HIPKILN_INVALID, "the plan launches %s, which this library lacks "
                         "on %s; plan for hipkiln_device_of(library)", launch->instance,
                         library->device.arch);
  }
  hipkiln_module_* loaded = &library->modules[object - HIPKILN_CODE_OBJECTS_];
  if (!loaded->image) HIPKILN_TRY_(hipkiln_load_module_(library->folder, object, loaded, error));
  for (int i = 0; i < HIPKILN_MOST_KERNELS_ && object->kernels[i]; ++i) {
    if (strcmp(object->kernels[i], launch->kernel) != 0) continue;
    *function = loaded->functions[i];
    if (*function) return HIPKILN_OK;
    HIPKILN_TRY_(hipkiln_hip_(hipModuleGetFunction(function, loaded->module, launch->kernel),
                              "finding", launch->kernel, error));
    loaded->functions[i] = *function;
    return HIPKILN_OK;
  }
  return hipkiln_fail_(error, HIPKILN_INVALID, "%s has no kernel %s", launch->instance,
                       launch->kernel);
}

static inline hipkiln_status hipkiln_launch_(hipFunction_t function, const hipkiln_launch* launch,
                                             hipStream_t stream, hipkiln_error* error) {
  size_t bytes = launch->kernarg_bytes;
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, (void*)(uintptr_t)launch->kernarg,
                   HIP_LAUNCH_PARAM_BUFFER_SIZE, &bytes, HIP_LAUNCH_PARAM_END};
  const uint32_t *grid = launch->grid, *block = launch->block;
  return hipkiln_hip_(hipModuleLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1],
                                            block[2], launch->lds_bytes, stream, NULL, extra),
                      "launching", launch->kernel, error);
}

/* Loads a plan's kernels, and only then launches them. With a null `stream`, it only loads. */
static inline hipkiln_status hipkiln_carry_out_(hipkiln_library* library, const hipkiln_plan* plan,
                                                const hipStream_t* stream, hipkiln_error* error) {
  if (!library) return hipkiln_fail_(error, HIPKILN_INVALID, "the library is null");
  if (!plan || plan->size < sizeof *plan || (uint32_t)plan->launch_count > HIPKILN_MAX_LAUNCHES) {
    return hipkiln_fail_(error, HIPKILN_INVALID, "the plan is not one that a planner made");
  }
  if (plan->message[0]) {
    return hipkiln_fail_(error, HIPKILN_INVALID, "the plan was refused: %.900s", plan->message);
  }
  int previous;
  HIPKILN_TRY_(hipkiln_enter_(library, &previous, error));
  hipFunction_t functions[HIPKILN_MAX_LAUNCHES];
  hipkiln_status status = HIPKILN_OK;
  pthread_mutex_lock(&library->lock);
  for (int i = 0; status == HIPKILN_OK && i < plan->launch_count; ++i) {
    status = hipkiln_function_(library, &plan->launches[i], &functions[i], error);
  }
  pthread_mutex_unlock(&library->lock);
  for (int i = 0; stream && status == HIPKILN_OK && i < plan->launch_count; ++i) {
    status = hipkiln_launch_(functions[i], &plan->launches[i], *stream, error);
  }
  hipkiln_leave_(library, previous);
  return status;
}

static inline hipkiln_status hipkiln_load(hipkiln_library* library, const hipkiln_plan* plan,
                                          hipkiln_error* error) {
  return hipkiln_carry_out_(library, plan, NULL, error);
}

static inline hipkiln_status hipkiln_run(hipkiln_library* library, const hipkiln_plan* plan,
                                         hipStream_t stream, hipkiln_error* error) {
  return hipkiln_carry_out_(library, plan, &stream, error);
}

static inline void hipkiln_close(hipkiln_library* library) {
  if (!library) return;
  for (size_t i = 0; HIPKILN_CODE_OBJECTS_[i].instance; ++i) {
    const hipkiln_module_* loaded = &library->modules[i];
    int previous;
    if (!loaded->image || hipkiln_enter_(library, &previous, NULL) != HIPKILN_OK) continue;
    if (hipModuleUnload(loaded->module) == hipSuccess) free(loaded->image);
    hipkiln_leave_(library, previous);
  }
  pthread_mutex_destroy(&library->lock);
  free(library->folder);
  free(library);
}

static inline const char* hipkiln_status_name(hipkiln_status status) {
  switch (status) {
    case HIPKILN_OK: return "HIPKILN_OK";
    case HIPKILN_INVALID: return "HIPKILN_INVALID";
    case HIPKILN_UNSUPPORTED: return "HIPKILN_UNSUPPORTED";
    case HIPKILN_NEEDS_WORKSPACE: return "HIPKILN_NEEDS_WORKSPACE";
    case HIPKILN_BAD_LIBRARY: return "HIPKILN_BAD_LIBRARY";
    case HIPKILN_DEVICE_ERROR: return "HIPKILN_DEVICE_ERROR";
    case HIPKILN_OUT_OF_MEMORY: return "HIPKILN_OUT_OF_MEMORY";
  }
  return "an unknown status";
}
