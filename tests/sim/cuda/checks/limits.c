/* usage: limits PROBES.cubin OTHER_TARGET.cubin
 * The driver refuses what an H100's refuses. It passes on the real one too, which is how the stand-in is held to it. */
#include "gpu.h"
#include "probes.h"

#include <stdio.h>
#include <stdlib.h>

enum { INVALID_VALUE = 1, NO_BINARY_FOR_GPU = 209, NOT_FOUND = 500, INVALID_CLUSTER_SIZE = 912 };
enum { SHARED_LIMIT = 232448, STATIC_SHARED = 1024, SWIZZLE_64 = 2 };

#define EXPECT_RESULT(call, wanted)                                                                                    \
  do {                                                                                                                 \
    int result = (call);                                                                                               \
    EXPECT_THAT(result == (wanted), "%s gives %d, not %d", #call, result, wanted);                                     \
  } while (0)

static probe_arguments arguments;

static int encode(size_t offset, uint64_t size, uint64_t stride, uint32_t box_width, uint32_t box_rows, int swizzle) {
  return driver.encode_tiled(&arguments.map, CU_TENSOR_U8, 2, (char *)arguments.data + offset, (uint64_t[]){size, 8},
                             &stride, (uint32_t[]){box_width, box_rows}, (uint32_t[]){1, 1}, 0, swizzle, 0, 0);
}

static void check_tensor_maps(void) {
  EXPECT_RESULT(encode(16, 100, 112, 64, 256, SWIZZLE_64), 0);
  EXPECT_RESULT(encode(0, 100, 16, 256, 8, 0), 0);
  EXPECT_RESULT(encode(8, 100, 112, 64, 8, 0), INVALID_VALUE);
  EXPECT_RESULT(encode(0, 0, 112, 64, 8, 0), INVALID_VALUE);
  EXPECT_RESULT(encode(0, (UINT64_C(1) << 32) + 1, 112, 64, 8, 0), INVALID_VALUE);
  EXPECT_RESULT(encode(0, 100, 104, 64, 8, 0), INVALID_VALUE);
  EXPECT_RESULT(encode(0, 100, UINT64_C(1) << 40, 64, 8, 0), INVALID_VALUE);
  EXPECT_RESULT(encode(0, 100, 112, 24, 8, 0), INVALID_VALUE);
  EXPECT_RESULT(encode(0, 100, 112, 64, 257, 0), INVALID_VALUE);
  EXPECT_RESULT(encode(0, 100, 112, 128, 8, SWIZZLE_64), INVALID_VALUE);
}

static int launch(void *kernel, unsigned columns, unsigned rows, unsigned cluster, unsigned threads, unsigned shared) {
  cu_launch_attribute attribute = {CU_LAUNCH_CLUSTER_DIMENSION, {cluster, 1, 1}};
  cu_launch_config config = {{columns, rows, 1}, {threads, 1, 1}, shared, NULL, &attribute, 1};
  return driver.launch(&config, kernel, (void *[]){&arguments}, NULL);
}

static void check_launches(void *kernel) {
  const int most = SHARED_LIMIT - STATIC_SHARED;
  EXPECT_RESULT(launch(kernel, 8, 1, 8, THREADS, TILE_BYTES), 0);
  EXPECT_RESULT(launch(kernel, 16, 1, 16, THREADS, TILE_BYTES), INVALID_CLUSTER_SIZE);
  EXPECT_RESULT(launch(kernel, 3, 1, 2, THREADS, TILE_BYTES), INVALID_CLUSTER_SIZE);
  EXPECT_RESULT(launch(kernel, 0, 1, 1, THREADS, TILE_BYTES), INVALID_VALUE);
  EXPECT_RESULT(launch(kernel, 1, 65536, 1, THREADS, TILE_BYTES), INVALID_VALUE);
  EXPECT_RESULT(launch(kernel, 1, 1, 1, 2 * THREADS, TILE_BYTES), INVALID_VALUE);
  EXPECT_RESULT(launch(kernel, 1, 1, 1, THREADS, 48 * 1024 - STATIC_SHARED), 0);
  EXPECT_RESULT(launch(kernel, 1, 1, 1, THREADS, 48 * 1024), INVALID_VALUE);
  EXPECT_RESULT(driver.function_set(kernel, CU_FUNCTION_MAX_DYNAMIC_SHARED, most + 1), INVALID_VALUE);
  EXPECT_RESULT(driver.function_set(kernel, CU_FUNCTION_MAX_DYNAMIC_SHARED, most), 0);
  EXPECT_RESULT(launch(kernel, 1, 1, 1, THREADS, most), 0);
  EXPECT_RESULT(driver.stream_wait(NULL), 0);
}

int main(int argc, char **argv) {
  if (argc != 3)
    die("usage: limits PROBES.cubin OTHER_TARGET.cubin");
  char *own = read_whole_file(argv[1]);
  char *foreign = read_whole_file(argv[2]);
  if (!*own || !*foreign) {
    puts("skipped: sm_90 or sm_100 is left out of the build");
    exit(EXIT_SKIPPED);
  }
  start_gpu();
  arguments.data = to_device(NULL, TILE_BYTES);
  void *module = NULL;
  void *kernel = NULL;
  EXPECT_RESULT(driver.module_load(&module, foreign), NO_BINARY_FOR_GPU);
  EXPECT_RESULT(driver.module_load(&module, own), 0);
  EXPECT_RESULT(driver.module_function(&kernel, module, "absent"), NOT_FOUND);
  EXPECT_RESULT(driver.module_function(&kernel, module, "shared_bounds"), 0);
  EXPECT_RESULT(driver.upload(arguments.data, own, TILE_BYTES + 1, NULL), INVALID_VALUE);
  check_tensor_maps();
  check_launches(kernel);
  EXPECT_RESULT(driver.module_unload(module), 0);
  free(own);
  free(foreign);
  return finish_expectations();
}
