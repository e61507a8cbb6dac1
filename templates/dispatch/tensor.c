#include "tensor.h"

const char* dtype_name(int32_t dtype) {
  static const char* const NAMES[] = { /* By hipkiln_dtype. */
      "absent", "fp16", "bf16", "fp32", "int32", "float8_e4m3fn", "float8_e4m3fnuz",
      "int64", "float8_e8m0fnu", "float4_e2m1fn_x2", "bool"};
  return NAMES[dtype];
}

bool is_empty(const hipkiln_tensor* t) {
  for (int axis = 0; axis < t->rank; ++axis) {
    if (t->shape[axis] == 0) return true;
  }
  return false;
}

bool has_rows_aligned_to(const hipkiln_tensor* t, int bytes) {
  count bits = (uintptr_t)t->data | length(t, -1) * element_bytes(t);
  for (int axis = -t->rank; axis < -1; ++axis) bits |= stride_bytes(t, axis);
  return is_empty(t) || (bits & (bytes - 1)) == 0;
}

bool can_be_mapped(const hipkiln_tensor* t) {
  for (int axis = -4; axis < -1; ++axis) {
    const count stride = stride_bytes(t, axis);
    if (length(t, axis) > 1 && (stride <= 0 || stride >= 1ll << 40)) return false;
    if (length(t, axis) > INT32_MAX) return false;
  }
  return !is_empty(t);
}
