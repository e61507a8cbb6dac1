/* The stand-in HIP runtime, with what a C program needs beyond hip-python. */
#include "../runtime/stand_in/amdhip64.c"

#ifndef hipGetDeviceProperties /* From ROCm 6 on, a macro that names the stand-in's own function. */
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  REQUIRE(device >= 0 && device < DEVICES, hipErrorInvalidDevice);
  *properties = (hipDeviceProp_t){.multiProcessorCount = facts[device].compute_units};
  strcpy(properties->name, facts[device].product);
  strcpy(properties->gcnArchName, facts[device].arch);
  return hipSuccess;
}
#endif

hipError_t hipModuleUnload(hipModule_t module) {
  ENTER;
  REQUIRE(IS_IN(module, modules, module_count) && module->image, hipErrorInvalidResourceHandle);
  module->image = NULL;
  return hipSuccess;
}

/* Hands a launch to the test, which emulates it: see `serve` in helpers.py. */
static int run_elsewhere(int device, const char* kernel, const unsigned* geometry,
                         const void* kernarg, size_t kernarg_bytes) {
  printf("launch %s ", kernel);
  for (int i = 0; i < 7; i++) printf("%u ", geometry[i]);
  for (size_t i = 0; i < kernarg_bytes; i++) printf("%02x", ((const unsigned char*)kernarg)[i]);
  for (Allocation* a = allocations; a < allocations + MOST; a++)
    if (a->data) printf(" %p:%zu", a->data, a->bytes);
  printf("\n");
  for (Allocation* a = allocations; a < allocations + MOST; a++)
    if (a->data) fwrite(a->data, 1, a->bytes, stdout);
  fflush(stdout);
  int failed = 0;
  for (Allocation* a = allocations; a < allocations + MOST; a++)
    if (a->data) failed |= fread(a->data, 1, a->bytes, stdin) != a->bytes;
  return failed;
}

__attribute__((constructor)) static void connect_to_test(void) { stand_in_run = run_elsewhere; }
