/* What the real driver learns from a cubin: its size, its target, and each kernel's resources. */
#define _GNU_SOURCE
#include "driver.h"

#include <elf.h>

enum { CUDA_MACHINE = 190, OLD_ABI = 7, NEW_ABI = 8, SIZED_ATTRIBUTE = 4, REGISTER_COUNT_ATTRIBUTE = 0x2f };

static Elf64_Ehdr file_header(const void *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  return header;
}

static Elf64_Shdr section(const cubin *image, size_t index) {
  Elf64_Shdr header;
  memcpy(&header, image->bytes + file_header(image->bytes).e_shoff + index * sizeof header, sizeof header);
  return header;
}

bool read_cubin(const void *image, cubin *out) {
  if (strncmp(image, ELFMAG, SELFMAG) != 0)
    return false;
  Elf64_Ehdr header = file_header(image);
  size_t sections_end = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize;
  size_t segments_end = header.e_phoff + (size_t)header.e_phnum * header.e_phentsize;
  int abi = header.e_ident[EI_ABIVERSION];
  *out = (cubin){.bytes = image,
                 .size = sections_end > segments_end ? sections_end : segments_end,
                 .target = (int)(header.e_flags >> (abi == NEW_ABI ? 8 : 0) & 0xff),
                 .oldest_driver = abi == NEW_ABI ? 12080 : 12000};
  if (memmem(image, out->size, "release 13.", strlen("release 13.")))
    out->oldest_driver = 13000;
  return header.e_machine == CUDA_MACHINE && (abi == OLD_ABI || abi == NEW_ABI);
}

/* The section called prefix + name, or one of size 0. */
static Elf64_Shdr find_section(const cubin *image, const char *prefix, const char *name) {
  Elf64_Ehdr header = file_header(image->bytes);
  const char *names = (const char *)image->bytes + section(image, header.e_shstrndx).sh_offset;
  for (size_t i = 0; i < header.e_shnum; i++) {
    const char *found = names + section(image, i).sh_name;
    if (strncmp(found, prefix, strlen(prefix)) == 0 && strcmp(found + strlen(prefix), name) == 0)
      return section(image, i);
  }
  return (Elf64_Shdr){0};
}

static int register_count(const cubin *image, uint32_t symbol) {
  Elf64_Shdr info = find_section(image, ".nv.info", "");
  const uint8_t *at = image->bytes + info.sh_offset;
  for (const uint8_t *end = at + info.sh_size; at < end;
       at += 4 + (at[0] == SIZED_ATTRIBUTE ? at[2] | at[3] << 8 : 0)) {
    uint32_t payload[2];
    if (at[0] != SIZED_ATTRIBUTE || at[1] != REGISTER_COUNT_ATTRIBUTE)
      continue;
    memcpy(payload, at + 4, sizeof payload);
    if (payload[0] == symbol)
      return (int)payload[1];
  }
  return 0;
}

bool read_resources(const cubin *image, kernel *k) {
  Elf64_Shdr text = find_section(image, ".text.", k->name);
  uint32_t shared = (uint32_t)find_section(image, ".nv.shared.", k->name).sh_size;
  /* From sm_90 on, the section counts the system's part too. */
  k->static_shared = image->target >= 90 && shared >= RESERVED_SHARED ? shared - RESERVED_SHARED : shared;
  k->dynamic_shared_limit = SHARED_WITHOUT_OPT_IN - k->static_shared;
  k->register_count = register_count(image, text.sh_info & 0xffffff);
  return k->register_count > 0;
}
