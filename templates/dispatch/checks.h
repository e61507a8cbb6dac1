/* The checks that every op makes of its tensors. */
#pragma once

#include "message.h"
#include "tensor.h"

typedef struct named_tensor {
  const char* name;
  const hipkiln_tensor* tensor;
  bool written;
} named_tensor;

#define READS(problem, name) {#name, &(problem)->name, false}
#define WRITES(problem, name) {#name, &(problem)->name, true}

/* Whether some memory could hold an axis of that length and stride. */
bool is_within_reach(count size, count stride);

/* Comes first: the other functions trust what it checks. Each tensor must be a sane view, and
 * none that is written, nor the workspace, may share memory with itself or another. */
hipkiln_status check_views(hipkiln_plan* plan, const named_tensor* tensors, int tensor_count,
                           hipkiln_workspace workspace);

hipkiln_status require_dtype(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                             int32_t dtype);
hipkiln_status require_floats(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t);
hipkiln_status require_last_stride_1(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t);

/* Each of the first `tensor_count` tensors must be present, and have a last stride of 1. */
hipkiln_status require_rows(hipkiln_plan* plan, const named_tensor* tensors, int tensor_count);

/* Refuses a dtype that is not one of the three, or an FP8 encoding that the arch does not have. */
hipkiln_status read_matrix_dtype(hipkiln_plan* plan, arch_id arch, const char* name,
                                 const hipkiln_tensor* tensor, matrix_dtype* dtype);

typedef struct shape {
  const char* meaning; /* Such as "[batch, heads]". */
  int rank;
  count length[HIPKILN_MAX_RANK];
} shape;

shape shape_of(const hipkiln_tensor* t, const char* meaning);

hipkiln_status require_shape(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                             shape expected);
hipkiln_status require_broadcast(hipkiln_plan* plan, const char* name, const hipkiln_tensor* t,
                                 shape expected);

/* As in "[2, 3]". */
void append_shape(char* text, const hipkiln_tensor* t);
