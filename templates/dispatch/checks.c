#include "checks.h"

#include "overlap.h"

#define MAX_EXTENT_BYTES (1ll << 48)

bool is_within_reach(count size, count stride) {
  return size <= 1 || (stride > INT64_MIN && times(size, magnitude(stride)) < MAX_EXTENT_BYTES);
}

static hipkiln_status check_view(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t) {
  if (!is_present(t)) {
    REQUIRE(plan, !t->data && t->rank == 0, "%s has no dtype", name);
    return HIPKILN_OK;
  }
  REQUIRE(plan, 0 < t->dtype && t->dtype <= HIPKILN_BOOL, "%s has the unknown dtype %d",
          name, t->dtype);
  REQUIRE(plan, 0 <= t->rank && t->rank <= HIPKILN_MAX_RANK, "%s has rank %d", name, t->rank);
  for (int axis = 0; axis < t->rank; ++axis) {
    const count size = t->shape[axis], stride = t->stride[axis];
    REQUIRE(plan, 0 <= size && size <= INT32_MAX,
            "axis %d of %s has length %lld; the limit is 2^31 - 1", axis, name, size);
    REQUIRE(plan, is_within_reach(size, stride),
            "axis %d of %s has stride %lld, which reaches past any memory", axis, name, stride);
  }
  if (is_empty(t)) return HIPKILN_OK;
  REQUIRE(plan, t->data, "%s has no data", name);
  REQUIRE(plan, (uintptr_t)t->data % element_bytes(t) == 0,
          "%s lacks the alignment that its %d-byte elements need", name, element_bytes(t));
  REQUIRE(plan, !wraps_around(t), "%s reaches outside the address space", name);
  return HIPKILN_OK;
}

hipkiln_status check_views(hipkiln_plan* plan, const named_tensor* tensors, int tensor_count,
                           hipkiln_workspace workspace) {
  REQUIRE(plan, workspace.bytes < MAX_EXTENT_BYTES, "workspace is larger than any memory");
  const hipkiln_tensor scratch = {workspace.data, HIPKILN_FP8_E4M3FN, 1, {workspace.bytes}, {1}};
  REQUIRE(plan, !wraps_around(&scratch), "workspace reaches outside the address space");
  for (int i = 0; i < tensor_count; ++i) TRY(check_view(plan, tensors[i].name, tensors[i].tensor));

  for (const named_tensor* a = tensors; a < tensors + tensor_count; ++a) {
    if (!is_present(a->tensor)) continue;
    REQUIRE(plan, !workspace.data || !may_overlap(a->tensor, &scratch), "workspace overlaps %s",
            a->name);
    if (!a->written) continue;
    REQUIRE(plan, !may_overlap_itself(a->tensor), "%s overlaps itself", a->name);
    for (const named_tensor* b = tensors; b < tensors + tensor_count; ++b) {
      REQUIRE(plan, a == b || !is_present(b->tensor) || !may_overlap(a->tensor, b->tensor),
              "%s overlaps %s", a->name, b->name);
    }
  }
  return HIPKILN_OK;
}

hipkiln_status require_dtype(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                             int32_t dtype) {
  REQUIRE(plan, t->dtype == dtype, "%s is %s; it must be %s", name, dtype_name(t->dtype),
          dtype_name(dtype));
  return HIPKILN_OK;
}

hipkiln_status require_floats(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t) {
  REQUIRE(plan, t->dtype == HIPKILN_FP16 || t->dtype == HIPKILN_BF16 || t->dtype == HIPKILN_FP32,
          "%s is %s; it must be bf16, fp16 or fp32", name, dtype_name(t->dtype));
  return HIPKILN_OK;
}

hipkiln_status require_last_stride_1(hipkiln_plan* plan, const char* name,
                                     const hipkiln_tensor* t) {
  REQUIRE(plan, is_empty(t) || length(t, -1) == 1 || t->stride[t->rank - 1] == 1,
          "the last stride of %s is %lld; it must be 1", name, (count)t->stride[t->rank - 1]);
  return HIPKILN_OK;
}

hipkiln_status require_rows(hipkiln_plan* plan, const named_tensor* tensors, int tensor_count) {
  for (const named_tensor* t = tensors; t < tensors + tensor_count; ++t) {
    REQUIRE(plan, is_present(t->tensor), "%s is missing", t->name);
    TRY(require_last_stride_1(plan, t->name, t->tensor));
  }
  return HIPKILN_OK;
}

hipkiln_status read_matrix_dtype(hipkiln_plan* plan, arch_id arch, const char* name,
                                 const hipkiln_tensor* tensor, matrix_dtype* dtype) {
  if (tensor->dtype == HIPKILN_FP16 || tensor->dtype == HIPKILN_BF16) {
    *dtype = tensor->dtype == HIPKILN_FP16 ? DTYPE_FP16 : DTYPE_BF16;
    return HIPKILN_OK;
  }
  const arch_facts* facts = &ARCHES[arch];
  if (!is_e4m3(tensor)) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s is %s; it must be fp16, bf16 or fp8", name,
                  dtype_name(tensor->dtype));
  }
  if (facts->fp8 == HIPKILN_ABSENT) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s is FP8, and %s has no FP8", name, facts->name);
  }
  if (tensor->dtype != (int32_t)facts->fp8) {
    return refuse(plan, HIPKILN_UNSUPPORTED, "%s is %s, but FP8 on %s is %s. To convert it, %s",
                  name, dtype_name(tensor->dtype), facts->name, dtype_name(facts->fp8),
                  facts->fp8 == HIPKILN_FP8_E4M3FNUZ
                      ? "use hipkiln.to_fnuz, which replaces each byte 0x80 by 0, views the "
                        "bytes as float8_e4m3fnuz, and doubles the scale"
                      : "cast it to float8_e4m3fn, and keep its scale");
  }
  *dtype = DTYPE_FP8;
  return HIPKILN_OK;
}

void append_shape(char* text, const hipkiln_tensor* t) {
  append(text, "[");
  for (int i = 0; i < t->rank; ++i) append(text, "%s%lld", i ? ", " : "", (count)t->shape[i]);
  append(text, "]");
}

shape shape_of(const hipkiln_tensor* t, const char* meaning) {
  shape result = {meaning, t->rank, {0}};
  for (int axis = 0; axis < t->rank; ++axis) result.length[axis] = t->shape[axis];
  return result;
}

static hipkiln_status refuse_shape(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                   const char* demand, shape expected) {
  append(plan->message, "%s has shape ", name);
  append_shape(plan->message, t);
  append(plan->message, "; it must %s %s = [", demand, expected.meaning);
  for (int i = 0; i < expected.rank; ++i)
    append(plan->message, "%s%lld", i ? ", " : "", expected.length[i]);
  return refuse(plan, HIPKILN_INVALID, "]");
}

hipkiln_status require_shape(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                             shape expected) {
  bool same = t->rank == expected.rank;
  for (int axis = 0; same && axis < t->rank; ++axis) same = t->shape[axis] == expected.length[axis];
  return same ? HIPKILN_OK : refuse_shape(plan, name, t, "be", expected);
}

hipkiln_status require_broadcast(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                 shape expected) {
  bool fits = t->rank <= expected.rank;
  for (int axis = -1; fits && axis >= -t->rank; --axis) {
    fits = length(t, axis) == 1 || length(t, axis) == expected.length[expected.rank + axis];
  }
  return fits ? HIPKILN_OK : refuse_shape(plan, name, t, "broadcast to", expected);
}
