/* The host code that the direct and resident main loops share. */
#ifndef FP4_CUDA_FEW_ROWS_PAIRED_H
#define FP4_CUDA_FEW_ROWS_PAIRED_H

#include "loader/cuda/family.h"
#include "ptx/few_rows/paired.h"

/* Whether the job keeps the contract of ptx/few_rows/paired.m4. */
bool fp4_paired_takes(const fp4_job *job);

/* Sets all but the slices. */
void fp4_paired_describe(const fp4_job *job, fp4_paired_arguments *arguments);

#endif
