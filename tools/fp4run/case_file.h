/* The metadata and tensors of a case file, checked against each other. docs/fp4run.md describes the file. */
#ifndef FP4RUN_CASE_FILE_H
#define FP4RUN_CASE_FILE_H

#include "product.h"
#include "tools/checkpoint/tensors.h"

typedef enum case_op { OP_GEMM, OP_GROUPED, OP_MOE, OP_QUANTIZE, OP_LAYER } case_op;

typedef struct case_file {
  const char *path;
  tensor_file file;
  bool *is_read; /* for each of its tensors */
  case_op op;
  fp4_type format, out;
  fp4_layout layout;
  fp4_quantizer quantize;
  fp4_gate gate;
  bool names_activation; /* which then applies without b2 too */
  uint32_t flags;
} case_file;

typedef struct case_operand {
  fp4_type type;
  bool stacked; /* it has a leading batch or expert dimension */
  int64_t count, rows, columns;
  const tensor *data, *scales, *global, *row_globals, *bias; /* NULL where absent */
} case_operand;

typedef struct case_problem {
  char prefix[24]; /* of its tensors' names */
  case_operand a, b, b2;
  const tensor *offsets, *norm, *addend;
  float norm_epsilon;
  /* A layer's: */
  case_operand down;
  const tensor *down_input_global, *choices, *weights, *logits, *router, *router_bias, *choice_bias;
  fp4_router rule; /* without its pointers; no experts in a dense layer */
} case_problem;

/* These die on a fault in the file. */
void case_open(case_file *subject, const char *path);
int64_t case_problem_count(const case_file *subject);
case_problem case_read_problem(const case_file *subject, int64_t index);
void case_refuse_stray_keys(const case_file *subject);
/* Once every problem has been read. */
void case_refuse_stray_tensors(const case_file *subject);
void case_close(case_file *subject);

fp4_layout case_activation_layout(const case_file *subject);
const char *dtype_of(fp4_type type);
/* FP4_TYPE_DEFAULT unless it is F16, BF16 or F32. */
fp4_type float_type_of(const tensor *found);

#endif
