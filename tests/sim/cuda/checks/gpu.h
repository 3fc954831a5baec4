/* Runs a cubin's kernels through whichever libcuda.so.1 is found, real or simulated. A failure ends the program. */
#ifndef SIM_CHECKS_GPU_H
#define SIM_CHECKS_GPU_H

#include "loader/cuda/driver.h"
#include "loader/cuda/family.h"
#include "tests/core/support/support.h"

extern fp4_cuda_driver driver;

void check(int result, const char *doing);
char *read_whole_file(const char *path); /* with a zero after it */
void start_gpu(void);
void *load_kernel(const char *cubin_path, const char *name);
void *to_device(const void *host, size_t bytes); /* NULL leaves the memory unwritten */
void run_kernel(void *kernel, const fp4_cuda_launch *shape, void **arguments);

#endif
