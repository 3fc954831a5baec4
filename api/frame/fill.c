#include "fill.h"

#include <float.h>

_Static_assert(TYPE_NVFP4 == FP4_NVFP4 && TYPE_MXFP4 == FP4_MXFP4 && TYPE_F16 == FP4_F16 && TYPE_BF16 == FP4_BF16 &&
                   TYPE_F32 == FP4_F32 && TYPE_FP8 == FP4_FP8 && TYPE_MXFP8 == FP4_MXFP8,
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

static fp4_global_args global_of(const fp4_matrix *matrix) {
  return (fp4_global_args){matrix->global_ptr, matrix->global, (uint32_t)matrix->global_stride};
}

void fp4_fill_input(fp4_input_args *input, const fp4_job *job, const fp4_gemm_desc *gemm) {
  const bool routed = job->kind == FP4_JOB_MOE;
  fp4_fill_view(&input->a, &gemm->a, gemm->k, gemm->batch);
  input->row_index = routed ? job->routing.row_index : NULL;
  input->rows = (uint32_t)(routed ? job->routing.a_rows : gemm->m);
  input->rule = gemm->quantize;
  input->carry = fp4_mx_carry(gemm->quantize);
  input->pair_carry = (input->carry >> 16) * 0x10001;
  input->global = global_of(&gemm->a);
}

static void set_activation(fp4_finish_args *finish, const fp4_gate *gate, bool gated) {
  const double log2_e = 1.4426950408889634;
  const double gelu_slope = 1.5957691216057308; /* 2 * sqrt(2 / pi) */
  finish->up_limit = finish->limit = gate->limit;
  finish->offset = gate->offset;
  finish->linear = (float)(-log2_e * gate->alpha);
  finish->cubic = 0;
  finish->ceiling = __builtin_inff();
  switch (gate->activation) {
  case FP4_NO_ACTIVATION: return;
  case FP4_SILU:
    if (gated && gate->offset == 0 && gate->limit > FLT_MAX)
      return;
    break;
  case FP4_GELU_TANH:
    finish->linear = (float)(-log2_e * gelu_slope);
    finish->cubic = (float)(-log2_e * gelu_slope * 0.044715);
    break;
  case FP4_RELU2: finish->options |= FINISH_RELU2; break;
  case FP4_SILU_THEN_LIMIT:
    finish->limit = __builtin_inff();
    finish->ceiling = gate->limit;
    break;
  case FP4_SITU:
    finish->options |= FINISH_SITU;
    finish->linear = (float)-log2_e;
    finish->up_limit = gate->up_limit;
    finish->offset = 0;
    break;
  }
  finish->options |= FINISH_SHAPED;
}

static void set_side(fp4_finish_args *finish, int side, const fp4_matrix *b, const fp4_bias *bias, int64_t entries) {
  const float globals = finish->a_global.value * b->global;
  const float multiplier = globals * finish->unscale;
  const bool normal = __builtin_fabsf(globals) >= FLT_MIN && __builtin_fabsf(multiplier) <= FLT_MAX;
  finish->multipliers[side] = normal ? multiplier : __builtin_nanf("");
  finish->bias_types[side] = (uint8_t)bias->type;
  finish->sides[side] =
      (fp4_side_args){global_of(b), {bias->data, bias->stride, bias->batch_stride}, fp4_row_multipliers(b, entries)};
  finish->options |= (b->global_ptr ? FINISH_LOADS_GLOBALS : 0) | (bias->data ? FINISH_BIASED : 0) |
                     (b->row_globals ? FINISH_MULTIPLIES_ROWS : 0);
}

static fp4_reals_args rows_of(const fp4_matrix *matrix, int64_t entries) {
  return (fp4_reals_args){matrix->data, matrix->row_stride, entries > 1 ? matrix->batch_stride : 0};
}

void fp4_fill_finish(fp4_finish_args *finish, const fp4_job *job, const fp4_gemm_desc *gemm, float unscale) {
  const bool routed = job->kind == FP4_JOB_MOE;
  const int64_t entries = fp4_weight_entries(job, gemm);
  finish->c = rows_of(&gemm->c, gemm->batch);
  finish->options = (gemm->c.type == FP4_F16 ? FINISH_F16 : 0) | (gemm->c.type == FP4_F32 ? FINISH_F32 : 0) |
                    (job->gated ? FINISH_GATED : 0) | (gemm->a.global_ptr ? FINISH_LOADS_GLOBALS : 0) |
                    (gemm->a.row_globals ? FINISH_MULTIPLIES_ROWS : 0) | (gemm->addend.data ? FINISH_ADDS : 0);
  finish->unscale = unscale;
  finish->a_global = global_of(&gemm->a);
  finish->addend = rows_of(&gemm->addend, gemm->batch);
  finish->a_multipliers = fp4_row_multipliers(&gemm->a, gemm->batch);
  finish->row_index = routed ? job->routing.row_index : NULL;
  finish->a_rows = (uint32_t)(routed ? job->routing.a_rows : gemm->m);
  set_side(finish, 0, &gemm->b, &gemm->bias, entries);
  set_side(finish, 1, job->gated ? &gemm->b2 : &gemm->b, job->gated ? &gemm->bias2 : &gemm->bias, entries);
  set_activation(finish, &gemm->gate, job->gated);
}
