/* Shared by the files that choose gfx950 kernels and fill their arguments. */
#ifndef FP4_HSA_KERNELS_H
#define FP4_HSA_KERNELS_H

#include "api/frame/stage.h"
#include "api/layouts.h"
#include "asm/arguments.h"
#include "loader/hsa/dispatch.h"

#define FP4_GFX_RESIDENT_WAVES 8 /* in a compute unit, with 256 registers each */

/* Indices into fp4_hsa_kernels. A kernel that takes records has its _many twin FP4_GFX_MANY further on. */
enum {
#define PRODUCT(name, ...) FP4_GFX_##name,
#include "asm/products.def"
#undef PRODUCT
  FP4_GFX_PRODUCTS,
  FP4_GFX_LAST_PRODUCT = FP4_GFX_PRODUCTS - 1,
#define LISTED(name, ...) FP4_GFX_##name,
#define SINGLE LISTED
#include "asm/helpers.def"
  FP4_GFX_MANY
};

typedef enum fp4_gfx_family { FP4_GFX_FAMILY_stream, FP4_GFX_FAMILY_tiled, FP4_GFX_FAMILY_bytewise } fp4_gfx_family;

/* A line of asm/products.def. */
typedef struct fp4_gfx_variant {
  fp4_gfx_family family;
  int activations, weights;
  int rows, columns, waves, depth;
} fp4_gfx_variant;

extern const fp4_gfx_variant fp4_gfx_variants[FP4_GFX_PRODUCTS];

/* Where a stream kernel's waves add up their sums. */
static inline uint32_t fp4_gfx_dynamic_lds(const fp4_gfx_variant *variant, int waves) {
  if (variant->family == FP4_GFX_FAMILY_tiled)
    return 0;
  return (uint32_t)(waves * variant->rows * variant->columns * (int)sizeof(float));
}

typedef struct fp4_gfx_choice {
  int kernel;
  int waves;
  int slices, slice_steps; /* of K. With more than one, a launch after the product's adds up their sums */
  fp4_type staged_type;    /* unless 0, a launch before the product's puts the activations in the workspace as this */
  size_t needed_size;      /* of the workspace. Slices lie after that much */
  size_t wanted_size;      /* with less, K gets fewer slices */
} fp4_gfx_choice;

fp4_status fp4_gfx_choose(const fp4_hsa_gpu *gpu, const fp4_job *job, size_t workspace_size, fp4_gfx_choice *choice,
                          fp4_error *error);

/* A kernel of asm/helpers.def with one block of arguments, on a grid. */
#define FP4_GFX_LAUNCH(name, block, ...)                                                                               \
  { .kernel = FP4_GFX_##name, .grid = {__VA_ARGS__}, .arguments = &(block), .argument_size = sizeof(block) }

/* Launches `count` workgroups along x (0) or y (1), in as many grids as that takes. `first` lies in the arguments, and
 * tells each grid where it starts. */
fp4_status fp4_gfx_dispatch_along(const fp4_hsa_call *call, fp4_hsa_launch *launch, int axis, int64_t count,
                                  uint32_t *first);

/* Problems that wait to go out in one launch. */
typedef struct fp4_gfx_batch {
  fp4_hsa_launch launch;
  int64_t tiles, entries;
  struct {
    fp4_gfx_launch header;
    union {
      fp4_gfx_product products[MAX_PROBLEMS];
      fp4_gfx_staging stagings[MAX_PROBLEMS];
      fp4_gfx_conversion conversion;
    };
  } arguments;
} fp4_gfx_batch;

/* Empties the batch and clears its header. `entries` is the number of matrices in each problem's stack. */
void fp4_gfx_begin(fp4_gfx_batch *batch, int kernel, int64_t entries);
/* Completes the extent of the next record, which the caller has written, and launches the batch if that fills it. */
fp4_status fp4_gfx_add(const fp4_hsa_call *call, fp4_gfx_batch *batch, fp4_gfx_extent *extent, int64_t row_tiles,
                       int64_t column_tiles);
/* Launches the problems, if there are any, and makes room for more, which will not wait for these. */
fp4_status fp4_gfx_flush(const fp4_hsa_call *call, fp4_gfx_batch *batch);

static inline fp4_gfx_divisor fp4_gfx_make_divisor(int64_t value) {
  return (fp4_gfx_divisor){(uint32_t)value, UINT32_MAX / (uint32_t)value};
}

/* `size` is a power of two. */
static inline int64_t fp4_gfx_tiles(int64_t count, int size) {
  return (count + size - 1) >> __builtin_ctz((unsigned)size);
}

/* Whether every row of the data starts on a multiple of four bytes, as wide loads and stores need. */
static inline bool fp4_gfx_is_aligned(const fp4_matrix *matrix, bool stacked) {
  int64_t strides = matrix->row_stride | (stacked ? matrix->batch_stride : 0);
  return (((uintptr_t)matrix->data | (uintptr_t)strides) & 3) == 0;
}

/* The bytes of a row of a slice's sums. */
static inline int64_t fp4_gfx_slice_stride(const fp4_job *job, const fp4_gemm_desc *gemm) {
  return fp4_round_up(job->gated ? 2 * gemm->n : gemm->n, PATCH_COLUMNS) * (int64_t)sizeof(float);
}

#endif
