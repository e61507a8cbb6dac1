/* Causal attention from C, with no Python.
 *
 *   hipkiln build --set quickstart --arch native -o lib
 *   cmake -S examples/c -B example -DCMAKE_PREFIX_PATH="$PWD/lib" && cmake --build example
 *   example/attention lib
 */
#include <hipkiln_launch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 32, HEADS = 2, DIM = 64, ELEMENTS = TOKENS * HEADS * DIM };

static void check(hipkiln_status status, const char* message) {
  if (status == HIPKILN_OK) return;
  fprintf(stderr, "%s: %s\n", hipkiln_status_name(status), message);
  exit(1);
}

static void check_hip(hipError_t result) {
  check(result == hipSuccess ? HIPKILN_OK : HIPKILN_DEVICE_ERROR, hipGetErrorName(result));
}

/* bf16 is the upper half of a float. */
static uint16_t to_bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits >> 16;
}

static float from_bf16(uint16_t half) {
  const uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* [batch, seq, heads, dim] */
static hipkiln_tensor upload(uint16_t* host, hipStream_t stream) {
  hipkiln_tensor tensor = {.dtype = HIPKILN_BF16,
                           .rank = 4,
                           .shape = {1, TOKENS, HEADS, DIM},
                           .stride = {ELEMENTS, HEADS * DIM, DIM, 1}};
  check_hip(hipMalloc(&tensor.data, ELEMENTS * sizeof *host));
  check_hip(hipMemcpyHtoDAsync(tensor.data, host, ELEMENTS * sizeof *host, stream));
  return tensor;
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "usage: attention LIBRARY\n"), 2;
  hipkiln_library* library;
  hipkiln_error error;
  check(hipkiln_open(argv[1], 0, &library, &error), error.message);
  const hipkiln_device* device = hipkiln_device_of(library);

  /* All scores are equal, and token i has the value i. So row i of the result is i / 2. */
  static uint16_t zeros[ELEMENTS], values[ELEMENTS], result[ELEMENTS];
  for (int i = 0; i < ELEMENTS; ++i) values[i] = to_bf16(i / (HEADS * DIM));
  hipStream_t stream;
  check_hip(hipStreamCreate(&stream));
  hipkiln_attention_problem problem = {.size = sizeof problem, .causal = 1};
  problem.q = problem.k = upload(zeros, stream);
  problem.v = upload(values, stream);
  problem.out = upload(zeros, stream);

  hipkiln_plan plan = {.size = sizeof plan};
  hipkiln_status status = hipkiln_plan_attention(device, &problem, &plan);
  if (status == HIPKILN_NEEDS_WORKSPACE) {
    problem.workspace.bytes = plan.workspace_bytes;
    check_hip(hipMalloc(&problem.workspace.data, problem.workspace.bytes));
    status = hipkiln_plan_attention(device, &problem, &plan);
  }
  check(status, plan.message);
  check(hipkiln_run(library, &plan, stream, &error), error.message);

  check_hip(hipMemcpyDtoHAsync(result, problem.out.data, sizeof result, stream));
  check_hip(hipStreamSynchronize(stream));
  int wrong = 0;
  for (int i = 0; i < ELEMENTS; ++i) wrong += from_bf16(result[i]) != i / (HEADS * DIM) / 2.0f;
  printf("%s on %s: %d of %d results are wrong\n", plan.launches[0].kernel, device->product, wrong,
         ELEMENTS);
  hipkiln_close(library);
  return wrong != 0;
}
