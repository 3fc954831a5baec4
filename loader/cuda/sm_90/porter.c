/* Gives a Hopper product the maps by which it stores results while it multiplies, as in ptx/sm_90/porter.m4. */
#include "builder.h"

#include "loader/cuda/maps.h"

#define LATE_WRITING 1.3F /* of the estimate, since a tile that ends sooner would wait for its porter */

/* The waves that end while the porters still write the rest. */
static uint32_t writing_waves(const fp4_sm90_builder *build) {
  const fp4_cuda_gpu *gpu = build->call->gpu;
  const float writing = gpu->costs->sm90.ticket * (float)build->product.rest_tickets / (float)gpu->sm_count;
  return (uint32_t)(LATE_WRITING * writing / build->runs.of[0].time);
}

static bool is_plain(const fp4_sm90_builder *build, const fp4_sm90_problem *problem) {
  const uint32_t options = problem->finish.options;
  return problem->turned_stores && !(options & (FINISH_GATED | FINISH_SHAPED | FINISH_MULTIPLIES_ROWS | FINISH_ADDS)) &&
         (fp4_sm90_has_8_bits(build->tile) || !(options & FINISH_F16) == (build->tile->mode != MODE_NV_F16));
}

fp4_status fp4_sm90_map_results(fp4_sm90_builder *build) {
  fp4_sm90_product_args *args = &build->product;
  args->deferring_from = 0;
  /* An 8-bit kernel's token warp stands in for the porter, if all tiles have the same K. */
  const bool served =
      fp4_sm90_has_8_bits(build->tile) ? build->job->kind == FP4_JOB_GEMM : fp4_sm90_has_porter(build->tile);
  if (!served || build->job->kind == FP4_JOB_MOE || build->job->gated || args->split > 1 ||
      build->runs.tiles * args->pair <= (uint32_t)build->call->gpu->sm_count)
    return FP4_OK;
  args->deferring_from = 1 + writing_waves(build) * ((uint32_t)build->call->gpu->sm_count / args->pair);
  fp4_cuda_tensor_map *maps = build->tile->in_place ? args->maps + 2 : args->result_maps;
  fp4_status status = FP4_OK;
  for (int i = 0; !status && i < build->pending && i < MOST_RESULT_MAPS; i++) {
    fp4_sm90_problem *problem = &args->problems[i];
    const fp4_reals_args *c = &problem->finish.c;
    const int64_t entries = build->job->gemm.batch;
    const int64_t entry_stride = entries > 1 ? c->entry_stride : c->stride;
    if (!is_plain(build, problem) || !fp4_cuda_can_map(c->data, c->stride) || !fp4_cuda_can_map(c->data, entry_stride))
      continue;
    const fp4_cuda_tensor tensor = {.base = c->data,
                                    .element_bytes = 2,
                                    .rank = 3,
                                    .size = {problem->n, problem->m, (uint64_t)entries},
                                    .stride = {(uint64_t)c->stride, (uint64_t)entry_stride},
                                    .box = {GROUP_ROWS, problem->tile_tokens, 1},
                                    .swizzle_bytes = STEP_BYTES};
    problem->deferred_tokens = (uint16_t)problem->tile_tokens;
    problem->result_map = (uint16_t)((char *)&maps[i] - (char *)args);
    status = fp4_cuda_encode(build->call, &tensor, &maps[i]);
  }
  return status;
}
