/* Reading an hsaco: an ELF shared object whose NAME.kd symbols are kernel descriptors. */
#include "kernel.h"

#include <elf.h>
#include <stdlib.h>

enum { MACHINE_AMDGPU = 224, OS_AMDHSA = 64, PROCESSOR_GFX950 = 0x4f, XNACK_OFF = 2 };
#define LARGEST_IMAGE (64U << 20)
#define IMAGE_PADDING 16 /* lets the decoder read a whole instruction's worth at the end */

_Static_assert(sizeof(kernel_descriptor) == 64, "the descriptor's layout");

typedef struct elf_file {
  const uint8_t *bytes;
  size_t size;
  Elf64_Ehdr header;
} elf_file;

static bool fits(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

static bool read_at(const elf_file *file, uint64_t offset, void *to, size_t size) {
  if (!fits(offset, size, file->size))
    return false;
  memcpy(to, file->bytes + offset, size);
  return true;
}

static bool read_section(const elf_file *file, size_t index, Elf64_Shdr *section) {
  return index < file->header.e_shnum &&
         read_at(file, file->header.e_shoff + index * sizeof *section, section, sizeof *section);
}

/* With no image yet, only measures it. */
static bool load_segments(code_object *object, const elf_file *file) {
  for (size_t i = 0; i < file->header.e_phnum; i++) {
    Elf64_Phdr segment;
    if (!read_at(file, file->header.e_phoff + i * sizeof segment, &segment, sizeof segment))
      return false;
    if (segment.p_type != PT_LOAD)
      continue;
    if (!fits(segment.p_vaddr, segment.p_memsz, LARGEST_IMAGE) || segment.p_filesz > segment.p_memsz)
      return false;
    if (segment.p_vaddr + segment.p_memsz > object->image_size)
      object->image_size = segment.p_vaddr + segment.p_memsz;
    if (object->image && !read_at(file, segment.p_offset, object->image + segment.p_vaddr, segment.p_filesz))
      return false;
  }
  return true;
}

static uint32_t end_of_code(const elf_file *file, uint32_t entry) {
  Elf64_Shdr section;
  for (size_t i = 0; read_section(file, i, &section); i++)
    if (section.sh_flags & SHF_EXECINSTR && entry - section.sh_addr < section.sh_size)
      return (uint32_t)(section.sh_addr + section.sh_size);
  return 0;
}

static bool add_kernel(code_object *object, const elf_file *file, const Elf64_Sym *symbol, uint64_t names) {
  if (!fits(names, symbol->st_name, object->image_size))
    return false;
  const char *name = (const char *)object->image + names + symbol->st_name;
  const size_t length = strlen(name);
  if (length <= 3 || strcmp(name + length - 3, ".kd") != 0)
    return true;
  if (symbol->st_value % 64 || !fits(symbol->st_value, sizeof(kernel_descriptor), object->image_size))
    return false;
  kernel *it = &object->kernels[object->kernel_count++];
  it->name = memcpy(allocate_zeroed(length, 1), name, length - 3);
  it->object = object;
  it->descriptor_address = (uint32_t)symbol->st_value;
  memcpy(&it->descriptor, object->image + symbol->st_value, sizeof it->descriptor);
  it->entry = (uint32_t)(symbol->st_value + (uint64_t)it->descriptor.entry_offset);
  it->end = end_of_code(file, it->entry);
  return it->entry % 256 == 0 && it->end && it->end <= object->image_size;
}

static bool find_kernels(code_object *object, const elf_file *file) {
  Elf64_Shdr symbols = {0};
  Elf64_Shdr names;
  for (size_t i = 0; symbols.sh_type != SHT_DYNSYM; i++)
    if (!read_section(file, i, &symbols))
      return false;
  if (!read_section(file, symbols.sh_link, &names) || symbols.sh_size > file->size)
    return false;
  const size_t count = symbols.sh_size / sizeof(Elf64_Sym);
  object->kernels = allocate_zeroed(count, sizeof(kernel));
  for (size_t i = 0; i < count; i++) {
    Elf64_Sym symbol;
    if (!read_at(file, symbols.sh_offset + i * sizeof symbol, &symbol, sizeof symbol) ||
        !add_kernel(object, file, &symbol, names.sh_addr))
      return false;
  }
  return true;
}

static int by_entry(const void *left, const void *right) {
  return (int)((const kernel *)left)->entry - (int)((const kernel *)right)->entry;
}

static bool is_gfx950(const Elf64_Ehdr *header) {
  return memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_ident[EI_CLASS] == ELFCLASS64 &&
         header->e_ident[EI_OSABI] == OS_AMDHSA && header->e_type == ET_DYN && header->e_machine == MACHINE_AMDGPU &&
         field(header->e_flags, 0, 8) == PROCESSOR_GFX950;
}

bool read_code_object(code_object *object, const uint8_t *bytes, size_t size) {
  *object = (code_object){0};
  elf_file file = {.bytes = bytes, .size = size};
  if (!read_at(&file, 0, &file.header, sizeof file.header) || !is_gfx950(&file.header) || !load_segments(object, &file))
    return false;
  object->may_replay = field(file.header.e_flags, 8, 2) != XNACK_OFF;
  object->image = allocate_zeroed(object->image_size + IMAGE_PADDING, 1);
  if (!load_segments(object, &file) || !find_kernels(object, &file)) {
    free_code_object(object);
    return false;
  }
  qsort(object->kernels, (size_t)object->kernel_count, sizeof(kernel), by_entry);
  for (int i = object->kernel_count - 2; i >= 0; i--) {
    const kernel *next = &object->kernels[i + 1];
    object->kernels[i].end = next->entry == object->kernels[i].entry ? next->end : next->entry;
  }
  return true;
}

void free_code_object(code_object *object) {
  for (int i = 0; i < object->kernel_count; i++) {
    free((void *)object->kernels[i].name);
    free(object->kernels[i].code);
  }
  free(object->kernels);
  free(object->image);
  *object = (code_object){0};
}
