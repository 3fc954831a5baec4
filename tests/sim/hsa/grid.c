#include "grid.h"
#include "wave.h"

#define SIMDS 4
#define REGISTERS_PER_SIMD 512

static uint64_t group_threads(const grid *it) {
  return (uint64_t)it->group_size[0] * it->group_size[1] * it->group_size[2];
}

void check_grid(const grid *it) {
  kernel *code = it->kernel;
  if (!code->code) {
    prepare_kernel(code);
    require_wait_states(code);
  }
  const uint64_t threads = group_threads(it);
  if (!threads || threads > (uint64_t)MAX_WAVES * LANES)
    fault("kernel %s: a workgroup has 1 to 1024 work-items, not %llu", code->name, (unsigned long long)threads);
  for (int axis = 0; axis < 3; axis++)
    if (it->size[axis] < it->group_size[axis])
      fault("kernel %s: the grid is smaller than one workgroup; it counts work-items", code->name);
  if (it->lds_bytes < code->descriptor.lds_bytes || it->lds_bytes > MAX_LDS_BYTES)
    fault("kernel %s: group_segment_size is %u, but must be from the descriptor's %u to %d", code->name, it->lds_bytes,
          code->descriptor.lds_bytes, MAX_LDS_BYTES);
  const int waves_per_simd = ((int)threads + SIMDS * LANES - 1) / (SIMDS * LANES);
  if (waves_per_simd * (code->vgpr_limit + code->agpr_limit) > REGISTERS_PER_SIMD)
    fault("kernel %s: a workgroup of %d work-items needs more registers than a compute unit has", code->name,
          (int)threads);
}

static void set_scalars(wave *self, const grid *it) {
  const kernel_descriptor *descriptor = &it->kernel->descriptor;
  const operand arguments = registers(0, descriptor->properties ? 2 : 0);
  write_scalar(self, &arguments, it->arguments.address);
  operand next = registers(field(descriptor->resource2, 1, 5), 1);
  if (next.reg < arguments.count)
    fault("kernel %s: the descriptor's user SGPR count leaves no room for the kernarg pointer", it->kernel->name);
  for (int axis = 0; axis < 3; axis++)
    if (field(descriptor->resource2, 7 + axis, 1)) {
      write_scalar(self, &next, self->group->id[axis]);
      next.reg++;
    }
}

static void start_wave(workgroup *group, int index, const grid *it, const uint32_t size[3]) {
  wave *self = &group->waves[index];
  memset(self->written, 0, sizeof self->written);
  memset(self->published, 0, sizeof self->published);
  self->scc_written = false;
  self->group = group;
  self->index = index;
  self->state = RUNNING;
  self->next = it->kernel->code;
  self->steps = 0;
  set_scalars(self, it);

  const uint32_t id_bits = 10 * (field(it->kernel->descriptor.resource2, 11, 2) + 1);
  uint32_t ids[LANES];
  uint64_t lanes = 0;
  for (int lane = 0; lane < LANES; lane++) {
    const uint32_t thread = (uint32_t)(index * LANES + lane);
    const uint32_t z = thread / size[0] / size[1];
    ids[lane] = field(thread % size[0] | (thread / size[0] % size[1]) << 10 | z << 20, 0, (int)id_bits);
    lanes |= (uint64_t)(z < size[2]) << lane;
  }
  write_lanes(self, V0, ids, lanes);
  const operand exec = registers(EXEC, 2);
  write_scalar(self, &exec, lanes);
}

/* Every wave has now arrived or ended. False once all have ended. */
static bool release_barrier(workgroup *group) {
  bool any = false;
  for (wave *self = group->waves; self < group->waves + group->wave_count; self++) {
    for (counter kind = 0; kind < COUNTER_COUNT; kind++)
      self->published[kind] = finished_before(self, kind);
    if (self->state == AT_BARRIER) {
      self->state = RUNNING;
      any = true;
    }
  }
  next_epoch();
  return any;
}

/* Visits each of 0..count - 1 once, from a random start, upward or downward. */
typedef struct tour {
  uint64_t count, start;
  bool downward;
} tour;

static tour plan_tour(uint64_t count) {
  const uint64_t start = random_below(count > UINT32_MAX ? UINT32_MAX : (uint32_t)count);
  return (tour){count, start, random_below(2)};
}

static uint64_t stop_of(const tour *order, uint64_t step) {
  return (order->start + (order->downward ? order->count - step : step)) % order->count;
}

static uint64_t run_workgroup(workgroup *group, const grid *it) {
  uint32_t size[3];
  for (int axis = 0; axis < 3; axis++) {
    const uint32_t left = it->size[axis] - group->id[axis] * it->group_size[axis];
    size[axis] = left < it->group_size[axis] ? left : it->group_size[axis];
  }
  group->wave_count = (int)(size[0] * size[1] * size[2] + LANES - 1) / LANES;
  group->time = 0;
  begin_workgroup();
  clear_lds(group);
  for (int index = 0; index < group->wave_count; index++)
    start_wave(group, index, it, size);
  do {
    const tour order = plan_tour((uint64_t)group->wave_count);
    for (uint64_t step = 0; step < order.count; step++)
      run_wave(&group->waves[stop_of(&order, step)]);
  } while (release_barrier(group));
  uint64_t steps = 0;
  for (int index = 0; index < group->wave_count; index++)
    steps += group->waves[index].steps;
  return steps;
}

uint64_t run_grid(const grid *it, uint32_t unordered_since) {
  static workgroup group;
  group.kernel = it->kernel;
  group.lds_bytes = it->lds_bytes;
  uint64_t groups[3];
  for (int axis = 0; axis < 3; axis++)
    groups[axis] = ((uint64_t)it->size[axis] + it->group_size[axis] - 1) / it->group_size[axis];
  begin_dispatch(&it->arguments, unordered_since);
  const tour order = plan_tour(groups[0] * groups[1] * groups[2]);
  uint64_t steps = 0;
  for (uint64_t step = 0; step < order.count; step++) {
    const uint64_t index = stop_of(&order, step);
    group.id[0] = (uint32_t)(index % groups[0]);
    group.id[1] = (uint32_t)(index / groups[0] % groups[1]);
    group.id[2] = (uint32_t)(index / groups[0] / groups[1]);
    steps += run_workgroup(&group, it);
  }
  return steps;
}
