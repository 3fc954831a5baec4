#include "case_file.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const word op_words[] = {{"gemm", OP_GEMM},         {"grouped", OP_GROUPED}, {"moe", OP_MOE},
                                {"quantize", OP_QUANTIZE}, {"layer", OP_LAYER},     {NULL, 0}};
static const word activation_words[] = {{"silu", FP4_SILU},   {"gelu_tanh", FP4_GELU_TANH},
                                        {"relu2", FP4_RELU2}, {"silu_then_limit", FP4_SILU_THEN_LIMIT},
                                        {"situ", FP4_SITU},   {NULL, 0}};
static const word scoring_words[] = {
    {"softmax", FP4_SOFTMAX}, {"sigmoid", FP4_SIGMOID}, {"sqrt_softplus", FP4_SQRT_SOFTPLUS}, {NULL, 0}};
static const word format_words[] = {{"nvfp4", FP4_NVFP4}, {"mxfp4", FP4_MXFP4}, {"plain", FP4_TYPE_DEFAULT}, {NULL, 0}};
static const word switch_words[] = {{"0", false}, {"1", true}, {NULL, 0}};

const char *dtype_of(fp4_type type) {
  static const char *const names[] = {[FP4_F16] = "F16", [FP4_BF16] = "BF16", [FP4_F32] = "F32"};
  return is_fp4(type) ? "U8" : names[type];
}

fp4_type float_type_of(const tensor *found) {
  for (fp4_type type = FP4_F16; type <= FP4_F32; type++)
    if (tensor_is(found, dtype_of(type)))
      return type;
  return FP4_TYPE_DEFAULT;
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

static int32_t count_setting(const case_file *subject, const char *key, int32_t otherwise) {
  float value = number_setting(subject, key, (float)otherwise);
  if (setting(subject, key) && (value < 1 || value > FP4_MAX_EXPERTS || value != floorf(value)))
    die("%s: %s must be a whole number from 1 to %d, not '%.100s'", subject->path, key, FP4_MAX_EXPERTS,
        setting(subject, key));
  return (int32_t)value;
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
  subject->is_read = allocate(subject->file.count, sizeof *subject->is_read);
  case_refuse_stray_keys(subject);
  if (!setting(subject, "format"))
    die("%s: the metadata has no format; the valid ones are: nvfp4, mxfp4, plain", path);
  subject->op = word_setting(subject, "op", op_words, OP_GEMM);
  subject->format = word_setting(subject, "format", format_words, 0);
  subject->out = word_setting(subject, "out", float_words, FP4_F16);
  subject->layout = word_setting(subject, "layout", layout_words, FP4_LINEAR);
  subject->quantize = word_setting(subject, "quantize", quantizer_words, FP4_QUANTIZE_NONE);
  subject->gate = (fp4_gate){.activation = word_setting(subject, "activation", activation_words, FP4_SILU),
                             .alpha = nonzero(number_setting(subject, "act_alpha", 1)),
                             .limit = nonzero(number_setting(subject, "act_limit", INFINITY)),
                             .offset = number_setting(subject, "act_offset", 0)};
  if (setting(subject, "act_up_limit"))
    subject->gate.up_limit = nonzero(number_setting(subject, "act_up_limit", 0));
  subject->names_activation = setting(subject, "activation");
  subject->flags = word_setting(subject, "invariant", switch_words, false) ? FP4_BATCH_INVARIANT : 0;
  subject->flags |= (uint32_t)word_setting(subject, "precision", precision_words, 0);
  if (subject->gate.limit < 0)
    die("%s: act_limit is %g, but it cannot be negative", path, subject->gate.limit);
  if (subject->layout == FP4_AITER && subject->format != FP4_MXFP4)
    die("%s: the aiter layout is for mxfp4 only", path);
  if (!subject->format && (subject->quantize || subject->op == OP_QUANTIZE))
    die("%s: quantising needs the format nvfp4 or mxfp4, not plain", path);
  if (subject->quantize && (subject->quantize == FP4_QUANTIZE_NVFP4) != (subject->format == FP4_NVFP4))
    die("%s: quantize=%s does not give %s", path, word_text(quantizer_words, (int)subject->quantize),
        word_text(format_words, (int)subject->format));
}

void case_close(case_file *subject) {
  free(subject->is_read);
  tensor_file_close(&subject->file);
}

static bool has_experts(const case_file *subject) {
  const tensor *b = tensor_find(subject->file.tensors, subject->file.count, "b");
  return subject->op == OP_MOE || (subject->op == OP_LAYER && b && b->rank == 3);
}

fp4_layout case_activation_layout(const case_file *subject) {
  return has_experts(subject) ? FP4_LINEAR : subject->layout;
}

/* One problem's part of the file. */
typedef struct scope {
  const case_file *subject;
  const char *prefix;
} scope;

static const tensor *optional(const scope *in, const char *name, const char *suffix) {
  char full[64];
  snprintf(full, sizeof full, "%s%s%s", in->prefix, name, suffix);
  const tensor_file *file = &in->subject->file;
  const tensor *found = tensor_find(file->tensors, file->count, full);
  if (found)
    in->subject->is_read[found - file->tensors] = true;
  return found;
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

/* NULL where the tensor is absent. */
static const tensor *read_array(const scope *in, const char *name, const char *dtype, bool stacked, int rank,
                                const int64_t *shape) {
  const tensor *found = optional(in, name, "");
  if (found) {
    expect_dtype(in, found, dtype);
    expect_shape(in, found, stacked, rank, shape);
  }
  return found;
}

static fp4_type type_of_data(const scope *in, const char *name, const tensor *data, bool is_weight) {
  fp4_type format = in->subject->format;
  if (format && (tensor_is(data, "U8") || tensor_is(data, "F4")))
    return format;
  if (format && is_weight)
    reject(in, data, "it must be U8 or F4", " unless the format is plain");
  if (tensor_is(data, "F8_E4M3"))
    return optional(in, name, "_scale") ? FP4_MXFP8 : FP4_FP8;
  if (is_weight && (!float_type_of(data) || float_type_of(data) == FP4_F32))
    reject(in, data, "with the format plain it must be ", "F8_E4M3, F16 or BF16");
  if (!float_type_of(data))
    reject(in, data, format ? "it must be U8 or F4 codes, " : "it must be ", "F8_E4M3, F16, BF16 or F32");
  return float_type_of(data);
}

static case_operand read_data(const scope *in, const char *name, bool is_weight) {
  const tensor *data = required(in, name, "");
  case_op op = in->subject->op;
  int least_rank = has_experts(in->subject) && is_weight ? 3 : 2;
  int most_rank = op == OP_GEMM || op == OP_QUANTIZE ? 3 : least_rank;
  if (data->rank < least_rank || data->rank > most_rank)
    reject(in, data, least_rank == 3 ? "it needs 3" : "it needs 2",
           least_rank < most_rank ? " or 3 dimensions" : " dimensions");
  for (int i = 0; i < data->rank; i++)
    if (data->shape[i] > INT32_MAX)
      reject(in, data, "each dimension must be below 2^31", "");
  case_operand operand = {.type = type_of_data(in, name, data, is_weight), .stacked = data->rank == 3, .data = data};
  operand.count = operand.stacked ? data->shape[0] : 1;
  operand.rows = data->shape[data->rank - 2];
  operand.columns = data->shape[data->rank - 1] * (tensor_is(data, "U8") ? 2 : 1);
  int64_t step = larger(block_length(in->subject->format), block_length(operand.type));
  if (operand.columns == 0 || operand.columns % step)
    reject(in, data, "K must be a positive multiple of ", step == 16 ? "16" : "32");
  return operand;
}

static void read_scales(const scope *in, const char *name, fp4_layout layout, case_operand *operand) {
  if (!has_scales(operand->type)) {
    if (optional(in, name, "_scale"))
      reject(in, operand->data, "only FP4 codes and F8_E4M3 have scales", "");
    return;
  }
  if (operand->type == FP4_MXFP8 && layout == FP4_AITER)
    reject(in, operand->data, "MXFP8 has no aiter layout", "");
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

/* One value, or one for each of `count` batch entries or experts; 0 where there are none. */
static const tensor *read_global(const scope *in, const char *name, int64_t count) {
  const tensor *global = optional(in, name, "_global");
  if (global)
    expect_dtype(in, global, "F32");
  if (global && global->elements != 1)
    expect_shape(in, global, count > 0, 1, &count);
  return global;
}

static void read_multipliers(const scope *in, const char *name, int64_t global_count, case_operand *operand) {
  operand->global = read_global(in, name, global_count);
  if (in->subject->op == OP_QUANTIZE)
    return;
  char rows[32];
  snprintf(rows, sizeof rows, "%s_row_global", name);
  operand->row_globals = read_array(in, rows, "F32", operand->stacked, 2, (int64_t[]){operand->count, operand->rows});
}

/* The library reads the values on the device, too late to refuse them. */
static void check_quantizer_global(const scope *in, const tensor *global) {
  if (in->subject->format == FP4_MXFP4)
    reject(in, global, "quantising to MXFP4 takes no global scale", "");
  for (int64_t i = 0; i < global->elements; i++) {
    float value;
    memcpy(&value, global->data + 4 * i, sizeof value);
    if (!(value > 0 && isnormal(value)))
      die("%s: tensor '%s' is %g, but quantising needs a positive, normal global scale", in->subject->path,
          global->name, value);
  }
}

static case_operand read_activations(const scope *in) {
  case_operand a = read_data(in, "a", false);
  if (!float_type_of(a.data) && (in->subject->quantize || in->subject->op == OP_QUANTIZE))
    reject(in, a.data, "only F16, BF16 and F32 can be quantised", "");
  read_scales(in, "a", case_activation_layout(in->subject), &a);
  int64_t entries = a.stacked ? a.count : 0;
  read_multipliers(in, "a", has_experts(in->subject) ? read_data(in, "b", true).count : entries, &a);
  if (a.global && in->subject->op == OP_QUANTIZE)
    check_quantizer_global(in, a.global);
  return a;
}

static void read_weights_parts(const scope *in, const char *name, const char *bias, case_operand *b) {
  read_scales(in, name, in->subject->layout, b);
  read_multipliers(in, name, b->stacked ? b->count : 0, b);
  b->bias =
      read_array(in, bias, dtype_of(in->subject->out), has_experts(in->subject), 2, (int64_t[]){b->count, b->rows});
}

static case_operand read_weights(const scope *in, const char *name, const char *bias, const case_operand *a) {
  case_operand b = read_data(in, name, true);
  if (b.columns != a->columns || (!has_experts(in->subject) && (b.stacked != a->stacked || b.count != a->count)))
    reject(in, b.data,
           b.columns != a->columns ? "its K differs from that of a, whose shape is "
                                   : "its batch differs from that of a, whose shape is ",
           shape_to_text(a->data->rank, a->data->shape).text);
  read_weights_parts(in, name, bias, &b);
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

static void read_norm(const scope *in, case_problem *problem) {
  const case_file *subject = in->subject;
  problem->norm = setting(subject, "norm_eps") ? required(in, "norm", "") : optional(in, "norm", "");
  if (!problem->norm)
    return;
  if (!float_type_of(problem->norm))
    reject(in, problem->norm, "it must be F16, BF16 or F32", "");
  expect_shape(in, problem->norm, true, 1, &problem->a.columns);
  if (!setting(subject, "norm_eps"))
    die("%s: there is a norm, but the metadata has no norm_eps", subject->path);
  problem->norm_epsilon = nonzero(number_setting(subject, "norm_eps", 0));
}

static void read_given_choices(const scope *in, case_problem *problem) {
  const tensor *choices = required(in, "choices", "");
  int64_t shape[] = {problem->a.rows, count_setting(in->subject, "top_k", 0)};
  if (!shape[1])
    shape[1] = choices->rank == 2 ? choices->shape[1] : 1;
  problem->choices = read_array(in, "choices", "I32", true, 2, shape);
  problem->weights = read_array(in, required(in, "weights", "")->name, "F32", true, 2, shape);
  problem->rule.top_k = shape[1];
  optional(in, "choice_bias", ""); /* like the scoring keys, it has done its work */
}

static void read_routing(const scope *in, case_problem *problem) {
  const case_file *subject = in->subject;
  int64_t experts = problem->b.count;
  fp4_router *rule = &problem->rule;
  *rule = (fp4_router){FP4_INIT(*rule), .experts = experts};
  if (experts == 0)
    reject(in, problem->b.data, "a layer needs an expert", "");
  if (!!optional(in, "choices", "") + !!optional(in, "logits", "") + !!optional(in, "router", "") != 1)
    die("%s: a layer of experts needs exactly one of the tensors choices, logits and router", subject->path);
  if (optional(in, "choices", "")) {
    read_given_choices(in, problem);
    return;
  }
  problem->logits = read_array(in, "logits", "F32", true, 2, (int64_t[]){problem->a.rows, experts});
  problem->router = read_array(in, "router", "BF16", true, 2, (int64_t[]){experts, problem->a.columns});
  if (problem->router)
    problem->router_bias = read_array(in, "router_bias", "F32", true, 1, &experts);
  problem->choice_bias = read_array(in, "choice_bias", "F32", true, 1, &experts);
  rule->top_k = count_setting(subject, "top_k", 0);
  if (!rule->top_k)
    die("%s: the metadata has no top_k", subject->path);
  rule->scoring = word_setting(subject, "scoring", scoring_words, FP4_SOFTMAX);
  rule->scale = nonzero(number_setting(subject, "routed_scale", 1));
  rule->groups = count_setting(subject, "groups", 0);
  rule->top_groups = count_setting(subject, "top_groups", 0);
  rule->flags = word_setting(subject, "normalize", switch_words, true) ? 0 : FP4_UNNORMALIZED;
}

static void read_layer(const scope *in, case_problem *problem) {
  const case_operand *b = &problem->b;
  case_operand *down = &problem->down;
  *down = read_data(in, "down", true);
  if (down->rows != b->columns || down->columns != b->rows || down->count != b->count)
    reject(in, down->data, "it must map back what b maps, whose shape is ",
           shape_to_text(b->data->rank, b->data->shape).text);
  read_weights_parts(in, "down", "down_bias", down);
  problem->down_input_global = read_global(in, "down_input", b->stacked ? b->count : 0);
  if (b->stacked)
    read_routing(in, problem);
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
  if (subject->op == OP_LAYER)
    read_layer(&in, &problem);
  read_norm(&in, &problem);
  int64_t output[] = {problem.a.count, problem.a.rows, subject->op == OP_LAYER ? problem.a.columns : problem.b.rows};
  problem.addend = read_array(&in, "addend", dtype_of(subject->out), problem.a.stacked, 3, output);
  return problem;
}
