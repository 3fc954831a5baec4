/* Tensor maps of a job's operands, as they lie. */
#include "maps.h"

#include "api/layouts.h"

/* All but the counts of rows and entries. */
static fp4_cuda_tensor describe(const fp4_matrix *matrix, int64_t k, fp4_cuda_box box) {
  const int64_t element_bytes = box.of_scales ? 1 : fp4_element_size(matrix->type);
  const int64_t row_bytes = box.of_scales ? fp4_block_count(matrix->type, k) : fp4_row_size(matrix->type, k);
  return (fp4_cuda_tensor){.base = box.of_scales ? matrix->scales : matrix->data,
                           .element_bytes = (int)element_bytes,
                           .rank = 2 + box.stacked,
                           .size = {(uint64_t)(row_bytes / element_bytes)},
                           .stride = {(uint64_t)(box.of_scales ? matrix->scale_row_stride : matrix->row_stride),
                                      (uint64_t)(box.of_scales ? matrix->scale_batch_stride : matrix->batch_stride)},
                           .box = {box.elements, box.rows, 1},
                           .swizzle_bytes = box.swizzle_bytes,
                           .promotion_bytes = box.fills_sectors ? 0 : 128 << box.fills_pairs};
}

fp4_status fp4_cuda_map_sides(const fp4_cuda_call *call, const fp4_job *job, fp4_cuda_box box,
                              fp4_cuda_tensor_map maps[2]) {
  fp4_status status = FP4_OK;
  for (int side = 0; side < 2 && !status; side++) {
    fp4_cuda_tensor tensor = describe(job->gated && side ? &job->gemm.b2 : &job->gemm.b, job->gemm.k, box);
    tensor.size[1] = (uint64_t)fp4_cuda_side_rows(job, side);
    tensor.size[2] = (uint64_t)fp4_weight_entries(job, &job->gemm);
    if (!job->gated) {
      tensor.base = (const char *)tensor.base + (uint64_t)side * tensor.stride[0];
      tensor.stride[0] *= 2;
    }
    if (tensor.size[2] == 1)
      tensor.stride[1] = tensor.stride[0];
    status = fp4_cuda_encode(call, &tensor, &maps[side]);
  }
  return status;
}

fp4_status fp4_cuda_map_tokens(const fp4_cuda_call *call, const fp4_gemm_desc *gemm, fp4_cuda_box box,
                               fp4_cuda_tensor_map *map) {
  fp4_cuda_tensor tensor = describe(&gemm->a, gemm->k, box);
  tensor.size[1] = (uint64_t)gemm->m;
  return fp4_cuda_encode(call, &tensor, map);
}
