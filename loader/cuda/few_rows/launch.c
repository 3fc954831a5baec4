/* Fills the arguments of the lookahead and tma_ring kernels. */
#include "launch.h"

#include <string.h>

#define BOX_ROW_BYTES 128
#define PREFETCHED_STEPS 2

static fp4_few_rows_weights describe_weights(const fp4_matrix *matrix, int64_t k) {
  const uint32_t code_pitch = (uint32_t)fp4_data_pitch(matrix, k);
  const uint32_t scale_pitch = (uint32_t)fp4_scale_pitch(matrix, k);
  const uint32_t scale_row_strides[] = {[FP4_LINEAR] = scale_pitch, [FP4_TILED] = 16, [FP4_AITER] = 4};
  return (fp4_few_rows_weights){
      .codes = matrix->data,
      .scales = matrix->scales,
      .code_batch_stride = matrix->batch_stride,
      .scale_batch_stride = matrix->scale_batch_stride,
      .code_stride_1 = matrix->data_layout == FP4_AITER ? 16 : code_pitch,
      .code_stride_16 = 16 * code_pitch,
      .scale_stride_1 = scale_row_strides[matrix->scale_layout],
      .scale_stride_16 = matrix->scale_layout == FP4_AITER ? 1 : 16 * scale_row_strides[matrix->scale_layout],
      .scale_stride_32 = matrix->scale_layout == FP4_TILED ? 4 : 32 * scale_pitch,
      .scale_stride_128 = 128 * scale_pitch,
  };
}

/* The bytes between the scales of chunks of 32 values that are 1, 2, 4 and 8 apart. */
static const uint32_t *scale_chunk_strides(const fp4_matrix *matrix) {
  static const uint32_t nvfp4[][4] = {[FP4_LINEAR] = {2, 4, 8, 16}, [FP4_TILED] = {2, 512, 1024, 2048}};
  static const uint32_t mxfp4[][4] = {
      [FP4_LINEAR] = {1, 2, 4, 8}, [FP4_TILED] = {1, 2, 512, 1024}, [FP4_AITER] = {64, 128, 2, 256}};
  return (matrix->type == FP4_NVFP4 ? nvfp4 : mxfp4)[matrix->scale_layout];
}

static void set_weights(fp4_few_rows_arguments *arguments, const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  arguments->weights[0] = describe_weights(&gemm->b, gemm->k);
  if (job->gated)
    arguments->weights[1] = describe_weights(&gemm->b2, gemm->k);
  arguments->code_chunk_stride = gemm->b.data_layout == FP4_AITER ? 256 : 16;
  memcpy(arguments->scale_chunk_strides, scale_chunk_strides(&gemm->b), sizeof arguments->scale_chunk_strides);
  arguments->last_column = (uint32_t)gemm->n - 1;
}

/* Adds the dimension of a matrix's batch entries or experts. */
static fp4_status map_stack(const fp4_cuda_call *call, const fp4_job *job, const fp4_matrix *matrix,
                            fp4_cuda_tensor tensor, fp4_cuda_tensor_map *map) {
  const int64_t entries = fp4_weight_entries(job, &job->gemm);
  tensor.base = matrix->data;
  tensor.size[tensor.rank] = matrix->batch_stride ? entries : 1;
  tensor.stride[tensor.rank - 1] = matrix->batch_stride ? matrix->batch_stride : matrix->row_stride;
  tensor.box[tensor.rank++] = 1;
  tensor.stride[0] = matrix->row_stride;
  tensor.swizzle_bytes = tensor.promotion_bytes = BOX_ROW_BYTES;
  return fp4_cuda_encode(call, &tensor, map);
}

static fp4_status set_maps(const fp4_cuda_call *call, const fp4_job *job, fp4_tma_ring_arguments *block) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_few_rows_arguments *arguments = &block->common;
  const bool gathers = job->kind == FP4_JOB_MOE || gemm->k % PANEL_K;
  arguments->options |= (gemm->b.batch_stride ? 0 : OPTION_ONE_B) | (gemm->b2.batch_stride ? 0 : OPTION_ONE_B2) |
                        (gemm->a.batch_stride ? 0 : OPTION_ONE_A) | (gathers ? OPTION_GATHER : 0);
  const unsigned granule = fp4_scale_granule(gemm->b.type);
  if (!fp4_scales_are_aligned(&gemm->b, granule) || (job->gated && !fp4_scales_are_aligned(&gemm->b2, granule)))
    arguments->options |= OPTION_UNALIGNED;
  const fp4_cuda_tensor codes = {
      .element_bytes = 1, .rank = 2, .size = {gemm->k / 2, gemm->n}, .box = {BOX_ROW_BYTES, GROUP_ROWS}};
  const fp4_cuda_tensor panels = {.element_bytes = 2,
                                  .rank = 3,
                                  .size = {PANEL_K, gemm->m, gemm->k / PANEL_K},
                                  .stride = {0, BOX_ROW_BYTES},
                                  .box = {PANEL_K, arguments->token_rows, SLICE_K / PANEL_K << arguments->slice_shift}};
  fp4_status status = map_stack(call, job, &gemm->b, codes, &block->maps[0]);
  block->maps[1] = block->maps[2] = block->maps[0]; /* a map that is not used is still prefetched */
  if (!status && job->gated)
    status = map_stack(call, job, &gemm->b2, codes, &block->maps[1]);
  if (!status && !gathers)
    status = map_stack(call, job, &gemm->a, panels, &block->maps[2]);
  return status;
}

fp4_status fp4_few_rows_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_few_rows_tiling tiling;
  memcpy(&tiling, choice->detail, sizeof tiling);
  const fp4_few_rows_geometry geometry = fp4_few_rows_measure(job, &tiling);
  fp4_tma_ring_arguments block;
  fp4_few_rows_arguments *arguments = &block.common;
  *arguments = (fp4_few_rows_arguments){
      .m = (uint32_t)gemm->m,
      .k = (uint32_t)gemm->k,
      .k_share = geometry.k_share,
      .split_shift = tiling.split_shift,
      .slice_shift = tiling.slice_shift,
      .groups = tiling.groups,
      .column_groups = tiling.groups >> job->gated,
      .stages = tiling.stages,
      .stage_bytes = geometry.stage_bytes,
      .tokens_at = geometry.tokens_at,
      .scales_at = geometry.scales_at,
      .tile_tokens = (uint16_t)geometry.tile_tokens,
      .token_rows = geometry.token_rows,
      .inbox_at = geometry.inbox_at,
      .dump_at = geometry.dump_at,
      .part_bytes = geometry.part_bytes,
      .offsets = job->kind == FP4_JOB_MOE ? job->routing.offsets : NULL,
      .experts = (uint32_t)job->routing.experts,
      .conversion = fp4_few_rows_input(gemm),
      .a_scale_step = scale_chunk_strides(&gemm->a)[3] << (tiling.slice_shift - 1),
  };
  block.gains = gemm->norm.weight;
  block.epsilon = gemm->norm.epsilon;
  block.gains_at = geometry.gains_at;
  block.squares_at = geometry.squares_at;
  set_weights(arguments, job);
  fp4_fill_input(&arguments->input, job, gemm);
  fp4_fill_finish(&arguments->finish, job, gemm, fp4_cuda_unscale(gemm));
  /* With experts, nothing can be requested before the offsets are known. */
  if (job->kind != FP4_JOB_MOE && (gemm->flags & FP4_CONSTANT_WEIGHTS)) {
    arguments->options = OPTION_CONSTANT;
    arguments->early_slabs = gemm->batch > 1 ? 0 : tiling.slice_shift > 1 ? 2 : 1;
  } else if (job->kind != FP4_JOB_MOE) {
    arguments->prefetched_k = PREFETCHED_STEPS * SLICE_K << tiling.slice_shift;
  }
  const fp4_status status = tiling.has_ring ? set_maps(call, job, &block) : FP4_OK;
  if (status)
    return status;
  const unsigned split = 1U << tiling.split_shift;
  const fp4_cuda_launch settings = {
      .kernel = choice->kernel,
      .grid = {(unsigned)geometry.column_tiles * split, (unsigned)geometry.token_tiles, (unsigned)gemm->batch},
      .cluster = {split > 1 ? split : 0},
      .threads = geometry.threads,
      .shared_bytes = geometry.shared_bytes,
      .overlap = true,
      .arguments = &block,
  };
  return fp4_cuda_run(call, &settings);
}
