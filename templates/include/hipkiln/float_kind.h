/* A floating-point type that is chosen at run time. Shared by the dispatcher and the kernels. */
#pragma once

typedef enum hipkiln_float_kind {
  HIPKILN_KIND_FP16,
  HIPKILN_KIND_BF16,
  HIPKILN_KIND_FP32,
  HIPKILN_KIND_E8M0, /* Only scales have it. */
  HIPKILN_KIND_FP8,  /* Only attention's output has it. */
} hipkiln_float_kind;
