/* Sets up a cluster's blocks and warps. */
#include "machine.h"

typedef enum special {
  TID = DYNAMIC_SHARED_BASE + 1,
  NTID = TID + 3,
  CTAID = NTID + 3,
  NCTAID = CTAID + 3,
  CLUSTERID = NCTAID + 3,
  NCLUSTERID = CLUSTERID + 3,
  CLUSTER_CTAID = NCLUSTERID + 3,
  CLUSTER_NCTAID = CLUSTER_CTAID + 3,
  LANEID = CLUSTER_NCTAID + 3,
  WARPID,
  CLUSTER_CTARANK,
  CLUSTER_NCTARANK,
  LANEMASK_EQ,
  LANEMASK_LT,
  LANEMASK_LE,
  LANEMASK_GT,
  LANEMASK_GE,
  DYNAMIC_SMEM_SIZE,
  NSMID,
  SPECIAL_COUNT
} special;

static const char *const special_names[SPECIAL_COUNT] = {
    [TID] = "%tid",
    [NTID] = "%ntid",
    [CTAID] = "%ctaid",
    [NCTAID] = "%nctaid",
    [CLUSTERID] = "%clusterid",
    [NCLUSTERID] = "%nclusterid",
    [CLUSTER_CTAID] = "%cluster_ctaid",
    [CLUSTER_NCTAID] = "%cluster_nctaid",
    [LANEID] = "%laneid",
    [WARPID] = "%warpid",
    [CLUSTER_CTARANK] = "%cluster_ctarank",
    [CLUSTER_NCTARANK] = "%cluster_nctarank",
    [LANEMASK_EQ] = "%lanemask_eq",
    [LANEMASK_LT] = "%lanemask_lt",
    [LANEMASK_LE] = "%lanemask_le",
    [LANEMASK_GT] = "%lanemask_gt",
    [LANEMASK_GE] = "%lanemask_ge",
    [DYNAMIC_SMEM_SIZE] = "%dynamic_smem_size",
    [NSMID] = "%nsmid",
};

const char tensor_memory_name[] = "tensor memory";

int find_special_register(const char *name, size_t length) {
  bool has_axis = length > 2 && name[length - 2] == '.' && name[length - 1] >= 'x' && name[length - 1] <= 'z';
  size_t stem = has_axis ? length - 2 : length;
  for (int i = TID; i < SPECIAL_COUNT; i++)
    if (special_names[i] && has_axis == (i < LANEID) && strlen(special_names[i]) == stem &&
        memcmp(special_names[i], name, stem) == 0)
      return has_axis ? i + name[length - 1] - 'x' : i;
  return -1;
}

static uint32_t coordinate(uint64_t index, const uint32_t extent[3], int axis) {
  for (int i = 0; i < axis; i++)
    index /= extent[i];
  return (uint32_t)(index % extent[axis]);
}

static uint32_t axis_value(const warp *w, int source, uint32_t lane) {
  const launch *l = w->launch;
  int axis = (source - TID) % 3;
  switch (source - axis) {
  case TID: return coordinate(w->index * LANES + lane, l->block, axis);
  case NTID: return l->block[axis];
  case CTAID: return w->block->id[axis];
  case NCTAID: return l->grid[axis];
  case CLUSTERID: return w->cluster->id[axis];
  case NCLUSTERID: return l->grid[axis] / l->cluster[axis];
  case CLUSTER_CTAID: return coordinate(w->block->rank, l->cluster, axis);
  default: return l->cluster[axis];
  }
}

static uint32_t preset_value(const warp *w, int source, uint32_t lane) {
  switch (source) {
  /* As in hardware, a block's own shared addresses carry its rank. */
  case STATIC_SHARED_BASE: return w->block->rank << RANK_SHIFT;
  case DYNAMIC_SHARED_BASE: return (w->block->rank << RANK_SHIFT) + w->block->dynamic_begin;
  case LANEID: return lane;
  case WARPID: return w->index;
  case CLUSTER_CTARANK: return w->block->rank;
  case CLUSTER_NCTARANK: return w->cluster->block_count;
  case LANEMASK_EQ: return 1U << lane;
  case LANEMASK_LT: return (1U << lane) - 1;
  case LANEMASK_LE: return (2U << lane) - 1;
  case LANEMASK_GT: return ~((2U << lane) - 1);
  case LANEMASK_GE: return ~((1U << lane) - 1);
  case DYNAMIC_SMEM_SIZE: return w->launch->dynamic_shared;
  case NSMID: return (uint32_t)settings.gpu.sm_count;
  default: return axis_value(w, source, lane);
  }
}

static void start_registers(warp *w) {
  const kernel *k = w->launch->kernel;
  size_t words = (size_t)k->row_count * LANES;
  uint32_t *registers = arena_take(w->cluster->storage, words * sizeof *registers);
  for (size_t i = 0; i < words; i++)
    registers[i] = POISON;
  for (const preset *p = k->presets; p != k->presets + k->preset_count; p++) {
    for (uint32_t lane = 0; lane < LANES; lane++) {
      registers[p->row * LANES + lane] = preset_value(w, p->source, lane) + p->addend;
      registers[(p->row + 1) * LANES + lane] = 0;
    }
  }
  w->bank[CONSTANT_BANK] = k->constants;
  w->bank[WARP_BANK] = registers;
  if (k->watched)
    w->register_uses = arena_zeroed(w->cluster->storage, k->row_count * sizeof *w->register_uses);
}

static void start_warp(cluster *c, block *b, uint32_t index) {
  const kernel *k = c->launch->kernel;
  warp *w = &b->warps[index];
  uint32_t threads = product(c->launch->block) - index * LANES;
  *w = (warp){.launch = c->launch,
              .cluster = c,
              .block = b,
              .index = index,
              .instruction = k->code,
              .alive = threads >= LANES ? ALL_LANES : (1U << threads) - 1,
              .register_count = (int)round_up((uint64_t)k->register_count, 8),
              .local = arena_zeroed(c->storage, (size_t)k->local_bytes * LANES),
              .clock = new_clock(c)};
  w->now = new_agent(w, "warp");
  synchronise_lanes(w);
  start_registers(w);
  c->by_priority[c->warp_count++] = w;
}

static void start_shared_memory(cluster *c, block *b) {
  const launch *l = c->launch;
  b->dynamic_begin = (uint32_t)round_up(l->kernel->shared_end, l->kernel->dynamic_alignment);
  b->shared_end = l->dynamic_shared ? b->dynamic_begin + l->dynamic_shared : l->kernel->shared_end;
  size_t cells = b->shared_end / GRANULE + 1;
  b->shared = memset(arena_take(c->storage, cells * GRANULE), 0xff, cells * GRANULE);
  b->shared_shadow = (shadow){.name = "shared memory",
                              .cells = arena_zeroed(c->storage, cells * sizeof(shadow_cell)),
                              .written = arena_zeroed(c->storage, cells * sizeof(uint16_t)),
                              .writer_lanes = arena_take(c->storage, cells * GRANULE)};
}

static void start_block(cluster *c, uint32_t rank, uint32_t warp_count) {
  block *b = &c->blocks[rank];
  *b = (block){.rank = rank,
               .warps = arena_take(c->storage, warp_count * sizeof(warp)),
               .warp_count = warp_count,
               .live_warps = warp_count};
  for (int axis = 0; axis < 3; axis++)
    b->id[axis] = c->id[axis] * c->launch->cluster[axis] + coordinate(rank, c->launch->cluster, axis);
  start_shared_memory(c, b);
  for (uint32_t i = 0; i < warp_count; i++)
    start_warp(c, b, i);
}

cluster *start_cluster(launch *l, arena *storage, uint64_t index) {
  uint32_t block_count = product(l->cluster);
  uint32_t warp_count = (product(l->block) + LANES - 1) / LANES;
  cluster *c = arena_take(storage, sizeof *c);
  *c = (cluster){.storage = storage,
                 .launch = l,
                 .blocks = arena_take(storage, block_count * sizeof(block)),
                 .block_count = block_count,
                 .live_blocks = block_count,
                 .live_threads = block_count * product(l->block),
                 .by_priority = arena_take(storage, sizeof(warp *) * block_count * warp_count),
                 .agents = arena_take(storage, MAX_AGENTS * sizeof(agent)),
                 .agent_count = 1,
                 .earlier_grids = 1};
  uint32_t clusters[3] = {l->grid[0] / l->cluster[0], l->grid[1] / l->cluster[1], l->grid[2] / l->cluster[2]};
  for (int axis = 0; axis < 3; axis++)
    c->id[axis] = coordinate(index, clusters, axis);
  c->flag_clock = new_clock(c);
  c->arriving = new_clock(c);
  c->arrived = new_clock(c);
  for (uint32_t rank = 0; rank < block_count; rank++)
    start_block(c, rank, warp_count);
  return c;
}
