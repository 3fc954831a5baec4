/* The conversion calls on a device. */
#include "overlap.h"

fp4_status fp4_read_convert(const fp4_convert_desc *given, uint32_t known_flags, fp4_convert_desc *convert,
                            fp4_error *error) {
  FP4_CHECK(fp4_read_descriptor("convert", given, convert, sizeof *convert, error));
  if (convert->batch == 0)
    convert->batch = 1;
  FP4_CHECK(fp4_check_range("rows", convert->rows, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("columns", convert->columns, 1, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("batch", convert->batch, 1, FP4_MAX_DIMENSION, error));
  FP4_REQUIRE(!(convert->flags & ~known_flags), "flags has the unknown bits 0x%x", convert->flags & ~known_flags);
  return FP4_OK;
}

fp4_status fp4_prepare_side(const fp4_convert_desc *convert, const char *name, fp4_matrix *side, unsigned use,
                            fp4_error *error) {
  if (fp4_is_packed(side->type))
    FP4_CHECK(fp4_check_whole_blocks("columns", convert->columns, side->type, error));
  fp4_operand operand = {name, convert->rows, convert->columns, convert->batch, convert->rows ? use : 0};
  FP4_CHECK(fp4_check_matrix(side, &operand, error));
  fp4_complete_matrix(side, convert->rows, convert->columns);
  return FP4_OK;
}

fp4_status fp4_check_sides_apart(const fp4_convert_desc *convert, int64_t from_row_size, fp4_error *error) {
  const fp4_matrix *from = &convert->from;
  const fp4_matrix *to = &convert->to;
  if (convert->rows == 0)
    return FP4_OK;
  fp4_footprint all;
  all.count = 0;
  fp4_add_values(&all, "to", to, convert->rows, convert->columns, convert->batch);
  fp4_end_outputs(&all);
  fp4_add_region(&all, "to", ".global_ptr", to->global_ptr, 4, 1, 0, convert->batch, to->global_stride);
  if (convert->flags & FP4_COMPUTE_GLOBAL)
    fp4_end_outputs(&all);
  if (from_row_size)
    fp4_add_region(&all, "from", ".data", from->data, from_row_size, convert->rows, from->row_stride, convert->batch,
                   from->batch_stride);
  else
    fp4_add_view(&all, "from", from, convert->rows, convert->columns, convert->batch);
  return fp4_check_apart(&all, error);
}

static fp4_status check_nvfp4_global(const fp4_convert_desc *convert, fp4_error *error) {
  const fp4_matrix *to = &convert->to;
  FP4_CHECK(fp4_check_global("to", to, true, error));
  FP4_REQUIRE(!to->row_globals, "to.row_globals is set, but fp4_quantize takes only a global scale");
  if (convert->flags & FP4_COMPUTE_GLOBAL) {
    FP4_REQUIRE(to->global_ptr || !convert->rows, "to.global_ptr is NULL, and FP4_COMPUTE_GLOBAL writes there");
    FP4_REQUIRE(to->global == 0 || to->global == 1, "to.global is set, but FP4_COMPUTE_GLOBAL computes the scale");
  }
  FP4_REQUIRE(to->global != 0 || to->global_ptr || !convert->rows,
              "to.global and to.global_ptr are not set, and NVFP4 needs a global scale: give one, or point "
              "to.global_ptr at a float and set FP4_COMPUTE_GLOBAL");
  FP4_REQUIRE(to->global == 0 || fp4_is_usable_global(to->global), "to.global is subnormal");
  return fp4_check_global_stride("to", to, convert->batch, error);
}

static fp4_status prepare_quantize(fp4_convert_desc *convert, fp4_error *error) {
  FP4_CHECK(fp4_check_type("from.type", convert->from.type, FP4_FLOAT_TYPES, error));
  FP4_CHECK(fp4_check_type("to.type", convert->to.type, FP4_PACKED_TYPES, error));
  bool nvfp4 = convert->to.type == FP4_NVFP4;
  if (convert->quantize == FP4_QUANTIZE_NONE)
    convert->quantize = nvfp4 ? FP4_QUANTIZE_NVFP4 : FP4_QUANTIZE_MX_EVEN;
  FP4_CHECK(fp4_check_quantizer(convert->quantize, convert->to.type, error));
  FP4_CHECK(fp4_check_no_global("from", &convert->from, error));
  FP4_REQUIRE(nvfp4 || !convert->flags, "flags has FP4_COMPUTE_GLOBAL, but MXFP4 is quantised with no global scale");
  FP4_CHECK(nvfp4 ? check_nvfp4_global(convert, error) : fp4_check_no_global("to", &convert->to, error));
  FP4_CHECK(fp4_prepare_side(convert, "from", &convert->from, FP4_NEEDS_DATA, error));
  return fp4_prepare_side(convert, "to", &convert->to, FP4_NEEDS_BOTH | FP4_IS_WRITTEN, error);
}

fp4_status fp4_quantize(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error) {
  fp4_convert_desc desc;
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_read_convert(convert, FP4_COMPUTE_GLOBAL, &desc, error));
  FP4_CHECK(prepare_quantize(&desc, error));
  FP4_CHECK(fp4_check_sides_apart(&desc, 0, error));
  return desc.rows ? device->ops->quantize(device, &desc, stream, error) : FP4_OK;
}

static fp4_status prepare_relayout(fp4_convert_desc *convert, fp4_error *error) {
  fp4_matrix *from = &convert->from;
  fp4_matrix *to = &convert->to;
  FP4_CHECK(fp4_check_type("from.type", from->type, FP4_PACKED_TYPES, error));
  if (to->type == FP4_TYPE_DEFAULT)
    to->type = from->type;
  FP4_REQUIRE(to->type == from->type, "to.type is %d (%s); it must be from's (%s)", (int)to->type,
              fp4_type_label(to->type), fp4_type_label(from->type));
  FP4_REQUIRE(!convert->quantize, "quantize is set, but only fp4_quantize takes it");
  unsigned needs = (from->data || to->data ? FP4_NEEDS_DATA : 0) | (from->scales || to->scales ? FP4_NEEDS_SCALES : 0);
  FP4_REQUIRE(needs || !convert->rows, "from and to have neither data nor scales");
  FP4_CHECK(fp4_prepare_side(convert, "from", from, needs, error));
  return fp4_prepare_side(convert, "to", to, needs | FP4_IS_WRITTEN, error);
}

fp4_status fp4_relayout(fp4_device *device, const fp4_convert_desc *convert, void *stream, fp4_error *error) {
  fp4_convert_desc desc;
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_read_convert(convert, 0, &desc, error));
  FP4_CHECK(prepare_relayout(&desc, error));
  FP4_CHECK(fp4_check_sides_apart(&desc, 0, error));
  return desc.rows ? device->ops->relayout(device, &desc, stream, error) : FP4_OK;
}
