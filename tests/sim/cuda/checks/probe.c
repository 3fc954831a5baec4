/* usage: probe CUBIN KERNEL sound|faulty
 * Launches a kernel of probes.ptx.m4 twice, as a cluster of two blocks; the second launch may overlap the first. */
#include "gpu.h"
#include "probes.h"

#include <string.h>

enum { ROW_BYTES = 128, SWIZZLE_128 = 3 };

int main(int argc, char **argv) {
  if (argc != 4)
    die("usage: probe CUBIN KERNEL sound|faulty");
  static const char zeros[TILE_BYTES];
  start_gpu();
  probe_arguments arguments = {.data = to_device(zeros, TILE_BYTES),
                               .fresh = to_device(NULL, TILE_BYTES),
                               .faulty = strcmp(argv[3], "faulty") == 0};
  check(driver.encode_tiled(&arguments.map, CU_TENSOR_U8, 2, arguments.data,
                            (uint64_t[]){ROW_BYTES, TILE_BYTES / ROW_BYTES}, (uint64_t[]){ROW_BYTES},
                            (uint32_t[]){ROW_BYTES, BOX_BYTES / ROW_BYTES}, (uint32_t[]){1, 1}, 0, SWIZZLE_128, 0, 0),
        "encode a tensor map");
  void *kernel = load_kernel(argv[1], argv[2]);
  fp4_cuda_launch shape = {.grid = {2}, .cluster = {2}, .threads = THREADS, .shared_bytes = TILE_BYTES};
  run_kernel(kernel, &shape, (void *[]){&arguments});
  shape.overlap = true;
  run_kernel(kernel, &shape, (void *[]){&arguments});
  check(driver.stream_wait(NULL), "run the kernel");
  return 0;
}
