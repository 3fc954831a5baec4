/* The host code that the burst and scan families share. */
#ifndef FP4_CUDA_DECODE_PAIRED_H
#define FP4_CUDA_DECODE_PAIRED_H

#include "loader/cuda/family.h"
#include "ptx/decode/paired.h"

/* Whether the job keeps the contract of ptx/decode/paired.m4. */
bool fp4_paired_takes(const fp4_job *job);

/* Sets all but the slices. */
void fp4_paired_describe(const fp4_job *job, fp4_paired_arguments *arguments);

#endif
