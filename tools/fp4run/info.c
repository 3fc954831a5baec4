/* fp4run info: the device, its best layouts and its kernels. */
#include "commands.h"
#include "device.h"

#include <inttypes.h>
#include <stdlib.h>

static const struct {
  const char *name;
  fp4_type weights, activations;
} pairings[] = {{"nvfp4 x nvfp4", FP4_NVFP4, FP4_NVFP4},
                {"bf16 x nvfp4", FP4_NVFP4, FP4_BF16},
                {"mxfp4 x mxfp4", FP4_MXFP4, FP4_MXFP4},
                {"bf16 x mxfp4", FP4_MXFP4, FP4_BF16}};

static void print_layouts(device *on, bool as_json) {
  for (size_t i = 0; i < COUNT(pairings); i++) {
    fp4_layout codes;
    fp4_layout scales;
    require(on, fp4_best_layout(on->handle, pairings[i].weights, pairings[i].activations, &codes, &scales, &on->error));
    if (as_json)
      printf("%s\"%s\": ", i ? ", " : "", pairings[i].name);
    else
      printf("  %-15s ", pairings[i].name);
    printf(as_json ? "{\"codes\": \"%s\", \"scales\": \"%s\"}" : "%s codes, %s scales\n",
           word_text(layout_words, (int)codes), word_text(layout_words, (int)scales));
  }
}

static void print_json(device *on) {
  putchar('{');
  print_device_json(on);
  printf(",\n \"best_layouts\": {");
  print_layouts(on, true);
  printf("},\n \"kernels\": [");
  for (size_t i = 0; fp4_kernel_name(on->handle, i); i++)
    printf("%s\"%s\"", i ? ", " : "", fp4_kernel_name(on->handle, i));
  puts("]}");
}

static void print_text(device *on) {
  print_device(on);
  if (on->info.backend != FP4_CPU) {
    printf("target: %s\n", on->info.target);
    printf("memory: %" PRId64 " MiB\n", on->info.memory >> 20);
    printf("shared memory for a block: %" PRId64 " bytes\n", on->info.shared_memory);
  }
  puts("fastest layouts:");
  print_layouts(on, false);
  puts("kernels:");
  for (size_t i = 0; fp4_kernel_name(on->handle, i); i++)
    printf("  %s\n", fp4_kernel_name(on->handle, i));
}

int info_command(const options *given) {
  device *on = device_open(&given->device);
  if (given->json)
    print_json(on);
  else
    print_text(on);
  device_close(on);
  return EXIT_SUCCESS;
}
