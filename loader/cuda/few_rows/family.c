/* The few-rows family: its kernels, and the choice among its main loops. */
#include "launch.h"
#include "loader/cuda/frame/norm.h"
#include "main_loops.h"

#define DIRECT(name, type, tokens) {#name, 64 * DIRECT_MOST_SLICES, DIRECT_SHARED_BYTES(DIRECT_MOST_SLICES, tokens)},
#define RESIDENT(name, weights, operands, slots)                                                                       \
  {#name, 32 * ((slots) == 32 ? RESIDENT_MOST_SLICES_OF_32 : RESIDENT_MOST_SLICES), MAX_SHARED_BYTES},
#define TMA_RING(name, ...) {#name, TMA_RING_MAX_THREADS, MAX_SHARED_BYTES},
#define LOOKAHEAD(name, ...) {#name, LOOKAHEAD_MAX_THREADS, MAX_SHARED_BYTES},
#define WIDE_RING(name, ...) {#name, WIDE_RING_THREADS, MAX_SHARED_BYTES},
#define WIDE(name, bits, tokens, ...)                                                                                  \
  {#name, 32 * WIDE_MOST_WARPS, WIDE_SHARED_BYTES(WIDE_MOST_WARPS, tokens) + NORM_MOST_BYTES},
static const fp4_cuda_kernel kernels[] = {DIRECT_KERNELS(DIRECT) RESIDENT_KERNELS(RESIDENT) TMA_RING_KERNELS(
    TMA_RING) LOOKAHEAD_KERNELS(LOOKAHEAD) WIDE_RING_KERNELS(WIDE_RING) WIDE_KERNELS(WIDE)};

typedef struct main_loop {
  int first_kernel;
  bool (*choose)(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice);
  fp4_status (*launch)(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);
} main_loop;

/* They are asked in this order, as a target asks its families. */
static const main_loop loops[] = {
    {FIRST_DIRECT, fp4_direct_choose, fp4_direct_launch},
    {FIRST_RESIDENT, fp4_resident_choose, fp4_resident_launch},
    {FIRST_TMA_RING, fp4_tma_ring_choose, fp4_few_rows_launch},
    {FIRST_LOOKAHEAD, fp4_lookahead_choose, fp4_few_rows_launch},
    {FIRST_WIDE_RING, fp4_wide_ring_choose, fp4_wide_ring_launch},
    {FIRST_WIDE, fp4_wide_choose, fp4_wide_launch},
};
enum { LOOP_COUNT = sizeof loops / sizeof *loops };

static const main_loop *loop_of(int kernel) {
  const main_loop *loop = &loops[LOOP_COUNT - 1];
  while (loop->first_kernel > kernel)
    loop--;
  return loop;
}

static bool fits(int kernel, const fp4_cuda_gpu *gpu) {
  const int first = loop_of(kernel)->first_kernel;
  if (first == FIRST_RESIDENT)
    return fp4_resident_fits(kernel, gpu);
  return (first != FIRST_TMA_RING && first != FIRST_WIDE_RING) || gpu->capability == 90;
}

static bool serves(int kernel, const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return fits(kernel, gpu) && (kernel < FIRST_WIDE_RING) == fp4_is_packed(job->gemm.b.type);
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  if (wanted != FP4_CUDA_ANY_KERNEL)
    return serves(wanted, job, gpu) && loop_of(wanted)->choose(job, gpu, wanted, choice);
  fp4_cuda_choice best = FP4_CUDA_NO_CHOICE;
  for (const main_loop *loop = loops; loop < loops + LOOP_COUNT && best.is_open; loop++) {
    fp4_cuda_choice offer = {0};
    if (!serves(loop->first_kernel, job, gpu) || !loop->choose(job, gpu, wanted, &offer))
      continue;
    fp4_cuda_choice whole = offer;
    whole.microseconds = fp4_cuda_call_time(job, gpu, &offer);
    if (fp4_cuda_weigh_offer(&best, &whole))
      *choice = offer;
  }
  choice->is_open = best.is_open;
  return best.kernel >= 0;
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  return loop_of(choice->kernel)->launch(call, job, choice);
}

const fp4_cuda_family fp4_cuda_few_rows_family = {
    .kernels = kernels,
    .kernel_count = FEW_ROWS_KERNEL_COUNT,
    .product_count = FEW_ROWS_KERNEL_COUNT,
    .fits = fits,
    .takes_wide_weights = true,
    .choose = choose,
    .launch = launch,
};
