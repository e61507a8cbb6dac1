/* Questions about a hipkiln_tensor. */
#pragma once

#include "basics.h"
#include "hipkiln/float_kind.h"

static inline bool is_present(const hipkiln_tensor* t) { return t->dtype != HIPKILN_ABSENT; }

/* Axes count from the end, as in broadcasting: -1 is the last. One that is missing has length 1. */
static inline count length(const hipkiln_tensor* t, int axis) {
  return t->rank + axis < 0 ? 1 : t->shape[t->rank + axis];
}

static inline int element_bytes(const hipkiln_tensor* t) {
  static const int BYTES[] = {1, 2, 2, 4, 4, 1, 1, 8, 1, 1, 1}; /* By hipkiln_dtype. */
  return BYTES[t->dtype];
}

/* 0 along an axis of length 1, where frameworks put any number at all. */
static inline count stride_bytes(const hipkiln_tensor* t, int axis) {
  return length(t, axis) <= 1 ? 0 : t->stride[t->rank + axis] * element_bytes(t);
}

static inline bool is_e4m3(const hipkiln_tensor* t) {
  return t->dtype == HIPKILN_FP8_E4M3FN || t->dtype == HIPKILN_FP8_E4M3FNUZ;
}

static inline hipkiln_tensor sliced(hipkiln_tensor t, int axis, count begin, count end) {
  t.data = (char*)t.data + begin * stride_bytes(&t, axis);
  t.shape[t.rank + axis] = end - begin;
  return t;
}

/* fp32 for a tensor that is absent. */
static inline hipkiln_float_kind float_kind(const hipkiln_tensor* t) {
  return t->dtype == HIPKILN_FP16          ? HIPKILN_KIND_FP16
         : t->dtype == HIPKILN_BF16        ? HIPKILN_KIND_BF16
         : t->dtype == HIPKILN_FP8_E8M0FNU ? HIPKILN_KIND_E8M0
         : is_e4m3(t)                      ? HIPKILN_KIND_FP8
                                           : HIPKILN_KIND_FP32;
}

const char* dtype_name(int32_t dtype);
bool is_empty(const hipkiln_tensor* t);

/* Whether every row starts and ends on a multiple of so many bytes, a power of two. */
bool has_rows_aligned_to(const hipkiln_tensor* t, int bytes);

static inline bool has_aligned_rows(const hipkiln_tensor* t) { return has_rows_aligned_to(t, 16); }

/* Whether a tensor map can describe it: that takes only forward steps, and 32-bit coordinates. */
bool can_be_mapped(const hipkiln_tensor* t);
