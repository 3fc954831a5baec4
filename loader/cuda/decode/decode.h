/* The choice among the decode and stream kernels. */
#ifndef FP4_CUDA_DECODE_DECODE_H
#define FP4_CUDA_DECODE_DECODE_H

#include "launch.h"

#define FEW_ROWS 16 /* that reading the weights hides */
#define COUNT(array) (int)(sizeof(array) / sizeof((array)[0]))

#define DECODE_KERNEL(name, ...) {#name, DECODE_MAX_THREADS, MAX_SHARED_BYTES},
enum { HOPPER_DECODE_COUNT = COUNT(((fp4_cuda_kernel[]){DECODE_KERNELS(DECODE_KERNEL)})) };

/* As a family's `choose`, but gives the expected microseconds, or infinity where it declines. */
float fp4_decode_choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int wanted, fp4_cuda_choice *choice, bool streams);

bool fp4_decode_can_stream(const fp4_job *job, const fp4_cuda_gpu *gpu);

/* The microseconds that the stream kernels expect to take, or else the decode kernels; infinity if they decline. */
float fp4_decode_time(const fp4_job *job, const fp4_cuda_gpu *gpu);

#endif
