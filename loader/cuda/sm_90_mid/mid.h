/* What the parts of Hopper's family for some dozens of rows share. ptx/sm_90_mid/kernels.ptx.m4 explains the terms. */
#ifndef FP4_CUDA_SM_90_MID_H
#define FP4_CUDA_SM_90_MID_H

#include "invariance.h"
#include "loader/cuda/maps.h"
#include "ptx/sm_90_mid/arguments.h"

#define MID_ROOM (MOST_SHARED_BYTES - SHARED_TOKENS) /* for the rings */
#define FEWEST_STAGES 2
#define WIDE_SLICES 3 /* of the widest tiles, which leave no room for more */

typedef struct fp4_mid_kernel {
  fp4_type weight_type, operand_type;
  uint32_t groups, fewest_tokens, most_tokens;
  bool quantizes;
} fp4_mid_kernel;

extern const fp4_mid_kernel fp4_mid_kernels[];

#define MID_ONE_MORE(...) +1 // NOLINT(bugprone-macro-parentheses): a term of a sum
enum { MID_KERNEL_COUNT = 0 MID_KERNELS(MID_ONE_MORE) };

/* A choice's detail. */
typedef struct fp4_mid_tiling {
  uint32_t tokens; /* of a tile */
  uint32_t share;  /* the groups that a block takes, in all its rounds */
  uint32_t split, team_shift;
} fp4_mid_tiling;

/* The narrowest of a kernel's tiles that holds so many tokens. */
static inline uint32_t fp4_mid_width(const fp4_mid_kernel *kernel, uint32_t tokens) {
  const uint32_t unit = tokens > FINE_TOKENS ? 16 : 8;
  return tokens < kernel->fewest_tokens ? kernel->fewest_tokens : (tokens + unit - 1) & -unit;
}

/* The room for what one team is sent. */
static inline uint32_t fp4_mid_parcel_bytes(const fp4_mid_tiling *tiling) {
  const uint32_t parts = tiling->split << tiling->team_shift;
  const uint32_t passes = 4 * tiling->share * fp4_cuda_ceil_div(tiling->tokens, PASS_TOKENS);
  return fp4_cuda_ceil_div(passes, parts) * (parts - 1) * PARCEL_BYTES;
}

static inline bool fp4_mid_maps_scales(const fp4_matrix *b) {
  return fp4_cuda_can_map(b->scales, b->scale_row_stride);
}

static inline bool fp4_mid_gathers_scales(const fp4_job *job) {
  return !fp4_mid_maps_scales(&job->gemm.b) || (job->gated && !fp4_mid_maps_scales(&job->gemm.b2));
}

/* Of a row of gathered scales. An odd number of 8 bytes keeps a warp's rows in different banks. */
static inline uint32_t fp4_mid_gathered_bytes(const fp4_job *job, uint32_t split) {
  const uint32_t stages = fp4_cuda_ceil_div(fp4_cuda_ceil_div((uint32_t)job->gemm.k, STAGE_COLUMNS), split);
  return stages * STAGE_COLUMNS / (uint32_t)fp4_block_length(job->gemm.b.type) | 8;
}

/* The least room for the ring of tokens. */
static inline uint32_t fp4_mid_token_bytes(uint32_t tokens, uint32_t team_shift) {
  return tokens * 2 * SLICE_COLUMNS * (tokens > FINE_TOKENS ? WIDE_SLICES : 2 * FEWEST_STAGES << team_shift);
}

static inline bool fp4_mid_has_room_to_gather(const fp4_job *job, const fp4_mid_kernel *kernel,
                                              const fp4_mid_tiling *tiling) {
  const uint32_t groups = tiling->share < kernel->groups ? tiling->share : kernel->groups;
  const uint32_t group_bytes = (FEWEST_STAGES * GROUP_CODE_BYTES << tiling->team_shift) +
                               2 * GROUP_POSITIONS * fp4_mid_gathered_bytes(job, tiling->split);
  return groups * group_bytes + fp4_mid_token_bytes(tiling->tokens, tiling->team_shift) <= MID_ROOM;
}

/* With K in parts there is one round, and each part has some. Each of several teams has room for two stages. */
static inline bool fp4_mid_fits(const fp4_job *job, const fp4_mid_kernel *kernel, const fp4_mid_tiling *tiling) {
  const uint32_t parts = tiling->split << tiling->team_shift;
  const uint32_t stage_bytes =
      tiling->share * (GROUP_CODE_BYTES + 2 * GROUP_POSITIONS * 16) + tiling->tokens * 2 * STAGE_COLUMNS;
  if (fp4_mid_gathers_scales(job) && !fp4_mid_has_room_to_gather(job, kernel, tiling))
    return false;
  return parts == 1 ||
         (tiling->share << tiling->team_shift <= kernel->groups && (int64_t)(parts - 1) * STAGE_COLUMNS < job->gemm.k &&
          (!tiling->team_shift || stage_bytes * 2 << tiling->team_shift <= MID_ROOM));
}

/* The fastest tiling, and its expected microseconds. */
float fp4_mid_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_mid_kernel *kernel, fp4_mid_tiling *tiling);

fp4_status fp4_mid_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);

#endif
