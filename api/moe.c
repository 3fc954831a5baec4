/* The calls round an MoE layer's products: routing before them, and the weighted sum after. */
#include "overlap.h"

static fp4_status check_choices(int64_t tokens, int64_t top_k, fp4_error *error) {
  FP4_CHECK(fp4_check_range("tokens", tokens, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("top_k", top_k, 1, FP4_MAX_DIMENSION, error));
  return fp4_check_range("tokens * top_k", tokens * top_k, 0, FP4_MAX_DIMENSION, error);
}

static fp4_status check_route_apart(const fp4_moe_route_desc *route, fp4_error *error) {
  int64_t count = route->tokens * route->top_k;
  fp4_footprint all;
  all.count = 0;
  fp4_add_words(&all, "offsets", route->offsets, route->experts + 1);
  fp4_add_words(&all, "row_index", route->row_index, count);
  fp4_add_words(&all, "slots", route->slots, count);
  fp4_end_outputs(&all);
  fp4_add_words(&all, "choices", route->choices, count);
  return fp4_check_apart(&all, error);
}

fp4_status fp4_moe_route(fp4_device *device, const fp4_moe_route_desc *route, void *stream, fp4_error *error) {
  fp4_moe_route_desc desc;
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_read_descriptor("route", route, &desc, sizeof desc, error));
  FP4_CHECK(check_choices(desc.tokens, desc.top_k, error));
  FP4_CHECK(fp4_check_range("experts", desc.experts, 1, FP4_MAX_EXPERTS, error));
  FP4_CHECK(fp4_check_words("choices", desc.choices, desc.tokens > 0, error));
  FP4_CHECK(fp4_check_words("offsets", desc.offsets, true, error));
  FP4_CHECK(fp4_check_words("row_index", desc.row_index, desc.tokens > 0, error));
  FP4_CHECK(fp4_check_words("slots", desc.slots, desc.tokens > 0, error));
  FP4_CHECK(check_route_apart(&desc, error));
  return device->ops->moe_route(device, &desc, stream, error);
}

static fp4_status prepare_rows(fp4_matrix *matrix, const fp4_operand *operand, fp4_error *error) {
  FP4_CHECK(fp4_check_matrix(matrix, operand, error));
  FP4_CHECK(fp4_check_no_global(operand->name, matrix, error));
  fp4_complete_matrix(matrix, operand->rows, operand->columns);
  return FP4_OK;
}

static fp4_status check_sum_apart(const fp4_moe_sum_desc *sum, fp4_error *error) {
  fp4_footprint all;
  all.count = 0;
  fp4_add_values(&all, "out", &sum->out, sum->tokens, sum->n, 1);
  fp4_end_outputs(&all);
  fp4_add_values(&all, "in", &sum->in, sum->rows, sum->n, 1);
  fp4_add_words(&all, "slots", sum->slots, sum->tokens * sum->top_k);
  fp4_add_words(&all, "weights", sum->weights, sum->tokens * sum->top_k);
  if (sum->addend.data && !fp4_is_same_view(&sum->addend, &sum->out, sum->tokens, 1))
    fp4_add_values(&all, "addend", &sum->addend, sum->tokens, sum->n, 1);
  return fp4_check_apart(&all, error);
}

static fp4_status prepare_sum(fp4_moe_sum_desc *sum, fp4_error *error) {
  FP4_CHECK(check_choices(sum->tokens, sum->top_k, error));
  FP4_CHECK(fp4_check_range("rows", sum->rows, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("n", sum->n, 1, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_words("slots", sum->slots, sum->tokens > 0, error));
  FP4_CHECK(fp4_check_words("weights", sum->weights, false, error));
  if (sum->out.type == FP4_TYPE_DEFAULT)
    sum->out.type = sum->in.type;
  FP4_CHECK(fp4_check_type("in.type", sum->in.type, FP4_FLOAT_TYPES, error));
  FP4_CHECK(fp4_check_type("out.type", sum->out.type, FP4_FLOAT_TYPES, error));
  unsigned needs = sum->tokens ? FP4_NEEDS_DATA : 0;
  FP4_CHECK(prepare_rows(&sum->in, &(fp4_operand){"in", sum->rows, sum->n, 1, sum->rows ? needs : 0}, error));
  FP4_CHECK(prepare_rows(&sum->out, &(fp4_operand){"out", sum->tokens, sum->n, 1, needs | FP4_IS_WRITTEN}, error));
  FP4_CHECK(
      fp4_prepare_addend(&sum->addend, sum->out.type, &(fp4_operand){"addend", sum->tokens, sum->n, 1, needs}, error));
  return check_sum_apart(sum, error);
}

fp4_status fp4_moe_sum(fp4_device *device, const fp4_moe_sum_desc *sum, void *stream, fp4_error *error) {
  fp4_moe_sum_desc desc;
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_read_descriptor("sum", sum, &desc, sizeof desc, error));
  FP4_CHECK(prepare_sum(&desc, error));
  return desc.tokens ? device->ops->moe_sum(device, &desc, stream, error) : FP4_OK;
}
