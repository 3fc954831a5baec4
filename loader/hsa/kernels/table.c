/* The kernels in the code object. */
#include "kernels.h"

const fp4_gfx_variant fp4_gfx_variants[FP4_GFX_PRODUCTS] = {
#define PRODUCT(name, family, ...) {FP4_GFX_FAMILY_##family, __VA_ARGS__},
#include "asm/products.def"
#undef PRODUCT
};

#define PRODUCT(name, family, activations, weights, rows, columns, waves, depth)                                       \
  LISTED(name, family, (waves)*WAVE_LANES, fp4_gfx_product, )

const fp4_hsa_kernel fp4_hsa_kernels[] = {
#define LISTED(name, kind, threads, record, ...) {#name, threads, sizeof(fp4_gfx_launch) + sizeof(record)},
#define SINGLE(name, kind, threads, arguments, ...) {#name, threads, sizeof(arguments)},
#include "asm/products.def"

#include "asm/helpers.def"

#define LISTED(name, kind, threads, record, ...)                                                                       \
  {#name "_many", threads, sizeof(fp4_gfx_launch) + MAX_PROBLEMS * sizeof(record)},
#define SINGLE(...)
#include "asm/products.def"

#include "asm/helpers.def"
};

const int fp4_hsa_kernel_count = sizeof fp4_hsa_kernels / sizeof *fp4_hsa_kernels;
const int fp4_hsa_product_count = FP4_GFX_PRODUCTS;

_Static_assert(2 * FP4_GFX_MANY <= FP4_HSA_MAX_KERNELS, "the runtime has no room for so many kernels");
