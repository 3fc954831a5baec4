/* The sm_120 family's model of a 128 x 128 tile, against the times of CUTLASS's that flashinfer's pull request 3026
 * publishes. Each of these has an SM to itself, so they bear on the tensor rate and not on L2's. Needs no driver. */
#include "loader/cuda/family.h"
#include "tests/core/support/support.h"

#include <string.h>

extern const fp4_cuda_family fp4_cuda_sm_120_family;

#define ROWS 64
#define CLOCK_RATIO (1560.0F / 2407) /* the model's, over an RTX 5090's rated one */
#define TOLERANCE 1.2F

static const fp4_cuda_gpu rtx_5090 = {120, 170, 101376, 102400, 8, &fp4_h100_costs};

static const struct {
  int n, k;
  float microseconds;
} timings[] = {{4608, 7168, 32.61F},  {5120, 640, 6.48F},   {5120, 1024, 7.78F},  {5120, 1280, 8.75F},
               {5120, 2048, 11.44F},  {5120, 2560, 14.08F}, {5120, 4096, 19.07F}, {5120, 5120, 23.41F},
               {5120, 8192, 34.56F},  {7168, 256, 5.12F},   {7168, 512, 6.61F},   {7168, 2304, 13.71F},
               {5120, 16384, 58.94F}, {7168, 4608, 24.24F}, {7168, 5120, 25.38F}, {8192, 1024, 9.02F},
               {8192, 2048, 12.93F},  {8192, 3584, 18.94F}, {8192, 4096, 21.38F}};

int main(void) {
  const fp4_cuda_family *family = &fp4_cuda_sm_120_family;
  int kernel = 0;
  while (kernel < family->product_count && strcmp(family->kernels[kernel].name, "sm120_nvfp4_128x128") != 0)
    kernel++;
  for (int i = 0; i < COUNT_OF(timings); i++) {
    fp4_job job = {.gemm = {.m = ROWS, .n = timings[i].n, .k = timings[i].k, .batch = 1}};
    job.gemm.a.type = job.gemm.b.type = FP4_NVFP4;
    job.gemm.flags = FP4_BATCH_INVARIANT; /* keeps K whole */
    fp4_cuda_choice choice;
    EXPECT(family->choose(&job, &rtx_5090, kernel, &choice));
    const float ratio = choice.microseconds * CLOCK_RATIO / timings[i].microseconds;
    EXPECT_THAT(ratio < TOLERANCE && ratio > 1 / TOLERANCE, "%d x %d is put at %.2f times its published time",
                timings[i].n, timings[i].k, (double)ratio);
  }
  return finish_expectations();
}
