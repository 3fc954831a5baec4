/* Reads the descriptors in the embedded code object, and prints what each kernel takes at its most waves. None uses
 * scratch memory, each fits a compute unit, and each declares the arguments that the loader gives it. */
#include "loader/hsa/kernels/kernels.h"
#include "tests/core/support/support.h"

#include <elf.h>
#include <stdio.h>

enum { SIMDS = 4, WAVES_PER_SIMD = 8, REGISTERS_PER_SIMD = 512, LDS_BYTES = 160 * 1024, LDS_GRANULE = 1280 };
enum { FEW_ARGUMENT_BYTES = 768 };

typedef struct descriptor {
  uint32_t lds_bytes, scratch_bytes, argument_bytes, other[9], resources;
} descriptor;

static const descriptor *find_descriptor(const char *kernel) {
  const Elf64_Ehdr *header = (const void *)fp4_blob_gfx950;
  const Elf64_Shdr *sections = (const void *)(fp4_blob_gfx950 + header->e_shoff);
  char wanted[80];
  snprintf(wanted, sizeof wanted, "%s.kd", kernel);
  for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
    const Elf64_Sym *symbols = (const void *)(fp4_blob_gfx950 + table->sh_offset);
    const char *names = (const char *)fp4_blob_gfx950 + sections[table->sh_link].sh_offset;
    for (size_t i = 0; table->sh_type == SHT_DYNSYM && i < table->sh_size / sizeof *symbols; i++) {
      const Elf64_Shdr *home = &sections[symbols[i].st_shndx];
      if (strcmp(names + symbols[i].st_name, wanted) == 0)
        return (const void *)(fp4_blob_gfx950 + home->sh_offset + (symbols[i].st_value - home->sh_addr));
    }
  }
  die("the code object has no %s", wanted);
}

static void check_kernel(int kernel) {
  const char *name = fp4_hsa_kernels[kernel].name;
  const descriptor *found = find_descriptor(name);
  int waves = fp4_hsa_kernels[kernel].threads / WAVE_LANES;
  int registers = (int)(found->resources % 64 + 1) * 8;
  int64_t lds = found->lds_bytes;
  if (kernel < FP4_GFX_PRODUCTS)
    lds += fp4_gfx_dynamic_lds(&fp4_gfx_variants[kernel], waves);
  int64_t resident = least_of(REGISTERS_PER_SIMD / registers, WAVES_PER_SIMD) * SIMDS / waves;
  if (lds)
    resident = least_of(resident, LDS_BYTES / fp4_round_up(lds, LDS_GRANULE));
  EXPECT_THAT(found->scratch_bytes == 0, "%s uses scratch memory", name);
  EXPECT_THAT(resident > 0, "%s does not fit a compute unit", name);

  EXPECT_THAT(found->argument_bytes == fp4_hsa_kernels[kernel].argument_bytes, "%s declares %u bytes", name,
              found->argument_bytes);
  if (kernel >= FP4_GFX_MANY)
    return;
  EXPECT_THAT(found->argument_bytes <= FEW_ARGUMENT_BYTES, "HIP would copy too much for %s", name);
  printf("%-24s %2d waves, %3d registers, %6.2f KiB of LDS, %d on a compute unit\n", name, waves, registers,
         (double)lds / 1024, (int)resident);
}

int main(void) {
  if ((uintptr_t)fp4_blob_gfx950 == (uintptr_t)fp4_blob_gfx950_end) {
    puts("skipped: the build left gfx950 out");
    return EXIT_SKIPPED;
  }
  for (int kernel = 0; kernel < fp4_hsa_kernel_count; kernel++)
    check_kernel(kernel);
  return finish_expectations();
}
