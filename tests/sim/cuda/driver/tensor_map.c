/* cuTensorMapEncodeTiled, with the rules that cuda.h gives. */
#include "../isa/tensor_map.h"
#include "driver.h"

enum { PADDED_NIBBLES = 14, LAST_SWIZZLE = 3, LAST_PROMOTION = 3, LARGEST_BOX = 256 };

static const char *dimension_problem(const tensor_map *map, uint32_t i, uint32_t box, uint32_t element_stride) {
  if (map->size[i] == 0 || map->size[i] > UINT64_C(1) << 32)
    return "a size is not from 1 to 2^32";
  if (box == 0 || box > LARGEST_BOX)
    return "a side of the box is not from 1 to 256";
  if (element_stride != 1)
    return "element strides other than 1 are not modelled";
  if (i > 0 && (map->stride[i - 1] % 16 || map->stride[i - 1] >> 40))
    return "a stride is not a multiple of 16 below 2^40";
  return NULL;
}

static bool can_pad(const tensor_map *map) {
  uint64_t address_bits = map->base;
  for (int i = 1; i < map->rank; i++)
    address_bits |= map->stride[i - 1];
  return address_bits % 32 == 0 && map->size[0] % 128 == 0 && map->box[0] == 128;
}

static const char *layout_problem(const tensor_map *map) {
  uint32_t inner_bits = (uint32_t)map->box[0] * map->element_bits;
  uint64_t box_bytes = box_pitch(map);
  for (int i = 1; i < map->rank; i++)
    box_bytes *= map->box[i];
  if (!map->base || map->base % 16)
    return "the base is null or not a multiple of 16";
  if (inner_bits % 128)
    return "the box's inner side is not a multiple of 16 bytes";
  if (map->swizzle_bytes && box_pitch(map) > map->swizzle_bytes)
    return "the box's inner side is wider than the swizzle";
  if (map->is_padded && !can_pad(map))
    return "padded elements need an alignment of 32 bytes, and rows and a box of whole 128s";
  if (map->element_bits == 4 && (map->size[0] % 2 || settings.gpu.capability < 100))
    return "4-bit elements need an even inner size and sm_100";
  return box_bytes > (uint64_t)settings.gpu.shared_per_sm ? "the box is larger than shared memory" : NULL;
}

/* The real driver's fault, at its worst: only a dense tensor's size is judged rightly. */
static bool gets_fetch_window(const tensor_map *map) {
  uint64_t span = span_of(map);
  uint64_t elements = 1;
  for (int i = 0; i < map->rank; i++)
    elements *= map->size[i];
  return settings.gpu.capability >= 100 && (span >= FETCH_WINDOW_BYTES || span != elements * map->element_bits / 8);
}

EXPORT(cuTensorMapEncodeTiled, (void *out, unsigned type, uint32_t rank, const void *base, const uint64_t *size,
                                const uint64_t *stride, const uint32_t *box, const uint32_t *element_stride,
                                unsigned interleave, unsigned swizzle, unsigned promotion, unsigned fill)) {
  static const uint8_t element_bits[PADDED_NIBBLES + 1] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4};
  LOCK_DRIVER;
  result status = check_context();
  if (status)
    return status;
  if (settings.gpu.capability < 90)
    return refuse(NOT_SUPPORTED, "tensor map: sm_%d has none", settings.gpu.capability);
  if ((uintptr_t)out % TENSOR_MAP_ALIGNMENT || rank < 1 || rank > MAX_RANK || promotion > LAST_PROMOTION)
    return refuse(INVALID_VALUE, "tensor map: it is not aligned to 64 bytes, or its rank or promotion is not valid");
  if (type > PADDED_NIBBLES || interleave || swizzle > LAST_SWIZZLE || fill)
    return refuse(INVALID_VALUE, "tensor map: this type, interleave, swizzle or fill is not modelled");
  tensor_map map = {.mark = TENSOR_MAP_MARK,
                    .base = (uintptr_t)base,
                    .rank = (uint8_t)rank,
                    .element_bits = element_bits[type],
                    .is_padded = type == PADDED_NIBBLES,
                    .swizzle_bytes = (uint8_t)(swizzle ? 16 << swizzle : 0)};
  memcpy(map.size, size, rank * sizeof *size);
  const char *problem = NULL;
  for (uint32_t i = 0; !problem && i < rank; i++) {
    if (i > 0)
      map.stride[i - 1] = stride[i - 1];
    map.box[i] = (uint16_t)box[i];
    problem = dimension_problem(&map, i, box[i], element_stride[i]);
  }
  problem = problem ? problem : layout_problem(&map);
  if (problem)
    return refuse(INVALID_VALUE, "tensor map: %s", problem);
  map.flags = gets_fetch_window(&map) ? FETCH_WINDOW : 0;
  memcpy(memset(out, 0, TENSOR_MAP_BYTES), &map, sizeof map);
  return SUCCESS;
}
