/* The checks and defaults of one fp4_gemm_desc. */
#include "check.h"
#include "numbers.h"

#define KNOWN_FLAGS (FP4_CONSTANT_WEIGHTS | FP4_BATCH_INVARIANT | FP4_ACTIVATE | FP4_ALLOW_8_BITS)

static bool is_gated(const fp4_gemm_desc *gemm) {
  return gemm->b2.data || gemm->b2.type;
}

static bool is_normed(const fp4_gemm_desc *gemm) {
  return gemm->norm.weight || gemm->norm.type || gemm->norm.epsilon != 0;
}

static int64_t rows_of_a(const fp4_gemm_desc *gemm, const fp4_routing *routing) {
  return routing ? routing->a_rows : gemm->m;
}

/* ---- Defaults ---- */

static void default_type(fp4_type *type, fp4_type by_default) {
  if (*type == FP4_TYPE_DEFAULT)
    *type = by_default;
}

/* Whoever has BF16, F32 or 8-bit activations seldom means F16, whose range is also too small for them. */
static fp4_type default_output_type(fp4_type a_type) {
  return a_type == FP4_BF16 || a_type == FP4_F32 || fp4_is_fp8(a_type) ? FP4_TYPE_DEFAULT : FP4_F16;
}

/* The defaults that need no arithmetic, so that they are safe before the checks. */
static void complete_choices(fp4_gemm_desc *gemm) {
  if (gemm->batch == 0)
    gemm->batch = 1;
  default_type(&gemm->a.type, gemm->b.type);
  if (gemm->b2.data)
    default_type(&gemm->b2.type, gemm->b.type);
  default_type(&gemm->c.type, default_output_type(gemm->a.type));
  if (is_normed(gemm))
    default_type(&gemm->norm.type, gemm->a.type);
  default_type(&gemm->bias.type, gemm->c.type);
  default_type(&gemm->bias2.type, gemm->c.type);
  if (gemm->gate.alpha == 0)
    gemm->gate.alpha = 1;
  if (gemm->gate.limit == 0)
    gemm->gate.limit = fp4_bits_float(FP4_F32_INFINITY);
}

static void complete_bias(fp4_bias *bias, int64_t n, bool per_expert) {
  if (bias->stride == 0)
    bias->stride = (int32_t)fp4_element_size(bias->type);
  bias->batch_stride = fp4_batch_stride(bias->batch_stride, per_expert ? n * bias->stride : 0);
}

static void complete_weights(fp4_matrix *weights, int64_t n, int64_t k, bool per_expert) {
  if (per_expert && weights->global_stride == 0)
    weights->global_stride = sizeof(float);
  fp4_complete_matrix(weights, n, k);
}

static void complete_views(fp4_gemm_desc *gemm, const fp4_routing *routing) {
  static const fp4_matrix no_matrix = {.global = 1};
  bool derives = gemm->quantize == FP4_QUANTIZE_NVFP4 && gemm->a.global == 0 && !gemm->a.global_ptr;
  fp4_complete_matrix(&gemm->a, rows_of_a(gemm, routing), gemm->k);
  if (derives)
    gemm->a.global = 0;
  complete_weights(&gemm->b, gemm->n, gemm->k, routing != NULL);
  if (is_gated(gemm))
    complete_weights(&gemm->b2, gemm->n, gemm->k, routing != NULL);
  else
    gemm->b2 = no_matrix;
  fp4_complete_matrix(&gemm->c, gemm->m, gemm->n);
  complete_bias(&gemm->bias, gemm->n, routing != NULL);
  complete_bias(&gemm->bias2, gemm->n, routing != NULL);
  if (!is_gated(gemm) && !(gemm->flags & FP4_ACTIVATE))
    gemm->gate.activation = FP4_NO_ACTIVATION;
  if (gemm->gate.up_limit == 0)
    gemm->gate.up_limit = gemm->gate.limit;
}

void fp4_complete_product(fp4_gemm_desc *gemm) {
  complete_choices(gemm);
  complete_views(gemm, NULL);
  if (gemm->addend.data || gemm->addend.type) {
    gemm->addend.type = gemm->c.type;
    fp4_complete_matrix(&gemm->addend, gemm->m, gemm->n);
  }
}

/* ---- Checks ---- */

static fp4_status check_sizes(const fp4_gemm_desc *gemm, fp4_error *error) {
  FP4_CHECK(fp4_check_range("m", gemm->m, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("n", gemm->n, 1, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("k", gemm->k, 1, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("batch", gemm->batch, 1, FP4_MAX_DIMENSION, error));
  FP4_REQUIRE(!(gemm->flags & ~KNOWN_FLAGS), "flags has the unknown bits 0x%x", gemm->flags & ~KNOWN_FLAGS);
  return FP4_OK;
}

fp4_status fp4_settle_output_type(fp4_type *type, fp4_type a_type, fp4_error *error) {
  default_type(type, default_output_type(a_type));
  FP4_REQUIRE(*type, "c.type is not set, and has no default where a.type is %s; name the output's type",
              fp4_type_label(a_type));
  return fp4_check_type("c.type", *type, FP4_FLOAT_TYPES, error);
}

static fp4_status check_types(fp4_gemm_desc *gemm, fp4_error *error) {
  fp4_type a_type = gemm->a.type;
  FP4_CHECK(fp4_check_type("b.type", gemm->b.type, FP4_WEIGHT_TYPES, error));
  FP4_CHECK(fp4_check_whole_blocks("k", gemm->k, gemm->b.type, error));
  FP4_CHECK(fp4_check_pairing(gemm->b.type, a_type, error));
  FP4_CHECK(fp4_check_whole_blocks("k", gemm->k, a_type, error));
  FP4_CHECK(fp4_settle_output_type(&gemm->c.type, a_type, error));
  if (gemm->quantize == FP4_QUANTIZE_NONE)
    return FP4_OK;
  FP4_REQUIRE(fp4_is_float(a_type), "quantize is set, but a.type is %s; it must then be FP4_F16, FP4_BF16 or FP4_F32",
              fp4_type_label(a_type));
  return fp4_check_quantizer(gemm->quantize, gemm->b.type, error);
}

static bool has_limit(const fp4_gate *gate) {
  return fp4_float_bits(gate->limit) != FP4_F32_INFINITY;
}

/* A setting that nothing would use is refused, since whoever set it expects it to act. */
static fp4_status check_ungated(const fp4_gemm_desc *gemm, fp4_error *error) {
  const fp4_gate *gate = &gemm->gate;
  FP4_REQUIRE(!gemm->b2.scales && !gemm->b2.row_globals, "b2.%s is set, but b2.data is NULL",
              gemm->b2.scales ? "scales" : "row_globals");
  FP4_REQUIRE(!gemm->bias2.data, "bias2 is set, but there is no b2");
  FP4_REQUIRE(gemm->flags & FP4_ACTIVATE || ((gate->activation == FP4_SILU || gate->activation == FP4_NO_ACTIVATION) &&
                                             gate->alpha == 1 && !has_limit(gate) && gate->offset == 0),
              "gate is set, but there is no b2 (a plan takes b2.type as the sign of one); FP4_ACTIVATE in flags "
              "applies the activation alone");
  FP4_REQUIRE(gate->offset == 0 && gate->up_limit == 0, "gate.%s is set, but there is no b2",
              gate->offset != 0 ? "offset" : "up_limit");
  return FP4_OK;
}

static fp4_status check_second_weights(const fp4_gemm_desc *gemm, fp4_error *error) {
  FP4_REQUIRE(gemm->b2.type == gemm->b.type, "b2.type is %d (%s); it must be b's (%s)", (int)gemm->b2.type,
              fp4_type_label(gemm->b2.type), fp4_type_label(gemm->b.type));
  FP4_REQUIRE(gemm->b2.data_layout == gemm->b.data_layout, "b2.data_layout is %d; it must be b's (%d)",
              (int)gemm->b2.data_layout, (int)gemm->b.data_layout);
  FP4_REQUIRE(gemm->b2.scale_layout == gemm->b.scale_layout, "b2.scale_layout is %d; it must be b's (%d)",
              (int)gemm->b2.scale_layout, (int)gemm->b.scale_layout);
  FP4_REQUIRE(!(gemm->flags & FP4_ACTIVATE), "flags has FP4_ACTIVATE, which is for a product without b2");
  FP4_REQUIRE(gemm->gate.activation != FP4_NO_ACTIVATION, "gate.activation is FP4_NO_ACTIVATION, but there is a b2");
  return FP4_OK;
}

static fp4_status check_gate(const fp4_gate *gate, fp4_error *error) {
  fp4_activation kind = gate->activation;
  FP4_REQUIRE(!(gate->reserved[0] | gate->reserved[1] | gate->reserved[2]), "gate.reserved must be zero");
  FP4_REQUIRE((unsigned)kind <= FP4_NO_ACTIVATION, "gate.activation is %d, which is no fp4_activation", (int)kind);
  FP4_REQUIRE(fp4_is_finite(gate->alpha), "gate.alpha must be finite");
  FP4_REQUIRE(gate->limit > 0, "gate.limit must be positive, or zero for none");
  FP4_REQUIRE(fp4_is_finite(gate->offset), "gate.offset must be finite");
  FP4_REQUIRE(gate->alpha == 1 || kind <= FP4_GELU_TANH || kind == FP4_SILU_THEN_LIMIT,
              "gate.alpha is set, but this activation has none");
  FP4_REQUIRE(kind != FP4_NO_ACTIVATION || !has_limit(gate), "gate.limit is set, but FP4_NO_ACTIVATION has none");
  if (kind != FP4_SITU) {
    FP4_REQUIRE(gate->up_limit == 0, "gate.up_limit is set, but only FP4_SITU has one");
    return FP4_OK;
  }
  FP4_REQUIRE(has_limit(gate), "gate.limit is not set, and FP4_SITU needs one");
  FP4_REQUIRE(gate->up_limit >= 0 && fp4_is_finite(gate->up_limit), "gate.up_limit must be positive and finite");
  FP4_REQUIRE(gate->offset == 0, "gate.offset is set, but FP4_SITU has none");
  return FP4_OK;
}

static fp4_status check_norm(const fp4_gemm_desc *gemm, bool needs_data, fp4_error *error) {
  const fp4_norm *norm = &gemm->norm;
  const fp4_matrix *a = &gemm->a;
  FP4_REQUIRE(!norm->reserved, "norm.reserved must be zero");
  if (!is_normed(gemm))
    return FP4_OK;
  FP4_REQUIRE(fp4_is_float(a->type), "norm is set, but a.type is %s; it must then be FP4_F16, FP4_BF16 or FP4_F32",
              fp4_type_label(a->type));
  FP4_CHECK(fp4_check_type("norm.type", norm->type, FP4_FLOAT_TYPES, error));
  FP4_REQUIRE(norm->epsilon >= 0x1p-126F && fp4_is_finite(norm->epsilon),
              "norm.epsilon must be positive and finite; it has no default, so give the model's");
  FP4_REQUIRE(norm->weight || !needs_data, "norm.weight is NULL");
  FP4_REQUIRE((uintptr_t)norm->weight % (uintptr_t)fp4_element_size(norm->type) == 0,
              "norm.weight is not aligned to %d bytes", (int)fp4_element_size(norm->type));
  bool has_global = gemm->quantize != FP4_QUANTIZE_NVFP4 && (a->global_ptr || (a->global != 0 && a->global != 1));
  FP4_REQUIRE(!has_global && !a->row_globals, "a.%s is set, but a norm would cancel it",
              has_global ? "global or a.global_ptr" : "row_globals");
  return FP4_OK;
}

fp4_status fp4_check_bias(const char *name, const fp4_bias *bias, int64_t n, int64_t count, fp4_error *error) {
  FP4_REQUIRE(!bias->reserved, "%s.reserved must be zero", name);
  FP4_REQUIRE(fp4_is_float(bias->type), "%s.type is %d (%s); it must be FP4_F16, FP4_BF16 or FP4_F32", name,
              (int)bias->type, fp4_type_label(bias->type));
  if (!bias->data)
    return FP4_OK;
  int size = (int)fp4_element_size(bias->type);
  int64_t batch_stride = fp4_batch_stride(bias->batch_stride, 0);
  FP4_REQUIRE(((uintptr_t)bias->data & (uintptr_t)(size - 1)) == 0, "%s.data is not aligned to %d bytes", name, size);
  FP4_REQUIRE(bias->stride >= 0 && (bias->stride & (size - 1)) == 0,
              "%s.stride is %d; it must be a positive multiple of %d bytes", name, (int)bias->stride, size);
  FP4_REQUIRE(batch_stride >= 0 && (batch_stride & (size - 1)) == 0,
              "%s.batch_stride is %lld; it must be a positive multiple of %d bytes, or FP4_BROADCAST", name,
              (long long)batch_stride, size);
  FP4_REQUIRE(fp4_span_fits(n, bias->stride) && fp4_span_fits(count, batch_stride),
              "%s is too large: its strides pass 2^48 bytes", name);
  return FP4_OK;
}

static fp4_status check_input(const fp4_matrix *matrix, const fp4_operand *operand, bool divides, fp4_error *error) {
  FP4_CHECK(fp4_check_matrix(matrix, operand, error));
  return fp4_check_global(operand->name, matrix, divides, error);
}

/* Where fp4_moe and the other calls would take an unstated global_stride differently, it must be stated. */
static fp4_status check_stack(const char *name, const fp4_matrix *matrix, int64_t count, bool are_experts,
                              fp4_error *error) {
  bool is_one_matrix = matrix->batch_stride == FP4_BROADCAST;
  bool is_clear = are_experts ? !is_one_matrix : is_one_matrix;
  return is_clear ? FP4_OK : fp4_check_global_stride(name, matrix, count, error);
}

static fp4_status check_weights(const fp4_matrix *matrix, const fp4_operand *operand, const fp4_setting *call,
                                fp4_error *error) {
  FP4_CHECK(check_input(matrix, operand, false, error));
  return check_stack(operand->name, matrix, operand->count, call->routing != NULL, error);
}

static fp4_status check_operands(const fp4_gemm_desc *gemm, const fp4_setting *call, unsigned needs, fp4_error *error) {
  int64_t a_rows = rows_of_a(gemm, call->routing);
  int64_t stack = call->routing ? call->routing->experts : gemm->batch;
  FP4_REQUIRE(gemm->a.data_layout == FP4_LINEAR, "a.data_layout is %d; it must be FP4_LINEAR",
              (int)gemm->a.data_layout);
  FP4_CHECK(check_input(&gemm->a, &(fp4_operand){"a", a_rows, gemm->k, gemm->batch, a_rows ? needs : 0},
                        gemm->quantize == FP4_QUANTIZE_NVFP4, error));
  if (!fp4_is_float(gemm->a.type))
    FP4_CHECK(check_stack("a", &gemm->a, gemm->batch, false, error));
  FP4_CHECK(check_weights(&gemm->b, &(fp4_operand){call->is_down ? "down" : "b", gemm->n, gemm->k, stack, needs}, call,
                          error));
  if (is_gated(gemm))
    FP4_CHECK(check_weights(&gemm->b2, &(fp4_operand){"b2", gemm->n, gemm->k, stack, needs}, call, error));
  FP4_CHECK(
      fp4_check_matrix(&gemm->c, &(fp4_operand){"c", gemm->m, gemm->n, gemm->batch, needs | FP4_IS_WRITTEN}, error));
  FP4_CHECK(fp4_check_no_global("c", &gemm->c, error));
  FP4_CHECK(fp4_check_bias(call->is_down ? "down_bias" : "bias", &gemm->bias, gemm->n, stack, error));
  return fp4_check_bias("bias2", &gemm->bias2, gemm->n, stack, error);
}

fp4_status fp4_prepare_product(fp4_gemm_desc *gemm, const fp4_setting *call, fp4_error *error) {
  unsigned needs = call->planning || gemm->m == 0 ? 0 : FP4_NEEDS_BOTH;
  complete_choices(gemm);
  FP4_CHECK(check_sizes(gemm, error));
  FP4_CHECK(check_types(gemm, error));
  FP4_CHECK(is_gated(gemm) ? check_second_weights(gemm, error) : check_ungated(gemm, error));
  FP4_CHECK(check_gate(&gemm->gate, error));
  FP4_CHECK(check_norm(gemm, needs, error));
  FP4_CHECK(check_operands(gemm, call, needs, error));
  complete_views(gemm, call->routing);
  return fp4_prepare_addend(&gemm->addend, gemm->c.type, &(fp4_operand){"addend", gemm->m, gemm->n, gemm->batch, needs},
                            error);
}
