/* The products. A tile of c is summed over k a chunk at a time: its rows of a and b become floats, then meet in dot
 * products. Chunks are added in float64, so this is well inside the accuracy that GPU kernels are held to. */
#include "api/blocks.h"
#include "api/layouts.h"
#include "cpu.h"

enum { TILE_ROWS = 16, TILE_COLUMNS = 64, CHUNK = 256, LANES = 16 };

/* One matrix of weights, with what is applied to its sums. */
typedef struct weights {
  fp4_matrix matrix;
  fp4_bias bias;
} weights;

/* One a times one b, or a gated pair: a batch entry, a group or an expert. */
typedef struct product {
  const fp4_gemm_desc *gemm;
  const fp4_routing *routing; /* NULL but for MoE */
  int64_t expert;             /* 0 but for MoE */
  fp4_matrix a, c, addend;
  weights b[2];
  int b_count;
} product;

/* What must be known of a whole row of activations before a part of it is read. */
typedef struct input_row {
  int64_t source;     /* its row of a; negative for zeros */
  double inverse_rms; /* with a norm */
  float step;         /* an NVFP4 quantiser's global scale */
  double multiplier;  /* of its sums */
} input_row;

typedef struct tile {
  int64_t first_row, rows, first_column, columns;
  const input_row *inputs;
  double sums[2][TILE_ROWS][TILE_COLUMNS];
} tile;

static int64_t smaller(int64_t one, int64_t other) {
  return one < other ? one : other;
}

/* Independent partial sums let the compiler use vectors without changing the order of additions. */
static float dot(const float *x, const float *y, int64_t count) {
  float lanes[LANES] = {0};
  for (int64_t at = 0; at < count; at += LANES)
#pragma GCC unroll 16
    for (int lane = 0; lane < LANES; lane++)
      lanes[lane] += x[at + lane] * y[at + lane];
  float quarters[4];
  for (int i = 0; i < 4; i++)
    quarters[i] = (lanes[i] + lanes[i + 4]) + (lanes[i + 8] + lanes[i + 12]);
  return (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
}

static void round_to_fp4(fp4_quantizer rule, float global, float *values, int64_t count) {
  fp4_type type = fp4_quantized_type(rule);
  for (int64_t at = 0; at < count; at += fp4_block_length(type)) {
    uint8_t codes[FP4_MAX_BLOCK_LENGTH / 2];
    uint8_t scale = fp4_encode_block(rule, global, values + at, codes);
    fp4_decode_block(type, codes, scale, values + at);
  }
}

static void read_unquantized(const product *work, const input_row *row, int64_t first, int64_t count, float *values) {
  const fp4_norm *norm = &work->gemm->norm;
  if (row->source < 0) {
    memset(values, 0, (size_t)count * sizeof *values);
    return;
  }
  fp4_cpu_read_values(&work->a, work->gemm->k, row->source, first, count, values);
  if (norm->weight)
    fp4_cpu_apply_norm(norm, row->inverse_rms, first, count, values);
}

static void read_activations(const product *work, const input_row *row, int64_t first, int64_t count, float *values) {
  read_unquantized(work, row, first, count, values);
  if (work->gemm->quantize != FP4_QUANTIZE_NONE)
    round_to_fp4(work->gemm->quantize, row->step, values, count);
}

static float derive_global(const product *work, const input_row *row) {
  float peak = 0;
  for (int64_t first = 0; first < work->gemm->k; first += CHUNK) {
    float values[CHUNK];
    int64_t count = smaller(CHUNK, work->gemm->k - first);
    read_unquantized(work, row, first, count, values);
    peak = fp4_cpu_peak(values, count, peak);
  }
  return fp4_derived_global(peak);
}

static input_row survey_row(const product *work, int64_t index) {
  const fp4_gemm_desc *gemm = work->gemm;
  input_row row = {.source = index, .step = 1, .multiplier = 1};
  if (work->routing && work->routing->row_index)
    row.source = work->routing->row_index[index] < work->routing->a_rows ? work->routing->row_index[index] : -1;
  if (row.source < 0)
    return row;
  if (gemm->norm.weight)
    row.inverse_rms = fp4_cpu_inverse_rms(&work->a, gemm->k, row.source, gemm->norm.epsilon);
  if (gemm->quantize != FP4_QUANTIZE_NVFP4) {
    row.multiplier = fp4_cpu_multiplier(&work->a, work->expert, row.source);
    return row;
  }
  row.step = fp4_cpu_global(&work->a, work->expert);
  if (!fp4_is_usable_global(row.step))
    row.step = derive_global(work, &row);
  row.multiplier = (double)row.step * fp4_row_global(&work->a, row.source);
  return row;
}

static void add_chunk(const product *work, tile *part, int64_t first, int64_t count) {
  float activations[TILE_ROWS][CHUNK];
  float weight_row[CHUNK];
  for (int64_t i = 0; i < part->rows; i++)
    read_activations(work, &part->inputs[i], first, count, activations[i]);
  for (int which = 0; which < work->b_count; which++)
    for (int64_t j = 0; j < part->columns; j++) {
      fp4_cpu_read_values(&work->b[which].matrix, work->gemm->k, part->first_column + j, first, count, weight_row);
      for (int64_t i = 0; i < part->rows; i++)
        part->sums[which][i][j] += dot(activations[i], weight_row, count);
    }
}

static float scale_and_shift(const weights *b, double sum, int64_t column) {
  double value = sum * fp4_cpu_multiplier(&b->matrix, 0, column);
  if (b->bias.data)
    value += fp4_load_float(b->bias.type, (const uint8_t *)b->bias.data + column * b->bias.stride);
  return (float)value;
}

static void store_tile(const product *work, const tile *part) {
  const fp4_gemm_desc *gemm = work->gemm;
  for (int64_t i = 0; i < part->rows; i++)
    for (int64_t j = 0; j < part->columns; j++) {
      int64_t row = part->first_row + i;
      int64_t column = part->first_column + j;
      double multiplier = part->inputs[i].multiplier;
      double value =
          fp4_cpu_activate(&gemm->gate, scale_and_shift(&work->b[0], part->sums[0][i][j] * multiplier, column));
      if (work->b_count == 2)
        value *= fp4_cpu_up_factor(&gemm->gate, scale_and_shift(&work->b[1], part->sums[1][i][j] * multiplier, column));
      if (work->addend.data)
        value += fp4_load_float(work->addend.type, fp4_data_at(&work->addend, gemm->n, row, column));
      fp4_store_float(work->c.type, fp4_data_at(&work->c, gemm->n, row, column), (float)value);
    }
}

static void multiply_rows(const product *work, int64_t first_row, int64_t end_row) {
  const fp4_gemm_desc *gemm = work->gemm;
  for (int64_t row = first_row; row < end_row; row += TILE_ROWS) {
    input_row inputs[TILE_ROWS];
    int64_t rows = smaller(TILE_ROWS, end_row - row);
    for (int64_t i = 0; i < rows; i++)
      inputs[i] = survey_row(work, row + i);
    for (int64_t column = 0; column < gemm->n; column += TILE_COLUMNS) {
      tile part = {.first_row = row,
                   .rows = rows,
                   .first_column = column,
                   .columns = smaller(TILE_COLUMNS, gemm->n - column),
                   .inputs = inputs};
      for (int64_t first = 0; first < gemm->k; first += CHUNK)
        add_chunk(work, &part, first, smaller(CHUNK, gemm->k - first));
      store_tile(work, &part);
    }
  }
}

/* `index` is a batch entry or an expert. */
static weights select_weights(const fp4_matrix *stack, const fp4_bias *bias, int64_t index) {
  weights b = {.matrix = fp4_stack_entry(stack, index), .bias = *bias};
  if (bias->data)
    b.bias.data = (const uint8_t *)bias->data + index * bias->batch_stride;
  return b;
}

static product select_product(const fp4_job *job, const fp4_gemm_desc *gemm, int64_t index) {
  bool moe = job->kind == FP4_JOB_MOE;
  product work = {.gemm = gemm,
                  .routing = moe ? &job->routing : NULL,
                  .expert = moe ? index : 0,
                  .a = fp4_stack_entry(&gemm->a, moe ? 0 : index),
                  .c = fp4_stack_entry(&gemm->c, moe ? 0 : index),
                  .addend = fp4_stack_entry(&gemm->addend, moe ? 0 : index),
                  .b_count = job->gated ? 2 : 1};
  work.b[0] = select_weights(&gemm->b, &gemm->bias, index);
  if (job->gated)
    work.b[1] = select_weights(&gemm->b2, &gemm->bias2, index);
  return work;
}

static void multiply_batch(const fp4_job *job, const fp4_gemm_desc *gemm) {
  for (int64_t index = 0; gemm->m > 0 && index < gemm->batch; index++) {
    product work = select_product(job, gemm, index);
    multiply_rows(&work, 0, gemm->m);
  }
}

static int64_t clamped_offset(const fp4_job *job, int64_t expert) {
  int32_t offset = job->routing.offsets[expert];
  return offset < 0 ? 0 : smaller(offset, job->gemm.m);
}

static void multiply_experts(const fp4_job *job) {
  for (int64_t expert = 0; expert < job->routing.experts; expert++) {
    int64_t first_row = clamped_offset(job, expert);
    int64_t end_row = clamped_offset(job, expert + 1);
    if (first_row < end_row) {
      product work = select_product(job, &job->gemm, expert);
      multiply_rows(&work, first_row, end_row);
    }
  }
}

static void multiply_groups(const fp4_job *job) {
  for (int64_t index = 0; index < job->group_count; index++) {
    fp4_gemm_desc group;
    fp4_job_group(job, index, &group);
    multiply_batch(job, &group);
  }
}

void fp4_cpu_multiply(const fp4_job *job) {
  switch (job->kind) {
  case FP4_JOB_GEMM: multiply_batch(job, &job->gemm); break;
  case FP4_JOB_GROUPED: multiply_groups(job); break;
  case FP4_JOB_MOE: multiply_experts(job); break;
  }
}
