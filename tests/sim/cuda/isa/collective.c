/* Exchanges between the lanes of a warp. The member mask is each one's last operand. */
#include "forms.h"
#include "memory.h"

static uint32_t members(const warp *w, const instruction *in, uint32_t lane) {
  return row(w, &in->operands[in->operand_count - 1])[lane] & w->active;
}

/* Or -1, if it is out of range. */
static int source_lane(const instruction *in, int lane, int offset, uint32_t control) {
  int segment = (int)(control >> 8 & 31);
  int bound = (lane & segment) | ((int)(control & 31) & ~segment);
  if (has(in, UP))
    return lane - offset >= bound ? lane - offset : -1;
  int source = has(in, DOWN) ? lane + offset : has(in, BFLY) ? lane ^ offset : (lane & segment) | (offset & ~segment);
  return source <= bound ? source : -1;
}

static void shuffle(warp *w, const instruction *in) {
  const uint32_t *values = row(w, &in->operands[1]);
  const uint32_t *offsets = row(w, &in->operands[2]);
  const uint32_t *controls = row(w, &in->operands[3]);
  uint32_t result[LANES] = {0};
  uint32_t in_range = 0;
  FOR_LANES (lane, w->active) {
    int source = source_lane(in, (int)lane, (int)(offsets[lane] % LANES), controls[lane]);
    in_range |= (uint32_t)(source >= 0) << lane;
    source = source >= 0 ? source : (int)lane;
    result[lane] = members(w, in, lane) >> source & 1 ? values[source] : POISON;
  }
  put_words(w, &in->operands[0], result);
  if (in->second)
    put_predicate(w, in->second, in_range);
}

static void vote(warp *w, const instruction *in) {
  uint32_t ayes = get_predicate(w, &in->operands[1]);
  uint32_t result = 0;
  FOR_LANES (lane, w->active) {
    uint32_t voters = members(w, in, lane);
    bool all = (ayes & voters) == voters;
    bool any = ayes & voters;
    result |= (uint32_t)(has(in, ALL) ? all : has(in, ANY) ? any : all || !any) << lane;
  }
  put_predicate(w, &in->operands[0], result);
}

static void ballot(warp *w, const instruction *in) {
  uint32_t ayes = get_predicate(w, &in->operands[1]);
  FOR_LANES (lane, w->active)
    set_lane(w, &in->operands[0], lane, ayes & members(w, in, lane));
}

static void match(warp *w, const instruction *in) {
  uint64_t values[LANES];
  get_values(w, &in->operands[1], in->type[0], values);
  uint32_t unanimous = 0;
  FOR_LANES (lane, w->active) {
    uint32_t group = members(w, in, lane);
    uint32_t alike = 0;
    FOR_LANES (other, group)
      alike |= (uint32_t)(values[other] == values[lane]) << other;
    unanimous |= (uint32_t)(alike == group) << lane;
    set_lane(w, &in->operands[0], lane, has(in, ALL) && alike != group ? 0 : alike);
  }
  if (in->second)
    put_predicate(w, in->second, unanimous);
}

static void reduce_lanes(warp *w, const instruction *in) {
  const uint32_t *values = row(w, &in->operands[1]);
  uint32_t result[LANES] = {0};
  uint32_t last_group = 0;
  uint64_t total = 0;
  FOR_LANES (lane, w->active) {
    uint32_t group = members(w, in, lane);
    if (group != last_group) {
      total = values[__builtin_ctz(group)];
      FOR_LANES (other, group & (group - 1))
        total = reduce(in, total, values[other]);
    }
    last_group = group;
    result[lane] = (uint32_t)total;
  }
  put_words(w, &in->operands[0], result);
}

/* The ISA does not say which lane wins, so odd seeds take the last. */
static void elect(warp *w, const instruction *in) {
  uint32_t elected = 0;
  FOR_LANES (lane, w->active) {
    uint32_t group = members(w, in, lane);
    uint32_t leader = (uint32_t)(settings.seed % 2 ? LANES - 1 - __builtin_clz(group) : __builtin_ctz(group));
    elected |= 1U << leader;
    set_lane(w, &in->operands[0], lane, leader);
  }
  put_predicate(w, in->second, elected);
}

WORDWISE(active_mask, w->active)

const form collective_forms[] = {
    {"shfl.sync", OF(B32), "up down bfly idx", shuffle, MEMBERS},
    {"vote.sync.ballot", OF(B32), "", ballot, MEMBERS},
    {"vote.sync", OF(PRED), "all any uni", vote, MEMBERS},
    {"match.sync", OF(B32) | OF(B64), "any all", match, MEMBERS},
    {"redux.sync", WORDS, "add min max and or xor", reduce_lanes, MEMBERS},
    {"elect.sync", UNTYPED, "", elect, MEMBERS},
    {"activemask", OF(B32), "", active_mask, 0},
    {0},
};
