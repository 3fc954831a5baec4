/* From the shapes and types of a layer's tensors to its sizes, its format and the places of its scales. */
#include "finding.h"

#include "api/layouts.h"
#include "api/numbers.h"

static bool set_sizes(layer *found, int rank, failure *why) {
  const tensor *codes = found->codes;
  bool fits = rank == 2 || rank == 3;
  for (int i = 0; fits && i < codes->rank; i++)
    fits = codes->shape[i] >= 1 && codes->shape[i] <= INT32_MAX;
  if (!fits)
    return FAIL(why, "its codes have the shape %s; a layer is a matrix or a stack, with sizes from 1 to 2^31 - 1",
                shape_to_text(codes->rank, codes->shape).text);
  bool transposed = found->storage == STORED_TRANSPOSED;
  found->stacked = rank == 3;
  found->experts = found->stacked ? codes->shape[0] : 1;
  found->n = codes->shape[rank - 2 + transposed];
  found->k = codes->shape[rank - 1 - transposed];
  return true;
}

bool measure_plain(layer *found, failure *why) {
  return set_sizes(found, found->codes->rank, why);
}

static bool misfit(const layer *found, failure *why) {
  const tensor *codes = found->codes;
  const tensor *scales = found->scales;
  return FAIL(why, "its codes, %s of shape %s, do not fit its scales, %s of shape %s, in any format that is read",
              codes->dtype, shape_to_text(codes->rank, codes->shape).text, scales->dtype,
              shape_to_text(scales->rank, scales->shape).text);
}

static bool scales_have_shape(const layer *found, int64_t rows, int64_t columns) {
  bool transposed = found->storage == STORED_TRANSPOSED;
  int64_t shape[] = {found->experts, transposed ? columns : rows, transposed ? rows : columns};
  return tensor_has_shape(found->scales, 2 + found->stacked, shape + !found->stacked);
}

/* ---- A scale for each 16 or 32 values of a row ---- */

static bool fit_linear(const candidate *next, int64_t run, scale_grid *grid) {
  const layer *found = &next->found;
  int64_t blocks = found->k / run;
  *grid = (scale_grid){FP4_LINEAR, blocks, found->n, 1, run};
  if (scales_have_shape(found, found->n, blocks))
    return true;
  grid->width = fp4_round_up(blocks, 16);
  if (next->said.postprocessed && scales_have_shape(found, found->n, grid->width))
    return true;
  *grid = (scale_grid){FP4_LINEAR, found->k / 32, found->n, 1, 32}; /* ModelOpt's NVFP4 for FP8 activations */
  return next->said.group_size == 32 && found->k % 32 == 0 && scales_have_shape(found, found->n, grid->width);
}

/* Writers give the tiles the padded matrix's shape, rows of 16 bytes for each tile, or one dimension. */
static bool fit_tiled(const candidate *next, int64_t run, scale_grid *grid) {
  const layer *found = &next->found;
  int64_t rows = fp4_padded_rows(FP4_TILED, found->n);
  int64_t width = fp4_padded_blocks(FP4_TILED, found->k / run);
  *grid = (scale_grid){FP4_TILED, width, next->tiles_as_one ? found->n : rows, 1, run};
  if (found->storage == STORED_TRANSPOSED || next->blocked)
    return false;
  if (scales_have_shape(found, rows, width) || scales_have_shape(found, rows / 4, width * 4) ||
      (!found->stacked && found->scales->rank == 1 && found->scales->elements == rows * width))
    return true;
  grid->width = fp4_round_up(width, 16);
  return next->said.postprocessed && scales_have_shape(found, rows, grid->width);
}

/* `row_bytes` are those of one row of codes. */
static bool fit_type(candidate *next, fp4_type type, int64_t row_bytes, bool linear_only) {
  layer *found = &next->found;
  int64_t run = type == FP4_NVFP4 ? 16 : 32;
  found->k = type == FP4_MXFP8 ? row_bytes : row_bytes * 2;
  if (found->k % run || found->k > INT32_MAX)
    return false;
  scale_grid linear;
  scale_grid tiled;
  bool fits_linear = fit_linear(next, run, &linear);
  bool fits_tiled = fit_tiled(next, run, &tiled);
  if (!fits_linear && (linear_only || !fits_tiled))
    return false;
  found->type = type;
  found->grid = fits_linear && !(fits_tiled && next->said.scales == FP4_SCALES_TILED) ? linear : tiled;
  next->shape_decided = fits_linear != fits_tiled;
  next->may_be_tiled = !next->shape_decided && !next->said.scales;
  return true;
}

/* Scales that were cast to floats keep NVFP4's values. MXFP4's may be the powers or their bytes: nothing tells. */
static unsigned types_by_scales(const candidate *next) {
  const tensor *scales = next->found.scales;
  if (tensor_is(scales, "F8_E4M3"))
    return TYPE_BIT(FP4_NVFP4);
  if (tensor_is(scales, "F8_E8M0"))
    return TYPE_BIT(FP4_MXFP4) | TYPE_BIT(FP4_MXFP8);
  if (tensor_is(scales, "U8"))
    return FP4_BITS | TYPE_BIT(FP4_MXFP8);
  return tensor_float_type(scales) && next->found.global ? TYPE_BIT(FP4_NVFP4) : 0;
}

/* Padded tiles of one format can have the shape of another's plain scales. So the formats that are not ruled out come
 * first, and plain scales before tiles. */
static bool fit_blocks(candidate *next, unsigned types) {
  static const fp4_type order[] = {FP4_MXFP4, FP4_NVFP4, FP4_MXFP8};
  layer *found = &next->found;
  int64_t rows = found->experts * found->n;
  if ((int64_t)found->codes->bytes % rows)
    return false;
  types &= types_by_scales(next);
  for (int round = 0; round < 3; round++)
    for (size_t i = 0; i < LENGTH_OF(order); i++) {
      bool is_open = types & ~(round < 2 ? next->said.excluded : 0) & TYPE_BIT(order[i]);
      if (is_open && fit_type(next, order[i], (int64_t)found->codes->bytes / rows, round != 1))
        return true;
    }
  return false;
}

bool measure_packed(candidate *next, failure *why) {
  layer *found = &next->found;
  const tensor *codes = found->codes;
  const tensor *scales = found->scales;
  if (!next->blocked && tensor_is(codes, "U8") && codes->rank == 3 && scales->rank == 3 &&
      codes->shape[2] == scales->shape[2] && codes->shape[1] > scales->shape[1] &&
      next->said.scales != FP4_SCALES_TILED)
    found->storage = STORED_TRANSPOSED;
  if (!set_sizes(found, codes->rank - next->blocked, why))
    return false;
  if (fit_blocks(next, next->types))
    return true;
  if (tensor_float_type(scales) && !found->global)
    return FAIL(why,
                "its codes are %s of shape %s, and its scales, '%.200s', are %s with no global scale: either "
                "integers, which are not read, or FP4 whose scales were cast",
                codes->dtype, shape_to_text(codes->rank, codes->shape).text, scales->name, scales->dtype);
  return misfit(found, why);
}

/* ---- Global scales ---- */

/* How many of `global`'s values one matrix has; 0 where they do not fit. */
static int64_t parts_of(const layer *found, const tensor *global) {
  if (!tensor_float_type(global) || global->elements == 0 || global->rank > TENSOR_KEPT_RANK)
    return 0;
  if (global->elements == 1 || global->elements == found->experts)
    return 1;
  if (found->stacked && global->shape[0] != found->experts)
    return 0;
  int64_t parts = global->elements / found->experts;
  int row_axis = found->storage == STORED_TRANSPOSED ? global->rank - 1 : found->stacked;
  if (found->type == FP4_FP8 && parts == found->n && global->shape[row_axis] == parts)
    return parts;
  if (found->type == FP4_FP8 && global->rank > 1 + found->stacked) /* two blocks of rows are not two halves */
    return 0;
  const char *role = leaf_of(found->name);
  bool is_fused = found->stacked ? !mentions(role, "down w2") : mentions(role, "gate_up w13");
  return parts == 2 && is_fused && found->n % 2 == 0 && global->shape[found->stacked] == 2 ? 2 : 0;
}

static bool differs_between_gate_and_up(const tensor *global) {
  for (int64_t i = 0; i < global->elements; i += 2)
    if (tensor_float(global, i) != tensor_float(global, i + 1))
      return true;
  return false;
}

bool measure_globals(layer *found, failure *why) {
  const tensor *global = found->global;
  const tensor *input = found->input_global;
  found->global_parts = global ? parts_of(found, global) : 1;
  bool input_fits =
      !input || (tensor_float_type(input) && input->elements > 0 &&
                 (input->elements == 1 || parts_of(found, input) || (!found->stacked && input->elements <= 3)));
  const tensor *wrong = found->global_parts ? input : global;
  if (wrong && !(found->global_parts && input_fits))
    return FAIL(why,
                "'%.200s' is %s of shape %s, but a global scale is one float, or one for each expert, or two for fused "
                "gate and up",
                wrong->name, wrong->dtype, shape_to_text(wrong->rank, wrong->shape).text);
  if (global && found->global_parts == 2 && found->n > 2 && found->fusion == FUSED_EITHER_WAY &&
      differs_between_gate_and_up(global))
    return FAIL(why, "gate and up have different global scales, and only config.json's model_type tells whether their "
                     "rows alternate");
  return true;
}

/* ---- FP8 ---- */

static int64_t blocks_of(int64_t length, int64_t each) {
  return (length + each - 1) / each;
}

static const int64_t block_sides[] = {128, 1, 32, 64, 256};

bool is_block_side(double length) {
  for (size_t i = 0; i < LENGTH_OF(block_sides); i++)
    if ((double)block_sides[i] == length)
      return true;
  return false;
}

/* The power of two that cuts `length` into `count` blocks, or 0. */
static int64_t block_side(int64_t length, int64_t count) {
  for (size_t i = 0; i < LENGTH_OF(block_sides); i++)
    if (blocks_of(length, block_sides[i]) == count)
      return block_sides[i];
  return 0;
}

static bool are_powers_of_two(const tensor *scales) {
  for (int64_t i = 0; tensor_float_type(scales) && i < scales->elements; i++) {
    float scale = tensor_float(scales, i);
    if (!(scale >= 0x1p-126F && scale <= 0x1p127F) || fp4_float_bits(scale) << 9)
      return false;
  }
  return true;
}

/* Blocks of several rows, such as 128 x 128. ModelOpt gives their scales the shape [rows, 1, columns, 1]. */
static bool fit_squares(layer *found) {
  const tensor *scales = found->scales;
  bool is_spread = !found->stacked && scales->rank == 4 && scales->shape[1] == 1 && scales->shape[3] == 1;
  if (!is_spread && (scales->rank != 2 + found->stacked || (found->stacked && scales->shape[0] != found->experts)))
    return false;
  int64_t counts[] = {scales->shape[found->stacked], scales->shape[is_spread ? 2 : found->stacked + 1]};
  bool transposed = found->storage == STORED_TRANSPOSED;
  int64_t rows = counts[transposed];
  int64_t width = counts[!transposed];
  found->grid = (scale_grid){FP4_LINEAR, width, rows, block_side(found->n, rows), block_side(found->k, width)};
  if (!found->grid.rows_each || found->grid.run_each < 32)
    return false;
  found->type = found->k % 32 == 0 && are_powers_of_two(scales) ? FP4_MXFP8 : FP4_FP8;
  return true;
}

bool measure_fp8(candidate *next, failure *why) {
  layer *found = &next->found;
  const tensor *scales = found->scales;
  if (!measure_plain(found, why))
    return false;
  found->type = FP4_FP8;
  if (!scales)
    return true;
  if (parts_of(found, scales)) {
    found->global = scales;
    found->scales = NULL;
    return true;
  }
  int64_t k = found->k;
  if (fit_blocks(next, TYPE_BIT(FP4_MXFP8)))
    return true;
  found->k = k;
  bool is_scale = tensor_float_type(scales) || tensor_is(scales, "U8") || tensor_is(scales, "F8_E8M0");
  return (is_scale && !next->said.odd_blocks && fit_squares(found)) || misfit(found, why);
}
