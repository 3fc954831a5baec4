/* wgmma. Each warp computes its 16 rows when it issues the instruction; the registers and the shared memory that it
 * used stay out of reach until a wait. The four warps share one agent, since a group belongs to the whole warpgroup. */
#include "descriptor.h"
#include "forms.h"
#include "product.h"

enum { WARPS_PER_GROUP = 4, RECENT_GROUPS = 8, SIDE = 8 };

typedef struct warpgroup {
  stamp origin;
  vector_clock *committed[RECENT_GROUPS]; /* what its warps had seen when they committed each group */
} warpgroup;

static warpgroup *group_of(warp *w) {
  block *b = w->block;
  require_whole_warp(w);
  if (w->index / WARPS_PER_GROUP >= b->warp_count / WARPS_PER_GROUP)
    fault(w, WHOLE_WARP, "the warp is not part of a whole warpgroup");
  if (!b->warpgroups)
    b->warpgroups = arena_zeroed(w->cluster->storage, b->warp_count / WARPS_PER_GROUP * sizeof(warpgroup));
  warpgroup *group = &b->warpgroups[w->index / WARPS_PER_GROUP];
  if (!group->origin) {
    group->origin = new_agent(w, "a wgmma of the warpgroup of warp");
    for (int i = 0; i < RECENT_GROUPS; i++)
      group->committed[i] = new_clock(w->cluster);
  }
  if (!w->matrix_products) {
    w->matrix_products = arena_zeroed(w->cluster->storage, sizeof(queue));
    w->matrix_products->issued = group->origin;
  }
  return group;
}

static void check_fenced(const warp *w, const operand *vector, bool accumulates) {
  for (uint32_t i = 0; i < vector->count; i++) {
    if (vector->elements[i].kind != REGISTER)
      continue;
    const register_use *use = &w->register_uses[vector->elements[i].row];
    if (use->fence > w->fence_count)
      fault(w, WHOLE_WARP, "missing wgmma.fence after line %d, %s, which uses one of its registers", use->user->line,
            use->user->opcode);
    bool busy = use->busy_until > w->registers_free;
    if (accumulates && busy && use->user->number[1] != w->instruction->number[1])
      fault(w, WHOLE_WARP, "its accumulator is still in use by line %d, which has another shape", use->user->line);
  }
}

/* Eight rows from `first` on, to codes[row * row_step + k * k_step]. */
static void read_rows(const shared_matrix *m, bool transposed, uint32_t first, uint16_t *codes, size_t row_step,
                      size_t k_step) {
  for (uint32_t i = 0; i < 2 * SIDE; i++) {
    uint16_t chunk[SIDE];
    memcpy(chunk, transposed ? read_across_k(m, first / SIDE, i) : read_along_k(m, first + i / 2, i % 2), sizeof chunk);
    for (size_t j = 0; j < SIDE; j++)
      codes[transposed ? j * row_step + i * k_step : i / 2 * row_step + (i % 2 * SIDE + j) * k_step] = chunk[j];
  }
}

/* As [row][k] of 16-bit codes. Each pair of 8-bit ones lies where one of those does. */
static void read_a(warp *w, const instruction *in, const accessor *by, bool transposed, uint16_t *codes) {
  const operand *o = in->operands;
  if (o[1].kind == VECTOR) {
    check_fenced(w, &o[1], false);
    hold_registers(w, &o[1], by->when);
    gather_a_fragment(w, o[1].elements, codes);
  } else {
    shared_matrix m = hopper_matrix(by, uniform_value(w, &o[1], "A's descriptor"));
    for (uint32_t first = 0; first < TILE_ROWS; first += SIDE)
      read_rows(&m, transposed, w->index % WARPS_PER_GROUP * TILE_ROWS + first, &codes[(size_t)first * HALF_K], HALF_K,
                1);
  }
}

typedef union any_tile {
  half_tile halves;
  byte_tile bytes;
} any_tile;

static void add_columns(const instruction *in, const any_tile *a, const shared_matrix *m, uint32_t n,
                        float sums[TILE_ROWS][TILE_COLUMNS]) {
  const operand *o = in->operands;
  uint16_t codes[HALF_K * TILE_COLUMNS];
  any_tile b;
  if (type_bits[in->type[2]] == 8) {
    read_rows(m, false, n, codes, HALF_K, 1);
    decode_bytes(codes, TILE_COLUMNS, in->type[2], o[5].value < 0, &b.bytes);
    multiply_bytes(&a->bytes, &b.bytes, sums);
  } else {
    read_rows(m, o[in->operand_count - 1].value, n, codes, 1, TILE_COLUMNS);
    decode_halves(codes, (int)COUNT(codes), in->type[2], o[5].value < 0, &b.halves);
    multiply_halves(&a->halves, &b.halves, sums);
  }
}

static void multiply(warp *w, const instruction *in) {
  const operand *o = in->operands;
  group_of(w);
  if (!w->fence_count)
    fault(w, WHOLE_WARP, "missing wgmma.fence before the first wgmma");
  uint32_t accumulate = get_predicate(w, &o[3]);
  if (accumulate && accumulate != ALL_LANES)
    fault(w, WHOLE_WARP, "scale-d differs between the threads of a warp");
  accessor by = {.warp = w, .lane = WHOLE_WARP, .clock = w->clock, .view = FENCED};
  by.when = issue(w, &w->matrix_products, NULL);
  const bool has_bytes = type_bits[in->type[1]] == 8;
  uint16_t codes[TILE_ROWS * HALF_K];
  any_tile a;
  read_a(w, in, &by, !has_bytes && o[6].value, codes);
  if (has_bytes)
    decode_bytes(codes, TILE_ROWS, in->type[1], o[4].value < 0, &a.bytes);
  else
    decode_halves(codes, (int)COUNT(codes), in->type[1], o[4].value < 0, &a.halves);
  check_fenced(w, &o[0], true);
  hold_registers(w, &o[0], by.when);
  shared_matrix m = hopper_matrix(&by, uniform_value(w, &o[2], "B's descriptor"));
  for (uint32_t n = 0; n < in->number[1]; n += TILE_COLUMNS) {
    float sums[TILE_ROWS][TILE_COLUMNS] = {{0}};
    if (accumulate)
      gather_accumulators(w, &o[0].elements[n / 2], sums);
    add_columns(in, &a, &m, n, sums);
    scatter_accumulators(w, &o[0].elements[n / 2], sums);
  }
}

static void fence(warp *w, const instruction *in) {
  (void)in;
  group_of(w);
  w->fence_count++;
}

static uint32_t groups_committed(const warp *w) {
  return w->matrix_products ? w->matrix_products->group_count[0] : 0;
}

static void commit(warp *w, const instruction *in) {
  (void)in;
  release(w, group_of(w)->committed[groups_committed(w) % RECENT_GROUPS]);
  commit_group(w, &w->matrix_products);
  w->cluster->stalls = 0;
  wake_block(w->block);
}

static void wait(warp *w, const instruction *in) {
  const warpgroup *group = group_of(w);
  uint32_t pending = (uint32_t)in->operands[0].value;
  if (groups_committed(w) <= pending)
    return;
  uint32_t needed = groups_committed(w) - pending;
  const warp *first = w - w->index % WARPS_PER_GROUP;
  for (const warp *other = first; other < first + WARPS_PER_GROUP; other++) {
    if (groups_committed(other) < needed) {
      retry_later(w);
      return;
    }
  }
  stamp horizon = group_horizon(w, w->matrix_products, pending);
  w->registers_free = horizon > w->registers_free ? horizon : w->registers_free;
  observe(w->clock, FENCED, horizon);
  acquire(w, group->committed[(needed - 1) % RECENT_GROUPS]);
}

const form wgmma_forms[] = {
    {"wgmma.mma_async.sync.aligned.m#n#k16", OF(F32), "", multiply, ALIGNED | ASYNC_REGISTERS},
    {"wgmma.mma_async.sync.aligned.m#n#k32", OF(F32), "", multiply, ALIGNED | ASYNC_REGISTERS},
    {"wgmma.fence.sync.aligned", UNTYPED, "", fence, ALIGNED},
    {"wgmma.commit_group.sync.aligned", UNTYPED, "", commit, ALIGNED},
    {"wgmma.wait_group.sync.aligned", UNTYPED, "", wait, ALIGNED},
    {0},
};
