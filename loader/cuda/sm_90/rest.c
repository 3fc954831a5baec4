/* Plans how much of x a Hopper product writes itself, as in ptx/sm_90/rest.m4. */
#include "builder.h"

#define REST_BAND_TILES 5 /* as many as the rest warps keep up with */

/* Bands are about equal, and none is lower than the `walked` token tiles or than what the first wave reads. Returns
 * their count. */
static uint32_t cut_into_bands(fp4_sm90_builder *build, uint32_t walked) {
  const fp4_sm90_problem *problem = &build->product.problems[0];
  fp4_sm90_rest *rest = &build->product.rest;
  uint32_t octets = problem->x_rows / PREPARE_ROWS;
  for (int i = 1; i < build->pending; i++)
    octets += problem[i].x_rows / PREPARE_ROWS;
  const uint32_t walks =
      fp4_cuda_ceil_div((uint32_t)build->call->gpu->sm_count, walked * problem->row_tiles * build->product.pair);
  const uint32_t most_bands = build->pending > 1 ? 1 : MOST_SLABS / rest->band_slabs;
  const uint32_t bands = at_most(at_least(problem->m / (walks * walked * problem->tile_tokens), 1), most_bands);
  rest->band_octets = fp4_cuda_ceil_div(octets, bands);
  rest->per_band_octets = UINT32_MAX / rest->band_octets;
  return fp4_cuda_ceil_div(octets, rest->band_octets);
}

/* The clusters that one wave of tiles leaves idle. */
static uint32_t idle_clusters(const fp4_sm90_builder *build) {
  const uint32_t clusters = (uint32_t)build->call->gpu->sm_count / build->product.pair;
  const bool counted = build->job->kind != FP4_JOB_MOE;
  return counted && build->runs.tiles < clusters ? clusters - build->runs.tiles : 0;
}

static bool has_few_like_groups(const fp4_sm90_builder *build) {
  const fp4_sm90_problem *problems = build->product.problems;
  for (int i = 1; i < build->pending; i++)
    if (i > MOST_FURTHER_SOURCES || problems[i].k != problems[0].k)
      return false;
  return true;
}

/* Split ranks and assistants need the end of K at once. */
static bool can_write_rest(const fp4_sm90_builder *build) {
  const bool has_spare_warps = build->tile->most_tokens == REST_TILE_TOKENS && build->job->kind != FP4_JOB_GROUPED;
  return (has_spare_warps || (idle_clusters(build) && !fp4_sm90_has_twins(build->tile))) &&
         has_few_like_groups(build) && build->job->gemm.batch == 1 && build->product.split == 1 &&
         !build->choice->detail[SM90_ASSISTANTS] && build->prepare.read <= READ_16_BIT &&
         build->product.problems[0].k <= MOST_SLABS * SLAB_STEPS * STEP_COLUMNS;
}

fp4_sm90_early_part fp4_sm90_leave_rest(fp4_sm90_builder *build) {
  build->product.rest_tickets = 0;
  build->product.writers = 0;
  build->prepare.counts = build->next_x;
  build->prepare.count_bytes = build->choice->detail[SM90_ASSISTANTS] ? ASSISTED_SUMS_AT : 0;
  if (!can_write_rest(build))
    return (fp4_sm90_early_part){0};
  fp4_sm90_problem *problem = &build->product.problems[0];
  fp4_sm90_rest *rest = &build->product.rest;
  rest->band_slabs = fp4_cuda_ceil_div(problem->k, SLAB_STEPS * STEP_COLUMNS);
  rest->per_band_slabs = UINT32_MAX / rest->band_slabs;
  const uint32_t band_tiles = problem->token_tiles > BAND_TILES ? REST_BAND_TILES : BAND_TILES;
  const uint32_t walked = build->job->kind == FP4_JOB_MOE ? 1 : band_tiles;
  const uint32_t bands = cut_into_bands(build, walked);
  const uint32_t early = fp4_sm90_early_slabs(build, bands, walked, idle_clusters(build) * build->product.pair);
  rest->first_slab = early < rest->band_slabs ? early : (uint32_t)fp4_round_up(early, rest->band_slabs);
  const uint32_t slabs = bands * rest->band_slabs - at_most(rest->first_slab, bands * rest->band_slabs);
  if (!slabs)
    return (fp4_sm90_early_part){0};
  fp4_sm90_set_bands(problem, walked);
  build->writes_in_bands = bands > 1;
  build->product.rest_tickets = slabs * rest->band_octets;
  rest->reads_fp4 = build->prepare.read != READ_16_BIT;
  build->product.writers = idle_clusters(build);
  rest->source = build->prepare.sources[0];
  rest->further_count = (uint32_t)build->pending - 1;
  for (int i = 1; i < build->pending; i++)
    rest->further_sources[i - 1] = build->prepare.sources[i];
  rest->counts = build->next_x;
  build->prepare.count_bytes = SLAB_COUNTS_AT + (slabs + 32) * (uint32_t)sizeof(uint32_t);
  const uint32_t early_bands = fp4_cuda_ceil_div(early, rest->band_slabs);
  return (fp4_sm90_early_part){.octets = bands > 1 ? early_bands * rest->band_octets : 0,
                               .columns = early < rest->band_slabs ? early * SLAB_STEPS * STEP_COLUMNS : 0};
}
