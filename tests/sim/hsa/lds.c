/* The local data share, with each byte's last write and each wave's last read of it.
 * Two waves' accesses are ordered only where the first was waited for before a barrier that the second follows. A
 * wave's own ds_* instructions run in order, but its loads straight to LDS are ordered only by s_waitcnt. */
#include "wave.h"

#include <stdlib.h>

typedef enum access_kind { NO_ACCESS, PLAIN, FROM_MEMORY, ATOMIC } access_kind;

/* An access packed into a word: its time, its wave and its kind. */
typedef uint32_t stamp;
#define TIME_SHIFT 6

static uint8_t lds[MAX_LDS_BYTES];
static stamp last_write[MAX_LDS_BYTES];
static uint16_t readers[MAX_LDS_BYTES]; /* the waves that have read it since */
static stamp last_read[MAX_WAVES][MAX_LDS_BYTES];

static stamp make_stamp(const wave *self, uint32_t time, access_kind kind) {
  if (time >> (32 - TIME_SHIFT))
    fault("the workgroup has made more memory accesses than the simulator can order");
  return time << TIME_SHIFT | (uint32_t)self->index << 2 | kind;
}

void clear_lds(const workgroup *group) {
  memset(last_write, 0, group->lds_bytes * sizeof *last_write);
  memset(readers, 0, group->lds_bytes * sizeof *readers);
}

static bool precedes(const wave *self, stamp earlier, stamp now) {
  const wave *other = &self->group->waves[field(earlier, 2, 4)];
  const access_kind kind = earlier & 3;
  const counter queue = kind == FROM_MEMORY ? VECTOR_MEMORY : LDS;
  if (kind == ATOMIC && (now & 3) == ATOMIC)
    return true;
  if (other != self)
    return earlier >> TIME_SHIFT < other->published[queue];
  return (kind == FROM_MEMORY) == ((now & 3) == FROM_MEMORY) || earlier >> TIME_SHIFT < finished_before(self, queue);
}

static void require_order(const wave *self, stamp earlier, stamp now, uint32_t address, const char *accesses) {
  if (!precedes(self, earlier, now))
    fault("LDS race at 0x%x: %s by wave %u, with no s_waitcnt %s between them", address, accesses, field(earlier, 2, 4),
          (int)field(earlier, 2, 4) == self->index ? "vmcnt or lgkmcnt" : "and s_barrier");
}

static void check_place(const wave *self, uint32_t address, uint32_t size, uint32_t alignment) {
  if ((uint64_t)address + size > self->group->lds_bytes)
    fault("accesses %u bytes of LDS at 0x%x, out of bounds: the workgroup has %u", size, address,
          self->group->lds_bytes);
  if (address % alignment)
    fault("accesses %u bytes of LDS at 0x%x, which is misaligned", size, address);
}

static bool all_written_by(uint32_t address, uint32_t size, stamp write) {
  stamp differing = 0;
  for (size_t i = 0; i < size; i++)
    differing |= last_write[address + i] ^ write;
  return !differing;
}

static void check_read(const wave *self, stamp now, uint32_t address, uint32_t size) {
  const uint32_t distinct = all_written_by(address, size, last_write[address]) ? 1 : size;
  for (uint32_t at = address; at < address + distinct; at++) {
    if (!last_write[at])
      fault("reads LDS at 0x%x, which no wave has written yet (a race, if one is about to)", at);
    require_order(self, last_write[at], now, at, "this read follows a write");
  }
}

static void note_read(const wave *self, stamp now, size_t address, size_t size) {
  const uint16_t reader = (uint16_t)(1U << self->index);
  stamp *reads = &last_read[self->index][address];
  for (size_t i = 0; i < size; i++) {
    readers[address + i] |= reader;
    reads[i] = now;
  }
}

static void write_bytes(const wave *self, stamp now, uint32_t address, const uint8_t *bytes, uint32_t size) {
  stamp write_checked = 0;
  stamp read_checked[MAX_WAVES] = {0};
  for (uint32_t at = address; at < address + size; at++) {
    if (last_write[at] && last_write[at] != write_checked)
      require_order(self, write_checked = last_write[at], now, at, "this write follows a write");
    for (uint64_t waves = readers[at]; waves; waves &= waves - 1) {
      const int reader = first_lane(waves);
      if (last_read[reader][at] != read_checked[reader])
        require_order(self, read_checked[reader] = last_read[reader][at], now, at, "this write follows a read");
    }
    readers[at] = 0;
    last_write[at] = now;
  }
  memcpy(&lds[address], bytes, size);
}

void load_into_lds(wave *self, uint32_t time, uint32_t address, const uint8_t *bytes, uint32_t size) {
  check_place(self, address, size, size > 4 ? 16 : 4);
  write_bytes(self, make_stamp(self, time, FROM_MEMORY), address, bytes, size);
}

static uint32_t address_of(wave *self, const instruction *in, int lane, int part) {
  const uint32_t size = in->op->bytes;
  const uint32_t offsets = (uint32_t)in->immediate;
  const uint32_t unit = in->flags & STRIDE_64 ? 64 * size : size;
  const uint32_t offset = in->flags & TWO_ADDRESSES ? field(offsets, 8 * part, 8) * unit : offsets;
  const uint32_t address = lanes_of(self, in->src[ADDRESS].reg)[lane] + offset;
  check_place(self, address, size, size == 12 ? 16 : size);
  return address;
}

static int parts_of(const instruction *in) {
  return in->flags & TWO_ADDRESSES ? 2 : 1;
}

/* With FP4_SIM_BANK_CONFLICTS=N, a process may lose N cycles to them. */
static void check_banks(wave *self, const instruction *in, bool reads) {
  static uint64_t lost;
  const char *allowed = getenv("FP4_SIM_BANK_CONFLICTS");
  for (int part = 0; allowed && part < parts_of(in); part++) {
    uint32_t addresses[LANES] = {0};
    for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1)
      addresses[first_lane(lanes)] = address_of(self, in, first_lane(lanes), part);
    const uint32_t conflicts = count_bank_conflicts(addresses, exec_of(self), in->op->bytes, reads);
    lost += conflicts;
    if (lost > strtoull(allowed, NULL, 0))
      fault("loses %u cycles to bank conflicts, which makes %llu in all", conflicts, (unsigned long long)lost);
  }
}

static void read_lds(wave *self, const instruction *in) {
  check_banks(self, in, true);
  const stamp now = make_stamp(self, issue(self, LDS), PLAIN);
  const uint32_t size = in->op->bytes;
  const int parts = parts_of(in);
  for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1) {
    const int lane = first_lane(lanes);
    /* The result may overwrite the address. */
    const uint32_t addresses[2] = {address_of(self, in, lane, 0), parts == 2 ? address_of(self, in, lane, 1) : 0};
    for (int part = 0; part < parts; part++) {
      check_read(self, now, addresses[part], size);
      note_read(self, now, addresses[part], size);
      scatter_data(self, in->dst[0].reg + part * (int)size / 4, lane, &lds[addresses[part]]);
    }
  }
}

static void write_lds(wave *self, const instruction *in) {
  check_banks(self, in, false);
  const stamp now = make_stamp(self, issue(self, LDS), PLAIN);
  /* With equal offsets only the first value is written. */
  for (int part = parts_of(in) - 1; part >= 0; part--)
    for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1) {
      uint8_t bytes[16];
      gather_data(self, &in->src[part ? SECOND_DATA : DATA], first_lane(lanes), bytes);
      write_bytes(self, now, address_of(self, in, first_lane(lanes), part), bytes, in->op->bytes);
    }
}

static void add_atomically(wave *self, const instruction *in) {
  const stamp now = make_stamp(self, issue(self, LDS), ATOMIC);
  for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1) {
    const int lane = first_lane(lanes);
    const uint32_t address = address_of(self, in, lane, 0);
    uint32_t old = 0;
    check_read(self, now, address, sizeof old);
    memcpy(&old, &lds[address], sizeof old);
    const uint32_t sum = old + lanes_of(self, in->src[DATA].reg)[lane];
    write_bytes(self, now, address, (const uint8_t *)&sum, sizeof sum);
    if (in->dst[0].count)
      lanes_of(self, in->dst[0].reg)[lane] = old;
  }
}

#define READ(number, mnemonic, size, traits)                                                                           \
  { DS, number, #mnemonic, "i", traits, read_lds, .bytes = (size) }
#define WRITE(number, mnemonic, size, traits)                                                                          \
  { DS, number, #mnemonic, "-i", traits, write_lds, .bytes = (size) }
const opcode lds_opcodes[] = {READ(58, ds_read_u8, 1, 0),
                              READ(57, ds_read_i8, 1, SIGN_EXTENDS),
                              READ(60, ds_read_u16, 2, 0),
                              READ(59, ds_read_i16, 2, SIGN_EXTENDS),
                              READ(54, ds_read_b32, 4, 0),
                              READ(118, ds_read_b64, 8, 0),
                              READ(254, ds_read_b96, 12, 0),
                              READ(255, ds_read_b128, 16, 0),
                              READ(55, ds_read2_b32, 4, TWO_ADDRESSES),
                              READ(119, ds_read2_b64, 8, TWO_ADDRESSES),
                              READ(56, ds_read2st64_b32, 4, TWO_ADDRESSES | STRIDE_64),
                              READ(120, ds_read2st64_b64, 8, TWO_ADDRESSES | STRIDE_64),
                              WRITE(30, ds_write_b8, 1, 0),
                              WRITE(84, ds_write_b8_d16_hi, 1, HIGH_HALF),
                              WRITE(31, ds_write_b16, 2, 0),
                              WRITE(85, ds_write_b16_d16_hi, 2, HIGH_HALF),
                              WRITE(13, ds_write_b32, 4, 0),
                              WRITE(77, ds_write_b64, 8, 0),
                              WRITE(222, ds_write_b96, 12, 0),
                              WRITE(223, ds_write_b128, 16, 0),
                              WRITE(14, ds_write2_b32, 4, TWO_ADDRESSES),
                              WRITE(78, ds_write2_b64, 8, TWO_ADDRESSES),
                              WRITE(15, ds_write2st64_b32, 4, TWO_ADDRESSES | STRIDE_64),
                              WRITE(79, ds_write2st64_b64, 8, TWO_ADDRESSES | STRIDE_64),
                              {DS, 0, "ds_add_u32", "-i", 0, add_atomically, .bytes = 4},
                              {DS, 32, "ds_add_rtn_u32", "ii", 0, add_atomically, .bytes = 4},
                              {0}};
