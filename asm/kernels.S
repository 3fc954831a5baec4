// The gfx950 code object. docs/kernels/gfx950.md describes the kernels.
#include "asm/arguments.h"

#include "asm/common/kernel.s"
#include "asm/common/registers.s"

#include "asm/common/arithmetic.s"
#include "asm/common/expand.s"
#include "asm/common/layout.s"
#include "asm/common/locate.s"
#include "asm/common/memory.s"
#include "asm/common/quantize.s"

#include "asm/product/epilogue.s"
#include "asm/product/fetch.s"
#include "asm/product/multiply.s"
#include "asm/product/setup.s"
#include "asm/product/stream.s"
#include "asm/product/tiled.s"

#include "asm/utility/convert.s"
#include "asm/utility/moe_route.s"
#include "asm/utility/moe_sum.s"

.amdgcn_target "amdgcn-amd-amdhsa--gfx950"
.amdhsa_code_object_version 5

#define PRODUCT(name, family, ...) family##_kernel name, __VA_ARGS__
#include "asm/products.def"

convert_kernel quantize_nv, TYPE_NVFP4, 1
convert_kernel quantize_mx, TYPE_MXFP4, 1
convert_kernel relayout_nv, TYPE_NVFP4, 0
convert_kernel relayout_mx, TYPE_MXFP4, 0
route_kernel moe_route
sum_kernel moe_sum

end_code_object
