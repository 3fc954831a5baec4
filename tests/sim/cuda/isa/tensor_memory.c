/* tcgen05: allocation, loads and stores, waits and fences. */
#include "tensor_memory.h"

#include "forms.h"

tensor_queues *tensor_queues_of(warp *w) {
  if (!w->tensor) {
    w->tensor = arena_zeroed(w->cluster->storage, sizeof *w->tensor);
    w->tensor->view = new_clock(w->cluster);
  }
  if (waived(WAIVE_TENSOR_FENCE))
    join_clock(w->cluster, w->tensor->view, w->clock);
  return w->tensor;
}

accessor issue_tensor_access(warp *w, int lane, stamp *queue_time, const char *kind) {
  if (!*queue_time)
    *queue_time = new_agent(w, kind);
  advance(w, queue_time);
  return (accessor){.warp = w, .lane = lane, .clock = w->tensor->view, .view = SEEN, .when = *queue_time};
}

static uint32_t units_of(uint32_t column, uint32_t count) {
  return (2U << (column + count - 1) / ALLOCATION_UNIT) - (1U << column / ALLOCATION_UNIT);
}

void touch_tensor(const accessor *by, uint32_t address, uint32_t lane_count, uint32_t column_count, access_kind kind) {
  const tensor_memory *memory = by->warp->block->tensor_memory;
  uint32_t lane = address >> 16;
  uint32_t column = address & 0xffff;
  if (!memory || lane + lane_count > TENSOR_LANES || column + column_count > TENSOR_COLUMNS ||
      (units_of(column, column_count) & ~memory->allocated))
    fault(by->warp, by->lane, "out of bounds: %u lanes of %u columns at tensor address 0x%x are not allocated",
          lane_count, column_count, address);
  uint16_t pairs = lane_count < LANES ? (uint16_t)(0xff << lane % LANES / 2) : WHOLE_GRANULE;
  for (uint32_t quarter = lane / LANES; quarter * LANES < lane + lane_count; quarter++) {
    for (uint32_t i = 0; i < column_count; i++) {
      uint32_t cell = quarter * TENSOR_COLUMNS + column + i;
      if (kind != STORE)
        record_read(by, &memory->shadow, cell, pairs);
      if (kind != LOAD)
        record_write(by, &memory->shadow, cell, pairs);
    }
  }
}

static tensor_memory *memory_of(warp *w) {
  arena *storage = w->cluster->storage;
  require_whole_warp(w);
  if (!w->block->tensor_memory) {
    size_t cells = (size_t)QUARTERS * TENSOR_COLUMNS;
    tensor_memory *memory = arena_take(storage, sizeof *memory);
    memset(memory->words, 0xff, sizeof memory->words);
    memory->shadow = (shadow){.name = tensor_memory_name,
                              .cells = arena_zeroed(storage, cells * sizeof(shadow_cell)),
                              .written = arena_zeroed(storage, cells * sizeof(uint16_t))};
    memory->allocated = 0;
    memory->last_request = TENSOR_COLUMNS;
    memory->relinquished = false;
    w->block->tensor_memory = memory;
  }
  return w->block->tensor_memory;
}

static uint32_t column_count(const warp *w, const operand *o) {
  uint32_t count = (uint32_t)uniform_value(w, o, "the number of columns");
  if (count < ALLOCATION_UNIT || count > TENSOR_COLUMNS || (count & (count - 1)))
    fault(w, WHOLE_WARP, "%u columns is not a power of two from 32 to 512", count);
  return count;
}

/* From the top down, so that a kernel that assumes address 0 fails. */
static void allocate(warp *w, const instruction *in) {
  tensor_memory *memory = memory_of(w);
  uint32_t count = column_count(w, &in->operands[1]);
  if (memory->relinquished || count > memory->last_request)
    fault(w, WHOLE_WARP, "an allocation follows relinquish_alloc_permit or a smaller allocation");
  for (uint32_t tried = 0; tried < TENSOR_COLUMNS; tried += count) {
    uint32_t column = waived(WAIVE_TENSOR_BASE) ? tried : TENSOR_COLUMNS - count - tried;
    if (memory->allocated & units_of(column, count))
      continue;
    memory->allocated |= units_of(column, count);
    memory->last_request = count;
    accessor by = by_thread(w, 0);
    location at = locate(w, &in->operands[0], in->space[0], 0);
    check_alignment(&by, at.address, sizeof column, "the result's address");
    memcpy(touch_shared(&by, find_shared(&by, at, sizeof column), sizeof column, STORE), &column, sizeof column);
    return;
  }
  retry_later(w);
}

static void deallocate(warp *w, const instruction *in) {
  tensor_memory *memory = memory_of(w);
  uint32_t address = (uint32_t)uniform_value(w, &in->operands[0], "the address");
  uint32_t count = column_count(w, &in->operands[1]);
  accessor by = {.warp = w, .lane = WHOLE_WARP, .clock = tensor_queues_of(w)->view, .view = SEEN, .when = w->now};
  check_alignment(&by, address, ALLOCATION_UNIT, "the tensor address");
  touch_tensor(&by, address, TENSOR_LANES, count, STORE);
  for (size_t quarter = 0; quarter < QUARTERS; quarter++) {
    memset(&memory->shadow.written[quarter * TENSOR_COLUMNS + address], 0, count * sizeof(uint16_t));
    memset(&memory->shadow.cells[quarter * TENSOR_COLUMNS + address], 0, count * sizeof(shadow_cell));
  }
  memory->allocated &= ~units_of(address, count);
  wake_block(w->block);
}

static void relinquish(warp *w, const instruction *in) {
  (void)in;
  memory_of(w)->relinquished = true;
}

void check_tensor_memory_at_exit(const warp *last) {
  if (last->block->tensor_memory && last->block->tensor_memory->allocated)
    fault(last, WHOLE_WARP, "the block exits with tensor memory still allocated");
}

/* The word of a thread's register `i`, in a shape whose rows are `bits` wide. */
static uint32_t *fragment_word(const warp *w, uint32_t address, uint32_t bits, uint32_t thread, uint32_t i) {
  if (bits == 32)
    return tensor_word(w, address, thread, i);
  if (bits == 128)
    return tensor_word(w, address, thread / 4 + 8 * (i % 2), 4 * (i / 2) + thread % 4);
  return tensor_word(w, address, thread / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (thread % 4) + i % 2);
}

static void transfer(warp *w, const accessor *by, const operand *where, const operand *registers, uint32_t bits,
                     access_kind kind) {
  require_whole_warp(w);
  uint32_t address = (uint32_t)(uniform_value(w, where, "the tensor address") + (uint64_t)where->value);
  uint32_t lane_count = bits == 32 ? LANES : LANES / 2;
  uint32_t count = registers->kind == VECTOR ? registers->count : 1;
  uint32_t lane = address >> 16;
  if (lane / LANES != w->index % QUARTERS || lane % lane_count)
    fault(w, WHOLE_WARP, "out of bounds: warp %u cannot reach %u lanes from lane %u of tensor memory", w->index,
          lane_count, lane);
  touch_tensor(by, address, lane_count, count * LANES / lane_count, kind);
  for (uint32_t i = 0; i < count; i++) {
    uint32_t *words = row(w, element(registers, i));
    for (uint32_t thread = 0; thread < LANES; thread++) {
      uint32_t *word = fragment_word(w, address, bits, thread, i);
      *(kind == LOAD ? &words[thread] : word) = kind == LOAD ? *word : words[thread];
    }
  }
}

static uint32_t shape_bits(const instruction *in) {
  return has(in, SHAPE_16X256) ? 256 : has(in, SHAPE_16X128) ? 128 : 32;
}

static void store(warp *w, const instruction *in) {
  accessor by = issue_tensor_access(w, WHOLE_WARP, &tensor_queues_of(w)->stores, "a tcgen05.st of warp");
  transfer(w, &by, &in->operands[0], &in->operands[1], shape_bits(in), STORE);
}

/* Only what has been waited for is passed on. */
static void fence_before(warp *w, const instruction *in) {
  (void)in;
  const tensor_queues *queues = tensor_queues_of(w);
  observe(w->clock, FENCED, queues->loads_done);
  observe(w->clock, FENCED, queues->stores_done);
}

static void fence_after(warp *w, const instruction *in) {
  (void)in;
  join_clock(w->cluster, tensor_queues_of(w)->view, w->clock);
}

static void finish(warp *w, stamp *done, stamp issued) {
  *done = issued;
  observe(w->tensor->view, FENCED, issued);
  if (waived(WAIVE_TENSOR_FENCE))
    fence_before(w, w->instruction);
}

static void wait_for_loads(warp *w, const instruction *in) {
  (void)in;
  tensor_queues *queues = tensor_queues_of(w);
  finish(w, &queues->loads_done, queues->loads);
  w->registers_free = queues->loads;
}

static void load(warp *w, const instruction *in) {
  accessor by = issue_tensor_access(w, WHOLE_WARP, &tensor_queues_of(w)->loads, "a tcgen05.ld of warp");
  transfer(w, &by, &in->operands[1], &in->operands[0], shape_bits(in), LOAD);
  hold_registers(w, &in->operands[0], by.when);
  if (waived(WAIVE_WAITS))
    wait_for_loads(w, in);
}

static void wait_for_stores(warp *w, const instruction *in) {
  (void)in;
  tensor_queues *queues = tensor_queues_of(w);
  finish(w, &queues->stores_done, queues->stores);
}

#define SHAPES "32x32b 16x128b 16x256b x#"

const form tensor_memory_forms[] = {
    {"tcgen05.alloc.cta_group::1.sync.aligned", OF(B32), "shared::cta", allocate, ALIGNED},
    {"tcgen05.dealloc.cta_group::1.sync.aligned", OF(B32), "", deallocate, ALIGNED},
    {"tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned", UNTYPED, "", relinquish, ALIGNED},
    {"tcgen05.ld.sync.aligned", OF(B32), SHAPES, load, ALIGNED | ASYNC_REGISTERS},
    {"tcgen05.st.sync.aligned", OF(B32), SHAPES, store, ALIGNED},
    {"tcgen05.wait::ld.sync.aligned", UNTYPED, "", wait_for_loads, ALIGNED},
    {"tcgen05.wait::st.sync.aligned", UNTYPED, "", wait_for_stores, ALIGNED},
    {"tcgen05.fence::before_thread_sync", UNTYPED, "", fence_before, 0},
    {"tcgen05.fence::after_thread_sync", UNTYPED, "", fence_after, 0},
    {0},
};
