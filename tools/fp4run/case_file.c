#include "case_file.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const word op_words[] = {
    {"gemm", OP_GEMM}, {"grouped", OP_GROUPED}, {"moe", OP_MOE}, {"quantize", OP_QUANTIZE}, {NULL, 0}};
static const word activation_words[] = {{"silu", FP4_SILU}, {"gelu_tanh", FP4_GELU_TANH}, {NULL, 0}};

const char *dtype_of(fp4_type type) {
  static const char *const names[] = {[FP4_F16] = "F16", [FP4_BF16] = "BF16", [FP4_F32] = "F32"};
  return is_fp4(type) ? "U8" : names[type];
}

static const char *setting(const case_file *subject, const char *key) {
  const char *value = NULL;
  for (size_t i = 0; i < subject->file.metadata_count; i++) {
    if (strcasecmp(subject->file.metadata[i].key, key) != 0)
      continue;
    if (value)
      die("%s: the metadata gives %s twice", subject->path, key);
    value = subject->file.metadata[i].value;
  }
  return value;
}

static int word_setting(const case_file *subject, const char *key, const word *words, int otherwise) {
  const char *text = setting(subject, key);
  return text ? word_value(words, text, key, die) : otherwise;
}

static float number_setting(const case_file *subject, const char *key, float otherwise) {
  const char *text = setting(subject, key);
  if (!text)
    return otherwise;
  char *end = NULL;
  float value = strtof(text, &end);
  if (end == text || *end || strpbrk(text, "xX") || !(isfinite(value) || value == otherwise))
    die("%s: %s must be a finite decimal number, not '%.100s'", subject->path, key, text);
  return value;
}

/* The interface takes zero for "the default", so a zero in the file becomes the nearest normal number. */
static float nonzero(float value) {
  return value == 0 ? FLT_MIN : value;
}

void case_open(case_file *subject, const char *path) {
  failure why;
  subject->path = path;
  if (!tensor_file_open(&subject->file, path, &why))
    die("%s", why.text);
  if (subject->file.is_gguf)
    die("%s: a case is a safetensors file, and this is GGUF; `fp4run check` runs a model's layers", path);
  if (!setting(subject, "format"))
    die("%s: the metadata has no format; the valid ones are: nvfp4, mxfp4", path);
  subject->op = word_setting(subject, "op", op_words, OP_GEMM);
  subject->format = word_setting(subject, "format", format_words, 0);
  subject->out = word_setting(subject, "out", float_words, FP4_F16);
  subject->layout = word_setting(subject, "layout", layout_words, FP4_LINEAR);
  subject->quantize = word_setting(subject, "quantize", quantizer_words, FP4_QUANTIZE_NONE);
  subject->gate = (fp4_gate){.activation = word_setting(subject, "activation", activation_words, FP4_SILU),
                             .alpha = nonzero(number_setting(subject, "act_alpha", 1)),
                             .limit = nonzero(number_setting(subject, "act_limit", INFINITY)),
                             .offset = number_setting(subject, "act_offset", 0)};
  if (subject->gate.limit < 0)
    die("%s: act_limit is %g, but it cannot be negative", path, subject->gate.limit);
  if (subject->layout == FP4_AITER && subject->format != FP4_MXFP4)
    die("%s: the aiter layout is for mxfp4 only", path);
  if (subject->quantize && (subject->quantize == FP4_QUANTIZE_NVFP4) != (subject->format == FP4_NVFP4))
    die("%s: quantize=%s does not give %s", path, word_text(quantizer_words, (int)subject->quantize),
        word_text(format_words, (int)subject->format));
}

fp4_layout case_activation_layout(const case_file *subject) {
  return subject->op == OP_MOE ? FP4_LINEAR : subject->layout;
}

/* One problem's part of the file. */
typedef struct scope {
  const case_file *subject;
  const char *prefix;
} scope;

static const tensor *optional(const scope *in, const char *name, const char *suffix) {
  char full[64];
  snprintf(full, sizeof full, "%s%s%s", in->prefix, name, suffix);
  return tensor_find(in->subject->file.tensors, in->subject->file.count, full);
}

static const tensor *required(const scope *in, const char *name, const char *suffix) {
  const tensor *found = optional(in, name, suffix);
  if (!found)
    die("%s: tensor '%s%s%s' is missing", in->subject->path, in->prefix, name, suffix);
  return found;
}

static _Noreturn void reject(const scope *in, const tensor *wrong, const char *expectation, const char *detail) {
  die("%s: tensor '%s' is %s of shape %s, but %s%s", in->subject->path, wrong->name, wrong->dtype,
      shape_to_text(wrong->rank, wrong->shape).text, expectation, detail);
}

static void expect_dtype(const scope *in, const tensor *found, const char *dtype) {
  if (!tensor_is(found, dtype))
    reject(in, found, "it must be ", dtype);
}

/* `shape` starts with a leading dimension, which counts only if `stacked`. */
static void expect_shape(const scope *in, const tensor *found, bool stacked, int rank, const int64_t *shape) {
  if (!tensor_has_shape(found, rank - !stacked, shape + !stacked))
    reject(in, found, "the other tensors call for the shape ", shape_to_text(rank - !stacked, shape + !stacked).text);
}

static fp4_type type_of_data(const scope *in, const tensor *data, bool is_weight) {
  if (tensor_is(data, "U8") || tensor_is(data, "F4"))
    return in->subject->format;
  if (is_weight || !(tensor_is(data, "F16") || tensor_is(data, "BF16")))
    reject(in, data, "it must be U8 or F4", is_weight ? "" : " codes, F16 or BF16");
  return tensor_is(data, "F16") ? FP4_F16 : FP4_BF16;
}

static case_operand read_data(const scope *in, const char *name, bool is_weight) {
  const tensor *data = required(in, name, "");
  case_op op = in->subject->op;
  int least_rank = op == OP_MOE && is_weight ? 3 : 2;
  int most_rank = op == OP_GEMM || op == OP_QUANTIZE ? 3 : least_rank;
  if (data->rank < least_rank || data->rank > most_rank)
    reject(in, data, least_rank == 3 ? "it needs 3" : "it needs 2",
           least_rank < most_rank ? " or 3 dimensions" : " dimensions");
  for (int i = 0; i < data->rank; i++)
    if (data->shape[i] > INT32_MAX)
      reject(in, data, "each dimension must be below 2^31", "");
  case_operand operand = {.type = type_of_data(in, data, is_weight), .stacked = data->rank == 3, .data = data};
  operand.count = operand.stacked ? data->shape[0] : 1;
  operand.rows = data->shape[data->rank - 2];
  operand.columns = data->shape[data->rank - 1] * (tensor_is(data, "U8") ? 2 : 1);
  if (operand.columns == 0 || operand.columns % block_length(in->subject->format))
    reject(in, data, "K must be a positive multiple of ", in->subject->format == FP4_NVFP4 ? "16" : "32");
  return operand;
}

static void read_scales(const scope *in, const char *name, fp4_layout layout, case_operand *operand) {
  if (!is_fp4(operand->type)) {
    if (optional(in, name, "_scale"))
      reject(in, operand->data, "only FP4 codes have scales", "");
    return;
  }
  const tensor *scales = operand->scales = required(in, name, "_scale");
  const char *typed = operand->type == FP4_NVFP4 ? "F8_E4M3" : "F8_E8M0";
  if (!tensor_is(scales, "U8") && !tensor_is(scales, typed))
    reject(in, scales, "it must be U8 or ", typed);
  int64_t linear[] = {operand->count, operand->rows, operand->columns / block_length(operand->type)};
  int64_t flat[] = {operand->count, (int64_t)fp4_scale_size(operand->type, layout, operand->rows, operand->columns)};
  if (layout == FP4_LINEAR)
    expect_shape(in, scales, operand->stacked, 3, linear);
  else if (scales->elements != flat[0] * flat[1])
    expect_shape(in, scales, operand->stacked, 2, flat);
}

static void read_global(const scope *in, const char *name, bool per_expert, case_operand *operand) {
  operand->global = optional(in, name, "_global");
  if (!operand->global)
    return;
  expect_dtype(in, operand->global, "F32");
  if (per_expert || operand->global->elements != 1)
    expect_shape(in, operand->global, per_expert, 1, &operand->count);
}

/* The library reads the value on the device, too late to refuse it. */
static void check_quantizer_global(const scope *in, const tensor *global) {
  const case_file *subject = in->subject;
  bool alone = subject->op == OP_QUANTIZE;
  if (subject->format == FP4_MXFP4 && alone)
    reject(in, global, "quantising to MXFP4 takes no global scale", "");
  float value;
  memcpy(&value, global->data, sizeof value);
  if (subject->format == FP4_NVFP4 && (alone || subject->quantize) && !(value > 0 && isfinite(value)))
    die("%s: tensor '%s' is %g, but quantising needs a positive, finite global scale", subject->path, global->name,
        value);
}

static case_operand read_activations(const scope *in) {
  case_operand a = read_data(in, "a", false);
  if (is_fp4(a.type) && (in->subject->quantize || in->subject->op == OP_QUANTIZE))
    reject(in, a.data, "only F16 and BF16 can be quantised", "");
  read_scales(in, "a", case_activation_layout(in->subject), &a);
  read_global(in, "a", false, &a);
  if (a.global)
    check_quantizer_global(in, a.global);
  return a;
}

static case_operand read_weights(const scope *in, const char *name, const char *bias, const case_operand *a) {
  bool is_moe = in->subject->op == OP_MOE;
  case_operand b = read_data(in, name, true);
  if (b.columns != a->columns || (!is_moe && (b.stacked != a->stacked || b.count != a->count)))
    reject(in, b.data,
           b.columns != a->columns ? "its K differs from that of a, whose shape is "
                                   : "its batch differs from that of a, whose shape is ",
           shape_to_text(a->data->rank, a->data->shape).text);
  read_scales(in, name, in->subject->layout, &b);
  read_global(in, name, is_moe, &b);
  b.bias = optional(in, bias, "");
  if (b.bias) {
    expect_dtype(in, b.bias, dtype_of(in->subject->out));
    expect_shape(in, b.bias, is_moe, 2, (int64_t[]){b.count, b.rows});
  }
  return b;
}

static case_operand read_second_weights(const scope *in, const case_problem *problem) {
  bool wanted = optional(in, "b2", "") || optional(in, "b2_scale", "") || optional(in, "b2_global", "") ||
                optional(in, "bias2", "");
  if (!wanted)
    return (case_operand){0};
  case_operand b2 = read_weights(in, "b2", "bias2", &problem->a);
  const tensor *b = problem->b.data;
  if (b2.rows != problem->b.rows || b2.count != problem->b.count)
    reject(in, b2.data, "it must match b, whose shape is ", shape_to_text(b->rank, b->shape).text);
  return b2;
}

static const tensor *read_offsets(const scope *in, const case_problem *problem) {
  const tensor *offsets = required(in, "offsets", "");
  expect_dtype(in, offsets, "I32");
  expect_shape(in, offsets, true, 1, (int64_t[]){problem->b.count + 1});
  int32_t previous = 0;
  for (int64_t i = 0; i < offsets->elements; i++) {
    int32_t offset;
    memcpy(&offset, offsets->data + 4 * i, 4);
    if (offset < previous || offset > (i ? problem->a.rows : 0))
      die("%s: offsets[%" PRId64 "] is %d, but offsets must rise from 0 to at most the %" PRId64 " rows of a",
          in->subject->path, i, offset, problem->a.rows);
    previous = offset;
  }
  return offsets;
}

int64_t case_problem_count(const case_file *subject) {
  if (subject->op != OP_GROUPED)
    return 1;
  int64_t last = 0; /* a missing group is then reported as its missing tensors */
  for (size_t i = 0; i < subject->file.count; i++) {
    const char *name = subject->file.tensors[i].name;
    char *end = NULL;
    long long index = isdigit((unsigned char)*name) ? strtoll(name, &end, 10) : 0;
    if (index && (strcmp(end, ".a") == 0 || strcmp(end, ".b") == 0))
      last = larger(last, smaller(index, (int64_t)subject->file.count));
  }
  return last + 1;
}

case_problem case_read_problem(const case_file *subject, int64_t index) {
  case_problem problem = {0};
  if (subject->op == OP_GROUPED)
    snprintf(problem.prefix, sizeof problem.prefix, "%" PRId64 ".", index);
  scope in = {subject, problem.prefix};
  problem.a = read_activations(&in);
  if (subject->op == OP_QUANTIZE)
    return problem;
  problem.b = read_weights(&in, "b", "bias", &problem.a);
  problem.b2 = read_second_weights(&in, &problem);
  if (subject->op == OP_MOE)
    problem.offsets = read_offsets(&in, &problem);
  return problem;
}
