/* One problem as the kernels see it: which operands they can read, their tensor maps and their facts. */
#include "persistent.h"

#include "api/layouts.h"

#define MAP_ALIGNMENT 16
#define PADDED_MAP_ALIGNMENT 32
#define MAP_STRIDE_LIMIT (UINT64_C(1) << 40)
#define AITER_ROWS 16 /* a shuffled run is 16 bytes of each of these */
#define AITER_RUN_BYTES 256

int64_t fp4_persistent_part_count(const fp4_job *job) {
  return job->kind == FP4_JOB_GROUPED ? job->group_count : 1;
}

const fp4_gemm_desc *fp4_persistent_part(const fp4_job *job, int64_t index, fp4_gemm_desc *storage) {
  if (job->kind != FP4_JOB_GROUPED)
    return job->gemm.m ? &job->gemm : NULL;
  fp4_job_group(job, index, storage);
  return storage->m ? storage : NULL;
}

/* What TMA asks of a matrix. */
static bool is_aligned(const fp4_matrix *matrix, int64_t entries, uint64_t alignment) {
  const uint64_t strides = (uint64_t)matrix->row_stride | (entries > 1 ? (uint64_t)matrix->batch_stride : 0);
  return ((uintptr_t)matrix->data | strides) % alignment == 0 && strides < MAP_STRIDE_LIMIT &&
         (matrix->row_stride || matrix->data_layout != FP4_LINEAR);
}

bool fp4_persistent_can_read(const fp4_job *job, const fp4_gemm_desc *part) {
  const int64_t entries = fp4_weight_entries(job, part);
  const bool pads = part->a.type == FP4_MXFP8;
  if (pads && (part->b.data_layout != FP4_LINEAR || part->k % (STEP_K_MXFP8 / 2) || part->k < STEP_K_MXFP8))
    return false;
  const uint64_t alignment = pads ? PADDED_MAP_ALIGNMENT : MAP_ALIGNMENT;
  return is_aligned(&part->a, part->batch, MAP_ALIGNMENT) && is_aligned(&part->b, entries, alignment) &&
         (!job->gated || is_aligned(&part->b2, entries, alignment));
}

static uint16_t scale_access(const fp4_job *job, const fp4_matrix *matrix, int64_t entry_stride) {
  const uint64_t address_bits = (uintptr_t)matrix->scales | (uint64_t)matrix->scale_row_stride | (uint64_t)entry_stride;
  if (matrix->scale_layout == FP4_AITER || address_bits % 2)
    return ACCESS_BYTE;
  if (address_bits % 4)
    return matrix->scale_layout == FP4_LINEAR ? ACCESS_PAIR : ACCESS_BYTE;
  const uint64_t step_bytes = (uint64_t)(STEP_K / fp4_block_length(matrix->type));
  const bool by_steps = fp4_persistent_step_k(job) == STEP_K && address_bits % step_bytes == 0;
  return matrix->scale_layout == FP4_LINEAR && by_steps ? ACCESS_STEP : ACCESS_WORD;
}

static fp4_persistent_operand describe_operand(const fp4_job *job, const fp4_matrix *matrix, int64_t k,
                                               int64_t entries) {
  const int64_t entry_stride = entries > 1 ? matrix->scale_batch_stride : 0;
  return (fp4_persistent_operand){.scales = matrix->scales,
                                  .scale_pitch = fp4_scale_pitch(matrix, k),
                                  .scale_entry_stride = entry_stride,
                                  .entry_mask = entries > 1 && matrix->batch_stride ? UINT32_MAX : 0,
                                  .access = scale_access(job, matrix, entry_stride)};
}

/* The rows of codes in a stage, and the CTAs that each fetch a part of them. */
typedef struct box {
  int rows, parts;
} box;

static fp4_cuda_tensor describe_codes(const fp4_matrix *matrix, int64_t rows, int64_t k, int64_t entries, box stage) {
  /* A dimension of one is never stepped along, but its stride must still be a valid one. */
  const bool stacked = entries > 1 && matrix->batch_stride;
  const uint64_t depth = stacked ? (uint64_t)entries : 1;
  const uint64_t row_bytes = (uint64_t)fp4_row_size(matrix->type, k);
  if (matrix->data_layout == FP4_AITER)
    return (fp4_cuda_tensor){
        .base = matrix->data,
        .element_bytes = 1,
        .rank = 4,
        .size = {AITER_RUN_BYTES, (uint64_t)rows / AITER_ROWS, row_bytes / 16, depth},
        .stride = {AITER_ROWS * row_bytes, AITER_RUN_BYTES, stacked ? (uint64_t)matrix->batch_stride : AITER_RUN_BYTES},
        .box = {AITER_RUN_BYTES, (uint32_t)(stage.rows / AITER_ROWS), (uint32_t)(STEP_K / 2 / 16 / stage.parts), 1},
        .promotion_bytes = 256};
  return (fp4_cuda_tensor){
      .base = matrix->data,
      .element_bytes = 1,
      .rank = 3,
      .size = {row_bytes, (uint64_t)rows, depth},
      .stride = {(uint64_t)matrix->row_stride, (uint64_t)(stacked ? matrix->batch_stride : matrix->row_stride)},
      .box = {STEP_K / 2, (uint32_t)(stage.rows / stage.parts), 1},
      .swizzle_bytes = 128,
      .promotion_bytes = 256};
}

/* A map that pads its codes takes only rows of whole windows, so the windows are a dimension. They overlap where K ends
 * in half of one. */
static fp4_cuda_tensor as_padded_windows(fp4_cuda_tensor rows, int64_t k) {
  const int64_t advance = k % STEP_K_MXFP8 ? STEP_K_MXFP8 / 2 : STEP_K_MXFP8;
  return (fp4_cuda_tensor){
      .base = rows.base,
      .rank = 4,
      .size = {STEP_K_MXFP8, rows.size[1], (uint64_t)((k - STEP_K_MXFP8) / advance + 1), rows.size[2]},
      .stride = {rows.stride[0], (uint64_t)advance / 2, rows.stride[1]},
      .box = {STEP_K_MXFP8, rows.box[1], 1, 1},
      .swizzle_bytes = rows.swizzle_bytes,
      .promotion_bytes = rows.promotion_bytes};
}

fp4_status fp4_persistent_describe(const fp4_cuda_call *call, const fp4_job *job, const fp4_gemm_desc *part,
                                   const fp4_persistent_shape *shape, fp4_persistent_problem *problem) {
  problem->facts = (fp4_persistent_facts){
      .m = (uint32_t)part->m, .n = (uint32_t)part->n, .k = (uint32_t)part->k, .batch = (uint32_t)part->batch};
  fp4_fill_finish(&problem->finish, job, part, 1);
  const box token_box = {shape->width, shape->team == TEAM_TOKENS ? 2 : 1};
  problem->facts.operands[0] = describe_operand(job, &part->a, part->k, part->batch);
  fp4_cuda_tensor tensor = describe_codes(&part->a, part->m, part->k, part->batch, token_box);
  fp4_status status = fp4_cuda_encode(call, &tensor, &problem->maps[0]);

  const int64_t entries = fp4_weight_entries(job, part);
  const box weight_box = {shape->columns, shape->team == TEAM_WEIGHTS ? 2 : 1};
  for (int product = 0; product < shape->products && !status; product++) {
    const fp4_matrix *weights = product ? &part->b2 : &part->b;
    problem->facts.operands[1 + product] = describe_operand(job, weights, part->k, entries);
    tensor = describe_codes(weights, part->n, part->k, entries, weight_box);
    if (part->a.type == FP4_MXFP8)
      tensor = as_padded_windows(tensor, part->k);
    status = fp4_cuda_encode(call, &tensor, &problem->maps[1 + product]);
  }
  return status;
}

/* Tiles of scales would pad a small matrix to 128 rows, or a grid past its limit. */
fp4_stage_form fp4_persistent_form(const fp4_job *job, fp4_type type) {
  const bool tiles =
      job->kind == FP4_JOB_GEMM && job->gemm.batch == 1 && job->gemm.m >= PANEL_ROWS && job->gemm.m <= INT32_MAX / 2;
  return (fp4_stage_form){type, tiles ? FP4_TILED : FP4_LINEAR, true};
}

size_t fp4_persistent_workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  (void)gpu;
  return fp4_has_scales(job->gemm.a.type) ? fp4_persistent_table_bytes(fp4_persistent_part_count(job)) : 0;
}
