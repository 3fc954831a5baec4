/* The kernels in the code object. */
#include "kernels.h"

const fp4_gfx_variant fp4_gfx_variants[FP4_GFX_PRODUCTS] = {
#define PRODUCT(name, family, ...) {FP4_GFX_FAMILY_##family, __VA_ARGS__},
#include "asm/products.def"
#undef PRODUCT
};

const fp4_hsa_kernel fp4_hsa_kernels[FP4_GFX_KERNELS] = {
#define PRODUCT(name, family, activations, weights, rows, columns, waves, depth) {#name, WAVE_LANES * (waves)},
#include "asm/products.def"
#undef PRODUCT
    [FP4_GFX_QUANTIZE_NV] = {"quantize_nv", CONVERT_THREADS},
    [FP4_GFX_QUANTIZE_MX] = {"quantize_mx", CONVERT_THREADS},
    [FP4_GFX_RELAYOUT_NV] = {"relayout_nv", CONVERT_THREADS},
    [FP4_GFX_RELAYOUT_MX] = {"relayout_mx", CONVERT_THREADS},
    [FP4_GFX_MOE_ROUTE] = {"moe_route", (ROUTE_MAX_WAVES * WAVE_LANES)},
    [FP4_GFX_MOE_SUM] = {"moe_sum", SUM_THREADS},
};

const int fp4_hsa_kernel_count = FP4_GFX_KERNELS;
const int fp4_hsa_product_count = FP4_GFX_PRODUCTS;

_Static_assert(FP4_GFX_KERNELS <= FP4_HSA_MAX_KERNELS, "the runtime has no room for so many kernels");
