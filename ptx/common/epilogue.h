/* The gate's constants as kernels take them: a part of an argument block, aligned to 16 bytes. */
#ifndef FP4_PTX_EPILOGUE_H
#define FP4_PTX_EPILOGUE_H

#include "ptx/common/constants.h"

#define GATE_LIMIT 0
#define GATE_OFFSET 4
#define GATE_LINEAR 8
#define GATE_CUBIC 12
#define GATE_BYTES 16

#ifndef __ASSEMBLER__
/* Both activations are g / (1 + 2^(linear * g + cubic * g^3)). */
typedef struct fp4_gate_args {
  _Alignas(16) float limit;
  float offset, linear, cubic;
} fp4_gate_args;

ASSERT_OFFSET(fp4_gate_args, limit, GATE_LIMIT);
ASSERT_OFFSET(fp4_gate_args, offset, GATE_OFFSET);
ASSERT_OFFSET(fp4_gate_args, linear, GATE_LINEAR);
ASSERT_OFFSET(fp4_gate_args, cubic, GATE_CUBIC);
_Static_assert(sizeof(fp4_gate_args) == GATE_BYTES, "gate size");

static inline fp4_gate_args fp4_make_gate_args(const fp4_gate *gate) {
  const double log2_e = 1.4426950408889634;
  const double gelu_slope = 1.5957691216057308; /* 2 * sqrt(2 / pi) */
  const bool gelu = gate->activation == FP4_GELU_TANH;
  return (fp4_gate_args){.limit = gate->limit,
                         .offset = gate->offset,
                         .linear = (float)(-log2_e * (gelu ? gelu_slope : gate->alpha)),
                         .cubic = gelu ? (float)(-log2_e * gelu_slope * 0.044715) : 0.0F};
}
#endif

#endif
