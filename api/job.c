/* From a caller's product descriptors to a checked job with its defaults filled in. */
#include "frame/stage.h"
#include "overlap.h"

void fp4_align_workspace(void **workspace, size_t *size) {
  size_t skip = (0 - (uintptr_t)*workspace) % FP4_WORKSPACE_ALIGNMENT;
  bool usable = *workspace && *size > skip;
  *workspace = usable ? (char *)*workspace + skip : NULL;
  *size = usable ? *size - skip : 0;
}

static void start_job(fp4_job *job, fp4_job_kind kind) {
  job->kind = kind;
  job->has_addend = job->has_row_globals = job->may_derive = false;
  job->routing = (fp4_routing){0};
  job->groups = job->first_groups = NULL;
  job->staging = NULL;
  job->group_count = 0;
}

/* Checks one of the job's products, and notes what it asks for. */
static fp4_status add_product(fp4_job *job, fp4_gemm_desc *gemm, fp4_setting call, fp4_error *error) {
  call.routing = job->kind == FP4_JOB_MOE ? &job->routing : NULL;
  FP4_CHECK(fp4_prepare_product(gemm, &call, error));
  job->has_addend |= gemm->addend.type != FP4_TYPE_DEFAULT;
  job->has_row_globals |= gemm->a.row_globals || gemm->b.row_globals || gemm->b2.row_globals;
  job->may_derive |=
      gemm->quantize == FP4_QUANTIZE_NVFP4 && (gemm->a.global_ptr || !fp4_is_usable_global(gemm->a.global));
  return FP4_OK;
}

static fp4_status finish_job(fp4_job *job, bool planning, fp4_error *error) {
  job->gated = job->gemm.b2.type != FP4_TYPE_DEFAULT;
  job->normed = job->gemm.norm.type != FP4_TYPE_DEFAULT;
  if (!planning && job->gemm.m > 0)
    FP4_CHECK(fp4_check_job_apart(job, error));
  fp4_align_workspace(&job->gemm.workspace, &job->gemm.workspace_size);
  return FP4_OK;
}

fp4_status fp4_require_room(size_t workspace_size, size_t needed, fp4_error *error) {
  if (workspace_size >= needed)
    return FP4_OK;
  return fp4_fail(
      error, FP4_ERROR_WORKSPACE,
      "the workspace has %zu bytes once aligned to %d, and this call needs %zu; its plan gives the size to pass",
      workspace_size, FP4_WORKSPACE_ALIGNMENT, needed);
}

fp4_status fp4_require_workspace(const fp4_job *job, size_t needed, fp4_error *error) {
  return fp4_require_room(job->gemm.workspace_size, needed, error);
}

fp4_status fp4_prepare_gemm(const fp4_gemm_desc *gemm, bool planning, fp4_job *job, fp4_error *error) {
  FP4_CHECK(fp4_read_descriptor("gemm", gemm, &job->gemm, sizeof job->gemm, error));
  start_job(job, FP4_JOB_GEMM);
  FP4_CHECK(add_product(job, &job->gemm, (fp4_setting){.planning = planning}, error));
  return finish_job(job, planning, error);
}

static fp4_status prepare_routing(fp4_routing *routing, const fp4_gemm_desc *gemm, bool planning, fp4_error *error) {
  int64_t m = gemm->m;
  FP4_REQUIRE(gemm->batch == 0 || gemm->batch == 1, "batch is %lld, but a mixture of experts has none",
              (long long)gemm->batch);
  FP4_REQUIRE(gemm->a.scale_layout == FP4_LINEAR, "a.scale_layout is %d; a mixture of experts needs FP4_LINEAR",
              (int)gemm->a.scale_layout);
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
  start_job(job, FP4_JOB_MOE);
  FP4_CHECK(fp4_read_descriptor("routing", routing, &job->routing, sizeof job->routing, error));
  FP4_CHECK(prepare_routing(&job->routing, &job->gemm, planning, error));
  FP4_CHECK(add_product(job, &job->gemm, (fp4_setting){.planning = planning}, error));
  return finish_job(job, planning, error);
}

fp4_status fp4_prepare_step(fp4_job *job, int64_t experts, int64_t gathered_rows, bool is_down, fp4_error *error) {
  start_job(job, experts ? FP4_JOB_MOE : FP4_JOB_GEMM);
  if (experts) {
    job->routing = (fp4_routing){FP4_INIT(job->routing), .experts = experts, .a_rows = gathered_rows};
    FP4_CHECK(prepare_routing(&job->routing, &job->gemm, true, error));
  }
  FP4_CHECK(add_product(job, &job->gemm, (fp4_setting){.planning = true, .is_down = is_down}, error));
  return finish_job(job, true, error);
}

/* ---- Groups ---- */

/* The caller's array may be of another release's descriptors. */

static void share_bias_types(const fp4_job *job, fp4_gemm_desc *group) {
  group->bias.type = job->gemm.bias.type;
  group->bias2.type = job->gemm.bias2.type;
}

void fp4_job_group(const fp4_job *job, int64_t index, fp4_gemm_desc *group) {
  if (index < FP4_KEPT_GROUPS) {
    fp4_copy_descriptor(&job->first_groups[index], group, sizeof *group);
  } else {
    fp4_copy_descriptor(fp4_group_sizes(job, index), group, sizeof *group);
    fp4_complete_product(group);
    share_bias_types(job, group);
  }
  if (job->staging)
    fp4_stage_group(job->staging, index, group);
}

static bool same_gate(const fp4_gate *one, const fp4_gate *other) {
  return one->activation == other->activation && one->alpha == other->alpha && one->limit == other->limit &&
         one->offset == other->offset && one->up_limit == other->up_limit;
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
  if (one->norm.type != other->norm.type || one->norm.epsilon != other->norm.epsilon)
    return "norm.type or norm.epsilon";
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
  const fp4_gemm_desc *given = fp4_group_sizes(job, index);
  FP4_REQUIRE(given->size == job->groups->size, "size is %zu, but the first group's is %zu", given->size,
              job->groups->size);
  FP4_CHECK(fp4_read_descriptor("gemm", given, group, sizeof *group, error));
  FP4_REQUIRE(group->batch == 0 || group->batch == 1, "batch is %lld, but a group has none", (long long)group->batch);
  FP4_REQUIRE(!group->workspace && !group->kernel, "workspace or kernel is set; they belong in the fp4_grouped_desc");
  FP4_CHECK(add_product(job, group, (fp4_setting){.planning = planning}, error));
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
  start_job(job, FP4_JOB_GROUPED);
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
  return finish_job(job, planning, error);
}
