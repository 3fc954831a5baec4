/* One wave's registers and its unfinished memory accesses, and the loop that runs it. */
#include "wave.h"

#define STEP_LIMIT 100000000ULL

static const char *const counter_names[COUNTER_COUNT] = {"vmcnt", "lgkmcnt", "lgkmcnt(0)"};

uint32_t issue(wave *self, counter kind) {
  pending_queue *queue = &self->pending[kind];
  const operand *target = &self->now->dst[0];
  /* The hardware's counters are far shorter than the queue, and it stalls when one is full. */
  retire(self, kind, MAX_PENDING - 1);
  for (int reg = target->reg; reg < target->reg + target->count; reg++) {
    self->loading[reg]++;
    self->loader[reg] = (uint8_t)kind;
    self->written[reg] |= reg < V0 ? ALL_LANES : exec_of(self);
  }
  queue->entries[queue->issued++ % MAX_PENDING] = (pending_access){self->now, ++self->group->time};
  return self->group->time;
}

void retire(wave *self, counter kind, uint32_t left_pending) {
  pending_queue *queue = &self->pending[kind];
  while (queue->issued - queue->retired > left_pending) {
    const operand *target = &queue->entries[queue->retired++ % MAX_PENDING].in->dst[0];
    for (int reg = target->reg; reg < target->reg + target->count; reg++)
      self->loading[reg]--;
  }
}

uint32_t finished_before(const wave *self, counter kind) {
  const pending_queue *queue = &self->pending[kind];
  return queue->issued == queue->retired ? self->group->time + 1 : queue->entries[queue->retired % MAX_PENDING].time;
}

static _Noreturn void report_unfinished_load(const wave *self, int reg, const char *use) {
  const pending_queue *queue = &self->pending[self->loader[reg]];
  uint32_t later = 0;
  const instruction *load = queue->entries[(queue->issued - 1) % MAX_PENDING].in;
  while (reg < load->dst[0].reg || reg >= load->dst[0].reg + load->dst[0].count)
    load = queue->entries[(queue->issued - 1 - ++later) % MAX_PENDING].in;
  fault("%s %s before an s_waitcnt %s covers %s at 0x%x, which has %u later accesses behind it", use,
        name_register(reg).text, counter_names[self->loader[reg]], load->op->name, load->address, later);
}

void require_written(const wave *self, int reg, uint64_t lanes) {
  const uint64_t missing = lanes & ~self->written[reg];
  if (missing && reg < V0)
    fault("reads %s, which was never written", name_register(reg).text);
  if (missing)
    fault("reads lane %d of %s, which was never written", first_lane(missing), name_register(reg).text);
}

/* Instructions that read across lanes check the lanes that they pick. */
static uint64_t lanes_read(const wave *self, const instruction *in, int index) {
  if (in->src[index].reg < V0 || in->op->encoding == MFMA)
    return ALL_LANES;
  if (in->flags & (LANE_ACCESS | SWAPS) || (in->dpp && index == 0))
    return 0;
  return exec_of(self);
}

static void check_sources(const wave *self, const instruction *in) {
  for (int i = 0; i < SOURCE_COUNT; i++) {
    const operand *source = &in->src[i];
    if (!is_register(source))
      continue;
    const uint64_t lanes = lanes_read(self, in, i);
    for (int reg = source->reg; reg < source->reg + source->count; reg++) {
      if (self->loading[reg])
        report_unfinished_load(self, reg, "reads");
      if (lanes & ~self->written[reg])
        require_written(self, reg, lanes);
    }
  }
  if (in->flags & READS_SCC && !self->scc_written)
    fault("reads SCC, which was never written");
}

/* Loads that finish in order may share a target. */
static bool finishes_after(const instruction *in, counter earlier) {
  const encoding family = in->op->encoding;
  return earlier == LDS ? family == DS : earlier == VECTOR_MEMORY && (family == GLOBAL || family == MUBUF);
}

static void check_destinations(const wave *self, const instruction *in) {
  for (size_t i = 0; i < COUNT(in->dst); i++)
    for (int reg = in->dst[i].reg; reg < in->dst[i].reg + in->dst[i].count; reg++)
      if (self->loading[reg] && !finishes_after(in, self->loader[reg]))
        report_unfinished_load(self, reg, "overwrites");
}

void run_wave(wave *self) {
  running_wave = self;
  while (self->state == RUNNING) {
    const instruction *in = self->next++;
    self->now = in;
    if (++self->steps > STEP_LIMIT)
      fault("has not ended after %llu instructions: an endless loop, or a wait for another workgroup", STEP_LIMIT);
    check_sources(self, in);
    check_destinations(self, in);
    in->op->execute(self, in);
  }
  running_wave = NULL;
}

uint64_t read_scalar(const wave *self, const operand *source) {
  if (!is_register(source))
    return source->count == 2 ? source->constant : (uint32_t)source->constant;
  return self->scalar[source->reg] | (source->count > 1 ? (uint64_t)self->scalar[source->reg + 1] << 32 : 0);
}

void write_scalar(wave *self, const operand *destination, uint64_t value) {
  for (int i = 0; i < destination->count; i++) {
    self->scalar[destination->reg + i] = (uint32_t)(value >> 32 * i);
    self->written[destination->reg + i] = ALL_LANES;
  }
}

void write_lanes(wave *self, int reg, const uint32_t *values, uint64_t lanes) {
  uint32_t *target = lanes_of(self, reg);
  self->written[reg] |= lanes;
  if (lanes == ALL_LANES)
    memcpy(target, values, sizeof self->vector[0]);
  else
    for (; lanes; lanes &= lanes - 1)
      target[first_lane(lanes)] = values[first_lane(lanes)];
}

void gather_data(wave *self, const operand *data, int lane, uint8_t *bytes) {
  for (int i = 0; i < data->count; i++) {
    const uint32_t word = lanes_of(self, data->reg + i)[lane] >> (self->now->flags & HIGH_HALF ? 16 : 0);
    memcpy(bytes + sizeof word * (size_t)i, &word, sizeof word);
  }
}

void scatter_data(wave *self, int reg, int lane, const uint8_t *bytes) {
  const instruction *in = self->now;
  const int size = in->op->bytes;
  for (int i = 0; i < size / 4; i++)
    memcpy(&lanes_of(self, reg + i)[lane], bytes + sizeof(uint32_t) * (size_t)i, sizeof(uint32_t));
  if (size >= 4)
    return;
  const uint32_t value = size == 1 ? bytes[0] : bytes[0] | (uint32_t)bytes[1] << 8;
  lanes_of(self, reg)[lane] = in->flags & SIGN_EXTENDS ? (uint32_t)signed_field(value, 0, 8 * size) : value;
}
