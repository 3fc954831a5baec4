/* Scalar, global and buffer loads and stores. */
#include "memory.h"
#include "wave.h"

#define MAX_ACCESS 16
/* Of a buffer resource's last word: the channel selects and formats, which untyped accesses ignore. */
#define RESOURCE_FORMAT_BITS 0x0007ffffU

static void load_scalar(wave *self, const instruction *in) {
  const int64_t offset = (int64_t)read_scalar(self, &in->src[SCALAR_OFFSET]) + in->immediate;
  if (offset < 0)
    fault("has a negative offset");
  const uint8_t *bytes = load_bytes(SCALAR_CACHE, read_scalar(self, &in->src[BASE]) + (uint64_t)offset, in->op->bytes);
  issue(self, SCALAR_MEMORY);
  memcpy(&self->scalar[in->dst[0].reg], bytes, in->op->bytes);
}

static void send_to_lds(wave *self, const instruction *in, uint32_t time, int lane, const uint8_t *bytes) {
  const uint32_t size = in->op->bytes;
  if (size < 4)
    fault("loads less than a word straight to LDS, which is not modelled");
  const uint32_t base = self->scalar[M0] + (uint32_t)in->immediate;
  load_into_lds(self, time, base + (uint32_t)lane * (size > 4 ? 16 : 4), bytes, size);
}

/* Only the first `size` bytes are within the buffer's range; the others read as 0 and are not stored. */
static void access_lane(wave *self, const instruction *in, uint32_t time, int lane, uint64_t address, size_t size) {
  uint8_t partial[MAX_ACCESS] = {0};
  if (in->flags & STORES) {
    gather_data(self, &in->src[DATA], lane, partial);
    if (size)
      store_bytes(self->index, address, partial, size);
    return;
  }
  const uint8_t *bytes = size ? load_bytes(self->index, address, size) : partial;
  if (size && size < in->op->bytes)
    bytes = memcpy(partial, bytes, size);
  if (in->flags & TO_LDS)
    send_to_lds(self, in, time, lane, bytes);
  else
    scatter_data(self, in->dst[0].reg, lane, bytes);
}

static uint64_t lane_address(wave *self, const instruction *in, int lane) {
  const operand *address = &in->src[ADDRESS];
  uint64_t value = 0;
  for (int word = 0; word < address->count; word++)
    value |= (uint64_t)lanes_of(self, address->reg + word)[lane] << 32 * word;
  return value + (uint64_t)(int64_t)in->immediate;
}

static void access_global(wave *self, const instruction *in) {
  const uint32_t time = issue(self, VECTOR_MEMORY);
  const uint64_t base = read_scalar(self, &in->src[BASE]);
  for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1)
    access_lane(self, in, time, first_lane(lanes), base + lane_address(self, in, first_lane(lanes)), in->op->bytes);
}

static void raise_atomically(wave *self, const instruction *in) {
  issue(self, VECTOR_MEMORY);
  const uint64_t base = read_scalar(self, &in->src[BASE]);
  for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1) {
    const int lane = first_lane(lanes);
    raise_word(self->index, base + lane_address(self, in, lane), lanes_of(self, in->src[DATA].reg)[lane]);
  }
}

/* The range check goes word by word. */
static size_t bytes_in_range(uint64_t offset, uint64_t size, uint64_t records) {
  if (offset >= records || offset + size <= records)
    return offset >= records ? 0 : size;
  if ((records - offset) % 4)
    fault("the ISA guide gives no result for a word that lies partly past a buffer's end");
  return records - offset;
}

static void access_buffer(wave *self, const instruction *in) {
  const uint32_t *resource = &self->scalar[in->src[BASE].reg];
  if (resource[1] >> 16 || resource[3] & ~RESOURCE_FORMAT_BITS)
    fault("its buffer resource has a stride, a swizzle or other bits that are not modelled");
  if (resource[2] && !field(resource[3], 15, 4))
    fault("its buffer resource has data format 0, which means that no buffer is bound");
  const uint32_t time = issue(self, VECTOR_MEMORY);
  const uint64_t scalar_offset = read_scalar(self, &in->src[SCALAR_OFFSET]);
  const uint64_t base = read_scalar(self, &in->src[BASE]) + scalar_offset;
  for (uint64_t lanes = exec_of(self); lanes; lanes &= lanes - 1) {
    const uint64_t offset = lane_address(self, in, first_lane(lanes));
    const size_t size = bytes_in_range(offset, in->op->bytes, resource[2]);
    if (offset >> 32 || size != bytes_in_range(offset + scalar_offset, in->op->bytes, resource[2]))
      fault("its range check depends on soffset or on an offset's overflow, which is unconfirmed on hardware");
    access_lane(self, in, time, first_lane(lanes), base + offset, size);
  }
}

#define SCALAR_LOAD(number, mnemonic, size)                                                                            \
  { SMEM, number, #mnemonic, "-", 0, load_scalar, .bytes = (size) }
#define LOAD_TO_LDS(number, mnemonic, size)                                                                            \
  { GLOBAL, number, #mnemonic, "-", TO_LDS, access_global, .bytes = (size) }
/* The global and the buffer form of an access share its opcode. */
#define ACCESS(number, suffix, size, traits)                                                                           \
  {GLOBAL, number, "global_" #suffix, "-", traits, access_global, .bytes = (size)}, {                                  \
    MUBUF, number, "buffer_" #suffix, "-", traits, access_buffer, .bytes = (size)                                      \
  }
const opcode memory_opcodes[] = {SCALAR_LOAD(0, s_load_dword, 4),
                                 SCALAR_LOAD(1, s_load_dwordx2, 8),
                                 SCALAR_LOAD(2, s_load_dwordx4, 16),
                                 SCALAR_LOAD(3, s_load_dwordx8, 32),
                                 SCALAR_LOAD(4, s_load_dwordx16, 64),
                                 ACCESS(16, load_ubyte, 1, 0),
                                 ACCESS(17, load_sbyte, 1, SIGN_EXTENDS),
                                 ACCESS(18, load_ushort, 2, 0),
                                 ACCESS(19, load_sshort, 2, SIGN_EXTENDS),
                                 ACCESS(20, load_dword, 4, 0),
                                 ACCESS(21, load_dwordx2, 8, 0),
                                 ACCESS(22, load_dwordx3, 12, 0),
                                 ACCESS(23, load_dwordx4, 16, 0),
                                 ACCESS(24, store_byte, 1, STORES),
                                 ACCESS(25, store_byte_d16_hi, 1, STORES | HIGH_HALF),
                                 ACCESS(26, store_short, 2, STORES),
                                 ACCESS(27, store_short_d16_hi, 2, STORES | HIGH_HALF),
                                 ACCESS(28, store_dword, 4, STORES),
                                 ACCESS(29, store_dwordx2, 8, STORES),
                                 ACCESS(30, store_dwordx3, 12, STORES),
                                 ACCESS(31, store_dwordx4, 16, STORES),
                                 LOAD_TO_LDS(42, global_load_lds_dword, 4),
                                 LOAD_TO_LDS(125, global_load_lds_dwordx4, 16),
                                 LOAD_TO_LDS(126, global_load_lds_dwordx3, 12),
                                 {GLOBAL, 71, "global_atomic_umax", "-", STORES, raise_atomically, .bytes = 4},
                                 {0}};
