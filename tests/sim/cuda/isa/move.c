/* Moves, and conversions of addresses. */
#include "../machine/access.h"
#include "forms.h"

static ptx_type part_type(const instruction *in, const operand *vector) {
  int bits = type_bits[in->type[0]] / vector->count;
  return bits == 8 ? B8 : bits == 16 ? B16 : B32;
}

static void pack(warp *w, const instruction *in) {
  const operand *parts = &in->operands[1];
  ptx_type type = part_type(in, parts);
  uint64_t whole[LANES] = {0};
  for (uint32_t i = 0; i < parts->count; i++) {
    uint64_t part[LANES];
    get_values(w, &parts->elements[i], type, part);
    for (int lane = 0; lane < LANES; lane++)
      whole[lane] |= part[lane] << i * type_bits[type];
  }
  put_values(w, &in->operands[0], whole);
}

static void unpack(warp *w, const instruction *in) {
  const operand *parts = &in->operands[0];
  uint32_t bits = type_bits[part_type(in, parts)];
  uint64_t whole[LANES];
  get_values(w, &in->operands[1], in->type[0], whole);
  for (uint32_t i = 0; i < parts->count; i++) {
    uint32_t part[LANES];
    for (int lane = 0; lane < LANES; lane++)
      part[lane] = (uint32_t)(whole[lane] >> i * bits);
    put_words(w, &parts->elements[i], part);
  }
}

static void copy(warp *w, const instruction *in) {
  uint64_t values[LANES];
  get_values(w, &in->operands[1], B64, values);
  put_values(w, &in->operands[0], values);
}

WORDWISE(copy_words, a)

static void move(warp *w, const instruction *in) {
  if (in->operands[0].kind == VECTOR)
    unpack(w, in);
  else if (in->operands[1].kind == VECTOR)
    pack(w, in);
  else if (in->operands[0].bits == 64)
    copy(w, in);
  else
    copy_words(w, in);
}

static void convert_address(warp *w, const instruction *in) {
  uint64_t base = window(in->space[0]);
  FOR_LANES (lane, w->active) {
    uint64_t address = lane_value(w, &in->operands[1], lane);
    set_lane(w, &in->operands[0], lane, has(in, TO) ? address - base : address + base);
  }
}

static void map_to_rank(warp *w, const instruction *in) {
  const uint64_t rank_field = UINT64_C(0xff) << RANK_SHIFT;
  FOR_LANES (lane, w->active) {
    uint32_t rank = (uint32_t)lane_value(w, &in->operands[2], lane);
    uint64_t address = lane_value(w, &in->operands[1], lane) & ~rank_field;
    set_lane(w, &in->operands[0], lane, address | (rank < 0xff ? rank << RANK_SHIFT : rank_field));
  }
}

WORDWISE(rank_of_address, a >> RANK_SHIFT)

static void create_policy(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active)
    set_lane(w, &in->operands[0], lane, UINT64_C(1) << 60);
}

const form move_forms[] = {
    {"mov", ANY_TYPE, "", move, 0},
    {"cvta", OF(U64), "to global local const param" SHARED_SPACES, convert_address, 0},
    {"mapa", OF(U32) | OF(U64), "shared::cluster", map_to_rank, 0},
    {"getctarank", OF(U32) | OF(U64), "shared::cluster", rank_of_address, 0},
    {"createpolicy", OF(B64), "fractional L2::evict_unchanged" CACHE_HINTS, create_policy, 0},
    {0},
};
