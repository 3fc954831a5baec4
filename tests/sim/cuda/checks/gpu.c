#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>

fp4_cuda_driver driver;

void check(int result, const char *doing) {
  MUST(fp4_cuda_check(&driver, result, doing, &error));
}

char *read_whole_file(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END) != 0)
    die("cannot open %s", path);
  size_t size = (size_t)ftell(file);
  char *bytes = allocate(size + 1);
  rewind(file);
  if (fread(bytes, 1, size, file) != size)
    die("cannot read %s", path);
  fclose(file);
  return bytes;
}

void start_gpu(void) {
  void *context = NULL;
  MUST(fp4_cuda_load_driver(&driver, &(fp4_device_desc){0}, &error));
  check(driver.primary_retain(&context, 0), "make a context");
  check(driver.context_push(context), "enter the context");
}

void *load_kernel(const char *cubin_path, const char *name) {
  static void *module; /* loaded until the program ends */
  void *kernel = NULL;
  char *cubin = read_whole_file(cubin_path);
  check(driver.module_load(&module, cubin), "load the cubin");
  check(driver.module_function(&kernel, module, name), "find the kernel");
  free(cubin);
  return kernel;
}

void *to_device(const void *host, size_t bytes) {
  void *memory = NULL;
  check(driver.alloc(&memory, bytes), "allocate");
  if (host)
    check(driver.upload(memory, host, bytes, NULL), "upload");
  return memory;
}

void run_kernel(void *kernel, const fp4_cuda_launch *shape, void **arguments) {
  cu_launch_attribute attributes[2];
  cu_launch_config config = {.grid = {shape->grid[0], shape->grid[1] ? shape->grid[1] : 1, 1},
                             .block = {shape->threads, 1, 1},
                             .shared_bytes = shape->shared_bytes,
                             .attributes = attributes};
  if (shape->cluster[0] > 1)
    attributes[config.attribute_count++] =
        (cu_launch_attribute){CU_LAUNCH_CLUSTER_DIMENSION, {shape->cluster[0], 1, 1}};
  if (shape->overlap)
    attributes[config.attribute_count++] = (cu_launch_attribute){CU_LAUNCH_PROGRAMMATIC_SERIALIZATION, {1}};
  check(driver.function_set(kernel, CU_FUNCTION_MAX_DYNAMIC_SHARED, (int)shape->shared_bytes), "opt in");
  check(driver.launch(&config, kernel, arguments, NULL), "launch");
}
