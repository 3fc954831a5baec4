/* Lays out a tiling's shared memory, and fills the arguments of its launch. */
#include "mid.h"

#include "api/layouts.h"

#include <string.h>

#define WEIGHTS_IN_FLIGHT 72000 /* bytes, for each SM; more only delay the tokens */
#define MANY_TOKENS 64          /* from here on scales come in shorter boxes */
#define PATIENT_TOKENS 48       /* from here on one stage lasts until the next has come from memory */
#define LONG_STAGES 32          /* of a block, which then gains by having L2 fetch whole lines of scales */
#define QUANTIZED_SLICES 8      /* in the ring, so that a quantiser, which skips slices, skips no lap of a barrier */
#define SOUND_STAGES 3
#define BOX_STAGES 4 /* of scales */
#define LEAST_BOX_BYTES 16
#define SWIZZLED_128 0x40000040 /* and 1024 bytes from 8 tokens to the next */

static fp4_mid_ring ring_at(uint32_t start, uint32_t step, uint32_t count) {
  return (fp4_mid_ring){start, start + step * count, step};
}

static uint32_t box_row_bytes(uint32_t box_stages, uint32_t stage_scales) {
  return (uint32_t)fp4_max((int64_t)box_stages * stage_scales, LEAST_BOX_BYTES);
}

static uint32_t box_bytes(const fp4_mid_args *args) {
  return args->groups * 2 * GROUP_POSITIONS * args->scale_row_bytes;
}

/* The most boxes that so many stages in a row have their scales in. The last of a round may be cut short. */
static uint32_t scale_boxes(const fp4_mid_args *args, uint32_t stage_scales, uint32_t stages) {
  if (args->gathers_scales)
    return 1;
  const uint32_t box_stages = args->team_shift ? 1 : args->scale_row_bytes / stage_scales;
  const bool cuts = args->rounds > 1 && args->rank_stages % box_stages;
  const uint32_t boxes =
      1 + fp4_cuda_ceil_div(stages - 1, box_stages) + (cuts ? fp4_cuda_ceil_div(stages - 1, args->rank_stages) : 0);
  return boxes < stages ? boxes : stages;
}

static uint32_t weight_bytes(const fp4_mid_args *args, uint32_t stage_scales, uint32_t stages) {
  return stages * args->groups * GROUP_CODE_BYTES + scale_boxes(args, stage_scales, stages) * box_bytes(args);
}

/* Gives the stages of weights: enough to keep memory busy, if they leave the tokens so many bytes. Short boxes of
 * scales slow memory, but less than a short ring does. */
static uint32_t size_weights(fp4_mid_args *args, uint32_t stage_scales, uint32_t token_bytes) {
  const uint32_t teams = 1U << args->team_shift;
  const bool has_many = args->tokens >= MANY_TOKENS;
  uint32_t box_stages = teams > 1 || args->gathers_scales ? 1 : BOX_STAGES >> has_many;
  if (!args->gathers_scales)
    args->scale_row_bytes = box_row_bytes(box_stages, stage_scales);
  while (box_stages > 1 && weight_bytes(args, stage_scales, SOUND_STAGES) + token_bytes > MID_ROOM) {
    box_stages /= 2;
    args->scale_row_bytes = box_row_bytes(box_stages, stage_scales);
  }
  const uint32_t wanted = fp4_cuda_ceil_div(WEIGHTS_IN_FLIGHT, args->groups * GROUP_CODE_BYTES);
  uint32_t stages = (uint32_t)fp4_min((wanted + teams - 1) & -teams, MOST_SLICES / 2);
  while (stages > FEWEST_STAGES * teams && weight_bytes(args, stage_scales, stages) + token_bytes > MID_ROOM)
    stages -= teams;
  return stages;
}

/* Parcels get room of their own where there is some to spare, which saves the wait for the others' last stage. Each
 * team keeps to its own places in the rings of tokens and codes. */
static void lay_out(fp4_mid_args *args, uint32_t stage_scales, uint32_t most_slices) {
  const uint32_t teams = 1U << args->team_shift;
  const uint32_t slice_bytes = args->tokens * 2 * SLICE_COLUMNS;
  const uint32_t stage_bytes = args->groups * GROUP_CODE_BYTES;
  const uint32_t parcel_bytes = args->team_parcel_bytes * teams;
  const uint32_t token_bytes = fp4_mid_token_bytes(args->tokens, args->team_shift);
  const uint32_t stages = size_weights(args, stage_scales, token_bytes);
  const uint32_t room = MID_ROOM - weight_bytes(args, stage_scales, stages);
  const bool overlays = parcel_bytes + token_bytes > room;
  const uint32_t slices = (uint32_t)fp4_min((overlays ? room : room - parcel_bytes) / slice_bytes,
                                            fp4_min(2 * (int64_t)stages, most_slices));
  args->weights_ahead = 2 * stages;
  args->tokens_ahead = teams > 1 || args->tokens <= EVEN_RING_TOKENS ? slices & -(2 * teams) : slices;
  args->token_ring = ring_at(SHARED_TOKENS, slice_bytes, args->tokens_ahead);
  args->code_ring = ring_at(args->token_ring.end, stage_bytes, stages);
  args->team_code_ring = ring_at(args->token_ring.end, stage_bytes * teams, stages >> args->team_shift);
  args->scale_ring = ring_at(args->code_ring.end, box_bytes(args), scale_boxes(args, stage_scales, stages));
  args->parcels_at = overlays ? SHARED_TOKENS : args->scale_ring.end;
  args->meets_last = overlays;
  args->meets_first = !overlays && args->parts > teams;
}

static fp4_status map_operands(const fp4_cuda_call *call, const fp4_job *job, fp4_mid_args *args) {
  const fp4_cuda_box tokens = {
      .elements = PANEL_COLUMNS, .rows = args->tokens, .swizzle_bytes = job->gemm.quantize ? 128 : 0};
  const fp4_cuda_box codes = {.elements = STAGE_COLUMNS / 2, .rows = GROUP_POSITIONS, .swizzle_bytes = 128};
  const fp4_cuda_box scales = {.elements = args->scale_row_bytes,
                               .rows = GROUP_POSITIONS,
                               .of_scales = true,
                               .fills_sectors = args->rounds * args->rank_stages < LONG_STAGES};
  fp4_status status = fp4_cuda_map_tokens(call, &job->gemm, tokens, &args->token_map);
  if (!status)
    status = fp4_cuda_map_sides(call, job, codes, args->codes);
  memcpy(args->scales, args->codes, sizeof args->scales); /* the kernel prefetches all the maps */
  return status || args->gathers_scales ? status : fp4_cuda_map_sides(call, job, scales, args->scales);
}

static void point_at_rows(const fp4_job *job, fp4_mid_args *args) {
  for (int side = 0; side < 2; side++) {
    const fp4_matrix *b = job->gated && side ? &job->gemm.b2 : &job->gemm.b;
    const int64_t row = job->gated ? 0 : side;
    const uint32_t positions = (uint32_t)fp4_cuda_side_rows(job, side);
    args->code_rows[side] =
        (fp4_mid_rows){(const char *)b->data + row * b->row_stride, (uint32_t)b->row_stride, positions};
    args->scale_rows[side] =
        (fp4_mid_rows){(const char *)b->scales + row * b->scale_row_stride, (uint32_t)b->scale_row_stride, positions};
  }
}

static void fill_quantizing(const fp4_job *job, fp4_mid_args *args) {
  const uint32_t octets = args->tokens / 8;
  fp4_input_args input;
  fp4_fill_input(&input, job, &job->gemm);
  args->pair_carry = input.pair_carry;
  args->fillers = 1 + octets;
  args->stride_slices = QUANTIZERS / octets;
  args->stride_octets = QUANTIZERS % octets;
}

static void fill_finish(const fp4_job *job, fp4_mid_args *args) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_fill_finish(&args->finish, job, gemm, fp4_cuda_unscale(gemm));
  args->stores_pairs = fp4_cuda_stores_pairs(gemm);
  args->has_usual_finish = gemm->c.type == gemm->a.type && (job->gated || args->stores_pairs) &&
                           !(args->finish.options & (FINISH_SHAPED | FINISH_MULTIPLIES_ROWS | FINISH_ADDS));
}

fp4_status fp4_mid_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_mid_tiling tiling;
  memcpy(&tiling, choice->detail, sizeof tiling);
  const uint32_t rounds = fp4_cuda_ceil_div(tiling.share, fp4_mid_kernels[choice->kernel].groups);
  const uint32_t groups = fp4_cuda_ceil_div(tiling.share, rounds);
  const uint32_t stages = fp4_cuda_ceil_div((uint32_t)gemm->k, STAGE_COLUMNS);
  fp4_mid_args args = {
      .tokens = tiling.tokens,
      .groups = groups,
      .rounds = rounds,
      .full_rounds = tiling.share - rounds * (groups - 1),
      .share_positions = tiling.share * GROUP_POSITIONS,
      .team_shift = tiling.team_shift,
      .parts = tiling.split << tiling.team_shift,
      .per_parts = UINT32_MAX / (tiling.split << tiling.team_shift),
      .rank_stages = stages / tiling.split,
      .long_ranks = stages % tiling.split,
      .swizzle = SWIZZLED_128,
      .fillers = 1 + TURNERS,
      .eager_slices = (tiling.tokens < PATIENT_TOKENS ? 4U : 2U) << tiling.team_shift,
      .team_parcel_bytes = fp4_mid_parcel_bytes(&tiling),
      .m = (uint32_t)gemm->m,
      .n = (uint32_t)gemm->n,
      .rows_apart = job->gated ? 1 : 2,
      .scale_row_bytes = fp4_mid_gathered_bytes(job, tiling.split),
      .row_scales = (uint32_t)fp4_block_count(gemm->b.type, gemm->k),
      .gathers_scales = fp4_mid_gathers_scales(job),
      .evicts_codes = gemm->m <= tiling.tokens,
  };
  lay_out(&args, (uint32_t)(STAGE_COLUMNS / fp4_block_length(gemm->b.type)),
          gemm->quantize ? QUANTIZED_SLICES : MOST_SLICES);
  point_at_rows(job, &args);
  if (gemm->quantize)
    fill_quantizing(job, &args);
  fill_finish(job, &args);
  const fp4_status status = map_operands(call, job, &args);
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {tiling.split, fp4_cuda_ceil_div(args.m, tiling.tokens),
               fp4_cuda_ceil_div((uint32_t)fp4_cuda_side_rows(job, 0), args.share_positions)},
      .cluster = {args.parts > 1 ? tiling.split : 0},
      .shared_bytes = MOST_SHARED_BYTES,
      .overlap = true,
      .arguments = &args,
  };
  return status ? status : fp4_cuda_run(call, &settings);
}
