/* The hipkiln dispatcher: from a problem and a device's facts to a list of kernel launches.
 *
 * These functions are pure. They call no driver, read no tensor's contents, keep no state and may
 * be called from any thread. Zero each struct, then set `size` to its sizeof. Later versions only
 * append fields to the structs that have a `size`, past any padding, and change no other. A field
 * that the caller's struct lacks counts as zero, and one that the library lacks must be zero.
 *
 * Stable: every name and number here. Not stable: the text of messages, the names of instances and
 * kernels, the layout of `kernarg`, and how many launches or bytes of workspace a problem gets.
 *
 * Python reads its struct layouts and constants from this file, so keep to one field a line.
 */
#ifndef HIPKILN_H
#define HIPKILN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  HIPKILN_ABI_VERSION = 1,
  HIPKILN_MAX_RANK = 4,
  HIPKILN_MAX_LAUNCHES = 4,
  HIPKILN_MAX_KERNARG_BYTES = 1024,
  HIPKILN_MAX_TENSOR_MAPS = 4,
  HIPKILN_MAX_MESSAGE_BYTES = 1024,
  HIPKILN_MAX_VARIANT_TENSORS = 4,
  HIPKILN_MAX_VARIANT_NUMBERS = 8,
  HIPKILN_GEMM_COUNTER_BYTES = 16384, /* At the start of a GEMM's workspace. */
};

typedef enum hipkiln_status {
  HIPKILN_OK = 0,
  HIPKILN_INVALID = 1,         /* The problem is malformed. */
  HIPKILN_UNSUPPORTED = 2,     /* It is well formed, but no instance in this library serves it. */
  HIPKILN_NEEDS_WORKSPACE = 3, /* Plan again, with a workspace of the plan's `workspace_bytes`. */
  /* Only hipkiln_launch.h gives these. */
  HIPKILN_BAD_LIBRARY = 4,  /* A file is missing, or is not the one that was built. */
  HIPKILN_DEVICE_ERROR = 5, /* A HIP call failed. */
  HIPKILN_OUT_OF_MEMORY = 6,
} hipkiln_status;

typedef enum hipkiln_dtype {
  HIPKILN_ABSENT = 0,
  HIPKILN_FP16 = 1,
  HIPKILN_BF16 = 2,
  HIPKILN_FP32 = 3,
  HIPKILN_INT32 = 4,
  HIPKILN_FP8_E4M3FN = 5,   /* OCP: the largest value is 448. */
  HIPKILN_FP8_E4M3FNUZ = 6, /* gfx942: the largest value is 240. */
  HIPKILN_INT64 = 7,
  HIPKILN_FP8_E8M0FNU = 8, /* For scales: the byte e stands for 2^(e - 127). */
  HIPKILN_FP4_E2M1FN_X2 = 9, /* An element is a byte of two values, the first in its low bits. */
  HIPKILN_BOOL = 10,         /* A byte, which is true unless it is 0. */
} hipkiln_dtype;

typedef struct hipkiln_device {
  uint32_t size;
  int32_t compute_units; /* On a Radeon, twice HIP's multiProcessorCount, which counts pairs. */
  const char* arch; /* As the driver names it: "gfx942", "gfx942:sramecc+:xnack-", "sm_90". */
  const char* product; /* Optional: the driver's name for it, which picks among tuning tables. */
} hipkiln_device;

/* A view of device memory. All zeros means that an optional tensor is absent. */
typedef struct hipkiln_tensor {
  void* data;
  int32_t dtype; /* A hipkiln_dtype. */
  int32_t rank;
  int64_t shape[HIPKILN_MAX_RANK];
  int64_t stride[HIPKILN_MAX_RANK]; /* In elements. */
} hipkiln_tensor;

/* Scratch memory on the device, aligned to 16 bytes. Launches that may overlap need one each. */
typedef struct hipkiln_workspace {
  void* data;
  uint64_t bytes;
} hipkiln_workspace;

/* sm_90 only. Before the launch, cuTensorMapEncodeTiled must write this map into the argument:
 * rank 4, element strides of 1, no interleave, 128-byte swizzle, zeros out of bounds. */
typedef struct hipkiln_tensor_map {
  void* data;
  uint32_t kernarg_offset;
  uint32_t element_bytes;
  uint64_t shape[4];        /* The innermost axis first. */
  uint64_t stride_bytes[3]; /* Of all axes but the innermost. */
  uint32_t box[4];
} hipkiln_tensor_map;

typedef struct hipkiln_launch {
  const char* instance; /* Names the code object, in manifest.json. Static storage. */
  const char* kernel;   /* The symbol in it. Static storage. */
  uint32_t grid[3];     /* In workgroups. */
  uint32_t block[3];
  uint32_t lds_bytes; /* Dynamic LDS only. */
  uint32_t kernarg_bytes;
  uint32_t tensor_map_count;
  uint8_t kernarg[HIPKILN_MAX_KERNARG_BYTES];
  hipkiln_tensor_map tensor_maps[HIPKILN_MAX_TENSOR_MAPS];
} hipkiln_launch;

/* Launch these in order, on one stream. An empty problem has none. */
typedef struct hipkiln_plan {
  uint32_t size;
  int32_t launch_count;
  uint64_t workspace_bytes;
  hipkiln_launch launches[HIPKILN_MAX_LAUNCHES];
  char message[HIPKILN_MAX_MESSAGE_BYTES]; /* Why, if the status is not HIPKILN_OK. */
  /* The workspace must start with this many bytes of zeros before the first run. Every run leaves
   * them zero. Not 0 only if the problem allows it, as a GEMM's `counters_zeroed` does. */
  uint64_t zeroed_bytes;
} hipkiln_plan;

/* The fields have the meanings of the Python keywords: see docs/attention.md. */
typedef struct hipkiln_attention_problem {
  uint32_t size;
  int32_t causal;
  hipkiln_tensor q;   /* [batch, sq, heads, dim], or packed [tokens, heads, dim] */
  hipkiln_tensor k;   /* The same with kv_heads, or paged [pages, page_size, kv_heads, dim] */
  hipkiln_tensor v;   /* As k, with its own dim */
  hipkiln_tensor out; /* As q, with v's dim */
  hipkiln_tensor lse; /* Optional, fp32: [batch, heads, sq], or packed [heads, tokens] */

  int32_t has_scale; /* If not, the scale is dim ** -0.5. */
  float scale;
  float softcap;      /* 0 is none. */
  int32_t has_window; /* If not, both sides are unbounded. */
  int64_t window_left; /* -1 is unbounded. */
  int64_t window_right;
  hipkiln_tensor bias;         /* fp16, bf16 or fp32; broadcasts to [batch, heads, sq, sk] */
  hipkiln_tensor alibi_slopes; /* fp32: [heads] or [batch, heads] */
  hipkiln_tensor sinks;        /* fp16, bf16 or fp32: [heads] */

  hipkiln_tensor cu_seqlens_q; /* int32 or int64: [batch + 1] */
  hipkiln_tensor cu_seqlens_k; /* int32 or int64: [batch + 1] */
  hipkiln_tensor seqlens_k;    /* int32 or int64: [batch] */
  hipkiln_tensor block_table;  /* int32: [batch, pages per sequence] */
  int64_t max_seqlen_q;        /* Upper bounds. 0 means as many as the tensors hold. */
  int64_t max_seqlen_k;

  /* For FP8 inputs: a number, a tensor (fp32; broadcasts to [batch, kv_heads]), or neither. */
  int32_t has_q_descale_value;
  int32_t has_k_descale_value;
  int32_t has_v_descale_value;
  float q_descale_value;
  float k_descale_value;
  float v_descale_value;
  hipkiln_tensor q_descale;
  hipkiln_tensor k_descale;
  hipkiln_tensor v_descale;

  hipkiln_workspace workspace;
  const char* instance; /* Optional: use this instance and no other. */
  int32_t num_splits;   /* 0 lets the dispatcher choose. */

  /* If not 0, a query's bits do not depend on the rest of the call: see docs/attention.md. */
  int64_t batch_invariant;

  /* For an FP8 out, which holds the result divided by this: a number, or one fp32 element. */
  int32_t has_out_scale_value;
  float out_scale_value;
  hipkiln_tensor out_scale;

  hipkiln_tensor rng_state; /* int64: [2], the seed and the offset of dropout's mask */
  float dropout_p;          /* 0 is none. */

  hipkiln_tensor key_spans;   /* int32; broadcasts to [batch, sq, 2], or packed [tokens, 2] */
  hipkiln_tensor mask;        /* bool: [m, n] or [batch, heads, m, n] */
  hipkiln_tensor key_indices; /* int32: [batch, sq, count], or packed [tokens, count] */

  /* A variant of the matrix: see docs/variants.md. Its tensors, and its numbers, each go in the
   * alphabetical order of their names, and `variant_names` lists them so: "ids,table;period". */
  const char* variant;
  const char* variant_names;
  hipkiln_tensor variant_tensors[HIPKILN_MAX_VARIANT_TENSORS];
  double variant_numbers[HIPKILN_MAX_VARIANT_NUMBERS];
} hipkiln_attention_problem;

/* The gradients of attention: see docs/training.md. A field that hipkiln_attention_problem has too
 * takes the value that it had in the forward call. */
typedef struct hipkiln_attention_backward_problem {
  uint32_t size;
  int32_t causal;
  hipkiln_tensor dout; /* As out */
  hipkiln_tensor q;
  hipkiln_tensor k;
  hipkiln_tensor v;
  hipkiln_tensor out;
  hipkiln_tensor lse;
  hipkiln_tensor dlse; /* Optional: as lse */

  /* The results. Each has the shape and the dtype of its input. */
  hipkiln_tensor dq;
  hipkiln_tensor dk;
  hipkiln_tensor dv;
  hipkiln_tensor dbias;  /* Optional */
  hipkiln_tensor dsinks; /* Optional */

  int32_t has_scale;
  float scale;
  float softcap;
  int32_t has_window;
  int64_t window_left;
  int64_t window_right;
  hipkiln_tensor bias;
  hipkiln_tensor alibi_slopes;
  hipkiln_tensor sinks;

  hipkiln_tensor cu_seqlens_q;
  hipkiln_tensor cu_seqlens_k;
  hipkiln_tensor seqlens_k;
  int64_t max_seqlen_q;
  int64_t max_seqlen_k;

  hipkiln_tensor rng_state;
  float dropout_p;

  hipkiln_tensor key_spans;
  hipkiln_tensor mask;
  const char* variant;
  const char* variant_names;
  hipkiln_tensor variant_tensors[HIPKILN_MAX_VARIANT_TENSORS];
  double variant_numbers[HIPKILN_MAX_VARIANT_NUMBERS];

  int32_t deterministic; /* If not 0, the same call gives the same bits. */
  int32_t num_splits; /* How many workgroups share a tile of keys. 0 lets the dispatcher choose. */
  hipkiln_workspace workspace;
  const char* instance; /* Optional: use this instance and no other. */
} hipkiln_attention_backward_problem;

/* out = a b^T, scaled, plus bias: see docs/gemm.md. The scales' shapes give their mode. */
typedef struct hipkiln_gemm_fp8_problem {
  uint32_t size;
  int32_t split_k;     /* 0 lets the dispatcher choose. */
  hipkiln_tensor a;    /* FP8: [M, K] */
  hipkiln_tensor b;    /* FP8: [N, K], or with group_ends, [groups, N, K] */
  hipkiln_tensor out;  /* bf16, fp16 or fp32: [M, N] */
  hipkiln_tensor bias; /* Optional; bf16, fp16 or fp32: [N] or [groups, N] */

  /* Each is a number, or a tensor of fp32, bf16, fp16 or e8m0. */
  int32_t has_a_scale_value;
  int32_t has_b_scale_value;
  float a_scale_value;
  float b_scale_value;
  hipkiln_tensor a_scale;
  hipkiln_tensor b_scale;

  hipkiln_workspace workspace;
  const char* instance; /* Optional: use this instance and no other. */
  /* A promise that the workspace will start with the plan's `zeroed_bytes` of zeros, which lets
   * last_arriver instances split K. Those are at most HIPKILN_GEMM_COUNTER_BYTES, and every GEMM
   * leaves that many as it found them. */
  int32_t counters_zeroed;

  hipkiln_tensor group_ends; /* Optional, int32: [groups], where each group's rows of out end */
  hipkiln_tensor a_rows;     /* Optional, int32: for each row of out, the row of a that it takes */
} hipkiln_gemm_fp8_problem;

/* The same with MX weights: see docs/mx.md. A field that is not described is as above. */
typedef struct hipkiln_gemm_mx_problem {
  uint32_t size;
  int32_t split_k;
  hipkiln_tensor a;       /* bf16, fp16 or OCP FP8: [M, K]; or FP4: [M, K/2] */
  hipkiln_tensor b;       /* OCP FP8: [N, K]; or FP4: [N, K/2]; or one of those for each group */
  hipkiln_tensor a_scale; /* e8m0: [M, K/32]. Absent if a has 16 bits. */
  hipkiln_tensor b_scale; /* e8m0: [N, K/32], or [groups, N, K/32] */
  hipkiln_tensor out;
  hipkiln_tensor bias;
  hipkiln_tensor group_ends;
  hipkiln_tensor a_rows;

  hipkiln_workspace workspace;
  const char* instance;
  int32_t counters_zeroed;
} hipkiln_gemm_mx_problem;

/* Joins attention's results over disjoint keys: see docs/attention.md. */
typedef struct hipkiln_merge_attention_problem {
  uint32_t size;
  int32_t parts;
  hipkiln_tensor outs; /* The first part; fp16 or bf16: [batch, sq, heads, dim], or packed */
  hipkiln_tensor lses; /* The first part; fp32: [batch, heads, sq], or packed [heads, tokens] */
  int64_t outs_part_stride; /* From each part to the next, in elements. */
  int64_t lses_part_stride;
  hipkiln_tensor out; /* As `outs` */
  hipkiln_tensor lse; /* As `lses` */

  hipkiln_workspace workspace; /* None is needed. */
  const char* instance;        /* Optional: use this instance and no other. */
} hipkiln_merge_attention_problem;

/* Called for each instance of the op on the device's arch: whether the plan uses it, and why. */
typedef void (*hipkiln_verdict)(void* context, const char* instance, int32_t chosen,
                                const char* reason);

/* The HIPKILN_ABI_VERSION that the library was built with. */
int32_t hipkiln_abi_version(void);

/* Checks a problem and fills in its plan. After a refusal, the plan's message says why. */
hipkiln_status hipkiln_plan_attention(const hipkiln_device* device,
                                      const hipkiln_attention_problem* problem, hipkiln_plan* plan);

/* Plans as above, and reports on every instance if the problem is well formed. */
hipkiln_status hipkiln_explain_attention(const hipkiln_device* device,
                                         const hipkiln_attention_problem* problem,
                                         hipkiln_plan* plan, hipkiln_verdict verdict,
                                         void* context);

/* Every other op has the same two functions. */

hipkiln_status hipkiln_plan_attention_backward(const hipkiln_device* device,
                                               const hipkiln_attention_backward_problem* problem,
                                               hipkiln_plan* plan);

hipkiln_status hipkiln_explain_attention_backward(
    const hipkiln_device* device, const hipkiln_attention_backward_problem* problem,
    hipkiln_plan* plan, hipkiln_verdict verdict, void* context);

hipkiln_status hipkiln_plan_gemm_fp8(const hipkiln_device* device,
                                     const hipkiln_gemm_fp8_problem* problem, hipkiln_plan* plan);

hipkiln_status hipkiln_explain_gemm_fp8(const hipkiln_device* device,
                                        const hipkiln_gemm_fp8_problem* problem, hipkiln_plan* plan,
                                        hipkiln_verdict verdict, void* context);

hipkiln_status hipkiln_plan_gemm_mx(const hipkiln_device* device,
                                    const hipkiln_gemm_mx_problem* problem, hipkiln_plan* plan);

hipkiln_status hipkiln_explain_gemm_mx(const hipkiln_device* device,
                                       const hipkiln_gemm_mx_problem* problem, hipkiln_plan* plan,
                                       hipkiln_verdict verdict, void* context);

hipkiln_status hipkiln_plan_merge_attention(const hipkiln_device* device,
                                            const hipkiln_merge_attention_problem* problem,
                                            hipkiln_plan* plan);

hipkiln_status hipkiln_explain_merge_attention(const hipkiln_device* device,
                                               const hipkiln_merge_attention_problem* problem,
                                               hipkiln_plan* plan, hipkiln_verdict verdict,
                                               void* context);

#ifdef __cplusplus
}
#endif

#endif /* HIPKILN_H */
