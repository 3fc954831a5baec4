/* Running a vector operation: fetch its sources through their modifiers, compute all lanes, and write the active ones.
 */
#include "numbers.h"
#include "wave.h"

#define ALU_SOURCES 4
#define POISON_WORD (POISON * 0x01010101U)

typedef struct scratch {
  _Alignas(64) uint32_t rows[2 * LANES];
} scratch;

static int shifted_in_row(int lane, int step) {
  return (lane + step) / 16 == lane / 16 && lane + step >= 0 ? lane + step : DPP_NO_LANE;
}

static int across_rows(int control, int lane) {
  switch (control) {
  case 0x130: return lane < 63 ? lane + 1 : DPP_NO_LANE;
  case 0x134: return (lane + 1) % LANES;
  case 0x138: return lane > 0 ? lane - 1 : DPP_NO_LANE;
  case 0x13c: return (lane + 63) % LANES;
  case 0x140: return lane ^ 15;
  case 0x141: return lane ^ 7;
  case 0x142: return lane >= 16 ? (lane & 0x30) - 1 : DPP_NO_LANE;
  case 0x143: return lane >= 32 ? 31 : DPP_NO_LANE;
  default: return DPP_RESERVED;
  }
}

int dpp_source_lane(int control, int lane) {
  const int step = control & 15;
  if (control < 0x100)
    return (lane & ~3) + (control >> lane % 4 * 2 & 3);
  switch (control >> 4) {
  case 0x10: return step ? shifted_in_row(lane, step) : DPP_RESERVED;
  case 0x11: return step ? shifted_in_row(lane, -step) : DPP_RESERVED;
  case 0x12: return step ? (lane & ~15) + (lane + 16 - step) % 16 : DPP_RESERVED;
  case 0x15: return (lane & ~15) + step;
  default: return across_rows(control, lane);
  }
}

/* Takes the first source from other lanes. A lane whose source is missing or inactive reads 0 or is not written. */
static uint64_t gather_dpp(wave *self, const instruction *in, uint32_t *values) {
  const uint64_t exec = exec_of(self);
  uint64_t lanes = exec & in->dpp_lanes;
  for (int lane = 0; lane < LANES; lane++) {
    const int source = dpp_source_lane(in->dpp_control, lane);
    const bool valid = source >= 0 && has_lane(exec, source);
    values[lane] = valid ? lanes_of(self, in->src[0].reg)[source] : 0;
    if (valid && has_lane(lanes, lane))
      require_written(self, in->src[0].reg, 1ULL << source);
    if (!valid && !in->dpp_zero_fill)
      lanes &= ~(1ULL << lane);
  }
  return lanes;
}

static const uint32_t *fetch(wave *self, const operand *source, uint32_t *spare) {
  if (is_vector(source))
    return lanes_of(self, source->reg);
  const uint64_t value = read_scalar(self, source);
  if (source->type == 'm')
    for (int lane = 0; lane < LANES; lane++)
      spare[lane] = has_lane(value, lane);
  else
    for (int word = 0; word < source->count; word++)
      for (int lane = 0; lane < LANES; lane++)
        spare[word * LANES + lane] = (uint32_t)(value >> 32 * word);
  return spare;
}

static bool flushes(const wave *self, const operand *it) {
  return it->type == 'f' && !self->group->kernel->keeps_f32_denormals;
}

static const uint32_t *modify(const wave *self, const operand *source, const uint32_t *values, uint32_t *spare) {
  const bool flush = flushes(self, source);
  if (!source->width && !source->negate && !source->absolute && !flush)
    return values;
  const uint32_t sign = source->type == 'h' ? 0x8000 : SIGN_BIT;
  const int width = source->width ? source->width : 32;
  const int above = 32 - width - source->shift;
  const uint32_t kept =
      (source->sign_extend ? UINT32_MAX : UINT32_MAX >> (32 - width)) & ~(source->absolute ? sign : 0);
  const uint32_t flipped = source->negate ? sign : 0;
  for (int lane = 0; lane < LANES; lane++)
    spare[lane] = ((uint32_t)((int32_t)(values[lane] << above) >> (32 - width)) & kept) ^ flipped;
  for (int lane = 0; flush && lane < LANES; lane++)
    spare[lane] = flush_denormal(spare[lane]);
  return spare;
}

static void compute(const wave *self, alu *io, const uint32_t *const sources[ALU_SOURCES], uint64_t lanes) {
  const instruction *in = io->in;
  io->a = sources[0];
  io->b = sources[1];
  io->c = sources[2];
  io->d = sources[3];
  in->op->vector(io);
  if (io->unconfirmed & lanes) {
    const int lane = first_lane(io->unconfirmed & lanes);
    fault("the ISA guide gives no result for lane %d's inputs 0x%x, 0x%x, 0x%x", lane, io->a[lane], io->b[lane],
          in->src[2].count ? io->c[lane] : 0);
  }
  if (flushes(self, &in->dst[0]))
    for (int lane = 0; lane < LANES; lane++)
      io->result[lane] = flush_denormal(io->result[lane]);
  if (in->clamp && in->dst[0].type == 'f')
    for (int lane = 0; lane < LANES; lane++)
      io->result[lane] = as_float(io->result[lane]) > 0 ? as_bits(fminf(as_float(io->result[lane]), 1)) : 0;
}

static void compute_half(wave *self, alu *io, int half) {
  const instruction *in = io->in;
  scratch spare[3];
  const uint32_t *sources[ALU_SOURCES] = {0};
  for (int i = 0; i < 3 && in->src[i].count; i++) {
    operand source = in->src[i];
    const bool high = field(in->half_select[half], i, 1);
    const uint32_t *values = fetch(self, &source, spare[i].rows);
    source.negate = field(in->half_negate[half], i, 1);
    if (in->dst[0].count == 2) {
      values += high ? LANES : 0;
    } else {
      source.shift = high ? 16 : 0;
      source.width = 16;
    }
    sources[i] = modify(self, &source, values, spare[i].rows);
  }
  compute(self, io, sources, 0);
}

static void compute_packed(wave *self, alu *io) {
  uint32_t high[LANES];
  compute_half(self, io, 1);
  memcpy(high, io->result, sizeof high);
  compute_half(self, io, 0);
  if (io->in->dst[0].count == 2)
    memcpy(io->result + LANES, high, sizeof high);
  else
    for (int lane = 0; lane < LANES; lane++)
      io->result[lane] = (io->result[lane] & 0xffff) | high[lane] << 16;
}

static uint64_t compute_plain(wave *self, alu *io) {
  const instruction *in = io->in;
  scratch spare[ALU_SOURCES];
  const uint32_t *sources[ALU_SOURCES] = {0};
  const uint64_t lanes = in->dpp ? gather_dpp(self, in, spare[0].rows) : exec_of(self);
  for (int i = 0; i < ALU_SOURCES && in->src[i].count; i++) {
    const uint32_t *values = in->dpp && i == 0 ? spare[0].rows : fetch(self, &in->src[i], spare[i].rows);
    sources[i] = modify(self, &in->src[i], values, spare[i].rows);
  }
  compute(self, io, sources, lanes);
  return lanes;
}

/* A register may be built up in parts; the parts that are never written hold poison. */
static void place_in_part(wave *self, const instruction *in, uint32_t *values) {
  const operand *target = &in->dst[0];
  const uint32_t *old = lanes_of(self, target->reg);
  const uint32_t mask = ((1U << target->width) - 1) << target->shift;
  for (int lane = 0; lane < LANES; lane++) {
    const uint32_t before = has_lane(self->written[target->reg], lane) ? old[lane] : POISON_WORD;
    if (in->other_bits == EXTEND_SIGN)
      values[lane] = (uint32_t)signed_field(values[lane], 0, target->width) << target->shift;
    else
      values[lane] = (values[lane] << target->shift & mask) | (in->other_bits == KEEP_OTHERS ? before & ~mask : 0);
  }
}

static void write_mask(wave *self, const instruction *in, const uint32_t *values) {
  uint64_t mask = 0;
  for (int lane = 0; lane < LANES; lane++)
    mask |= (uint64_t)values[lane] << lane;
  mask &= exec_of(self);
  write_scalar(self, &in->dst[0], mask);
  const operand exec = registers(EXEC, 2);
  if (in->flags & WRITES_EXEC)
    write_scalar(self, &exec, mask);
}

void execute_vector(wave *self, const instruction *in) {
  alu io;
  io.in = in;
  io.carry = io.unconfirmed = 0;
  io.ieee_mode = self->group->kernel->ieee_mode;
  uint64_t lanes = exec_of(self);
  if (in->packed)
    compute_packed(self, &io);
  else
    lanes = compute_plain(self, &io);

  const operand *target = &in->dst[0];
  if (target->type == 'm') {
    write_mask(self, in, io.result);
    return;
  }
  if (target->width)
    place_in_part(self, in, io.result);
  for (int word = 0; word < target->count; word++)
    write_lanes(self, target->reg + word, &io.result[(size_t)word * LANES], lanes);
  write_scalar(self, &in->dst[1], io.carry & lanes);
}
