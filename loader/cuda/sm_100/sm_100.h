/* The host side of the tcgen05 kernels: what choosing, describing operands and launching share. */
#ifndef FP4_CUDA_SM_100_H
#define FP4_CUDA_SM_100_H

#include "loader/cuda/family.h"
#include "ptx/sm_100/arguments.h"

typedef struct fp4_sm100_shape {
  int products, width, team;
} fp4_sm100_shape;

#define FP4_SM100_SHAPE_NUMBER(name, products, width, team) FP4_SM100_SHAPE_##name,
enum { SM100_SHAPES(FP4_SM100_SHAPE_NUMBER) FP4_SM100_SHAPE_COUNT };

/* The places in fp4_cuda_choice.detail. */
enum { FP4_SM100_CLUSTERS, FP4_SM100_CLUSTER_SIZE, FP4_SM100_PROBLEMS };

extern const fp4_cuda_family fp4_cuda_sm_100_family;

/* choose.c */
const fp4_sm100_shape *fp4_sm100_shape_of(int kernel);

/* launch.c */
fp4_status fp4_sm100_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);

/* operands.c. A part is a group of a grouped job, or the whole of any other. */
int64_t fp4_sm100_part_count(const fp4_job *job);
/* Part `index`, which may be put in `storage`; NULL where it has no rows. */
const fp4_gemm_desc *fp4_sm100_part(const fp4_job *job, int64_t index, fp4_gemm_desc *storage);
bool fp4_sm100_can_read(const fp4_job *job, const fp4_gemm_desc *part);
/* Fills a problem for a kernel of this shape. */
fp4_status fp4_sm100_describe(const fp4_cuda_call *call, const fp4_job *job, const fp4_gemm_desc *part,
                              const fp4_sm100_shape *shape, fp4_sm100_problem *problem);

static inline size_t fp4_sm100_table_bytes(int64_t problems) {
  return problems > INLINE_PROBLEMS ? (size_t)problems * sizeof(fp4_sm100_problem) : 0;
}

#endif
