/* The public enumerations as plain numbers, for kernels. */
#ifndef FP4_PTX_CONSTANTS_H
#define FP4_PTX_CONSTANTS_H

#define TYPE_NVFP4 1
#define TYPE_MXFP4 2
#define TYPE_F16 3
#define TYPE_BF16 4
#define TYPE_F32 5

#define LAYOUT_LINEAR 0
#define LAYOUT_TILED 1
#define LAYOUT_AITER 2

#define QUANTIZE_NONE 0
#define QUANTIZE_NVFP4 1
#define QUANTIZE_MX_FLOOR 2
#define QUANTIZE_MX_EVEN 3
#define QUANTIZE_MX_CEIL 4

#define ACTIVATION_SILU 0
#define ACTIVATION_GELU_TANH 1

#ifndef __ASSEMBLER__
#include "api/backend.h"

#define ASSERT_OFFSET(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field)

_Static_assert(TYPE_NVFP4 == FP4_NVFP4 && TYPE_MXFP4 == FP4_MXFP4 && TYPE_F16 == FP4_F16 && TYPE_BF16 == FP4_BF16 &&
                   TYPE_F32 == FP4_F32,
               "types");
_Static_assert(LAYOUT_LINEAR == FP4_LINEAR && LAYOUT_TILED == FP4_TILED && LAYOUT_AITER == FP4_AITER, "layouts");
_Static_assert(QUANTIZE_NONE == FP4_QUANTIZE_NONE && QUANTIZE_NVFP4 == FP4_QUANTIZE_NVFP4 &&
                   QUANTIZE_MX_FLOOR == FP4_QUANTIZE_MX_FLOOR && QUANTIZE_MX_EVEN == FP4_QUANTIZE_MX_EVEN &&
                   QUANTIZE_MX_CEIL == FP4_QUANTIZE_MX_CEIL,
               "quantisers");
_Static_assert(ACTIVATION_SILU == FP4_SILU && ACTIVATION_GELU_TANH == FP4_GELU_TANH, "activations");
#endif

#endif
