/* Instructions that move values between lanes. */
#include "wave.h"

static uint32_t read_one_lane(wave *self, const operand *source, int lane) {
  if (!is_vector(source))
    return (uint32_t)read_scalar(self, source);
  require_written(self, source->reg, 1ULL << lane);
  return lanes_of(self, source->reg)[lane];
}

static int selected_lane(const wave *self, const instruction *in) {
  if (is_vector(&in->src[1]))
    fault("picks a lane with a vector register");
  return (int)(read_scalar(self, &in->src[1]) % LANES);
}

static void read_first_lane(wave *self, const instruction *in) {
  const uint64_t exec = exec_of(self);
  write_scalar(self, &in->dst[0], read_one_lane(self, &in->src[0], exec ? first_lane(exec) : 0));
}

static void read_lane(wave *self, const instruction *in) {
  write_scalar(self, &in->dst[0], read_one_lane(self, &in->src[0], selected_lane(self, in)));
}

static void write_lane(wave *self, const instruction *in) {
  const int lane = selected_lane(self, in);
  lanes_of(self, in->dst[0].reg)[lane] = read_one_lane(self, &in->src[0], lane);
  self->written[in->dst[0].reg] |= 1ULL << lane;
}

/* Exchanges `lanes` of the source with the destination's lanes `distance` above them, written or not. */
static void exchange(wave *self, const instruction *in, uint64_t lanes, int distance) {
  const int source = in->src[0].reg;
  const int target = in->dst[0].reg;
  const uint64_t differing = (self->written[source] ^ self->written[target] >> distance) & lanes;
  self->written[source] ^= differing;
  self->written[target] ^= differing << distance;
  for (; lanes; lanes &= lanes - 1) {
    uint32_t *low = &lanes_of(self, source)[first_lane(lanes)];
    uint32_t *high = &lanes_of(self, target)[first_lane(lanes) + distance];
    const uint32_t kept = *low;
    *low = *high;
    *high = kept;
  }
}

static void swap(wave *self, const instruction *in) {
  exchange(self, in, exec_of(self), 0);
}

static void swap_rows(wave *self, const instruction *in) {
  if (exec_of(self) != ALL_LANES)
    fault("the ISA guide gives no result where some lanes are inactive");
  if (in->op->side == 16)
    exchange(self, in, 0x0000ffff0000ffffULL, 16);
  else
    exchange(self, in, 0x00000000ffffffffULL, 32);
}

static void move_pair(wave *self, const instruction *in) {
  uint32_t values[2][LANES];
  for (int i = 0; i < 2; i++) {
    const operand *source = &in->src[i];
    const int word = (int)field(in->half_select[0], i, 1);
    for (int lane = 0; lane < LANES; lane++)
      values[i][lane] = is_vector(source) ? lanes_of(self, source->reg + word)[lane]
                                          : (uint32_t)(read_scalar(self, source) >> 32 * word);
  }
  for (int i = 0; i < 2; i++)
    write_lanes(self, in->dst[0].reg + i, values[i], exec_of(self));
}

/* These use the LDS crossbar, and its counter, but none of its memory. An inactive lane gives 0. */
static void pull_from(wave *self, const instruction *in, int reg, const int *sources) {
  const uint64_t exec = exec_of(self);
  uint32_t values[LANES];
  for (int lane = 0; lane < LANES; lane++)
    values[lane] = sources[lane] >= 0 && has_lane(exec, sources[lane]) ? lanes_of(self, reg)[sources[lane]] : 0;
  issue(self, LDS);
  write_lanes(self, in->dst[0].reg, values, exec);
}

static int addressed_lane(wave *self, const instruction *in, int lane) {
  return (int)((lanes_of(self, in->src[ADDRESS].reg)[lane] + (uint32_t)in->immediate) / 4 % LANES);
}

static void permute_backward(wave *self, const instruction *in) {
  int sources[LANES];
  for (int lane = 0; lane < LANES; lane++)
    sources[lane] = addressed_lane(self, in, lane);
  pull_from(self, in, in->src[DATA].reg, sources);
}

static void permute_forward(wave *self, const instruction *in) {
  int sources[LANES];
  memset(sources, -1, sizeof sources);
  for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1)
    sources[addressed_lane(self, in, first_lane(lanes))] = first_lane(lanes);
  pull_from(self, in, in->src[DATA].reg, sources);
}

static void swizzle(wave *self, const instruction *in) {
  const int pattern = in->immediate;
  if (pattern >= 0xc000)
    fault("the rotate and FFT patterns are not modelled");
  int sources[LANES];
  for (int lane = 0; lane < LANES; lane++)
    sources[lane] = pattern & 0x8000 ? dpp_source_lane(pattern & 0xff, lane)
                                     : (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
  pull_from(self, in, in->src[ADDRESS].reg, sources);
}

const opcode lane_opcodes[] = {{VOP, 322, "v_readfirstlane_b32", "ii", LANE_ACCESS, .execute = read_first_lane},
                               {VOP, 649, "v_readlane_b32", "iii", LANE_ACCESS, .execute = read_lane},
                               {VOP, 650, "v_writelane_b32", "iii", LANE_ACCESS | ACCUMULATES, .execute = write_lane},
                               {VOP, 401, "v_swap_b32", "ii", SWAPS, .execute = swap},
                               {VOP, 409, "v_permlane16_swap_b32", "ii", SWAPS | PERMUTES, swap_rows, .side = 16},
                               {VOP, 410, "v_permlane32_swap_b32", "ii", SWAPS | PERMUTES, swap_rows, .side = 32},
                               {VOP3P, 51, "v_pk_mov_b32", "iii", MOVES_PAIR, .execute = move_pair},
                               {DS, 61, "ds_swizzle_b32", "i", 0, swizzle, .bytes = 4},
                               {DS, 62, "ds_permute_b32", "ii", 0, permute_forward, .bytes = 4},
                               {DS, 63, "ds_bpermute_b32", "ii", 0, permute_backward, .bytes = 4},
                               {0}};
