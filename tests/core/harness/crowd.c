/* A crowded CUDA GPU: the cases get only a few of its SMs, or share them with products on another stream. */
#include "harness.h"
#include "tests/core/support/green.h"

enum { MOST_ROWS = 512, WIDTH = 2048 };

static struct {
  fp4_device *device;
  void *stream;
  fp4_gemm_desc gemm;
  generator random;
} neighbour;

fp4_device *open_on_few_sms(int sm_count) {
  CUDA(cuInit, (unsigned), 0);
  fp4_device_desc desc = {FP4_INIT(desc), FP4_CUDA, .cuda_context = make_partition((unsigned)sm_count, 0).context};
  fp4_device *device = allocate(fp4_device_size());
  MUST(fp4_open(device, fp4_device_size(), &desc, &error));
  return device;
}

static void *reserve(size_t bytes) {
  void *memory = NULL;
  MUST(fp4_alloc(neighbour.device, bytes, &memory, &error));
  return memory;
}

void start_neighbour(fp4_device *device) {
  static const uint8_t zeros[WIDTH * WIDTH / 2];
  fp4_device_info info = {FP4_INIT(info)};
  MUST(fp4_describe(device, &info, &error));
  if (info.backend != FP4_CUDA)
    die("harness: --busy needs a CUDA device");
  void *context = info.cuda_context;
  CUDA(cuCtxPushCurrent_v2, (void *), context);
  CUDA(cuStreamCreate, (void **, unsigned), &neighbour.stream, NON_BLOCKING);
  CUDA(cuCtxPopCurrent_v2, (void **), &context);
  neighbour.device = device;
  void *operands = reserve(sizeof zeros);
  MUST(fp4_upload(device, operands, zeros, sizeof zeros, neighbour.stream, &error));
  fp4_gemm_desc *gemm = &neighbour.gemm;
  *gemm = (fp4_gemm_desc){FP4_INIT(*gemm), .m = MOST_ROWS, .n = WIDTH, .k = WIDTH};
  gemm->a = (fp4_matrix){.type = FP4_BF16, .data = operands};
  gemm->b = (fp4_matrix){.type = FP4_NVFP4, .data = operands, .scales = operands};
  gemm->c = (fp4_matrix){.type = FP4_BF16, .data = reserve(fp4_data_size(FP4_BF16, MOST_ROWS, WIDTH))};
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(device, gemm, &plan, &error));
  gemm->workspace = reserve(plan.workspace_size);
  gemm->workspace_size = plan.workspace_size;
}

/* Products of many sizes, which come and go while the next call runs. */
void stir_neighbour(void) {
  for (int i = 0; neighbour.device && i < 8; i++) {
    neighbour.gemm.m = draw_size(&neighbour.random, MOST_ROWS);
    MUST(fp4_gemm(neighbour.device, &neighbour.gemm, neighbour.stream, &error));
  }
}

void stop_neighbour(void) {
  if (neighbour.device)
    MUST(fp4_wait(neighbour.device, neighbour.stream, &error));
}
