/* Lays out a tiling's shared memory, and fills the arguments of its launch. */
#include "wide.h"

#include <string.h>

#define FEWEST_STAGES 6 /* beside room of its own for what a split sends */
#define PREFETCHED_STEPS 4

static bool uses_trays(const fp4_job *job, const fp4_sm90_wide_tiling *tiling) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return tiling->split == 1 && tiling->positions <= TRAYS * GROUP_POSITIONS && !job->gated &&
         gemm->c.type == gemm->a.type && gemm->n % 8 == 0 && fp4_cuda_can_map(gemm->c.data, gemm->c.row_stride);
}

/* Room of its own for what a split sends saves the wait for the others' last stage. */
static void lay_out(fp4_sm90_wide_args *args, const fp4_job *job, const fp4_sm90_wide_tiling *tiling) {
  const int64_t tray_rows = fp4_min(fp4_ceil_div(tiling->tokens, PASS_TOKENS), TRAY_PASSES) * PASS_TOKENS;
  const uint32_t sent = fp4_sm90_wide_sent_bytes(tiling);
  args->side_bytes = fp4_sm90_wide_side_bytes(job, tiling);
  args->stage_bytes = 2 * args->side_bytes + tiling->tokens * STEP_BYTES;
  args->tray_bytes = uses_trays(job, tiling) ? (uint32_t)tray_rows * TRAY_ROW_BYTES : 0;
  args->overlays = sent && sent + fp4_min(args->part_steps, FEWEST_STAGES) * args->stage_bytes > WIDE_ROOM;
  const uint32_t room = WIDE_ROOM - args->groups * args->tray_bytes - (args->overlays ? 0 : sent);
  args->stages = (uint32_t)fp4_min(room / args->stage_bytes, MOST_STAGES);
  args->room_at = SHARED_STAGES + (args->overlays ? 0 : args->stages * args->stage_bytes);
}

/* A last tile moves back to be whole, and stores some results a second time, since one that lies past the edge slows
 * the others. An addend may lie in c, which forbids that. */
static uint32_t latest_start(const fp4_job *job, int64_t count, uint32_t size) {
  return count < size || job->gemm.addend.data ? UINT32_MAX : (uint32_t)count - size;
}

static fp4_status map_operands(const fp4_cuda_call *call, const fp4_job *job, fp4_sm90_wide_args *args) {
  for (int side = 0; side < 2; side++) {
    const fp4_matrix *b = job->gated && side ? &job->gemm.b2 : &job->gemm.b;
    args->scales[side] = (fp4_reals_args){.data = b->scales, .stride = b->scale_row_stride};
  }
  const fp4_cuda_box tokens = {.elements = STEP_COLUMNS, .rows = args->tokens, .swizzle_bytes = STEP_BYTES};
  const fp4_cuda_box side = {.elements = STEP_COLUMNS,
                             .rows = args->positions,
                             .swizzle_bytes = (int)fp4_row_size(job->gemm.b.type, STEP_COLUMNS)};
  const fp4_status status = fp4_cuda_map_tokens(call, &job->gemm, tokens, &args->maps[2]);
  return status ? status : fp4_cuda_map_sides(call, job, side, args->maps);
}

fp4_status fp4_sm90_wide_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_sm90_wide_tiling tiling;
  memcpy(&tiling, choice->detail, sizeof tiling);
  const uint32_t token_tiles = (uint32_t)fp4_ceil_div(gemm->m, tiling.tokens);
  const uint32_t column_tiles = (uint32_t)fp4_ceil_div(fp4_cuda_side_rows(job, 0), tiling.positions);
  const uint32_t tiles = token_tiles * column_tiles;
  const uint32_t clusters = tiling.split > 1 ? tiles : (uint32_t)fp4_min(tiles, call->gpu->sm_count);
  const bool is_constant = gemm->flags & FP4_CONSTANT_WEIGHTS;
  fp4_sm90_wide_args args = {
      .tokens = tiling.tokens,
      .positions = tiling.positions,
      .width_index = (tiling.tokens <= FINE_TOKENS ? tiling.tokens / 8 : (tiling.tokens + FINE_TOKENS) / 16) - 1,
      .groups = (uint32_t)fp4_ceil_div(tiling.positions, GROUP_POSITIONS),
      .split = tiling.split,
      .per_split = UINT32_MAX / tiling.split,
      .steps = fp4_sm90_wide_steps(job),
      .part_steps = (uint32_t)fp4_ceil_div(fp4_sm90_wide_steps(job), tiling.split),
      .token_tiles = token_tiles,
      .column_tiles = column_tiles,
      .tile_count = tiles,
      .clusters = clusters,
      .last_token = latest_start(job, gemm->m, tiling.tokens),
      .last_position = latest_start(job, fp4_cuda_side_rows(job, 0), tiling.positions),
      .prefetched_steps = is_constant ? 0 : (uint32_t)fp4_max(PREFETCHED_STEPS, token_tiles),
      .constant_weights = is_constant,
      .evicts_weights = tiles == clusters,
      .per_band = UINT32_MAX / (BAND_TILES * column_tiles),
      .per_last_height = UINT32_MAX / ((token_tiles - 1) % BAND_TILES + 1),
      .m = (uint32_t)gemm->m,
      .n = (uint32_t)gemm->n,
      .blocks = (uint32_t)(gemm->k / 32),
      .rows_apart = job->gated ? 1 : 2,
      .stores_pairs = fp4_cuda_stores_pairs(gemm),
  };
  lay_out(&args, job, &tiling);
  fp4_fill_finish(&args.finish, job, gemm, 1);
  const fp4_status status = map_operands(call, job, &args);
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {tiling.split, clusters},
      .cluster = {tiling.split > 1 ? tiling.split : 0},
      .shared_bytes = MOST_SHARED_BYTES,
      .overlap = true,
      .arguments = &args,
  };
  return status ? status : fp4_cuda_run(call, &settings);
}
