/* Estimates how far the rest warps of a Hopper product keep ahead of its tiles. */
#include "builder.h"

#define LEAST_REST_BYTES 8000 /* for each SM */
#define WRITER_WARPS 16       /* that write at once in an idle SM */
#define CROWDED_TICKET 1.35F  /* of a spare warp's time, since they share its stores */
#define ROUNDING 0.75F        /* a short wait costs less than a slab more */

uint32_t fp4_sm90_early_slabs(const fp4_sm90_builder *build, uint32_t bands, uint32_t walked, uint32_t writers) {
  const fp4_sm90_problem *problem = &build->product.problems[0];
  const fp4_sm90_rest *rest = &build->product.rest;
  const uint32_t sm_count = (uint32_t)build->call->gpu->sm_count;
  const uint32_t spare_warps = build->tile->most_tokens == REST_TILE_TOKENS ? sm_count - writers : 0;
  const float ticket = build->call->gpu->costs->sm90.ticket * (spare_warps ? 1 : CROWDED_TICKET);
  const float writing = ticket * (float)rest->band_octets / (float)(spare_warps + WRITER_WARPS * writers);
  const float tile = build->runs.of[0].time;
  const float reading = tile / (float)rest->band_slabs;
  float slabs = (ticket / 2 + fp4_larger(ticket, writing)) / reading;
  for (uint32_t band = 0; band < bands; band++) {
    const uint32_t token_tile = band * rest->band_octets * PREPARE_ROWS / (walked * problem->tile_tokens) * walked;
    const uint32_t wave = token_tile * problem->row_tiles * build->product.pair / sm_count;
    const float start = (float)wave * tile - ticket;
    const float behind =
        fp4_larger(band ? 1 - start / writing : 0, (float)rest->band_slabs - (start + tile - reading) / writing);
    slabs = fp4_larger(slabs, (float)(band * rest->band_slabs) + behind);
  }
  const uint32_t all = bands * rest->band_slabs;
  const float slab_bytes = (float)rest->band_octets * (SLAB_STEPS * PREPARE_ROWS * STEP_BYTES);
  return ((float)all - slabs) * slab_bytes < (float)(LEAST_REST_BYTES * sm_count)
             ? all
             : at_least((uint32_t)(slabs + ROUNDING), 1);
}
