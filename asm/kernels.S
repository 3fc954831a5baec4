// The gfx950 code object. docs/kernels/gfx950.md describes the kernels, and asm/arguments.h their arguments.
#include "asm/common/kernel.s"
#include "asm/common/registers.s"

#include "asm/common/arithmetic.s"
#include "asm/common/layout.s"
#include "asm/common/memory.s"

#include "asm/frame/activate.s"
#include "asm/frame/expand.s"
#include "asm/frame/find.s"
#include "asm/frame/finish.s"
#include "asm/frame/input.s"
#include "asm/frame/quantize.s"
#include "asm/frame/reduce.s"
#include "asm/frame/store.s"
#include "asm/frame/terms.s"

#include "asm/product/fetch.s"
#include "asm/product/multiply.s"
#include "asm/product/scale_words.s"
#include "asm/product/setup.s"
#include "asm/product/stream.s"
#include "asm/product/tiled.s"

#include "asm/utility/add_slices.s"
#include "asm/utility/convert.s"
#include "asm/utility/find_global.s"
#include "asm/utility/moe_choose.s"
#include "asm/utility/moe_logits.s"
#include "asm/utility/moe_route.s"
#include "asm/utility/moe_sum.s"
#include "asm/utility/stage.s"

.amdgcn_target "amdgcn-amd-amdhsa--gfx950"
.amdhsa_code_object_version 5

#define PRODUCT(name, family, ...) family##_kernel name, __VA_ARGS__
#include "asm/products.def"

#define LISTED(name, kind, threads, arguments, ...) kind##_kernel name __VA_ARGS__
#define SINGLE LISTED
#include "asm/helpers.def"

end_code_object
