/* A call of the Hopper family while its arguments are filled. */
#ifndef FP4_CUDA_SM_90_BUILDER_H
#define FP4_CUDA_SM_90_BUILDER_H

#include "sm_90.h"

#define PREPARE_WARPS (PREPARE_THREADS / 32)
#define PREPARE_SHARED_BYTES(steps) (PREPARE_WARPS * PREPARE_ROWS * STEP_BYTES * (steps))
#define PREPARE_DUMP_BYTES (8 * PREPARE_THREADS) /* more, for one that quantises */

typedef struct fp4_sm90_builder {
  const fp4_cuda_call *call;
  const fp4_job *job;
  const fp4_cuda_choice *choice;
  const fp4_sm90_tile *tile;
  char *next_x;
  int pending; /* problems that are not yet launched */
  bool launched;
  uint32_t prepare_room; /* in shared memory, that the product should leave to the kernel before it */
  fp4_sm90_product_args product;
  fp4_sm90_prepare_args prepare;
  fp4_sm90_runs runs;
} fp4_sm90_builder;

static inline uint32_t at_most(uint32_t value, uint32_t limit) {
  return value < limit ? value : limit;
}

static inline uint32_t at_least(uint32_t value, uint32_t limit) {
  return value > limit ? value : limit;
}

/* Sets all of `prepare` but its sources. */
void fp4_sm90_start_preparing(fp4_sm90_builder *build);
void fp4_sm90_describe_source(const fp4_sm90_builder *build, const fp4_gemm_desc *gemm, const fp4_sm90_problem *problem,
                              fp4_sm90_source *source);
/* Launches what precedes the pending problems' product, and sets prepare_room and the product's early_rows. */
fp4_status fp4_sm90_launch_preparing(fp4_sm90_builder *build);

#endif
