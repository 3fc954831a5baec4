/* A call of the Hopper family while its arguments are filled. */
#ifndef FP4_CUDA_SM_90_BUILDER_H
#define FP4_CUDA_SM_90_BUILDER_H

#include "sm_90.h"

#define PREPARE_WARPS (PREPARE_THREADS / 32)
#define PREPARE_SHARED_BYTES(steps) (PREPARE_WARPS * PREPARE_ROWS * STEP_BYTES * (steps))

#define SM90_PRODUCT_ENTRY(name, mode, rows, most_tokens, batch_steps, warpgroups, ...)                                \
  {"sm90_" #name "_" #rows "x" #most_tokens, 128 * (warpgroups) + 128, MOST_SHARED_BYTES},

typedef struct fp4_sm90_builder {
  const fp4_cuda_call *call;
  const fp4_job *job;
  const fp4_cuda_choice *choice;
  const fp4_sm90_tile *tile;
  const struct fp4_sm90_input *input;
  char *next_x;
  int pending; /* problems that are not yet launched */
  bool launched;
  bool keeps_weights;    /* as long as other lines of L2, even if they pass once */
  bool writes_in_bands;  /* the product writes x in the order in which its tiles come to the rows */
  uint32_t prepare_room; /* in shared memory, that the product should leave to the kernel before it */
  fp4_sm90_product_args product;
  fp4_sm90_prepare_args prepare;
  fp4_sm90_runs runs;
} fp4_sm90_builder;

/* How the activations become x. */
typedef struct fp4_sm90_input {
  /* Fills a problem's finish, and what the first kernel needs of it. */
  void (*describe)(fp4_sm90_builder *build, const fp4_gemm_desc *gemm, fp4_sm90_problem *problem);
  /* Launches what precedes the pending problems' product, and sets prepare_room and the product's rest. */
  fp4_status (*launch)(fp4_sm90_builder *build);
} fp4_sm90_input;

fp4_status fp4_sm90_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice,
                           const fp4_sm90_tile *tile, const fp4_sm90_input *input);

static inline uint32_t at_most(uint32_t value, uint32_t limit) {
  return value < limit ? value : limit;
}

static inline uint32_t at_least(uint32_t value, uint32_t limit) {
  return value > limit ? value : limit;
}

static inline void fp4_sm90_set_bands(fp4_sm90_problem *problem, uint32_t band_tiles) {
  problem->band_tiles = band_tiles;
  problem->per_band_tiles = UINT32_MAX / band_tiles;
  problem->per_band = UINT32_MAX / (problem->row_tiles * band_tiles);
  problem->per_last_band = UINT32_MAX / ((problem->token_tiles - 1) % band_tiles + 1);
}

/* What the first kernel writes of each source; 0 stands for all. */
typedef struct fp4_sm90_early_part {
  uint32_t octets, columns;
} fp4_sm90_early_part;

/* Leaves most of a large x to the product, if it can write it. */
fp4_sm90_early_part fp4_sm90_leave_rest(fp4_sm90_builder *build);

/* The slabs that the first kernel should write, 1 or more, so that each of the others is there when the product comes
 * to it. Its tiles walk `walked` token tiles together, and `writers` blocks have none. */
uint32_t fp4_sm90_early_slabs(const fp4_sm90_builder *build, uint32_t bands, uint32_t walked, uint32_t writers);

/* Of the last wave's `tiles`, once the product's tile_count is set. */
void fp4_sm90_describe_assistance(fp4_sm90_builder *build, uint32_t tiles);

/* Lets blocks that have several tiles leave results to their porters. */
fp4_status fp4_sm90_map_results(fp4_sm90_builder *build);

/* Sets all of `prepare` but its sources. */
void fp4_sm90_start_preparing(fp4_sm90_builder *build);
void fp4_sm90_describe_source(fp4_sm90_builder *build, const fp4_gemm_desc *gemm, const fp4_sm90_problem *problem);
fp4_status fp4_sm90_launch_preparing(fp4_sm90_builder *build);

#endif
