/* What every file of the dispatcher uses: a little of libc, arithmetic on sizes, and the device. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arches.h"
#include "hipkiln.h"

/* The dispatcher is built without libc's headers. These come from the process that loads it. */
int strcmp(const char*, const char*);
int strncmp(const char*, const char*, size_t);
size_t strcspn(const char*, const char*);
size_t strlen(const char*);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Any size, index or number of things. It is a long long so that %lld prints it. */
typedef long long count;

static inline count least(count a, count b) { return a < b ? a : b; }
static inline count most(count a, count b) { return a < b ? b : a; }
static inline count magnitude(count a) { return most(a, -a); }
static inline count ceil_div(count a, count b) { return (a + b - 1) / b; }

static inline count common_divisor(count a, count b) { return b ? common_divisor(b, a % b) : a; }

static inline bool is_finite(float x) { return x - x == 0; }

/* Products of sizes stop growing here, far above every limit, instead of overflowing. */
static inline count times(count a, count b) {
  const count ceiling = 1ll << 60;
  count product;
  return __builtin_mul_overflow(a, b, &product) ? ceiling : least(product, ceiling);
}

/* An element type as a matrix names it: fp8 is the arch's own encoding. */
typedef enum matrix_dtype { DTYPE_FP16, DTYPE_BF16, DTYPE_FP8 } matrix_dtype;
static const char* const MATRIX_DTYPE_NAMES[] = {"fp16", "bf16", "fp8"};

/* The device that a call is planned for. */
typedef struct target {
  arch_id arch;
  int compute_units;
  const char* product; /* May be null. */
} target;
