/* Checks of descriptors' sizes and of single fields. */
#include "check.h"

#include <string.h>

/* Far above any release's descriptors, and low enough to catch a size that was never set. */
#define MAX_DESCRIPTOR_SIZE 4096

static size_t stated_size(const void *descriptor) {
  return *(const size_t *)descriptor;
}

fp4_status fp4_check_descriptor_size(const char *name, const void *theirs, fp4_error *error) {
  FP4_REQUIRE(theirs, "%s is NULL", name);
  size_t size = stated_size(theirs);
  FP4_REQUIRE(size && size <= MAX_DESCRIPTOR_SIZE && size % sizeof(size_t) == 0,
              "%s.size is %zu; set it to the structure's size, as FP4_INIT does", name, size);
  return FP4_OK;
}

void fp4_copy_descriptor(const void *theirs, void *ours, size_t size) {
  size_t shared = stated_size(theirs) < size ? stated_size(theirs) : size;
  memcpy(ours, theirs, shared);
  if (shared < size)
    memset((char *)ours + shared, 0, size - shared);
  *(size_t *)ours = size;
}

fp4_status fp4_read_descriptor(const char *name, const void *theirs, void *ours, size_t size, fp4_error *error) {
  FP4_CHECK(fp4_check_descriptor_size(name, theirs, error));
  for (size_t at = size; at < stated_size(theirs); at++)
    FP4_REQUIRE(((const char *)theirs)[at] == 0, "%s sets a field at byte %zu, which libfp4 %s does not know", name, at,
                fp4_version());
  fp4_copy_descriptor(theirs, ours, size);
  return FP4_OK;
}

void fp4_write_descriptor(void *theirs, const void *ours, size_t size) {
  size_t their_size = stated_size(theirs);
  memset(theirs, 0, their_size);
  memcpy(theirs, ours, their_size < size ? their_size : size);
  *(size_t *)theirs = their_size;
}

const char *fp4_type_label(fp4_type type) {
  switch (type) {
  case FP4_TYPE_DEFAULT: return "not set";
  case FP4_NVFP4: return "FP4_NVFP4";
  case FP4_MXFP4: return "FP4_MXFP4";
  case FP4_F16: return "FP4_F16";
  case FP4_BF16: return "FP4_BF16";
  case FP4_F32: return "FP4_F32";
  case FP4_FP8: return "FP4_FP8";
  case FP4_MXFP8: return "FP4_MXFP8";
  }
  return "unknown";
}

fp4_status fp4_check_type(const char *name, fp4_type type, fp4_type_set allowed, fp4_error *error) {
  bool valid = fp4_is_float(type);
  const char *choices = "FP4_F16, FP4_BF16 or FP4_F32";
  if (allowed == FP4_PACKED_TYPES) {
    valid = fp4_is_packed(type);
    choices = "FP4_NVFP4 or FP4_MXFP4";
  } else if (allowed == FP4_WEIGHT_TYPES) {
    valid = fp4_is_packed(type) || fp4_is_fp8(type) || fp4_is_half(type);
    choices = "FP4_NVFP4, FP4_MXFP4, FP4_FP8, FP4_MXFP8, FP4_F16 or FP4_BF16";
  }
  FP4_REQUIRE(valid, "%s is %d (%s); it must be %s", name, (int)type, fp4_type_label(type), choices);
  return FP4_OK;
}

fp4_status fp4_check_whole_blocks(const char *name, int64_t columns, fp4_type type, fp4_error *error) {
  FP4_REQUIRE((columns & (fp4_block_length(type) - 1)) == 0, "%s is %lld; with %s it must be a multiple of %d", name,
              (long long)columns, fp4_type_label(type), fp4_block_length(type));
  return FP4_OK;
}

/* Neither 16-bit type holds the other's values, and the rest are multiplied as BF16. */
fp4_status fp4_check_pairing(fp4_type type, fp4_type a_type, fp4_error *error) {
  bool valid = a_type == type || fp4_is_float(a_type) || fp4_is_fp8(a_type);
  const char *choices = "that, FP4_F16, FP4_BF16, FP4_F32, FP4_FP8 or FP4_MXFP8";
  if (type == FP4_F16) {
    valid = a_type == FP4_F16;
    choices = "the same";
  } else if (type == FP4_BF16) {
    valid = valid && a_type != FP4_F16;
    choices = "that, FP4_F32, FP4_FP8 or FP4_MXFP8";
  }
  FP4_REQUIRE(valid, "a.type is %d (%s); where b.type is %s it must be %s", (int)a_type, fp4_type_label(a_type),
              fp4_type_label(type), choices);
  return FP4_OK;
}

fp4_status fp4_check_quantizer(fp4_quantizer rule, fp4_type type, fp4_error *error) {
  FP4_REQUIRE(fp4_is_packed(type), "quantize is set, but b.type is %s; it must then be FP4_NVFP4 or FP4_MXFP4",
              fp4_type_label(type));
  if (type == FP4_NVFP4)
    FP4_REQUIRE(rule == FP4_QUANTIZE_NVFP4, "quantize is %d; FP4_NVFP4 takes FP4_QUANTIZE_NVFP4", (int)rule);
  else
    FP4_REQUIRE(rule == FP4_QUANTIZE_MX_FLOOR || rule == FP4_QUANTIZE_MX_EVEN || rule == FP4_QUANTIZE_MX_CEIL,
                "quantize is %d; FP4_MXFP4 takes FP4_QUANTIZE_MX_FLOOR, _EVEN or _CEIL", (int)rule);
  return FP4_OK;
}

fp4_status fp4_check_words(const char *name, const void *words, bool required, fp4_error *error) {
  FP4_REQUIRE(words || !required, "%s is NULL", name);
  FP4_REQUIRE((uintptr_t)words % 4 == 0, "%s is not aligned to 4 bytes", name);
  return FP4_OK;
}
