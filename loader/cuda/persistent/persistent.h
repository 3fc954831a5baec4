/* The host side of the persistent TMA kernels (ptx/persistent), which the sm_100 and sm_120_tma families share. */
#ifndef FP4_CUDA_PERSISTENT_H
#define FP4_CUDA_PERSISTENT_H

#include "loader/cuda/family.h"
#include "ptx/persistent/arguments.h"

typedef struct fp4_persistent_shape {
  int products, width, columns, team;
  int fixed_warps, most_scale_warps, most_scale_turns;
  int shared_bytes;
} fp4_persistent_shape;

/* The places in fp4_cuda_choice.detail. */
enum { FP4_PERSISTENT_CLUSTERS, FP4_PERSISTENT_CLUSTER_SIZE, FP4_PERSISTENT_PROBLEMS };

#define FP4_PERSISTENT_MOST_TILES (INT64_C(1) << 30) /* the kernels count in 32 bits */

/* launch.c */
fp4_status fp4_persistent_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_persistent_shape *shape,
                                 const fp4_cuda_choice *choice);

/* operands.c. A part is a group of a grouped job, or the whole of any other. */
int64_t fp4_persistent_part_count(const fp4_job *job);
/* Part `index`, which may be put in `storage`; NULL where it has no rows. */
const fp4_gemm_desc *fp4_persistent_part(const fp4_job *job, int64_t index, fp4_gemm_desc *storage);
bool fp4_persistent_can_read(const fp4_job *job, const fp4_gemm_desc *part);
/* Fills a problem for a kernel of this shape. */
fp4_status fp4_persistent_describe(const fp4_cuda_call *call, const fp4_job *job, const fp4_gemm_desc *part,
                                   const fp4_persistent_shape *shape, fp4_persistent_problem *problem);
/* Rows of that type, gathered. */
fp4_stage_form fp4_persistent_form(const fp4_job *job, fp4_type type);
size_t fp4_persistent_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu);

static inline int fp4_persistent_step_k(const fp4_job *job) {
  return job->gemm.a.type == FP4_MXFP8 ? STEP_K_MXFP8 : STEP_K;
}

static inline size_t fp4_persistent_table_bytes(int64_t problems) {
  return problems > INLINE_PROBLEMS ? (size_t)problems * sizeof(fp4_persistent_problem) : 0;
}

#endif
