#include "idle_driver.h"

#include "loader/cuda/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

idle_state idle;

static int succeed(void) {
  return 0;
}

static int count_launch(const cu_launch_config *config, const char *kernel) {
  const unsigned *grid = config->grid;
  if (idle.watched && strcmp(kernel, idle.watched) == 0)
    idle.watched_blocks = (int64_t)grid[0] * grid[1] * grid[2];
  idle.launches++;
  idle.invalid += !grid[0] || grid[0] > INT32_MAX || !grid[1] || grid[1] > 65535 || !grid[2] || grid[2] > 65535;
  return 0;
}

static int check_tensor_map(void *map, int type, uint32_t rank, const void *base, const uint64_t *sizes,
                            const uint64_t *strides) {
  (void)map;
  (void)type;
  for (uint32_t i = 0; i < rank; i++)
    idle.invalid +=
        !sizes[i] || sizes[i] > (uint64_t)1 << 32 || (i > 0 && (strides[i - 1] % 16 || strides[i - 1] >> 40));
  idle.invalid += (uintptr_t)base % 16 != 0;
  return 0;
}

static int give_version(int *version) {
  *version = 13000;
  return 0;
}

static int give_one(int *count) {
  *count = 1;
  return 0;
}

static int give_handle(void **handle) {
  *handle = &idle;
  return 0;
}

static int give_function(const void **function, void *module, const char *name) {
  (void)module;
  *function = name;
  return 0;
}

/* The library has its own values for the attributes that this leaves at zero. */
static int give_attribute(int *value, int attribute) {
  if (attribute == CU_DEVICE_CAPABILITY_MAJOR || attribute == CU_DEVICE_CAPABILITY_MINOR)
    *value = attribute == CU_DEVICE_CAPABILITY_MAJOR ? idle.capability / 10 : idle.capability % 10;
  else
    *value = attribute == CU_DEVICE_SM_COUNT ? idle.sm_count : 0;
  return 0;
}

typedef void any_function(void);

static void *resolve_idle(void *user, const char *symbol) {
  static const struct {
    const char *symbol;
    any_function *function;
  } special[] = {{"cuDriverGetVersion", (any_function *)give_version},
                 {"cuDeviceGetCount", (any_function *)give_one},
                 {"cuDeviceGetAttribute", (any_function *)give_attribute},
                 {"cuCtxGetCurrent", (any_function *)give_handle},
                 {"cuModuleLoadData", (any_function *)give_handle},
                 {"cuModuleGetFunction", (any_function *)give_function},
                 {"cuLaunchKernelEx", (any_function *)count_launch},
                 {"cuTensorMapEncodeTiled", (any_function *)check_tensor_map}};
  (void)user;
  any_function *function = (any_function *)succeed;
  for (int i = 0; i < COUNT_OF(special); i++)
    if (strcmp(symbol, special[i].symbol) == 0)
      function = special[i].function;
  void *address;
  memcpy(&address, &function, sizeof address);
  return address;
}

int test_idle_gpus(const idle_gpu *gpus, int count, void (*test)(void)) {
  int opened = 0;
  idle.device = allocate(fp4_device_size());
  for (int i = 0; i < count; i++) {
    idle.capability = gpus[i].capability;
    idle.sm_count = gpus[i].sm_count;
    fp4_device_desc desc = {FP4_INIT(desc), .backend = FP4_CUDA, .resolve = resolve_idle};
    fp4_error error;
    if (fp4_open(idle.device, fp4_device_size(), &desc, &error) == FP4_OK) {
      opened++;
      test();
      fp4_close(idle.device);
    } else if (error.status != FP4_ERROR_TARGET_LEFT_OUT) {
      die("%s", error.message);
    }
  }
  free(idle.device);
  if (opened)
    return finish_expectations();
  puts("skipped: no NVIDIA target is built");
  return EXIT_SKIPPED;
}

int test_idle_targets(void (*test)(void)) {
  static const idle_gpu gpus[] = {{80, 132}, {90, 132}, {100, 132}, {120, 132}};
  return test_idle_gpus(gpus, COUNT_OF(gpus), test);
}
