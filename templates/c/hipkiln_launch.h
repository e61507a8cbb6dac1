/* Runs the plans of hipkiln.h on an AMD GPU, through HIP's module API. For C99 and C++11 or later.
 *
 * The layer is compiled into the program that includes it, against that program's own HIP headers.
 * It serves the one library that it was published with.
 *
 * Threads may share a library and a plan. No function changes the calling thread's current device.
 * Where the status is not HIPKILN_OK, `error` says why; it may be null.
 */
#ifndef HIPKILN_LAUNCH_H
#define HIPKILN_LAUNCH_H

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime_api.h>

#include "hipkiln.h"

#define HIPKILN_LAUNCH_VERSION 1

/* A library on one device. */
typedef struct hipkiln_library hipkiln_library;

typedef struct hipkiln_error {
  char message[HIPKILN_MAX_MESSAGE_BYTES];
} hipkiln_error;

/* `folder` is wherever the library lies now, and `device` is HIP's index. Loads no code object. */
static inline hipkiln_status hipkiln_open(const char* folder, int device, hipkiln_library** library,
                                          hipkiln_error* error);

/* What to plan for. It lives as long as the library. */
static inline const hipkiln_device* hipkiln_device_of(const hipkiln_library* library);

/* Loads the plan's code objects, each once, provided that they are the files that were built. */
static inline hipkiln_status hipkiln_load(hipkiln_library* library, const hipkiln_plan* plan,
                                          hipkiln_error* error);

/* Loads as above, then queues the plan's launches on a stream of the library's device. */
static inline hipkiln_status hipkiln_run(hipkiln_library* library, const hipkiln_plan* plan,
                                         hipStream_t stream, hipkiln_error* error);

/* Its launches must have finished, and no other thread may be using it. Null is ignored. */
static inline void hipkiln_close(hipkiln_library* library);

/* Such as "HIPKILN_BAD_LIBRARY". */
static inline const char* hipkiln_status_name(hipkiln_status status);

#include "hipkiln_private/launch.h"

#endif /* HIPKILN_LAUNCH_H */
