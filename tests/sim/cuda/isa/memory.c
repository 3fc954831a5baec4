/* Loads, stores and atomics. */
#include "memory.h"

#include "forms.h"
#include "numbers.h"

static uint32_t element_count(const operand *o) {
  return o->kind == VECTOR ? o->count : 1;
}

static uint64_t read_element(const uint8_t *bytes, uint32_t size) {
  uint32_t word = 0;
  uint64_t wide = 0;
  switch (size) {
  case 1: return bytes[0];
  case 2: return bytes[0] | (uint32_t)bytes[1] << 8;
  case 4: return *(uint32_t *)memcpy(&word, bytes, sizeof word);
  default: return *(uint64_t *)memcpy(&wide, bytes, sizeof wide);
  }
}

uint32_t gather_elements(const warp *w, const instruction *in, const operand *source, uint32_t lane, uint8_t *bytes) {
  uint32_t size = type_bits[in->type[0]] / 8;
  for (uint32_t i = 0; i < element_count(source); i++) {
    uint64_t value = lane_value(w, element(source, i), lane);
    if (size == sizeof(uint32_t))
      memcpy(bytes + (size_t)i * size, &value, sizeof(uint32_t));
    else
      memcpy(bytes + (size_t)i * size, &value, size);
  }
  return size * element_count(source);
}

static bool is_strong(const instruction *in) {
  return has(in, VOLATILE) || has(in, RELAXED) || has(in, ACQUIRE) || has(in, RELEASE);
}

static bool is_shared(const warp *w, const operand *address, const instruction *in) {
  state_space space = locate(w, address, in->space[0], (uint32_t)__builtin_ctz(w->active)).space;
  return space == SHARED || space == SHARED_CLUSTER;
}

/* Flags and atomics in shared memory are all taken to order one another, and what came before them. */
static void begin_strong(warp *w, bool shared) {
  if (shared)
    acquire(w, w->cluster->flag_clock);
}

static void end_strong(warp *w, bool shared) {
  if (shared)
    release(w, w->cluster->flag_clock);
}

static void fill_register(const warp *w, const operand *to, ptx_type type, const uint8_t *const sources[LANES],
                          uint32_t offset) {
  uint32_t size = type_bits[type] / 8;
  uint32_t *words = row(w, to);
  if (size * 8 == to->bits && size >= sizeof *words) {
    for (uint32_t at = offset; at < offset + size; at += sizeof *words, words += LANES)
      FOR_LANES (lane, w->active)
        memcpy(&words[lane], sources[lane] + at, sizeof *words);
    return;
  }
  FOR_LANES (lane, w->active)
    set_lane(w, to, lane, extend(read_element(sources[lane] + offset, size), type));
}

static void load_lanes(warp *w, const instruction *in) {
  const operand *to = &in->operands[0];
  ptx_type type = in->type[0];
  uint32_t size = type_bits[type] / 8;
  uint32_t count = element_count(to);
  access_kind kind = has(in, NC) ? LOAD_READ_ONLY : has(in, RELAXED) ? LOAD_RELAXED : LOAD;
  const uint8_t *sources[LANES];
  location last = {0};
  const uint8_t *last_source = NULL;
  FOR_LANES (lane, w->active) {
    location at = locate(w, &in->operands[1], in->space[0], lane);
    if (!last_source || at.address != last.address || at.space != last.space || at.space == LOCAL) {
      accessor by = by_thread(w, lane);
      check_alignment(&by, at.address, size * count, "the address");
      last_source = touch(&by, at, size * count, kind);
      last = at;
    }
    sources[lane] = last_source;
  }
  for (uint32_t i = 0; i < count; i++)
    fill_register(w, element(to, i), type, sources, i * size);
}

static void load(warp *w, const instruction *in) {
  if (!is_strong(in)) {
    load_lanes(w, in);
    return;
  }
  bool shared = is_shared(w, &in->operands[1], in);
  begin_strong(w, shared);
  load_lanes(w, in);
  end_strong(w, shared);
  poll(w);
}

static void store_lanes(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active) {
    uint8_t bytes[WIDEST_ACCESS];
    uint32_t size = gather_elements(w, in, &in->operands[1], lane, bytes);
    location at = locate(w, &in->operands[0], in->space[0], lane);
    accessor by = by_thread(w, lane);
    check_alignment(&by, at.address, size, "the address");
    if (at.space == SHARED || at.space == SHARED_CLUSTER) {
      shared_place place = find_shared(&by, at, size);
      by.same_value = memcmp(place.block->shared + place.offset, bytes, size) == 0;
    }
    memcpy(touch(&by, at, size, STORE), bytes, size);
  }
}

static void store(warp *w, const instruction *in) {
  bool shared = is_strong(in) && is_shared(w, &in->operands[0], in);
  begin_strong(w, shared);
  store_lanes(w, in);
  end_strong(w, shared);
  if (is_strong(in))
    w->launch->idle_polls = 0;
}

/* A write of anything to a line. */
static void discard(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active) {
    location at = locate(w, &in->operands[0], in->space[0], lane);
    accessor by = by_thread(w, lane);
    uint32_t size = (uint32_t)lane_value(w, &in->operands[1], lane);
    check_alignment(&by, at.address, size, "the address");
    memset(touch(&by, at, size, STORE), UINT8_MAX, size);
  }
}

static uint64_t add_reals(ptx_type type, uint64_t a, uint64_t b) {
  if (type == F64)
    return double_bits(as_double(a) + as_double(b));
  const real_format *format = format_of(type);
  uint64_t result = 0;
  for (int shift = 0; shift < type_bits[type]; shift += format->bits) {
    double sum = decode_real(format, (uint32_t)(a >> shift)) + decode_real(format, (uint32_t)(b >> shift));
    result |= (uint64_t)encode_real(format, sum, NEAREST_EVEN, false) << shift;
  }
  return result;
}

uint64_t reduce(const instruction *in, uint64_t old, uint64_t value) {
  ptx_type type = in->type[0];
  old = extend(old, type);
  value = extend(value, type);
  bool less = is_signed(type) ? (int64_t)old < (int64_t)value : old < value;
  if (has(in, ADD))
    return is_integer(type) ? old + value : add_reals(type, old, value);
  if (has(in, MIN) || has(in, MAX))
    return less == has(in, MIN) ? old : value;
  if (has(in, INC))
    return less ? old + 1 : 0;
  if (has(in, DEC))
    return old == 0 || old > value ? value : old - 1;
  return has(in, AND) ? old & value : has(in, OR) ? old | value : has(in, XOR) ? old ^ value : value;
}

/* `o` starts at the address; `to` receives the old value, or is NULL. */
static void update_lane(warp *w, const instruction *in, const operand *to, const operand *o, uint32_t lane) {
  uint32_t size = type_bits[in->type[0]] / 8;
  uint32_t count = element_count(&o[1]);
  location at = locate(w, &o[0], in->space[0], lane);
  accessor by = by_thread(w, lane);
  check_alignment(&by, at.address, size * count, "the address");
  uint8_t *bytes = touch(&by, at, size * count, UPDATE);
  for (uint32_t i = 0; i < count; i++, bytes += size) {
    uint64_t old = read_element(bytes, size);
    uint64_t next = reduce(in, old, lane_value(w, element(&o[1], i), lane));
    if (has(in, CAS))
      next = extend(next, in->type[0]) == old ? lane_value(w, &o[2], lane) : old;
    if (memcmp(bytes, &next, size) != 0)
      w->launch->idle_polls = 0;
    memcpy(bytes, &next, size);
    if (to)
      set_lane(w, element(to, i), lane, old);
  }
}

/* The ISA gives the lanes no order, so the seed chooses one of two. */
static void update(warp *w, const instruction *in, const operand *to, const operand *o) {
  bool shared = is_shared(w, o, in);
  uint32_t flip = random_below(&w->launch->random, 2) * (LANES - 1);
  begin_strong(w, shared);
  for (uint32_t i = 0; i < LANES; i++)
    if (w->active >> (i ^ flip) & 1)
      update_lane(w, in, to, o, i ^ flip);
  end_strong(w, shared);
}

static void atomic(warp *w, const instruction *in) {
  update(w, in, &in->operands[0], &in->operands[1]);
  poll(w);
}

static void reduction(warp *w, const instruction *in) {
  update(w, in, NULL, &in->operands[0]);
}

#define SPACES " global local const param param::entry" SHARED_SPACES
#define ATOMIC SPACES SCOPES ORDERS "L2::cache_hint "

const form memory_forms[] = {
    {"ld", ANY_TYPE, "v# nc" SPACES SCOPES ORDERS CACHE_HINTS, load, 0},
    {"ldu", ANY_TYPE, "v# global", load, 0},
    {"st", ANY_TYPE, "v#" SPACES SCOPES ORDERS CACHE_HINTS, store, 0},
    {"atom", INTEGERS, ATOMIC "add min max inc dec and or xor exch cas", atomic, 0},
    {"atom.add", ANY_TYPE, ATOMIC "noftz v#", atomic, 0},
    {"red", INTEGERS, ATOMIC "add min max inc dec and or xor", reduction, 0},
    {"red.add", ANY_TYPE, ATOMIC "noftz v#", reduction, 0},
    {"discard", UNTYPED, "global L2", discard, 0},
    {"prefetch", UNTYPED, "L1 L2 tensormap" SPACES CACHE_HINTS, no_effect, 0},
    {0},
};
