/* How tiles of unequal length fall to the blocks, as ptx/sm_90/tiles.m4 deals them. */
#include "sm_90.h"

#define MOST_WAVES_FOLLOWED 6 /* beyond this the loads even out by themselves */

int fp4_sm90_add_run(fp4_sm90_runs *runs, float time, uint32_t tiles) {
  int at = runs->count++;
  for (; at > 0 && runs->of[at - 1].time < time; at--)
    runs->of[at] = runs->of[at - 1];
  runs->of[at].time = time;
  runs->of[at].tiles = tiles;
  runs->tiles += tiles;
  runs->time += time * (float)tiles;
  return at;
}

/* The load of one of `blocks` that share tiles `begin` to `end` to and fro. */
static float load_of(const fp4_sm90_runs *runs, uint32_t begin, uint32_t end, uint32_t blocks, uint32_t block) {
  float load = 0;
  int run = 0;
  uint32_t run_end = runs->of[0].tiles;
  for (uint32_t wave_begin = begin; wave_begin + block < end; wave_begin += blocks) {
    while (wave_begin + block >= run_end)
      run_end += runs->of[++run].tiles;
    load += runs->of[run].time;
    block = blocks - 1 - block;
  }
  return load;
}

/* Loads change slowly from block to block, so three samples stand for all. */
static float busiest_of(const fp4_sm90_runs *runs, uint32_t begin, uint32_t end, uint32_t blocks) {
  const uint32_t samples[] = {0, blocks / 2, blocks - 1};
  float busiest = 0;
  for (size_t i = 0; i < sizeof samples / sizeof *samples; i++)
    busiest = fp4_larger(busiest, load_of(runs, begin, end, blocks, samples[i]));
  return busiest;
}

fp4_sm90_deal fp4_sm90_deal_apart(const fp4_sm90_runs *runs, uint32_t blocks) {
  const uint32_t waves = fp4_cuda_ceil_div(runs->tiles, blocks);
  const uint32_t short_blocks = waves * blocks - runs->tiles;
  const uint32_t short_tiles = (waves - 1) * short_blocks;
  return (fp4_sm90_deal){short_blocks, short_tiles, short_tiles ? busiest_of(runs, 0, short_tiles, short_blocks) : 0,
                         busiest_of(runs, short_tiles, runs->tiles, blocks - short_blocks)};
}

fp4_sm90_deal fp4_sm90_deal_out(const fp4_sm90_runs *runs, uint32_t blocks) {
  const uint32_t waves = fp4_cuda_ceil_div(runs->tiles, blocks);
  if (runs->count == 1 || waves <= 1)
    return (fp4_sm90_deal){.busiest = (float)waves * runs->of[0].time};
  const float mean_tile = runs->time / (float)runs->tiles;
  if (waves > MOST_WAVES_FOLLOWED)
    return (fp4_sm90_deal){.busiest = fp4_larger(runs->of[0].time, runs->time / (float)blocks + mean_tile / 2)};

  fp4_sm90_deal apart = fp4_sm90_deal_apart(runs, blocks);
  apart.busiest = fp4_larger(apart.busiest, apart.short_load);
  /* Dealt together, the first block has the longest tile and about an average one in each further wave. */
  const float together = runs->of[0].time + (float)(waves - 1) * mean_tile;
  return apart.busiest <= together ? apart : (fp4_sm90_deal){.busiest = together};
}
