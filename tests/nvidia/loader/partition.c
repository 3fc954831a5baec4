/* usage: partition [small]
 * Products that a whole GPU gives to clusters, on a few of its SMs: in a green context, and in such a context's stream
 * from a device that was opened on the whole GPU. It runs on a real GPU too; `small` has sizes for the simulator. */
#include "tests/core/support/green.h"
#include "tests/core/support/support.h"

#include <stdlib.h>
#include <string.h>

enum { TWO_ONES = 0x22, UNIT_SCALE = 0x38, BF16_ONE = 0x3F80 };

static void *filled(fp4_device *device, int64_t bytes, uint16_t pair) {
  uint16_t *host = allocate((size_t)bytes);
  void *memory = NULL;
  for (int64_t i = 0; i < bytes / 2; i++)
    host[i] = pair;
  MUST(fp4_alloc(device, (size_t)bytes, &memory, &error));
  MUST(fp4_upload(device, memory, host, (size_t)bytes, NULL, &error));
  MUST(fp4_wait(device, NULL, &error));
  free(host);
  return memory;
}

static fp4_matrix ones(fp4_device *device, fp4_type type, int64_t count) {
  if (type == FP4_BF16)
    return (fp4_matrix){.type = type, .data = filled(device, 2 * count, BF16_ONE)};
  return (fp4_matrix){.type = type,
                      .data = filled(device, count / 2, TWO_ONES * 0x101),
                      .scales = filled(device, count / 16, UNIT_SCALE * 0x101)};
}

/* Every result is k. */
static void multiply_ones(fp4_device *device, void *stream, fp4_type type, int64_t m, int64_t n, int64_t k) {
  const size_t bytes = (size_t)(m * n) * sizeof(float);
  fp4_gemm_desc gemm = {FP4_INIT(gemm),
                        .m = m,
                        .n = n,
                        .k = k,
                        .a = ones(device, type, m * k),
                        .b = ones(device, FP4_NVFP4, n * k),
                        .c = {.type = FP4_F32, .data = filled(device, (int64_t)bytes, 0)}};
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(device, &gemm, &plan, &error));
  MUST(fp4_alloc(device, plan.workspace_size, &gemm.workspace, &error));
  gemm.workspace_size = plan.workspace_size;
  float *results = allocate(bytes);
  fp4_error failure = {0};
  const fp4_status status = fp4_gemm(device, &gemm, stream, &failure);
  MUST(fp4_download(device, results, gemm.c.data, bytes, stream, &error));
  int64_t wrong = 0;
  for (int64_t i = 0; i < m * n; i++)
    wrong += results[i] != (float)k;
  EXPECT_THAT(!status && !failure.status && !wrong, "%d x %d x %d, planned on %s, %s: %d wrong. %s", (int)m, (int)n,
              (int)k, plan.kernel, stream ? "in a green stream" : "in a green context", (int)wrong, failure.message);
  free(results);
  const void *memories[] = {gemm.a.data, gemm.a.scales, gemm.b.data, gemm.b.scales, gemm.c.data, gemm.workspace};
  for (int i = 0; i < COUNT_OF(memories); i++)
    MUST(fp4_free(device, (void *)memories[i], &error));
}

static void multiply_all(fp4_device *device, void *stream, bool small) {
  /* The first few are the small ones. */
  static const int64_t shapes[][3] = {{1, 16, 16384},   {12, 16, 16384},   {96, 16, 4096},    {1, 512, 16384},
                                      {16, 512, 16384}, {40, 256, 8192},   {128, 512, 16384}, {100, 5000, 4160},
                                      {7, 4096, 14336}, {4400, 2304, 1024}};
  for (int i = 0; i < (small ? 3 : COUNT_OF(shapes)); i++) {
    multiply_ones(device, stream, FP4_BF16, shapes[i][0], shapes[i][1], shapes[i][2]);
    multiply_ones(device, stream, FP4_NVFP4, shapes[i][0], shapes[i][1], shapes[i][2]);
  }
}

static void try_partition(fp4_device *whole, unsigned sm_count, unsigned flags, bool small) {
  const partition part = make_partition(sm_count, flags);
  const fp4_device_desc desc = {FP4_INIT(desc), .cuda_context = part.context};
  fp4_device_info info = {FP4_INIT(info)};
  fp4_device *device = allocate(fp4_device_size());
  MUST(fp4_open(device, fp4_device_size(), &desc, &error));
  MUST(fp4_describe(device, &info, &error));
  EXPECT_THAT(info.compute_units == part.sm_count, "%d SMs are planned for, of %u", (int)info.compute_units,
              part.sm_count);
  multiply_all(device, NULL, small);
  close_device(device);
  multiply_all(whole, part.stream, small);
  CUDA(cuStreamDestroy_v2, (void *), part.stream);
  CUDA(cuGreenCtxDestroy, (void *), part.green);
}

int main(int count, char **words) {
  const bool small = count > 1 && strcmp(words[1], "small") == 0;
  fp4_device *whole = open_device("cuda");
  try_partition(whole, 4, IGNORE_COSCHEDULING, small);
  if (!small) {
    try_partition(whole, 2, IGNORE_COSCHEDULING, small);
    try_partition(whole, 16, IGNORE_COSCHEDULING, small);
    try_partition(whole, 8, 0, small);
  }
  close_device(whole);
  return finish_expectations();
}
