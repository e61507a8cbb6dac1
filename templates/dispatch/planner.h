/* What the planners of all ops share: messages, the caller's structs, and launches. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arches.h"
#include "hipkiln.h"

#define EXPORT __attribute__((visibility("default")))
#define FORMAT(index) __attribute__((format(printf, index, index + 1)))

/* Passes on any status but HIPKILN_OK. */
#define TRY(call)                              \
  do {                                         \
    const hipkiln_status status_ = (call);     \
    if (status_ != HIPKILN_OK) return status_; \
  } while (0)

/* Refuses the problem as malformed, unless the condition holds. */
#define REQUIRE(plan, condition, ...)                                    \
  do {                                                                   \
    if (!(condition)) return refuse(plan, HIPKILN_INVALID, __VA_ARGS__); \
  } while (0)

/* A value that its flag would have the planner ignore is a mistake. */
#define REQUIRE_FLAG(plan, problem, flag, field) \
  REQUIRE(plan, (problem)->flag || (problem)->field == 0, #field " is set, but " #flag " is not")

/* The dispatcher is built without libc's headers. These come from the process that loads it. */
int strcmp(const char*, const char*);
int strncmp(const char*, const char*, size_t);
size_t strcspn(const char*, const char*);
size_t strlen(const char*);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);

/* What printf's %lld takes. */
typedef long long count;

static inline count least(count a, count b) { return a < b ? a : b; }
static inline count most(count a, count b) { return a < b ? b : a; }
static inline count ceil_div(count a, count b) { return (a + b - 1) / b; }

static inline bool is_finite(float x) { return x - x == 0; }

/* Products of sizes stop growing here, far above every limit, instead of overflowing. */
static inline count times(count a, count b) {
  const count ceiling = 1ll << 60;
  count product;
  return __builtin_mul_overflow(a, b, &product) ? ceiling : least(product, ceiling);
}

/* An element type as a matrix names it: fp8 is the arch's own encoding. */
typedef enum matrix_dtype { DTYPE_FP16, DTYPE_BF16, DTYPE_FP8 } matrix_dtype;
extern const char* const MATRIX_DTYPE_NAMES[];

typedef struct target {
  arch_id arch;
  int compute_units;
  const char* product; /* May be null. */
} target;

/* Appends to a text of HIPKILN_MAX_MESSAGE_BYTES, and cuts off what does not fit. */
FORMAT(2) void append(char* text, const char* format, ...);

/* Appends to the plan's message, takes back its launches, and returns the status. */
FORMAT(3) hipkiln_status refuse(hipkiln_plan* plan, hipkiln_status status, const char* format, ...);

/* Empties the plan, reads the device, and copies the caller's problem into one of our size. */
hipkiln_status begin_plan(hipkiln_plan* plan, const hipkiln_device* device, target* on,
                          const void* given_problem, void* problem, size_t problem_bytes);

/* Refuses a dtype that is not one of the three, or an FP8 encoding that the arch does not have. */
hipkiln_status read_matrix_dtype(hipkiln_plan* plan, arch_id arch, const char* name,
                                 const hipkiln_tensor* tensor, matrix_dtype* dtype);

/* Records that the plan needs that many bytes, and checks that the workspace has them. */
hipkiln_status claim_workspace(hipkiln_plan* plan, hipkiln_workspace workspace, count bytes);

typedef struct kernel {
  const char* instance;
  const char* symbol;
  int threads;
  int lds_bytes;
} kernel;

hipkiln_status add_launch(hipkiln_plan* plan, arch_id arch, kernel kernel, count workgroups,
                          const void* args, size_t args_bytes);
