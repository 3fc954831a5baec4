/* What the parts of Hopper's family for some dozens of rows share. ptx/sm_90_mid/kernels.ptx.m4 explains the terms. */
#ifndef FP4_CUDA_SM_90_MID_H
#define FP4_CUDA_SM_90_MID_H

#include "invariance.h"
#include "loader/cuda/maps.h"
#include "ptx/sm_90_mid/arguments.h"

#define MID_ROOM (MOST_SHARED_BYTES - SHARED_TOKENS) /* for the rings */

typedef struct fp4_mid_kernel {
  fp4_type weight_type, operand_type;
  uint32_t groups, fewest_tokens, most_tokens;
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

/* With K in parts there is one round, and each part has some. Each of several teams has room for two stages. */
static inline bool fp4_mid_fits(const fp4_job *job, const fp4_mid_kernel *kernel, const fp4_mid_tiling *tiling) {
  const uint32_t parts = tiling->split << tiling->team_shift;
  const uint32_t stage_bytes =
      tiling->share * (GROUP_CODE_BYTES + 2 * GROUP_POSITIONS * 16) + tiling->tokens * 2 * STAGE_COLUMNS;
  return parts == 1 ||
         (tiling->share << tiling->team_shift <= kernel->groups && (int64_t)(parts - 1) * STAGE_COLUMNS < job->gemm.k &&
          (!tiling->team_shift || stage_bytes * 2 << tiling->team_shift <= MID_ROOM));
}

/* The fastest tiling, and its expected microseconds. */
float fp4_mid_tile(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_mid_kernel *kernel, fp4_mid_tiling *tiling);

fp4_status fp4_mid_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice);

#endif
