/* usage: quantizer_speed [DEVICE]
 * Times fp4_quantize on a matrix far larger than any cache, counting the bytes read and written. */
#include "tools/fp4run/pools.h"

#include <math.h>

enum { ROWS = 16384, COLUMNS = 8192, CALLS = 5, ROUNDS = 5 };

typedef struct job {
  device *on;
  fp4_convert_desc convert;
} job;

static fp4_status enqueue(void *user, fp4_error *error) {
  const job *work = user;
  fp4_status status = FP4_OK;
  for (int i = 0; i < CALLS && !status; i++)
    status = fp4_quantize(work->on->handle, &work->convert, work->on->stream, error);
  return status;
}

static double bytes_per_second(pools *from, fp4_type type) {
  const size_t value_bytes = fp4_data_size(FP4_BF16, ROWS, COLUMNS);
  const size_t code_bytes = fp4_data_size(type, ROWS, COLUMNS);
  const size_t scale_bytes = fp4_scale_size(type, FP4_LINEAR, ROWS, COLUMNS);
  job work = {from->on,
              {FP4_INIT(work.convert), .rows = ROWS, .columns = COLUMNS, .from.type = FP4_BF16, .to.type = type}};
  work.convert.to.global = type == FP4_NVFP4 ? 1 : 0;
  do {
    pools_rewind(from);
    work.convert.from.data = pools_take(from, POOL_BF16, value_bytes);
    work.convert.to.data = pools_take(from, POOL_SCRATCH, code_bytes);
    work.convert.to.scales = pools_take(from, POOL_SCRATCH, scale_bytes);
  } while (pools_grow(from));
  double best = INFINITY;
  for (int i = 0; i < ROUNDS; i++) {
    double seconds = 0;
    require(work.on, fp4_time(work.on->handle, enqueue, &work, work.on->stream, &seconds, &work.on->error));
    best = fmin(best, seconds);
  }
  return CALLS * (double)(value_bytes + code_bytes + scale_bytes) / best;
}

int main(int argc, char **argv) {
  if (argc > 2)
    die("usage: quantizer_speed [DEVICE]");
  const fp4_device_desc desc = device_named(argc == 2 ? argv[1] : "auto");
  pools operands = {.on = device_open(&desc)};
  print_device(operands.on);
  printf("to NVFP4: %.0f GB/s\n", bytes_per_second(&operands, FP4_NVFP4) / 1e9);
  printf("to MXFP4: %.0f GB/s\n", bytes_per_second(&operands, FP4_MXFP4) / 1e9);
  device_close(operands.on);
  return 0;
}
