/* Loads and launches the kernels. */
#include "kernels.h"

#include "machine.h"

#include <string.h>

enum { EMBED, PICK, FILL, ROTATE, ATTEND_BATCH, ATTEND_ONE, MERGE, KERNEL_COUNT };

#define KERNEL_NAMES(head_size)                                                                                        \
  {                                                                                                                    \
    "embed", "pick", "fill", "rotate_" #head_size, "attend_batch_" #head_size, "attend_one_" #head_size,               \
        "merge_" #head_size                                                                                            \
  }

/* The build embeds a cubin for each of the library's NVIDIA targets. */
#define SERVED(...)
#define AMD(...)
#define NVIDIA(target, ...) extern const unsigned char fp4_blob_fp4gen_##target[];
#include "loader/targets.def"
#undef NVIDIA

static const struct {
  const char *target;
  const unsigned char *image;
} cubins[] = {
#define NVIDIA(target, ...) {#target, fp4_blob_fp4gen_##target},
#include "loader/targets.def"
};

static void *module;
static void *kernels[KERNEL_COUNT];

void load_kernels(int32_t head_size) {
  static const char *const names[][KERNEL_COUNT] = {KERNEL_NAMES(64), KERNEL_NAMES(128)};
  for (size_t i = 0; i < sizeof cubins / sizeof *cubins; i++)
    if (strcmp(cubins[i].target, machine.info.target) == 0)
      check(fp4_module_load(machine.device, cubins[i].image, names[head_size == 128], KERNEL_COUNT, &module, kernels,
                            &machine.error));
}

void free_kernels(void) {
  check(fp4_module_free(machine.device, module, &machine.error));
}

static int32_t blocks_for(int32_t count, int32_t each) {
  return (count + each - 1) / each;
}

static void launch(int kernel, const void *args, int32_t x, int32_t y, int32_t z, uint32_t flags) {
  fp4_launch_desc desc = {FP4_INIT(desc),
                          kernels[kernel],
                          {(uint32_t)x, (uint32_t)y, (uint32_t)z},
                          {kernel == PICK ? PICK_THREADS : THREADS},
                          .flags = flags,
                          .arguments = (void *[]){(void *)args}};
  check(fp4_launch(machine.device, &desc, machine.stream, &machine.error));
}

void embed(const embed_args *args) {
  if (on_gpu())
    launch(EMBED, args, args->count, 1, 1, 0);
  else
    embed_twin(args);
}

void attend(const attend_args *args) {
  if (!on_gpu()) {
    attend_twin(args);
  } else if (args->count > 1) {
    launch(ROTATE, args, args->count, blocks_for(args->heads + 2 * args->kv_heads, WARPS), 1, FP4_OVERLAP);
    launch(ATTEND_BATCH, args, blocks_for(args->count * args->group, 16 * WARPS), args->kv_heads, 1, FP4_OVERLAP);
  } else {
    launch(ATTEND_ONE, args, blocks_for(args->group, 8), args->kv_heads, args->splits, FP4_OVERLAP);
    if (args->splits > 1)
      launch(MERGE, args, blocks_for(args->heads, WARPS), 1, 1, FP4_OVERLAP);
  }
}

void pick(const pick_args *args) {
  if (on_gpu())
    launch(PICK, args, blocks_for(args->vocabulary, PICK_THREADS), 1, 1, FP4_OVERLAP);
  else
    pick_twin(args);
}

void fill(const fill_args *args) {
  if (on_gpu())
    launch(FILL, args, (int32_t)(args->count / (64 * THREADS) + 1), 1, 1, 0);
  else
    fill_twin(args);
}
