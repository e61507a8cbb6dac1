/* `fuzz_planner SEED ROUNDS` plans well-formed problems, spoilt in a few places or in none.
 *
 * The sanitizers judge the planner's memory and arithmetic, and `check` judges its answers. Every
 * struct is on the heap at exactly its stated size, and no tensor's address can be read.
 */
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arches.h"
#include "hipkiln.h"
#include "hipkiln/attention/args.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(type, ...) ((type[]){__VA_ARGS__})[below(COUNT(((type[]){__VA_ARGS__})))]
#define TENSOR(dtype, ...) \
  tensor(dtype, COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define EXPECT(condition) \
  if (!(condition)) fprintf(stderr, "round %ld: not so: %s\n", round_number, #condition), exit(1)

enum { ATTENTION, GEMM_FP8, BACKWARD, GEMM_MX, MERGE, OPS };

static uint64_t state, next_address;
static long round_number, answers[OPS][HIPKILN_NEEDS_WORKSPACE + 1];
static const char* instances[OPS][ARCH_COUNT]; /* One that the planner has named. */

static uint64_t random_bits(void) { /* SplitMix64 */
  uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

static int64_t below(uint64_t bound) { return random_bits() % bound; }
static bool one_in(int n) { return below(n) == 0; }

/* At or beside a power of two, of either sign. */
static int64_t edge(int bits) {
  const uint64_t value = (1ull << below(bits)) + below(3) - 1;
  return one_in(4) ? -value : value;
}

static int64_t some_length(int usual) {
  if (!one_in(6)) return 1 + below(usual);
  return one_in(4) ? INT32_MAX : (1ll << below(31)) + below(3) - 1;
}

static float some_float(void) {
  return PICK(float, 0, -0.0f, 1, -1, 30, 1e-45f, 1e-20f, 3e38f, INFINITY, -INFINITY, NAN);
}

/* Contiguous, and far from every other. */
static hipkiln_tensor tensor(int32_t dtype, int rank, const int64_t* shape) {
  hipkiln_tensor t = {(void*)(next_address += 1ull << 56), dtype, rank};
  uint64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; stride *= shape[axis--]) {
    t.shape[axis] = shape[axis];
    t.stride[axis] = stride;
  }
  return t;
}

/* With a stride of 0, an input of any size is a sane view. */
static void repeat_if_vast(hipkiln_tensor* t) {
  for (int axis = 0; axis < t->rank - 1; ++axis) {
    if (fabs((double)t->stride[axis] * t->shape[axis]) > 0x1p45) t->stride[axis] = 0;
  }
}

static void spoil_tensor(hipkiln_tensor* t, const hipkiln_tensor* other) {
  const int axis = below(HIPKILN_MAX_RANK);
  switch (below(9)) {
    case 0: t->data = (void*)PICK(uintptr_t, 0, (uintptr_t)other->data, edge(64) * 16ull); break;
    case 1: t->data = (void*)((uintptr_t)t->data + below(17)); break;
    case 2: t->dtype = one_in(4) ? edge(32) : below(11); break;
    case 3: t->rank = one_in(4) ? edge(32) : below(6); break;
    case 4: t->shape[axis] = one_in(2) ? edge(64) : below(3); break;
    case 5: t->stride[axis] = edge(64); break;
    case 6: t->stride[axis] *= PICK(uint64_t, 0, -1, 2); break;
    case 7: *t = *other; break;
    case 8: *t = (hipkiln_tensor){0}; break;
  }
}

static void spoil(hipkiln_tensor** tensors, int count, hipkiln_workspace* workspace) {
  while (one_in(3)) spoil_tensor(tensors[below(count)], tensors[below(count)]);
  if (!one_in(4)) *workspace = (hipkiln_workspace){(void*)(1ull << 63), 1ull << 47};
  if (one_in(10)) *workspace = (hipkiln_workspace){(void*)(edge(64) * 16ull), edge(48)};
}

static int32_t some_fp8(int arch) {
  return ARCHES[arch].fp8 && !one_in(30) ? ARCHES[arch].fp8 : HIPKILN_FP8_E4M3FN;
}

/* Mostly none. Otherwise a name that was heard on this arch or on another, or a wrong one. */
static const char* some_instance(int op, int arch) {
  if (!one_in(8)) return NULL;
  return one_in(8) ? PICK(const char*, "", "%s%n") : instances[op][one_in(8) ? 0 : arch];
}

static hipkiln_attention_problem attention(int arch) {
  const int64_t batch = some_length(8), kv_heads = some_length(8), sk = some_length(9000);
  const int64_t heads = kv_heads * (one_in(2) ? 1 : some_length(16));
  const int64_t sq = some_length(one_in(2) ? 4 : 5000);
  const int64_t dim = PICK(int, 8, 64, 72, 128, 128, 192, 256, 576);
  const int64_t dim_v = dim == 576 ? 512 : dim == 192 ? 128 : dim;
  const int32_t wide = PICK(int, HIPKILN_FP16, HIPKILN_BF16);
  const int32_t cache = one_in(5) ? some_fp8(arch) : wide, dtype = one_in(2) ? cache : wide;
  const bool packed = one_in(3);

  hipkiln_attention_problem p = {.size = sizeof p, .causal = one_in(2)};
  p.q = packed ? TENSOR(dtype, sq, heads, dim) : TENSOR(dtype, batch, sq, heads, dim);
  p.out = packed ? TENSOR(wide, sq, heads, dim_v) : TENSOR(wide, batch, sq, heads, dim_v);
  if (packed) p.cu_seqlens_q = TENSOR(HIPKILN_INT32, batch + 1);
  if (one_in(3)) {
    p.k = TENSOR(cache, some_length(99), some_length(256), kv_heads, dim);
    p.block_table = TENSOR(HIPKILN_INT32, batch, some_length(64));
  } else if (one_in(3)) {
    p.k = TENSOR(cache, sk, kv_heads, dim);
    p.cu_seqlens_k = TENSOR(HIPKILN_INT32, batch + 1);
  } else {
    p.k = TENSOR(cache, batch, sk, kv_heads, dim);
  }
  hipkiln_tensor like_k = p.k;
  like_k.shape[like_k.rank - 1] = dim_v;
  p.v = tensor(cache, like_k.rank, like_k.shape);

  if (one_in(3)) p.seqlens_k = TENSOR(HIPKILN_INT32, batch);
  if (one_in(4)) {
    p.lse = packed ? TENSOR(HIPKILN_FP32, heads, sq) : TENSOR(HIPKILN_FP32, batch, heads, sq);
  }
  if (one_in(8)) p.bias = TENSOR(wide, 1, heads, sq, one_in(2) ? 1 : sk);
  if (one_in(8)) p.alibi_slopes = TENSOR(HIPKILN_FP32, heads);
  if (one_in(8)) p.sinks = TENSOR(HIPKILN_FP32, heads);
  if (one_in(cache == wide ? 50 : 2)) p.k_descale = TENSOR(HIPKILN_FP32, batch, kv_heads);
  if (one_in(dtype == wide ? 50 : 2)) p.has_q_descale_value = 1, p.q_descale_value = some_float();
  if (one_in(cache == wide ? 50 : 4)) p.has_v_descale_value = 1, p.v_descale_value = some_float();
  if (one_in(8)) p.has_scale = 1, p.scale = some_float();
  if (one_in(8)) p.softcap = some_float();
  if (one_in(4)) p.has_window = 1, p.window_left = edge(64), p.window_right = edge(64);
  if (one_in(5)) p.max_seqlen_q = one_in(2) ? edge(64) : some_length(8);
  if (one_in(5)) p.max_seqlen_k = edge(one_in(2) ? 64 : 29);
  if (one_in(8)) p.num_splits = edge(one_in(4) ? 32 : 9);
  if (one_in(6)) p.batch_invariant = 1;
  if (one_in(8)) {
    p.rng_state = TENSOR(HIPKILN_INT64, 2);
    p.dropout_p = one_in(4) ? some_float() : .1;
  }
  if (one_in(8)) {
    if (!one_in(8)) p.out.dtype = some_fp8(arch);
    if (one_in(2)) p.out_scale = TENSOR(HIPKILN_FP32, 1);
    if (one_in(2)) p.has_out_scale_value = 1, p.out_scale_value = some_float();
  }
  if (one_in(5)) {
    p.key_spans = packed ? TENSOR(HIPKILN_INT32, sq, 2) : TENSOR(HIPKILN_INT32, batch, 1, 2);
  }
  if (one_in(5)) {
    p.mask = TENSOR(HIPKILN_BOOL, batch, one_in(2) ? 1 : heads, some_length(99), some_length(9000));
  }
  if (one_in(6)) {
    const int64_t count = some_length(2048);
    p.key_indices =
        packed ? TENSOR(HIPKILN_INT32, sq, count) : TENSOR(HIPKILN_INT32, batch, sq, count);
  }
  if (one_in(12)) {
    p.variant = "relative", p.variant_names = one_in(8) ? "%s%n" : "table;";
    p.variant_tensors[0] = TENSOR(HIPKILN_FP32, heads, 65);
  } else if (one_in(12)) {
    p.variant = one_in(8) ? "%s%n" : "stripes", p.variant_names = ";period";
    p.variant_numbers[0] = some_float();
  }
  p.instance = some_instance(ATTENTION, arch);

  hipkiln_tensor* all[] = {&p.q, &p.k, &p.v, &p.out, &p.lse, &p.bias, &p.alibi_slopes, &p.sinks,
                           &p.cu_seqlens_q, &p.cu_seqlens_k, &p.seqlens_k, &p.block_table,
                           &p.q_descale, &p.k_descale, &p.v_descale, &p.out_scale, &p.rng_state,
                           &p.key_spans, &p.mask, &p.key_indices, &p.variant_tensors[0]};
  for (size_t i = 0; i < COUNT(all); ++i) repeat_if_vast(all[i]);
  spoil(all, one_in(2) ? 4 : COUNT(all), &p.workspace);
  return p;
}

/* A view like this one, elsewhere. */
static hipkiln_tensor twin(hipkiln_tensor t) {
  if (t.data) t.data = (void*)(next_address += 1ull << 56);
  return t;
}

static hipkiln_attention_backward_problem backward(int arch) {
  hipkiln_attention_problem f;
  do next_address = 0, f = attention(arch);
  while (f.block_table.dtype || (!f.lse.dtype && !one_in(30)));
#define SAME(field) .field = f.field
  hipkiln_attention_backward_problem p = {
      sizeof p, SAME(causal), SAME(q), SAME(k), SAME(v), SAME(out), SAME(lse), SAME(has_scale),
      SAME(scale), SAME(softcap), SAME(has_window), SAME(window_left), SAME(window_right),
      SAME(bias), SAME(alibi_slopes), SAME(sinks), SAME(cu_seqlens_q), SAME(cu_seqlens_k),
      SAME(seqlens_k), SAME(max_seqlen_q), SAME(max_seqlen_k), SAME(rng_state), SAME(dropout_p),
      SAME(num_splits), SAME(key_spans), SAME(mask), SAME(variant), SAME(variant_names),
      SAME(variant_tensors[0]), SAME(variant_numbers[0]), .deterministic = one_in(2)};
  p.dout = twin(p.out), p.dq = twin(p.q), p.dk = twin(p.k), p.dv = twin(p.v);
  if (one_in(2)) p.dlse = twin(p.lse), p.dbias = twin(p.bias), p.dsinks = twin(p.sinks);
  p.instance = some_instance(BACKWARD, arch);
  hipkiln_tensor* all[] = {&p.dout, &p.dq, &p.dk, &p.dv, &p.dlse, &p.dbias, &p.dsinks};
  spoil(all, COUNT(all), &p.workspace);
  return p;
}

/* As it is for each of that many groups, or without groups if that is -1. */
static hipkiln_tensor in_groups(int64_t groups, hipkiln_tensor t) {
  return groups < 0 ? t : tensor(t.dtype, t.rank + 1, (int64_t[]){groups, t.shape[0], t.shape[1]});
}

/* Returns the number of groups, or -1. */
static int64_t route(hipkiln_tensor* group_ends, hipkiln_tensor* a_rows, hipkiln_tensor* out) {
  const int64_t groups = one_in(2) ? -1 : some_length(300);
  if (groups >= 0) *group_ends = TENSOR(HIPKILN_INT32, groups);
  if (!one_in(4)) return groups;
  *a_rows = TENSOR(HIPKILN_INT32, some_length(999));
  *out = TENSOR(out->dtype, a_rows->shape[0], out->shape[1]);
  return groups;
}

static hipkiln_gemm_fp8_problem gemm_fp8(int arch) {
  const int64_t m = some_length(one_in(2) ? 32 : 9000), n = some_length(9000);
  const int64_t k = one_in(8) ? some_length(999) : 16 * some_length(512);
  hipkiln_gemm_fp8_problem p = {.size = sizeof p, .counters_zeroed = one_in(2)};
  p.a = TENSOR(some_fp8(arch), m, k);
  p.b = TENSOR(some_fp8(arch), n, k);
  p.out = TENSOR(PICK(int, HIPKILN_FP16, HIPKILN_BF16, HIPKILN_FP32), m, n);
  if (one_in(3)) {
    p.a_scale = TENSOR(HIPKILN_FP32, m, (k + 127) / 128);
    p.b_scale = TENSOR(HIPKILN_FP32, (n + 127) / 128, (k + 127) / 128);
  } else {
    if ((p.has_a_scale_value = one_in(2))) p.a_scale_value = one_in(4) ? some_float() : 1;
    if ((p.has_b_scale_value = one_in(2))) p.b_scale_value = one_in(4) ? some_float() : 1;
    if (!p.has_a_scale_value) p.a_scale = TENSOR(HIPKILN_FP32, m, 1);
    if (!p.has_b_scale_value) p.b_scale = TENSOR(HIPKILN_FP32, n);
  }
  if (one_in(4)) p.bias = TENSOR(HIPKILN_BF16, n);
  const int64_t groups = route(&p.group_ends, &p.a_rows, &p.out);
  p.b = in_groups(groups, p.b);
  if (!p.has_b_scale_value) p.b_scale = in_groups(groups, p.b_scale);
  if (one_in(5)) p.split_k = edge(one_in(4) ? 32 : 9);
  p.instance = some_instance(GEMM_FP8, arch);

  hipkiln_tensor* all[] = {&p.a, &p.b, &p.out, &p.bias, &p.a_scale, &p.b_scale, &p.group_ends,
                           &p.a_rows};
  for (size_t i = 0; i < COUNT(all); ++i) repeat_if_vast(all[i]);
  spoil(all, COUNT(all), &p.workspace);
  return p;
}

static hipkiln_gemm_mx_problem gemm_mx(int arch) {
  const int64_t m = some_length(one_in(2) ? 32 : 9000), n = some_length(one_in(2) ? 99 : 9000);
  const int64_t k = one_in(8) ? some_length(999) : 32 * some_length(256);
  const int32_t fp4 = HIPKILN_FP4_E2M1FN_X2, b = PICK(int, fp4, HIPKILN_FP8_E4M3FN);
  const bool is_mx = one_in(ARCHES[arch].has_scaled_multiply ? 2 : 20);
  const int32_t wide = PICK(int, HIPKILN_FP16, HIPKILN_BF16);
  const int32_t a = is_mx ? PICK(int, fp4, HIPKILN_FP8_E4M3FN) : wide;
  hipkiln_gemm_mx_problem p = {.size = sizeof p, .counters_zeroed = one_in(2)};
  p.out = TENSOR(PICK(int, HIPKILN_FP16, HIPKILN_BF16, HIPKILN_FP32), m, n);
  const int64_t groups = route(&p.group_ends, &p.a_rows, &p.out);
  p.a = TENSOR(a, m, a == fp4 ? k / 2 : k);
  p.b = in_groups(groups, TENSOR(b, n, b == fp4 ? k / 2 : k));
  if (is_mx) p.a_scale = TENSOR(HIPKILN_FP8_E8M0FNU, m, k / 32);
  p.b_scale = in_groups(groups, TENSOR(HIPKILN_FP8_E8M0FNU, n, k / 32));
  if (one_in(4)) p.bias = in_groups(groups, TENSOR(HIPKILN_BF16, n));
  if (one_in(5)) p.split_k = edge(one_in(4) ? 32 : 9);
  p.instance = some_instance(GEMM_MX, arch);

  hipkiln_tensor* all[] = {&p.a, &p.b, &p.out, &p.bias, &p.a_scale, &p.b_scale, &p.group_ends,
                           &p.a_rows};
  for (size_t i = 0; i < COUNT(all); ++i) repeat_if_vast(all[i]);
  spoil(all, COUNT(all), &p.workspace);
  return p;
}

static hipkiln_merge_attention_problem merge(int arch) {
  const int64_t batch = some_length(8), tokens = some_length(999), heads = some_length(16);
  const int64_t dim = one_in(8) ? some_length(99) : 8 * some_length(64);
  const int32_t dtype = PICK(int, HIPKILN_FP16, HIPKILN_BF16);
  const bool packed = one_in(2);
  hipkiln_merge_attention_problem p = {.size = sizeof p, .parts = some_length(9)};
  hipkiln_tensor* all[] = {&p.outs, &p.lses, &p.out, &p.lse};
  for (int i = 0; i < 4; i += 2) {
    *all[i] = packed ? TENSOR(dtype, tokens, heads, dim) : TENSOR(dtype, batch, tokens, heads, dim);
    *all[i + 1] =
        packed ? TENSOR(HIPKILN_FP32, heads, tokens) : TENSOR(HIPKILN_FP32, batch, heads, tokens);
  }
  p.outs_part_stride = edge(one_in(4) ? 64 : 40);
  p.lses_part_stride = edge(one_in(4) ? 64 : 40);
  p.instance = some_instance(MERGE, arch);
  spoil(all, COUNT(all), &p.workspace);
  return p;
}

/* Copies a struct. Now and then the copy is null, or as long as an earlier or a later header would
 * have it. It is never cut within a pointer. */
static void* on_heap(void* from, uint32_t bytes) {
  if (one_in(500)) return NULL;
  const uint32_t size = one_in(30) ? 8 + 8 * below(bytes / 8 + 4) : bytes;
  uint8_t* copy = memcpy(calloc(1, size), from, size < bytes ? size : bytes);
  if (size < bytes) memset((char*)from + size, 0, bytes - size); /* As the planner will see it. */
  if (size > bytes) copy[size - 1] = one_in(2);
  return memcpy(copy, &size, sizeof size);
}

static void hear(void* remembered, const char* instance, int32_t chosen, const char* reason) {
  EXPECT(strlen(instance) > 0 && strlen(reason) < HIPKILN_MAX_MESSAGE_BYTES);
  if (one_in(20)) *(const char**)remembered = instance;
}

static void check_launch(const hipkiln_launch* launch, const char* arch) {
  EXPECT(strstr(launch->kernel, launch->instance) && strstr(launch->instance, arch));
  EXPECT(launch->block[0] > 0 && launch->block[0] <= 1024 && launch->grid[0] > 0);
  EXPECT((uint64_t)launch->grid[0] * launch->block[0] <= UINT32_MAX);
  EXPECT(launch->kernarg_bytes > 0 && launch->kernarg_bytes <= HIPKILN_MAX_KERNARG_BYTES);
  EXPECT(launch->tensor_map_count <= HIPKILN_MAX_TENSOR_MAPS);
  for (uint32_t i = 0; i < launch->tensor_map_count; ++i) {
    const hipkiln_tensor_map* map = &launch->tensor_maps[i];
    EXPECT(map->kernarg_offset + 128 <= launch->kernarg_bytes && (uintptr_t)map->data % 16 == 0);
    for (int axis = 0; axis < 4; ++axis) EXPECT(map->shape[axis] > 0);
    EXPECT(map->box[0] * map->element_bytes == 128 && map->box[1] % 8 == 0 && map->box[1] <= 256);
    for (int axis = 0; axis < 3; ++axis) {
      EXPECT(map->stride_bytes[axis] % 16 == 0 && map->stride_bytes[axis] < 1ull << 40);
    }
  }
}

static void check_attention_arguments(const hipkiln_launch* launch) {
  if (strstr(launch->kernel, "_gather") || strstr(launch->kernel, "_prelude")) return;
  hipkiln_attention_args args;
  const bool is_mapped = launch->kernarg_bytes == sizeof(hipkiln_attention_mapped_args);
  const size_t maps = is_mapped ? offsetof(hipkiln_attention_mapped_args, args) : 0;
  memcpy(&args, launch->kernarg + maps, sizeof args);
  EXPECT(isfinite(args.scale) && isfinite(args.value_scale) && isfinite(args.softcap));
  EXPECT(args.batch > 0 && args.heads > 0 && args.splits > 0);
  if (!args.teams) return;
  EXPECT(args.team_size > 0 && args.shortest_share > 0 && args.merges_per_cut > 0);
  EXPECT(args.split_rows > 0 && args.strip_queries > 0 && args.splits < 1 << 17 && args.notes);
}

static void check(hipkiln_status status, const hipkiln_plan* plan, const char* arch,
                  hipkiln_workspace workspace) {
  EXPECT(status <= HIPKILN_NEEDS_WORKSPACE && memchr(plan->message, 0, sizeof plan->message));
  EXPECT((status == HIPKILN_OK) == (plan->message[0] == 0));
  EXPECT(!strstr(plan->message, ", .")); /* A refusal without its reason. */
  EXPECT(plan->launch_count >= 0);
  EXPECT(plan->launch_count <= (status == HIPKILN_OK ? HIPKILN_MAX_LAUNCHES : 0));
  EXPECT(status != HIPKILN_OK || plan->workspace_bytes <= workspace.bytes);
  EXPECT(status != HIPKILN_NEEDS_WORKSPACE || plan->workspace_bytes > 0);
  for (int i = 0; i < plan->launch_count; ++i) check_launch(&plan->launches[i], arch);
}

/* Only a split that ends in its own launch has counters. */
static void check_zeroed_bytes(const hipkiln_plan* plan, bool may_be_zeroed) {
  const bool counts = plan->workspace_bytes && strstr(plan->launches[0].kernel, "last_arriver");
  EXPECT(plan->zeroed_bytes == (counts ? HIPKILN_GEMM_COUNTER_BYTES : 0));
  EXPECT(may_be_zeroed || !counts);
}

static void fuzz_once(void) {
  const int op = below(OPS), arch = below(ARCH_COUNT);
  hipkiln_device facts = {
      sizeof facts, one_in(10) ? edge(32) : PICK(int, 40, 132, 256, 304),
      one_in(50) ? PICK(const char*, NULL, "", ":", "gfx9", "%n") : ARCHES[arch].name,
      PICK(const char*, NULL, "", "tuned")};
  hipkiln_device* device = on_heap(&facts, sizeof facts);
  const hipkiln_verdict verdict = one_in(16) ? hear : NULL;
  const bool is_released = one_in(4); /* As the first release's header has it. */
  const uint32_t size = is_released ? offsetof(hipkiln_plan, zeroed_bytes) : sizeof(hipkiln_plan);
  hipkiln_plan* plan = memcpy(memset(malloc(size), 0xa5, size), &size, sizeof size);
  next_address = 0;

  hipkiln_status status;
  hipkiln_workspace workspace;
  void* problem;
  const char** heard = &instances[op][arch];
  bool may_be_zeroed = false;
  if (op == ATTENTION) {
    hipkiln_attention_problem p = attention(arch);
    workspace = p.workspace;
    problem = on_heap(&p, sizeof p);
    status = hipkiln_explain_attention(device, problem, plan, verdict, heard);
    if (plan->launch_count > 0) check_attention_arguments(&plan->launches[0]);
  } else if (op == GEMM_FP8) {
    hipkiln_gemm_fp8_problem p = gemm_fp8(arch);
    workspace = p.workspace;
    problem = on_heap(&p, sizeof p);
    status = hipkiln_explain_gemm_fp8(device, problem, plan, verdict, heard);
    EXPECT(status != HIPKILN_OK || (isfinite(p.a_scale_value) && isfinite(p.b_scale_value)));
    may_be_zeroed = p.counters_zeroed;
  } else if (op == BACKWARD) {
    hipkiln_attention_backward_problem p = backward(arch);
    workspace = p.workspace;
    problem = on_heap(&p, sizeof p);
    status = hipkiln_explain_attention_backward(device, problem, plan, verdict, heard);
  } else if (op == GEMM_MX) {
    hipkiln_gemm_mx_problem p = gemm_mx(arch);
    workspace = p.workspace;
    problem = on_heap(&p, sizeof p);
    status = hipkiln_explain_gemm_mx(device, problem, plan, verdict, heard);
    may_be_zeroed = p.counters_zeroed;
  } else {
    hipkiln_merge_attention_problem p = merge(arch);
    workspace = p.workspace;
    problem = on_heap(&p, sizeof p);
    status = hipkiln_explain_merge_attention(device, problem, plan, verdict, heard);
  }
  check(status, plan, ARCHES[arch].name, workspace);
  if (status == HIPKILN_OK && !is_released) check_zeroed_bytes(plan, may_be_zeroed);
  ++answers[op][status];
  free(plan);
  free(problem);
  free(device);
}

int main(int argc, char** argv) {
  state = strtoull(argv[1], NULL, 0);
  for (round_number = 0; round_number < atol(argv[2]); ++round_number) fuzz_once();
  for (int op = 0; op < OPS; ++op) {
    for (int status = 0; status <= HIPKILN_NEEDS_WORKSPACE; ++status) {
      printf("%ld ", answers[op][status]);
    }
  }
}
