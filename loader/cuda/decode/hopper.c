/* Hopper's stream and decode families, which leave to the wgmma kernels what those expect to do sooner. */
#include "decode.h"
#include "loader/cuda/sm_90/estimate.h"

#include <math.h>

#define STREAM_KERNEL(name, ...) {#name, STREAM_MAX_THREADS, MAX_SHARED_BYTES},
static const fp4_cuda_kernel stream_kernels[] = {STREAM_KERNELS(STREAM_KERNEL)};
static const fp4_cuda_kernel decode_kernels[] = {DECODE_KERNELS(DECODE_KERNEL)};

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice, bool streams) {
  const float time = fp4_decode_choose(job, gpu, wanted, choice, streams);
  return time < INFINITY && (wanted != FP4_CUDA_ANY_KERNEL || (streams && fp4_decode_expect(job).rows <= FEW_ROWS) ||
                             time < fp4_sm90_time(job, gpu));
}

static bool choose_stream(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  return choose(job, gpu, wanted, choice, true);
}

static bool choose_decode(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice) {
  /* What the stream family has just found too slow is slower still here. */
  return !(wanted == FP4_CUDA_ANY_KERNEL && fp4_decode_can_stream(job, gpu)) && choose(job, gpu, wanted, choice, false);
}

const fp4_cuda_family fp4_cuda_stream_family = {
    .kernels = stream_kernels,
    .kernel_count = COUNT(stream_kernels),
    .product_count = COUNT(stream_kernels),
    .choose = choose_stream,
    .launch = fp4_decode_launch,
};

const fp4_cuda_family fp4_cuda_hopper_decode_family = {
    .kernels = decode_kernels,
    .kernel_count = COUNT(decode_kernels),
    .product_count = COUNT(decode_kernels),
    .choose = choose_decode,
    .launch = fp4_decode_launch,
};
