/* A code object's metadata: MessagePack in its notes. HSA never reads it, and HIP launches by it. */
#include "runtime.h"

#include <elf.h>

#define NT_AMDGPU_METADATA 32

/* A value's head. A string's bytes, a list's items, or a map's keys and values in turn start at `rest`. */
typedef struct value {
  enum { ABSENT, NUMBER, STRING, CONTAINER } kind;
  uint64_t number; /* or how many of those there are */
  const uint8_t *rest;
} value;

static value with_length(int kind, const uint8_t *bytes, int width, int factor) {
  uint64_t number = 0;
  for (int i = 1; i <= width; i++)
    number = number << 8 | bytes[i];
  return (value){kind, number * (uint64_t)factor, bytes + 1 + width};
}

static value read_value(const uint8_t *bytes) {
  const unsigned tag = *bytes;
  switch (tag) {
  case 0x00 ... 0x7f: return (value){NUMBER, tag, bytes + 1};
  case 0x80 ... 0x8f: return (value){CONTAINER, 2ULL * (tag & 15), bytes + 1};
  case 0x90 ... 0x9f: return (value){CONTAINER, tag & 15, bytes + 1};
  case 0xa0 ... 0xbf: return (value){STRING, tag & 31, bytes + 1};
  case 0xc2 ... 0xc3: return (value){NUMBER, tag & 1, bytes + 1};
  case 0xcc ... 0xcf: return with_length(NUMBER, bytes, 1 << (tag & 3), 1);
  case 0xd9: return with_length(STRING, bytes, 1, 1);
  case 0xdc: return with_length(CONTAINER, bytes, 2, 1);
  case 0xde: return with_length(CONTAINER, bytes, 2, 2);
  default: fault("the metadata's MessagePack tag 0x%x is not modelled", tag);
  }
}

static value following(value it) {
  for (uint64_t left = 1; left; left--) {
    left += it.kind == CONTAINER ? it.number : 0;
    it = read_value(it.rest + (it.kind == STRING ? it.number : 0));
  }
  return it;
}

static bool is_text(value it, const char *text) {
  return it.kind == STRING && it.number == strlen(text) && memcmp(it.rest, text, it.number) == 0;
}

static value member(value map, const char *name) {
  value key = {0};
  for (uint64_t i = 0; i < map.number; i += 2) {
    key = i ? following(following(key)) : read_value(map.rest);
    if (is_text(key, name))
      return following(key);
  }
  return (value){ABSENT, 0, NULL};
}

static bool read_kernels(value kernels, hip_function *function) {
  value it = {0};
  for (uint64_t i = 0; i < kernels.number; i++) {
    it = i ? following(it) : read_value(kernels.rest);
    if (!is_text(member(it, ".name"), function->name))
      continue;
    const value arguments = member(it, ".args");
    const value only = arguments.number == 1 ? read_value(arguments.rest) : (value){ABSENT, 0, NULL};
    if (!is_text(member(only, ".value_kind"), "by_value") || member(only, ".offset").number)
      fault("kernel %s: arguments other than one block, passed by value, are not modelled", function->name);
    function->argument_bytes = member(only, ".size").number;
    function->most_threads = member(it, ".max_flat_workgroup_size").number;
    return true;
  }
  return false;
}

/* HIP's reader, comgr, joins the kernels of several notes. */
bool read_metadata(const uint8_t *image, hip_function *function) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  for (size_t i = 0; i < header.e_phnum; i++) {
    Elf64_Phdr segment;
    memcpy(&segment, image + header.e_phoff + i * sizeof segment, sizeof segment);
    for (size_t at = segment.p_offset; segment.p_type == PT_NOTE && at < segment.p_offset + segment.p_filesz;) {
      Elf64_Nhdr note;
      memcpy(&note, image + at, sizeof note);
      at += sizeof note + (note.n_namesz + 3ULL) / 4 * 4;
      if (note.n_type == NT_AMDGPU_METADATA && read_kernels(member(read_value(image + at), "amdhsa.kernels"), function))
        return true;
      at += (note.n_descsz + 3ULL) / 4 * 4;
    }
  }
  return false;
}
