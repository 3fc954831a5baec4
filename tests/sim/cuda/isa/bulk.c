/* Bulk and tensor copies. One into shared memory happens when the schedule completes it; one into global memory moves
 * its bytes at once, and holds its source until the group is waited for. */
#include "forms.h"
#include "mbarrier.h"
#include "tensor_map.h"

enum { BOX_ALIGNMENT = 128, SWIZZLE_ROWS = 8, PADDING = 0xa7 };

typedef struct bulk_copy {
  bool tiled;
  tensor_map map;
  int32_t origin[MAX_RANK];
  location far;  /* the source of a load, or the destination of a store; unused with a map */
  location near; /* the other side, in shared memory */
  location barrier;
  uint32_t bytes;
} bulk_copy;

_Static_assert(sizeof(bulk_copy) <= EVENT_PAYLOAD, "an event's payload");

static void acquire_map(warp *w, const instruction *in) {
  block *b = w->block;
  FOR_LANES (lane, w->active)
    b->acquired_maps[b->acquired_map_count++ % ACQUIRED_MAPS] = locate(w, &in->operands[0], GENERIC, lane).address;
}

static bool map_is_acquired(const block *b, uint64_t address) {
  for (int i = 0; i < ACQUIRED_MAPS; i++)
    if (b->acquired_maps[i] == address)
      return true;
  return false;
}

static void read_map(warp *w, const operand *o, uint32_t lane, bulk_copy *copy) {
  accessor by = by_thread(w, lane);
  location at = locate(w, o, GENERIC, lane);
  if (at.space != PARAM && at.space != GLOBAL && at.space != CONSTANT)
    fault(w, by.lane, "a tensor map must be in parameters, constants or global memory");
  check_alignment(&by, at.address, TENSOR_MAP_ALIGNMENT, "the tensor map's address");
  tensor_map *map = memcpy(&copy->map, touch(&by, at, TENSOR_MAP_BYTES, LOAD), sizeof *map);
  if (map->mark != TENSOR_MAP_MARK || map->rank != o->count)
    fault(w, by.lane, "the operand is not a tensor map of rank %u", o->count);
  if (map->flags && (map->flags != FETCH_WINDOW || span_of(map) < FETCH_WINDOW_BYTES))
    fault(w, by.lane,
          "the tensor map has an unknown flag, or bit 85, which lets a fetch pass the end of under 128 KiB");
  if (at.space == GLOBAL && !map_is_acquired(w->block, at.address))
    fault(w, by.lane, "missing fence.proxy.tensormap: the block has not acquired this map in global memory");
  copy->tiled = true;
  copy->bytes = box_pitch(map);
  if (map->swizzle_bytes && copy->bytes != map->swizzle_bytes)
    fault(w, by.lane, "a box narrower than its swizzle is not modelled");
  for (int i = 0; i < map->rank; i++) {
    copy->origin[i] = (int32_t)lane_value(w, &o->elements[i], lane);
    copy->bytes *= i ? map->box[i] : 1;
  }
  if ((int64_t)copy->origin[0] * map->element_bits % (int64_t)(8 * GRANULE))
    fault(w, by.lane, "misaligned: the box starts at element %d, not at a multiple of 16 bytes", copy->origin[0]);
  if (map->is_padded && copy->origin[0] % 128)
    fault(w, by.lane, "misaligned: a padded box starts at element %d, not at a multiple of 128", copy->origin[0]);
}

/* `far` and `size` are the operands that name the other side and, without a map, the number of bytes. */
static bulk_copy describe_copy(warp *w, const operand *far, state_space far_space, const operand *size, uint32_t lane) {
  bulk_copy copy = {0};
  accessor by = by_thread(w, lane);
  if (far->count) {
    read_map(w, far, lane, &copy);
    return copy;
  }
  copy.far = locate(w, far, far_space, lane);
  copy.bytes = (uint32_t)lane_value(w, size, lane);
  check_alignment(&by, copy.far.address, GRANULE, "the address");
  check_alignment(&by, copy.bytes, GRANULE, "the size");
  return copy;
}

static void set_near_side(warp *w, bulk_copy *copy, location at, uint32_t lane) {
  accessor by = by_thread(w, lane);
  uint32_t pattern = (uint32_t)copy->map.swizzle_bytes * SWIZZLE_ROWS;
  check_alignment(&by, at.address, !copy->tiled ? GRANULE : pattern ? pattern : BOX_ALIGNMENT, "the shared address");
  find_shared(&by, at, copy->bytes);
  copy->near = at;
}

/* The part of a box's row that lies inside the tensor. */
typedef struct row_span {
  uint64_t address;
  uint32_t skipped;
  uint32_t bytes;
} row_span;

static row_span clip_row(const bulk_copy *copy, uint32_t index) {
  const tensor_map *map = &copy->map;
  uint64_t address = map->base;
  for (int i = 1; i < map->rank; i++) {
    int64_t coordinate = (int64_t)copy->origin[i] + index % map->box[i];
    index /= map->box[i];
    if (coordinate < 0 || (uint64_t)coordinate >= map->size[i])
      return (row_span){0};
    address += (uint64_t)coordinate * map->stride[i - 1];
  }
  int64_t begin = copy->origin[0] < 0 ? 0 : copy->origin[0];
  int64_t end = (int64_t)copy->origin[0] + map->box[0];
  end = end > (int64_t)map->size[0] ? (int64_t)map->size[0] : end;
  if (end <= begin)
    return (row_span){0};
  return (row_span){address + (uint64_t)begin * map->element_bits / 8,
                    (uint32_t)((begin - copy->origin[0]) * map->element_bits / 8),
                    (uint32_t)((end - begin) * map->element_bits / 8)};
}

static void move_box(const accessor *by, const bulk_copy *copy, uint8_t *tile, bool loading) {
  uint32_t pitch = box_pitch(&copy->map);
  uint32_t padded = copy->map.is_padded;
  uint32_t piece = GRANULE >> padded;
  if (padded && !loading)
    fault(by->warp, by->lane, "padded elements cannot be stored");
  if (loading)
    memset(tile, 0, copy->bytes);
  for (uint32_t at = piece; padded && at < copy->bytes; at += GRANULE)
    memset(tile + at, PADDING, piece);
  for (uint32_t index = 0; index < copy->bytes / pitch; index++) {
    row_span span = clip_row(copy, index);
    uint8_t *global = span.bytes ? touch_global(by, span.address, span.bytes, loading ? LOAD : STORE) : NULL;
    for (uint32_t at = 0; at < span.bytes; at += piece) {
      uint8_t *shared = tile + swizzle(index * pitch + ((span.skipped + at) << padded), copy->map.swizzle_bytes);
      uint32_t size = span.bytes - at < piece ? span.bytes - at : piece;
      memcpy(loading ? shared : global + at, loading ? global + at : shared, size);
    }
  }
}

static void complete_load(event *e) {
  bulk_copy copy;
  memcpy(&copy, e->payload, sizeof copy);
  accessor by = by_event(e);
  shared_place place = find_shared(&by, copy.near, copy.bytes);
  mbarrier *barrier = find_mbarrier(&by, copy.barrier);
  if (barrier->block != place.block)
    fault(e->warp, e->lane, "the destination and its mbarrier are in different blocks");
  by.view = FENCED;
  by.when = barrier->current;
  uint8_t *tile = touch_shared(&by, place, copy.bytes, STORE);
  if (copy.tiled)
    move_box(&by, &copy, tile, true);
  else if (copy.bytes)
    memmove(tile, touch(&by, copy.far, copy.bytes, LOAD), copy.bytes);
  complete_bytes(&by, barrier, copy.bytes >> copy.map.is_padded);
}

static void load(warp *w, const instruction *in) {
  const operand *o = in->operands;
  const operand *barrier = o[1].count ? &o[2] : &o[3];
  FOR_LANES (lane, w->active) {
    bulk_copy copy = describe_copy(w, &o[1], in->space[1], &o[2], lane);
    set_near_side(w, &copy, locate(w, &o[0], in->space[0], lane), lane);
    copy.barrier = locate(w, barrier, in->space[0], lane);
    if (!has(in, MULTICAST)) {
      memcpy(defer(w, (int)lane, complete_load)->payload, &copy, sizeof copy);
      continue;
    }
    FOR_LANES (rank, multicast_mask(w, barrier + 1, lane)) {
      copy.near = in_rank(copy.near, rank);
      copy.barrier = in_rank(copy.barrier, rank);
      memcpy(defer(w, (int)lane, complete_load)->payload, &copy, sizeof copy);
    }
  }
}

static void store(warp *w, const instruction *in) {
  const operand *o = in->operands;
  FOR_LANES (lane, w->active) {
    bulk_copy copy = describe_copy(w, &o[0], GLOBAL, &o[2], lane);
    set_near_side(w, &copy, locate(w, &o[1], SHARED, lane), lane);
    for (int i = 0; i < MAX_RANK; i++)
      if (copy.origin[i] < 0)
        fault(w, (int)lane, "a tensor store cannot start at the negative coordinate %d", copy.origin[i]);
    accessor by = by_thread(w, lane);
    by.view = FENCED;
    by.when = issue(w, &w->bulk_copies, "a bulk store of warp");
    uint8_t *tile = touch_shared(&by, find_shared(&by, copy.near, copy.bytes), copy.bytes, LOAD);
    if (copy.tiled)
      move_box(&by, &copy, tile, false);
    else if (copy.bytes)
      memcpy(touch_global(&by, copy.far.address, copy.bytes, STORE), tile, copy.bytes);
  }
}

static void prefetch(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active) {
    bulk_copy copy = describe_copy(w, &in->operands[0], GLOBAL, &in->operands[1], lane);
    accessor by = by_thread(w, lane);
    if (!copy.tiled && copy.bytes)
      check_global_bounds(&by, copy.far.address, copy.bytes);
  }
}

static void commit_stores(warp *w, const instruction *in) {
  (void)in;
  commit_group(w, &w->bulk_copies);
}

static void wait_for_stores(warp *w, const instruction *in) {
  stamp horizon = group_horizon(w, w->bulk_copies, (uint32_t)in->operands[0].value);
  observe(w->clock, FENCED, horizon);
  if (horizon && horizon > w->bulk_copies->completed)
    w->bulk_copies->completed = horizon;
}

void check_bulk_copies_at_exit(const block *b) {
  for (const warp *w = b->warps; w < b->warps + b->warp_count; w++)
    if (w->bulk_copies && w->bulk_copies->completed != w->bulk_copies->issued && !waived(WAIVE_WAITS))
      fault(w, WHOLE_WARP, "the block exits while a bulk store may still be reading its shared memory");
}

#define TILED "tensor tile #d L2::cache_hint"

const form bulk_forms[] = {
    {"cp.async.bulk.mbarrier::complete_tx::bytes", UNTYPED,
     TILED " global multicast::cluster cta_group::1" SHARED_SPACES, load, 0},
    {"cp.async.bulk.global.shared::cta.bulk_group", UNTYPED, TILED, store, 0},
    {"cp.async.bulk.prefetch.L2.global", UNTYPED, TILED, prefetch, 0},
    {"cp.async.bulk.commit_group", UNTYPED, "", commit_stores, 0},
    {"cp.async.bulk.wait_group", UNTYPED, "read", wait_for_stores, 0},
    {"fence.proxy.tensormap::generic.acquire", UNTYPED, SCOPES, acquire_map, 0},
    {"fence.proxy.tensormap::generic.release", UNTYPED, SCOPES, no_effect, 0},
    {0},
};
