#include "fill.h"

#include <float.h>

_Static_assert(TYPE_NVFP4 == FP4_NVFP4 && TYPE_MXFP4 == FP4_MXFP4 && TYPE_F16 == FP4_F16 && TYPE_BF16 == FP4_BF16 &&
                   TYPE_F32 == FP4_F32,
               "types");
_Static_assert(LAYOUT_LINEAR == FP4_LINEAR && LAYOUT_TILED == FP4_TILED && LAYOUT_AITER == FP4_AITER, "layouts");
_Static_assert(QUANTIZE_NONE == FP4_QUANTIZE_NONE && QUANTIZE_NVFP4 == FP4_QUANTIZE_NVFP4, "quantisers");

static uint8_t common_alignment(const void *address, int64_t pitch, int64_t entry_stride) {
  const uint64_t bits = (uintptr_t)address | (uint64_t)pitch | (uint64_t)entry_stride | 16U;
  return (uint8_t)(bits & (0 - bits));
}

void fp4_fill_view(fp4_view_args *view, const fp4_matrix *matrix, int64_t columns, int64_t entries) {
  view->data = matrix->data;
  view->pitch = fp4_data_pitch(matrix, columns);
  view->entry_stride = entries > 1 ? matrix->batch_stride : 0;
  view->scales = matrix->scales;
  view->scale_pitch = fp4_scale_pitch(matrix, columns);
  view->scale_entry_stride = entries > 1 ? matrix->scale_batch_stride : 0;
  view->type = (uint8_t)matrix->type;
  view->data_layout = (uint8_t)matrix->data_layout;
  view->scale_layout = (uint8_t)matrix->scale_layout;
  view->alignment = common_alignment(view->data, view->pitch, view->entry_stride);
  view->scale_alignment = matrix->scale_layout == FP4_AITER
                              ? 1
                              : common_alignment(view->scales, view->scale_pitch, view->scale_entry_stride);
}

static fp4_global_args global_of(const fp4_matrix *matrix, bool for_each_entry) {
  return (fp4_global_args){matrix->global_ptr, matrix->global, for_each_entry ? sizeof(float) : 0};
}

void fp4_fill_input(fp4_input_args *input, const fp4_job *job, const fp4_gemm_desc *gemm) {
  const bool routed = job->kind == FP4_JOB_MOE;
  fp4_fill_view(&input->a, &gemm->a, gemm->k, gemm->batch);
  input->row_index = routed ? job->routing.row_index : NULL;
  input->rows = (uint32_t)(routed ? job->routing.a_rows : gemm->m);
  input->rule = gemm->quantize;
  input->carry = fp4_mx_carry(gemm->quantize);
  input->pair_carry = (input->carry >> 16) * 0x10001;
  input->global = global_of(&gemm->a, false);
}

static void set_gate(fp4_finish_args *finish, const fp4_gate *gate) {
  const double log2_e = 1.4426950408889634;
  const double gelu_slope = 1.5957691216057308; /* 2 * sqrt(2 / pi) */
  const bool gelu = gate->activation == FP4_GELU_TANH;
  finish->linear = (float)(-log2_e * (gelu ? gelu_slope : gate->alpha));
  finish->cubic = gelu ? (float)(-log2_e * gelu_slope * 0.044715) : 0.0F;
  finish->limit = gate->limit;
  finish->offset = gate->offset;
  finish->options |= FINISH_GATED | (gelu || gate->offset != 0 || gate->limit <= FLT_MAX ? FINISH_SHAPED : 0);
}

static void set_side(fp4_finish_args *finish, int side, const fp4_global_args global, const fp4_bias *bias) {
  const float globals = finish->a_global.value * global.value;
  finish->multipliers[side] = globals * finish->unscale;
  finish->bias_types[side] = (uint8_t)bias->type;
  finish->sides[side] = (fp4_side_args){global, {bias->data, bias->stride, bias->batch_stride}};
  if (finish->a_global.at || global.at || __builtin_fabsf(globals) < FLT_MIN ||
      __builtin_fabsf(finish->multipliers[side]) > FLT_MAX)
    finish->options |= FINISH_LOADS_GLOBALS;
  if (bias->data)
    finish->options |= FINISH_BIASED;
}

void fp4_fill_finish(fp4_finish_args *finish, const fp4_job *job, const fp4_gemm_desc *gemm, float unscale) {
  const bool routed = job->kind == FP4_JOB_MOE;
  const fp4_matrix *c = &gemm->c;
  finish->c = (fp4_reals_args){c->data, c->row_stride, gemm->batch > 1 ? c->batch_stride : 0};
  finish->options = (c->type == FP4_F16 ? FINISH_F16 : 0) | (c->type == FP4_F32 ? FINISH_F32 : 0);
  finish->unscale = unscale;
  finish->a_global = global_of(&gemm->a, false);
  set_side(finish, 0, global_of(&gemm->b, routed), &gemm->bias);
  set_side(finish, 1, global_of(job->gated ? &gemm->b2 : &gemm->b, routed), job->gated ? &gemm->bias2 : &gemm->bias);
  if (job->gated)
    set_gate(finish, &gemm->gate);
}
