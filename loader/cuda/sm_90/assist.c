/* Shares the K of a Hopper product's last wave with the blocks that it leaves idle, as in ptx/sm_90/assist.m4. */
#include "builder.h"

#define MOST_PARTS 3 /* the owner takes them one by one */

/* Both sides should end together. A block that only assists must end sooner, by the time that its sums are under way.
 */
bool fp4_sm90_share_last_wave(const struct fp4_sm90_costs *cost, const fp4_sm90_runs *runs,
                              const fp4_sm90_last_wave *wave, fp4_sm90_shares *shares) {
  const fp4_sm90_deal deal = fp4_sm90_deal_apart(runs, wave->clusters);
  const uint32_t tiles = wave->clusters - deal.short_blocks;
  const uint32_t helpers = deal.short_blocks * wave->split;
  if (!helpers)
    return false;
  const uint32_t parts = wave->split > 1 ? 1 : at_most(at_least(helpers / tiles, 1), MOST_PARTS);
  const uint32_t each = fp4_cuda_ceil_div(parts * tiles, helpers);
  const float tokens = (float)wave->tokens;
  /* Each side's time beside its steps of the last wave */
  const float owner = deal.busiest - wave->step * (float)fp4_cuda_ceil_div(wave->steps, wave->split) +
                      (float)parts * cost->taking_token * tokens;
  const float leaving = cost->leaving + cost->leaving_token * tokens;
  const float helper = (float)(each - 1) * leaving +
                       (deal.short_tiles ? leaving + deal.short_load : cost->handing + cost->handing_token * tokens);
  const float share = (float)each / (float)parts;
  const float balanced =
      (share * (float)wave->steps + (helper - owner) / wave->step) / (1 + share * (float)wave->split);
  const uint32_t rank_steps = (uint32_t)fp4_sm90_rank_steps((int64_t)fp4_larger(balanced, 1), 1);
  const uint32_t owned = wave->split * rank_steps;
  if (owned >= wave->steps)
    return false;
  const uint32_t part_steps = (uint32_t)fp4_sm90_rank_steps(wave->steps - owned, (int)parts);
  *shares = (fp4_sm90_shares){
      .assistants = fp4_cuda_ceil_div(parts * tiles, each * wave->split),
      .parts = parts,
      .pieces = parts * tiles,
      .rank_steps = rank_steps,
      .busiest = fp4_larger(owner + wave->step * (float)rank_steps, helper + wave->step * (float)(each * part_steps))};
  return owned + (parts - 1) * part_steps < wave->steps;
}

void fp4_sm90_describe_assistance(fp4_sm90_builder *build, uint32_t tiles) {
  const uint32_t parts = (uint32_t)build->choice->detail[SM90_ASSISTED_PARTS];
  const uint32_t own_steps = (uint32_t)build->choice->detail[SM90_ASSISTED_RANK_STEPS];
  const int64_t end = fp4_sm90_steps(build->product.problems[0].k) - (int64_t)build->product.split * own_steps;
  build->product.pieces = parts * tiles;
  build->product.assistance = (fp4_sm90_assistance){.tiles = tiles,
                                                    .per_tiles = UINT32_MAX / tiles,
                                                    .first_tile = build->product.tile_count - tiles,
                                                    .own_steps = own_steps,
                                                    .part_steps = (uint32_t)fp4_sm90_rank_steps(end, (int)parts),
                                                    .parts = parts,
                                                    .flags = build->next_x};
}
