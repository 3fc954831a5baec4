/* fp4run run: one case, from a safetensors file to another. */
#define _POSIX_C_SOURCE 200809L
#include "case_file.h"
#include "commands.h"
#include "verify.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The output file's tensors. Until they are fetched, their data is on the device. */
typedef struct results {
  tensor *tensors;
  char (*names)[32];
  size_t count;
} results;

static const void *upload(device *on, const tensor *found) {
  return found ? device_copy_of(on, found->data, found->bytes) : NULL;
}

static int16_t stride_of(const tensor *global) {
  return global && global->elements > 1 ? (int16_t)sizeof(float) : FP4_BROADCAST;
}

/* Global scales go by pointer, where a zero is a zero and not "the default". */
static fp4_matrix upload_matrix(device *on, const case_operand *operand, fp4_layout data, fp4_layout scales) {
  if (!operand->data)
    return (fp4_matrix){0};
  return (fp4_matrix){.type = operand->type,
                      .data = upload(on, operand->data),
                      .scales = upload(on, operand->scales),
                      .global_ptr = upload(on, operand->global),
                      .global_stride = stride_of(operand->global),
                      .row_globals = upload(on, operand->row_globals),
                      .data_layout = data,
                      .scale_layout = operand->scales ? scales : FP4_LINEAR};
}

/* A result of `row_count` rows, or a flat one if that is negative, for each of a's batch entries. It starts as zeros.
 */
static void *add_result(device *on, results *out, const case_problem *problem, const char *name, fp4_type type,
                        int64_t row_count, int64_t row_length) {
  snprintf(out->names[out->count], sizeof *out->names, "%s%s", problem->prefix, name);
  tensor *added = &out->tensors[out->count];
  *added = (tensor){.name = out->names[out->count++], .dtype = dtype_of(type)};
  if (problem->a.stacked)
    added->shape[added->rank++] = problem->a.count;
  if (row_count >= 0)
    added->shape[added->rank++] = row_count;
  added->shape[added->rank++] = row_length;
  added->bytes = is_fp4(type) ? 1 : fp4_data_size(type, 1, 1);
  for (int i = 0; i < added->rank; i++)
    if (__builtin_mul_overflow(added->bytes, added->shape[i], &added->bytes))
      die("the result, of shape %s, is too large", shape_to_text(added->rank, added->shape).text);
  void *memory = device_allocate(on, added->bytes);
  void *zeros = allocate(added->bytes, 1);
  device_write(on, memory, zeros, added->bytes);
  free(zeros);
  added->data = memory;
  return memory;
}

static fp4_gemm_desc upload_problem(device *on, const case_file *subject, const case_problem *problem, results *out) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = problem->a.rows, .n = problem->b.rows, .k = problem->a.columns};
  gemm.batch = problem->a.count;
  if (gemm.batch == 0) /* which the interface would take for 1 */
    gemm.m = 0;
  gemm.a = upload_matrix(on, &problem->a, FP4_LINEAR, case_activation_layout(subject));
  gemm.b = upload_matrix(on, &problem->b, code_layout(subject->layout), subject->layout);
  gemm.b2 = upload_matrix(on, &problem->b2, code_layout(subject->layout), subject->layout);
  gemm.bias.data = upload(on, problem->b.bias);
  gemm.bias2.data = upload(on, problem->b2.bias);
  gemm.flags = subject->flags;
  if (problem->b2.data) {
    gemm.gate = subject->gate;
  } else if (subject->names_activation) {
    gemm.gate = (fp4_gate){subject->gate.activation, subject->gate.alpha, .limit = subject->gate.limit};
    gemm.flags |= FP4_ACTIVATE;
  } else {
    gemm.gate.activation = FP4_NO_ACTIVATION;
  }
  if (problem->norm)
    gemm.norm = (fp4_norm){upload(on, problem->norm), float_type_of(problem->norm), .epsilon = problem->norm_epsilon};
  gemm.addend.data = upload(on, problem->addend);
  gemm.quantize = subject->quantize;
  gemm.c.type = subject->out;
  gemm.c.data = add_result(on, out, problem, "c", subject->out, problem->a.rows, problem->down.data ? gemm.k : gemm.n);
  return gemm;
}

static void multiply(device *on, const case_file *subject, const case_problem *problems, int64_t count, results *out) {
  product call = {.count = count, .gemms = allocate((size_t)count, sizeof *call.gemms)};
  for (int64_t i = 0; i < count; i++)
    call.gemms[i] = upload_problem(on, subject, &problems[i], out);
  if (subject->op == OP_GROUPED)
    call.kind = PRODUCT_GROUPED;
  if (subject->op == OP_MOE) {
    call.kind = PRODUCT_MOE;
    call.routing = (fp4_routing){FP4_INIT(call.routing), .experts = problems->b.count};
    call.routing.offsets = upload(on, problems->offsets);
  }
  fp4_plan plan;
  require(on, product_plan(on, &call, &plan));
  call.workspace_size = plan.workspace_size;
  call.workspace = device_allocate(on, plan.workspace_size);
  require(on, product_enqueue(on, &call));
  free(call.gemms);
}

static fp4_router upload_router(device *on, const case_problem *problem) {
  fp4_router router = problem->rule;
  router.choices = upload(on, problem->choices);
  router.weights = upload(on, problem->weights);
  router.logits = upload(on, problem->logits);
  router.matrix.data = upload(on, problem->router);
  router.bias.data = upload(on, problem->router_bias);
  router.choice_bias = upload(on, problem->choice_bias);
  return router;
}

static void run_layer(device *on, const case_file *subject, const case_problem *problem, results *out) {
  fp4_gemm_desc up = upload_problem(on, subject, problem, out);
  fp4_layer_desc layer = {FP4_INIT(layer),
                          .m = up.m,
                          .n = up.n,
                          .k = up.k,
                          .a = up.a,
                          .b = up.b,
                          .b2 = up.b2,
                          .c = up.c,
                          .addend = up.addend,
                          .bias = up.bias,
                          .bias2 = up.bias2,
                          .norm = up.norm,
                          .gate = up.gate,
                          .quantize = up.quantize,
                          .flags = subject->flags};
  layer.down = upload_matrix(on, &problem->down, code_layout(subject->layout), subject->layout);
  layer.down_bias.data = upload(on, problem->down.bias);
  layer.down_input_global_ptr = upload(on, problem->down_input_global);
  layer.down_input_global_stride = stride_of(problem->down_input_global);
  fp4_router router = upload_router(on, problem);
  const fp4_router *routed = router.experts ? &router : NULL;
  fp4_plan plan = {FP4_INIT(plan)};
  require(on, fp4_layer_plan(on->handle, &layer, routed, &plan, &on->error));
  layer.workspace = device_allocate(on, plan.workspace_size);
  layer.workspace_size = plan.workspace_size;
  /* A dropped choice leaves a hidden row unwritten, which a tile may load and discard. A simulator would stop at that
   * load; with NaN there, it is the result that shows whether the row was used. */
  if (problem->choices)
    poison(on, layer.workspace, layer.workspace_size);
  require(on, fp4_layer(on->handle, &layer, routed, on->stream, &on->error));
}

static void quantize(device *on, const case_file *subject, const case_problem *problem, results *out) {
  const case_operand *a = &problem->a;
  fp4_type format = subject->format;
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = a->count ? a->rows : 0, .columns = a->columns};
  convert.batch = a->count;
  convert.quantize = subject->quantize;
  convert.from = (fp4_matrix){.type = a->type, .data = upload(on, a->data)};
  convert.to = (fp4_matrix){.type = format, .scale_layout = subject->layout, .global_ptr = upload(on, a->global)};
  convert.to.global = 1; /* the file's default */
  convert.to.global_stride = stride_of(a->global);
  convert.to.data = add_result(on, out, problem, "c", format, a->rows, a->columns / 2);
  int64_t flat = (int64_t)fp4_scale_size(format, subject->layout, a->rows, a->columns);
  if (subject->layout == FP4_LINEAR)
    convert.to.scales = add_result(on, out, problem, "c_scale", format, a->rows, a->columns / block_length(format));
  else
    convert.to.scales = add_result(on, out, problem, "c_scale", format, -1, flat);
  require(on, fp4_quantize(on->handle, &convert, on->stream, &on->error));
}

static void save(device *on, results *out, const char *path) {
  require(on, fp4_wait(on->handle, on->stream, &on->error));
  for (size_t i = 0; i < out->count; i++)
    out->tensors[i].data = host_copy_of(on, out->tensors[i].data, out->tensors[i].bytes);
  failure why;
  if (!safetensors_write(path, out->tensors, out->count, &why))
    die("%s", why.text);
  for (size_t i = 0; i < out->count; i++)
    free((void *)out->tensors[i].data);
}

static bool same_file(const char *left, const char *right) {
  struct stat first;
  struct stat second;
  return stat(left, &first) == 0 && stat(right, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

int run_command(const options *given) {
  if (!given->output)
    die_of_usage("run needs -o OUT.safetensors");
  if (same_file(given->arguments[0], given->output))
    die("%s is the case file itself; choose another output", given->output);
  case_file subject;
  case_open(&subject, given->arguments[0]);
  int64_t count = case_problem_count(&subject);
  case_problem *problems = allocate((size_t)count, sizeof *problems);
  for (int64_t i = 0; i < count; i++)
    problems[i] = case_read_problem(&subject, i);
  case_refuse_stray_tensors(&subject);

  device *on = device_open(&given->device);
  on->activity = subject.path;
  size_t most_results = (size_t)count + 1; /* a quantiser's scales are one more */
  results out = {allocate(most_results, sizeof *out.tensors), allocate(most_results, sizeof *out.names), 0};
  if (subject.op == OP_QUANTIZE)
    quantize(on, &subject, problems, &out);
  else if (subject.op == OP_LAYER)
    run_layer(on, &subject, problems, &out);
  else
    multiply(on, &subject, problems, count, &out);
  save(on, &out, given->output);

  device_close(on);
  free(out.tensors);
  free(out.names);
  free(problems);
  case_close(&subject);
  return EXIT_SUCCESS;
}
