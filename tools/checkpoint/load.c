/* Puts the selected rows, their multipliers and their biases into one allocation, on the host or on a device. */
#include "reader.h"
#include "select.h"

#include "api/layouts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 256
#define VALUES_AT_A_TIME (1 << 22) /* bounds the memory for converting */

typedef struct loaded {
  fp4_weights weights;
  fp4_device *device;
  void *memory;
} loaded;

enum { DATA, SCALES, MULTIPLIERS, BIASES, INPUT_GLOBALS, PRE_QUANT_SCALE, SECTIONS };

typedef struct loading {
  const fp4_load_desc *load;
  selection chosen;
  loaded *result;
  size_t sizes[SECTIONS];
  const void *places[SECTIONS]; /* set early where the mapped file serves */
  float *floats[SECTIONS];      /* the contents of the sections after SCALES, on the host */
  fp4_status *status;
  failure *why;
} loading;

static const source *source_at(const loading *job, int64_t expert, int64_t name) {
  return &job->chosen.sources[expert * job->chosen.names + name];
}

static bool is_dequantized(const loading *job, const layer *subject) {
  return job->load->type && (subject->type != job->load->type || subject->global);
}

/* ---- The sections of floats ---- */

static float *add_floats(loading *job, int section, int64_t count) {
  if (!job->floats[section]) {
    job->floats[section] = calloc((size_t)count, sizeof(float));
    job->sizes[section] = (size_t)count * sizeof(float);
  }
  return job->floats[section];
}

static bool gather_row_floats(loading *job, const source *next, int64_t first_row) {
  const layer *subject = &next->subject;
  int64_t rows = job->chosen.experts * job->chosen.n;
  if (!add_floats(job, MULTIPLIERS, rows) || (subject->bias && !add_floats(job, BIASES, rows)))
    return false;
  for (int64_t i = 0; i < next->rows.count; i++) {
    int64_t row = next->rows.first + i * next->rows.step;
    int64_t index = next->rows.expert * subject->n + row;
    job->floats[MULTIPLIERS][first_row + i] = job->load->type ? 1 : layer_multiplier(subject, next->rows.expert, row);
    if (subject->bias && index < subject->bias->elements)
      job->floats[BIASES][first_row + i] = tensor_float(subject->bias, index);
  }
  return true;
}

static bool gather_input_global(loading *job, const source *next, int64_t expert) {
  float multiplier = job->load->type ? 0 : layer_input_multiplier(&next->subject, next->rows.expert);
  fp4_weights *weights = &job->result->weights;
  if (multiplier > weights->input_global)
    weights->input_global = multiplier;
  if (multiplier == 0 || !job->chosen.stacked)
    return true;
  float *each = add_floats(job, INPUT_GLOBALS, job->chosen.experts);
  if (each && multiplier > each[expert])
    each[expert] = multiplier;
  return each;
}

static bool gather_floats(loading *job) {
  const selection *chosen = &job->chosen;
  int64_t row = 0;
  for (int64_t expert = 0; expert < chosen->experts; expert++)
    for (int64_t name = 0; name < chosen->names; name++) {
      const source *next = source_at(job, expert, name);
      if (!gather_row_floats(job, next, row) || !gather_input_global(job, next, expert))
        return false;
      row += next->rows.count;
    }
  const tensor *smoothing = chosen->sources->subject.pre_quant_scale;
  if (smoothing && !add_floats(job, PRE_QUANT_SCALE, chosen->k))
    return false;
  for (int64_t i = 0; smoothing && i < chosen->k; i++)
    job->floats[PRE_QUANT_SCALE][i] = tensor_float(smoothing, i);
  return true;
}

/* Keeps as few multipliers as say the same: one in the view, one for each expert, or one for each row. Returns whether
 * they are by row. */
static bool reduce_multipliers(loading *job) {
  const selection *chosen = &job->chosen;
  float *multipliers = job->floats[MULTIPLIERS];
  for (int64_t i = 0; i < chosen->experts * chosen->n; i++)
    if (multipliers[i] != multipliers[i - i % chosen->n])
      return true;
  bool is_one_value = isnormal(multipliers[0]); /* in the view, a faulty zero would mean 1 */
  for (int64_t expert = 0; expert < chosen->experts; expert++) {
    multipliers[expert] = multipliers[expert * chosen->n];
    is_one_value &= multipliers[expert] == multipliers[0];
  }
  job->sizes[MULTIPLIERS] = is_one_value ? 0 : (size_t)chosen->experts * sizeof(float);
  if (is_one_value && multipliers[0] != 1)
    job->result->weights.matrix.global = multipliers[0];
  return false;
}

/* ---- Memory ---- */

static bool device_call(loading *job, fp4_status status, const fp4_error *error) {
  if (status == FP4_OK)
    return true;
  *job->status = status;
  return FAIL(job->why, "loading '%.200s': %s", job->load->names[0], error->message);
}

/* One run of the file's rows needs no copy on the host, if it needs no conversion. */
static bool borrow(loading *job) {
  const selection *chosen = &job->chosen;
  const source *first = chosen->sources;
  bool is_one_run = chosen->experts == 1 || (first->subject.stacked && job->load->part == FP4_WHOLE);
  if (job->load->device || chosen->names > 1 || !is_one_run || is_dequantized(job, &first->subject))
    return true;
  row_range one_row = first->rows;
  one_row.count = 1;
  layer_rows rows;
  bool read = layer_read(&first->subject, one_row, true, &rows, job->why);
  bool is_aligned =
      !fp4_is_float(chosen->type) || (uintptr_t)rows.data % (uintptr_t)fp4_element_size(chosen->type) == 0;
  job->places[DATA] = !rows.converted[0] && is_aligned ? rows.data : NULL;
  job->places[SCALES] = rows.converted[1] ? NULL : rows.scales;
  for (int section = DATA; section <= SCALES; section++)
    job->sizes[section] = job->places[section] ? 0 : job->sizes[section];
  layer_rows_free(&rows);
  return read;
}

static bool allocate(loading *job) {
  size_t offsets[SECTIONS + 1] = {0};
  for (int section = 0; section < SECTIONS; section++)
    offsets[section + 1] = offsets[section] + (size_t)fp4_round_up((int64_t)job->sizes[section], ALIGNMENT);
  if (offsets[SECTIONS] == 0)
    return true;
  loaded *result = job->result;
  fp4_error error;
  if (result->device &&
      !device_call(job, fp4_alloc(result->device, offsets[SECTIONS], &result->memory, &error), &error))
    return false;
  if (!result->device && !(result->memory = aligned_alloc(ALIGNMENT, offsets[SECTIONS])))
    return FAIL(job->why, OUT_OF_MEMORY);
  for (int section = 0; section < SECTIONS; section++)
    if (job->sizes[section])
      job->places[section] = (const char *)result->memory + offsets[section];
  return true;
}

/* Does nothing for a section that is borrowed or absent. */
static bool put(loading *job, int section, int64_t offset, const void *bytes, size_t size) {
  if (job->sizes[section] == 0 || !bytes)
    return true;
  void *to = (char *)job->places[section] + offset;
  fp4_error error;
  if (job->load->device)
    return device_call(job, fp4_upload(job->load->device, to, bytes, size, job->load->stream, &error), &error);
  memcpy(to, bytes, size);
  return true;
}

/* ---- Rows ---- */

static bool put_rows(loading *job, const layer *subject, row_range range, int64_t first_row) {
  int64_t data_size = fp4_row_size(job->chosen.type, job->chosen.k);
  int64_t scale_size = scale_row_size(job->chosen.type, job->chosen.k);
  layer_rows rows = {0};
  bool read = false;
  if (!is_dequantized(job, subject))
    read = layer_read(subject, range, true, &rows, job->why);
  else if ((rows.data = rows.converted[0] = malloc((size_t)(range.count * data_size))))
    read = layer_dequantize(subject, range, job->chosen.type, rows.converted[0], job->why);
  else
    failure_set(job->why, OUT_OF_MEMORY);
  bool done = read && put(job, DATA, first_row * data_size, rows.data, (size_t)(range.count * data_size)) &&
              put(job, SCALES, first_row * scale_size, rows.scales, (size_t)(range.count * scale_size));
  layer_rows_free(&rows);
  return done;
}

static bool put_sources(loading *job) {
  const selection *chosen = &job->chosen;
  int64_t at_a_time = VALUES_AT_A_TIME / chosen->k + 1;
  int64_t row = 0;
  for (const source *next = chosen->sources; next < chosen->sources + chosen->experts * chosen->names; next++)
    for (int64_t done = 0; done < next->rows.count; done += at_a_time) {
      row_range range = next->rows;
      range.first += done * range.step;
      range.count = range.count - done < at_a_time ? range.count - done : at_a_time;
      if (!put_rows(job, &next->subject, range, row))
        return false;
      row += range.count;
    }
  return true;
}

static void describe(const loading *job, bool by_row) {
  const selection *chosen = &job->chosen;
  fp4_weights *weights = &job->result->weights;
  weights->experts = chosen->stacked ? chosen->experts : 0;
  weights->n = chosen->n;
  weights->k = chosen->k;
  weights->matrix.type = chosen->type;
  weights->matrix.data = job->places[DATA];
  weights->matrix.scales = job->places[SCALES];
  if (by_row) {
    weights->matrix.row_globals = job->places[MULTIPLIERS];
  } else if (job->places[MULTIPLIERS]) {
    weights->matrix.global_ptr = job->places[MULTIPLIERS];
    weights->matrix.global_stride = chosen->stacked ? (int16_t)sizeof(float) : FP4_BROADCAST;
  }
  if (job->places[BIASES])
    weights->bias = (fp4_bias){job->places[BIASES], FP4_F32,
                               .batch_stride = chosen->stacked ? chosen->n * (int64_t)sizeof(float) : 0};
  weights->input_globals = job->places[INPUT_GLOBALS];
  weights->pre_quant_scale = job->places[PRE_QUANT_SCALE];
}

static bool assemble(loading *job) {
  const selection *chosen = &job->chosen;
  job->result = calloc(1, sizeof *job->result);
  if (!job->result || !gather_floats(job))
    return FAIL(job->why, OUT_OF_MEMORY);
  job->result->device = job->load->device;
  bool by_row = reduce_multipliers(job);
  job->sizes[DATA] = (size_t)(chosen->experts * chosen->n * fp4_row_size(chosen->type, chosen->k));
  job->sizes[SCALES] = (size_t)(chosen->experts * chosen->n * scale_row_size(chosen->type, chosen->k));
  if (!borrow(job) || !allocate(job) || !put_sources(job))
    return false;
  for (int section = MULTIPLIERS; section < SECTIONS; section++)
    if (!put(job, section, 0, job->floats[section], job->sizes[section]))
      return false;
  describe(job, by_row);
  return true;
}

bool checkpoint_load(const checkpoint *model, const fp4_load_desc *load, fp4_weights **weights, fp4_status *status,
                     failure *why) {
  loading job = {load, .status = status, .why = why};
  bool done = select_sources(model, load, &job.chosen, why) && assemble(&job);
  free(job.chosen.sources);
  for (int section = 0; section < SECTIONS; section++)
    free(job.floats[section]);
  if (!done)
    fp4_weights_free((fp4_weights *)job.result);
  *weights = done ? &job.result->weights : NULL;
  return done;
}

void fp4_weights_free(fp4_weights *weights) {
  loaded *result = (loaded *)weights;
  if (!result)
    return;
  if (!result->device)
    free(result->memory);
  else if (result->memory)
    fp4_free(result->device, result->memory, NULL);
  free(result);
}
