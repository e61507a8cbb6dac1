/* A well-formed GEMM problem, reduced to what choosing and launching kernels depends on. */
#pragma once

#include "gemm/rows.h"
#include "hipkiln/gemm/args.h"
#include "message.h"
#include "tensor.h"

enum {
  MAX_SPLIT_K = 1024,
  MAX_GEMM_LENGTH = 1 << 30, /* Of M, N and K. A tile's reach past the end still fits an int. */
};

typedef struct gemm_call {
  hipkiln_gemm_fp8_problem problem; /* It has every field of gemm_mx's too. */
  target on;
  gemm_element a, b;
  count m, n, k; /* m counts the rows of out. */
  count groups;  /* 1 without group_ends. */
  bool grouped;  /* It has group_ends or a_rows. */
  gemm_scales scales;
  bool fits_both_scales; /* The scales' shapes fit both modes, and mean the same in both. */
  bool can_be_mapped;    /* A tensor map takes only forward steps, and no empty rows. */
  bool has_near_rows;    /* Offsets within a tile of a or b are positive, and fit 31 bits. */
} gemm_call;

/* Gives the element of a or b, or refuses its dtype. */
typedef hipkiln_status (*element_reader)(hipkiln_plan* plan, arch_id arch, const char* name,
                                         const hipkiln_tensor* t, gemm_element* element);

/* Checks all of `call->problem` but its scales, and fills in the fields that do not depend on them.
 * K must be a multiple of `k_unit`. */
hipkiln_status read_gemm_call(hipkiln_plan* plan, gemm_call* call, element_reader read_element,
                              int k_unit);

/* The kernel's argument, but for the fields of its grid and its workspace. */
hipkiln_gemm_args gemm_arguments(const gemm_call* call, gemm_scales scales);

static inline bool has_groups(const gemm_call* call) {
  return is_present(&call->problem.group_ends);
}

static inline bool is_matrix(const hipkiln_tensor* t, count rows, count columns) {
  return t->rank == 2 && t->shape[0] == rows && t->shape[1] == columns;
}

/* Flat, or along that axis of a matrix. */
static inline bool is_vector(const hipkiln_tensor* t, int axis, count size) {
  if (t->rank == 1) return t->shape[0] == size;
  return axis == -2 ? is_matrix(t, size, 1) : is_matrix(t, 1, size);
}
