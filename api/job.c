/* From a caller's product descriptors to a checked job with its defaults filled in. */
#include "check.h"
#include "numbers.h"

/* What surrounds one fp4_gemm_desc in its call. */
typedef struct setting {
  const fp4_routing *routing; /* NULL but for MoE */
  bool planning;
} setting;

static bool is_gated(const fp4_gemm_desc *gemm) {
  return gemm->b2.data || gemm->b2.type;
}

static int64_t rows_of_a(const fp4_gemm_desc *gemm, const fp4_routing *routing) {
  return routing ? routing->a_rows : gemm->m;
}

/* ---- Defaults ---- */

static void default_type(fp4_type *type, fp4_type by_default) {
  if (*type == FP4_TYPE_DEFAULT)
    *type = by_default;
}

/* The defaults that need no arithmetic, so that they are safe before the checks. */
static void complete_choices(fp4_gemm_desc *gemm) {
  if (gemm->batch == 0)
    gemm->batch = 1;
  default_type(&gemm->a.type, gemm->b.type);
  if (gemm->b2.data)
    default_type(&gemm->b2.type, gemm->b.type);
  default_type(&gemm->c.type, FP4_F16);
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

static void complete_views(fp4_gemm_desc *gemm, const fp4_routing *routing) {
  static const fp4_matrix no_matrix = {.global = 1};
  fp4_complete_matrix(&gemm->a, rows_of_a(gemm, routing), gemm->k);
  fp4_complete_matrix(&gemm->b, gemm->n, gemm->k);
  if (is_gated(gemm))
    fp4_complete_matrix(&gemm->b2, gemm->n, gemm->k);
  else
    gemm->b2 = no_matrix;
  fp4_complete_matrix(&gemm->c, gemm->m, gemm->n);
  complete_bias(&gemm->bias, gemm->n, routing != NULL);
  complete_bias(&gemm->bias2, gemm->n, routing != NULL);
}

/* ---- One product's checks ---- */

static fp4_status check_sizes(const fp4_gemm_desc *gemm, fp4_error *error) {
  FP4_CHECK(fp4_check_range("m", gemm->m, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("n", gemm->n, 1, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("k", gemm->k, 1, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("batch", gemm->batch, 1, FP4_MAX_DIMENSION, error));
  FP4_REQUIRE(!(gemm->flags & ~FP4_CONSTANT_WEIGHTS), "flags has the unknown bits 0x%x",
              gemm->flags & ~FP4_CONSTANT_WEIGHTS);
  return FP4_OK;
}

static fp4_status check_types(const fp4_gemm_desc *gemm, fp4_error *error) {
  fp4_type a_type = gemm->a.type;
  FP4_CHECK(fp4_check_type("b.type", gemm->b.type, FP4_PACKED_TYPES, error));
  FP4_CHECK(fp4_check_whole_blocks("k", gemm->k, gemm->b.type, error));
  FP4_REQUIRE(a_type == gemm->b.type || fp4_is_half(a_type),
              "a.type is %d (%s); it must be b's (%s), FP4_F16 or FP4_BF16", (int)a_type, fp4_type_label(a_type),
              fp4_type_label(gemm->b.type));
  FP4_CHECK(fp4_check_type("c.type", gemm->c.type, FP4_FLOAT_TYPES, error));
  if (gemm->quantize == FP4_QUANTIZE_NONE)
    return FP4_OK;
  FP4_REQUIRE(fp4_is_half(a_type), "quantize is set, but a.type is %s; it must then be FP4_F16 or FP4_BF16",
              fp4_type_label(a_type));
  return fp4_check_quantizer(gemm->quantize, gemm->b.type, error);
}

/* A gate with nothing to gate is refused, since whoever set it expects it to act. */
static fp4_status check_ungated(const fp4_gemm_desc *gemm, fp4_error *error) {
  const fp4_gate *gate = &gemm->gate;
  FP4_REQUIRE(!gemm->b2.scales, "b2.scales is set, but b2.data is NULL");
  FP4_REQUIRE(!gemm->b2.reserved[0] && !gemm->b2.reserved[1], "b2.reserved must be zero");
  FP4_REQUIRE(!gemm->bias2.data, "bias2 is set, but there is no b2");
  FP4_REQUIRE(gate->activation == FP4_SILU && gate->alpha == 1 && fp4_float_bits(gate->limit) == FP4_F32_INFINITY &&
                  gate->offset == 0,
              "gate is set, but there is no b2 (a plan takes b2.type as the sign of one)");
  return FP4_OK;
}

static fp4_status check_gate(const fp4_gemm_desc *gemm, fp4_error *error) {
  const fp4_gate *gate = &gemm->gate;
  FP4_REQUIRE(!gate->reserved[0] && !gate->reserved[1], "gate.reserved must be zero");
  if (!is_gated(gemm))
    return check_ungated(gemm, error);
  FP4_REQUIRE(gemm->b2.type == gemm->b.type, "b2.type is %d (%s); it must be b's (%s)", (int)gemm->b2.type,
              fp4_type_label(gemm->b2.type), fp4_type_label(gemm->b.type));
  FP4_REQUIRE(gemm->b2.data_layout == gemm->b.data_layout, "b2.data_layout is %d; it must be b's (%d)",
              (int)gemm->b2.data_layout, (int)gemm->b.data_layout);
  FP4_REQUIRE(gemm->b2.scale_layout == gemm->b.scale_layout, "b2.scale_layout is %d; it must be b's (%d)",
              (int)gemm->b2.scale_layout, (int)gemm->b.scale_layout);
  FP4_REQUIRE(gate->activation == FP4_SILU || gate->activation == FP4_GELU_TANH,
              "gate.activation is %d; it must be FP4_SILU or FP4_GELU_TANH", (int)gate->activation);
  FP4_REQUIRE(fp4_is_finite(gate->alpha), "gate.alpha must be finite");
  FP4_REQUIRE(gate->limit > 0, "gate.limit must be positive, or zero for none");
  FP4_REQUIRE(fp4_is_finite(gate->offset), "gate.offset must be finite");
  return FP4_OK;
}

static fp4_status check_bias(const char *name, const fp4_bias *bias, int64_t n, int64_t count, fp4_error *error) {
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

static fp4_status check_operands(const fp4_gemm_desc *gemm, const setting *call, fp4_error *error) {
  unsigned needs = call->planning || gemm->m == 0 ? 0 : FP4_NEEDS_BOTH;
  int64_t a_rows = rows_of_a(gemm, call->routing);
  int64_t stack = call->routing ? call->routing->experts : gemm->batch;
  FP4_REQUIRE(gemm->a.data_layout == FP4_LINEAR, "a.data_layout is %d; it must be FP4_LINEAR",
              (int)gemm->a.data_layout);
  FP4_CHECK(check_input(&gemm->a, &(fp4_operand){"a", a_rows, gemm->k, gemm->batch, a_rows ? needs : 0},
                        gemm->quantize == FP4_QUANTIZE_NVFP4, error));
  FP4_CHECK(check_input(&gemm->b, &(fp4_operand){"b", gemm->n, gemm->k, stack, needs}, false, error));
  if (is_gated(gemm))
    FP4_CHECK(check_input(&gemm->b2, &(fp4_operand){"b2", gemm->n, gemm->k, stack, needs}, false, error));
  FP4_CHECK(
      fp4_check_matrix(&gemm->c, &(fp4_operand){"c", gemm->m, gemm->n, gemm->batch, needs | FP4_IS_WRITTEN}, error));
  FP4_CHECK(fp4_check_no_global("c", &gemm->c, error));
  FP4_CHECK(check_bias("bias", &gemm->bias, gemm->n, stack, error));
  FP4_CHECK(check_bias("bias2", &gemm->bias2, gemm->n, stack, error));
  /* Views may interleave, so only the certain overlap is caught: a product in place. */
  FP4_REQUIRE(!needs || !a_rows || gemm->c.data != gemm->a.data, "c.data is a.data; the output may overlap no input");
  return FP4_OK;
}

static fp4_status prepare_product(fp4_gemm_desc *gemm, const setting *call, fp4_error *error) {
  complete_choices(gemm);
  FP4_CHECK(check_sizes(gemm, error));
  FP4_CHECK(check_types(gemm, error));
  FP4_CHECK(check_gate(gemm, error));
  FP4_CHECK(check_operands(gemm, call, error));
  complete_views(gemm, call->routing);
  return FP4_OK;
}

/* ---- Jobs ---- */

static void align_workspace(fp4_gemm_desc *gemm) {
  size_t skip = (0 - (uintptr_t)gemm->workspace) % FP4_WORKSPACE_ALIGNMENT;
  bool usable = gemm->workspace && gemm->workspace_size > skip;
  gemm->workspace = usable ? (char *)gemm->workspace + skip : NULL;
  gemm->workspace_size = usable ? gemm->workspace_size - skip : 0;
}

static void finish_job(fp4_job *job, fp4_job_kind kind) {
  job->kind = kind;
  job->gated = is_gated(&job->gemm);
  align_workspace(&job->gemm);
  if (kind != FP4_JOB_MOE)
    job->routing = (fp4_routing){0};
  if (kind != FP4_JOB_GROUPED) {
    job->groups = NULL;
    job->group_count = 0;
    job->first_groups = NULL;
  }
}

fp4_status fp4_require_workspace(const fp4_job *job, size_t needed, fp4_error *error) {
  if (job->gemm.workspace_size >= needed)
    return FP4_OK;
  return fp4_fail(
      error, FP4_ERROR_WORKSPACE,
      "the workspace has %zu bytes once aligned to %d, and this call needs %zu; its plan gives the size to pass",
      job->gemm.workspace_size, FP4_WORKSPACE_ALIGNMENT, needed);
}

fp4_status fp4_prepare_gemm(const fp4_gemm_desc *gemm, bool planning, fp4_job *job, fp4_error *error) {
  FP4_CHECK(fp4_read_descriptor("gemm", gemm, &job->gemm, sizeof job->gemm, error));
  FP4_CHECK(prepare_product(&job->gemm, &(setting){NULL, planning}, error));
  finish_job(job, FP4_JOB_GEMM);
  return FP4_OK;
}

static fp4_status prepare_routing(fp4_routing *routing, int64_t m, bool planning, fp4_error *error) {
  FP4_CHECK(fp4_check_range("m", m, 0, FP4_MAX_DIMENSION, error));
  FP4_CHECK(fp4_check_range("routing.experts", routing->experts, 1, FP4_MAX_EXPERTS, error));
  FP4_CHECK(fp4_check_words("routing.offsets", routing->offsets, !planning && m > 0, error));
  FP4_CHECK(fp4_check_words("routing.row_index", routing->row_index, false, error));
  static const int32_t index_to_come; /* never read, as a plan reads no operand */
  if (planning && routing->a_rows && !routing->row_index)
    routing->row_index = &index_to_come;
  if (routing->row_index || m == 0)
    return fp4_check_range("routing.a_rows", routing->a_rows, m > 0, FP4_MAX_DIMENSION, error);
  FP4_REQUIRE(routing->a_rows == 0 || routing->a_rows >= m,
              "routing.a_rows is %lld, less than m (%lld), but row_index is NULL", (long long)routing->a_rows,
              (long long)m);
  routing->a_rows = m;
  return FP4_OK;
}

fp4_status fp4_prepare_moe(const fp4_gemm_desc *gemm, const fp4_routing *routing, bool planning, fp4_job *job,
                           fp4_error *error) {
  FP4_CHECK(fp4_read_descriptor("gemm", gemm, &job->gemm, sizeof job->gemm, error));
  FP4_CHECK(fp4_read_descriptor("routing", routing, &job->routing, sizeof job->routing, error));
  FP4_CHECK(prepare_routing(&job->routing, job->gemm.m, planning, error));
  FP4_REQUIRE(job->gemm.batch == 0 || job->gemm.batch == 1, "batch is %lld, but a mixture of experts has none",
              (long long)job->gemm.batch);
  FP4_REQUIRE(job->gemm.a.scale_layout == FP4_LINEAR, "a.scale_layout is %d; a mixture of experts needs FP4_LINEAR",
              (int)job->gemm.a.scale_layout);
  FP4_CHECK(prepare_product(&job->gemm, &(setting){&job->routing, planning}, error));
  finish_job(job, FP4_JOB_MOE);
  return FP4_OK;
}

/* ---- Groups ---- */

/* The caller's array may be of another release's descriptors. */
static const fp4_gemm_desc *group_at(const fp4_gemm_desc *groups, int64_t index) {
  return (const void *)((const char *)groups + (size_t)index * groups->size);
}

/* A group with no bias still has the type of the others'. */
static void share_bias_types(const fp4_job *job, fp4_gemm_desc *group) {
  group->bias.type = job->gemm.bias.type;
  group->bias2.type = job->gemm.bias2.type;
}

void fp4_job_group(const fp4_job *job, int64_t index, fp4_gemm_desc *group) {
  if (index < FP4_KEPT_GROUPS) {
    fp4_copy_descriptor(&job->first_groups[index], group, sizeof *group);
    return;
  }
  fp4_copy_descriptor(group_at(job->groups, index), group, sizeof *group);
  complete_choices(group);
  complete_views(group, NULL);
  share_bias_types(job, group);
}

static bool same_gate(const fp4_gate *one, const fp4_gate *other) {
  return one->activation == other->activation && one->alpha == other->alpha && one->limit == other->limit &&
         one->offset == other->offset;
}

static bool bias_types_clash(const fp4_bias *one, const fp4_bias *other) {
  return one->data && other->data && one->type != other->type;
}

/* The first thing that groups must share and these do not, or NULL. */
static const char *unshared_field(const fp4_gemm_desc *one, const fp4_gemm_desc *other) {
  if (one->b.type != other->b.type)
    return "b.type";
  if (one->a.type != other->a.type)
    return "a.type";
  if (one->b2.type != other->b2.type)
    return "b2";
  if (one->c.type != other->c.type)
    return "c.type";
  if (one->a.scale_layout != other->a.scale_layout)
    return "a.scale_layout";
  if (one->b.data_layout != other->b.data_layout)
    return "b.data_layout";
  if (one->b.scale_layout != other->b.scale_layout)
    return "b.scale_layout";
  if (bias_types_clash(&one->bias, &other->bias))
    return "bias.type";
  if (bias_types_clash(&one->bias2, &other->bias2))
    return "bias2.type";
  if (!same_gate(&one->gate, &other->gate))
    return "gate";
  if (one->quantize != other->quantize)
    return "quantize";
  return one->flags != other->flags ? "flags" : NULL;
}

static fp4_status merge_group(fp4_gemm_desc *all, const fp4_gemm_desc *group, fp4_error *error) {
  const char *field = unshared_field(all, group);
  FP4_REQUIRE(!field, "%s differs from an earlier group's", field);
  all->m += group->m;
  FP4_REQUIRE(all->m <= FP4_MAX_DIMENSION, "m brings the groups' rows to %lld; the most is %d", (long long)all->m,
              FP4_MAX_DIMENSION);
  all->n = group->n > all->n ? group->n : all->n;
  all->k = group->k > all->k ? group->k : all->k;
  if (group->bias.data)
    all->bias = group->bias;
  if (group->bias2.data)
    all->bias2 = group->bias2;
  return FP4_OK;
}

static fp4_status add_group(fp4_job *job, int64_t index, bool planning, fp4_gemm_desc *group, fp4_error *error) {
  const fp4_gemm_desc *given = group_at(job->groups, index);
  FP4_REQUIRE(given->size == job->groups->size, "size is %zu, but the first group's is %zu", given->size,
              job->groups->size);
  FP4_CHECK(fp4_read_descriptor("gemm", given, group, sizeof *group, error));
  FP4_REQUIRE(group->batch == 0 || group->batch == 1, "batch is %lld, but a group has none", (long long)group->batch);
  FP4_REQUIRE(!group->workspace && !group->kernel, "workspace or kernel is set; they belong in the fp4_grouped_desc");
  FP4_CHECK(prepare_product(group, &(setting){NULL, planning}, error));
  if (index > 0)
    return merge_group(&job->gemm, group, error);
  job->gemm = *group;
  return FP4_OK;
}

static fp4_status blame_group(int64_t index, fp4_status status, fp4_error *error) {
  if (!error)
    return status;
  fp4_error cause = *error;
  return fp4_fail(error, status, "groups[%lld]: %s", (long long)index, cause.message);
}

fp4_status fp4_prepare_grouped(const fp4_grouped_desc *grouped, bool planning, fp4_grouped_job *storage,
                               fp4_error *error) {
  fp4_job *job = &storage->job;
  fp4_grouped_desc all;
  FP4_CHECK(fp4_read_descriptor("grouped", grouped, &all, sizeof all, error));
  FP4_CHECK(fp4_check_range("count", all.count, 0, FP4_MAX_DIMENSION, error));
  FP4_REQUIRE(all.groups || all.count == 0, "groups is NULL");
  job->groups = all.groups;
  job->group_count = all.count;
  job->first_groups = storage->kept;
  if (all.count == 0)
    job->gemm = (fp4_gemm_desc){0};
  for (int64_t index = 0; index < all.count; index++) {
    fp4_gemm_desc later;
    fp4_status status =
        add_group(job, index, planning, index < FP4_KEPT_GROUPS ? &storage->kept[index] : &later, error);
    if (status != FP4_OK)
      return blame_group(index, status, error);
  }
  for (int64_t index = 0; index < all.count && index < FP4_KEPT_GROUPS; index++)
    share_bias_types(job, &storage->kept[index]);
  job->gemm.workspace = all.workspace;
  job->gemm.workspace_size = all.workspace_size;
  job->gemm.kernel = all.kernel;
  finish_job(job, FP4_JOB_GROUPED);
  return FP4_OK;
}
