/* Picks a product's kernel, waves and slices of K: a pure function of the job and the GPU. */
#include "cost.h"

enum {
  /* MXFP4 is quantised in the product's kernel with so few rows in all, and no workspace is asked for it. */
  ALWAYS_FUSED_ROWS = 32,
  /* With more rows than this, only where that quantises none more than twice. */
  MOST_FUSED_ROWS = 64,
  MOST_UNROUNDED_ROWS = 32,    /* in all: no 8-bit kernel is tried, and no workspace is asked for one */
  SHORTEST_SLICE = 8,          /* steps: one for each wave */
  SLICE_ROOM_PER_UNIT = 16384, /* bytes: the sums of two of the largest stream tiles */
};

static void survey_problem(fp4_gfx_survey *found, const fp4_job *job, const fp4_gemm_desc *gemm) {
  bool batched = job->kind == FP4_JOB_GEMM && gemm->batch > 1;
  bool stacked = batched || job->routing.experts > 1;
  int64_t a_rows =
      (job->kind == FP4_JOB_MOE ? fp4_min(job->routing.a_rows, gemm->m) : gemm->m) * (batched ? gemm->batch : 1);
  found->a_aligned &= fp4_gfx_is_aligned(&gemm->a, batched);
  found->weights_aligned &= fp4_gfx_is_aligned(&gemm->b, stacked);
  if (job->gated)
    found->weights_aligned &= fp4_gfx_is_aligned(&gemm->b2, stacked);
  found->a_fragments += fp4_gfx_tiles(a_rows, FRAGMENT_ROWS) * fp4_gfx_tiles(gemm->k, STEP_K);
  found->slice_size += (double)fp4_gfx_slice_stride(job, gemm) * (double)gemm->m * (batched ? (double)gemm->batch : 1);
}

/* Groups are read as the caller wrote them, which is quicker and tells as much: default strides are aligned. */
static int64_t survey_groups(fp4_gfx_survey *found, const fp4_job *job) {
  int64_t occupied = 0;
  for (int64_t index = 0; index < job->group_count; index++) {
    const fp4_gemm_desc *group = fp4_group_sizes(job, index);
    if (group->m > 0) {
      survey_problem(found, job, group);
      occupied++;
    }
  }
  return occupied;
}

static fp4_gfx_survey survey_job(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_gfx_survey found = {.count = gemm->batch,
                          .m = gemm->m,
                          .n = job->gated ? 2 * gemm->n : gemm->n,
                          .steps = fp4_gfx_tiles(gemm->k, STEP_K),
                          .a_aligned = true,
                          .weights_aligned = true};
  if (job->kind == FP4_JOB_GROUPED)
    found.count = survey_groups(&found, job);
  else
    survey_problem(&found, job, gemm);
  if (job->kind == FP4_JOB_MOE)
    found.count = fp4_min(job->routing.experts, gemm->m);
  if (job->kind != FP4_JOB_GEMM && found.count > 0)
    found.m = fp4_ceil_div(gemm->m, found.count);
  return found;
}

/* What staging would make of the activations, or 0 where it has nothing to do. */
static fp4_type staged_type(const fp4_job *job) {
  if (job->gemm.quantize)
    return job->gemm.b.type;
  return fp4_must_stage(job) ? fp4_sixteen_bits(job).type : FP4_TYPE_DEFAULT;
}

/* Whether a product's kernel can quantise the activations itself. */
static bool can_fuse(const fp4_job *job) {
  return staged_type(job) == FP4_MXFP4 && !job->normed && job->gemm.a.type != FP4_F32;
}

static bool rounds(const fp4_gfx_variant *variant) {
  return variant->activations == TYPE_MXFP8;
}

static bool stages(const fp4_gfx_variant *variant, const fp4_job *job) {
  return rounds(variant) || variant->activations == (int)staged_type(job);
}

/* Why the kernel cannot take the job, or NULL. */
static inline const char *obstacle(const fp4_gfx_variant *variant, const fp4_job *job, const fp4_gfx_survey *found) {
  const fp4_gemm_desc *gemm = &job->gemm;
  int activations = (int)(staged_type(job) ? staged_type(job) : gemm->a.type);
  bool fuses = variant->activations == TYPE_TO_MXFP4 && can_fuse(job);
  if (rounds(variant) && !fp4_may_round_to_mxfp8(job))
    return "it needs FP4_ALLOW_8_BITS without FP4_BATCH_INVARIANT, MXFP4 weights and wider activations";
  if (variant->weights != (int)gemm->b.type || (variant->activations != activations && !fuses && !rounds(variant)))
    return "it is for other types";
  if (job->gated && variant->columns == FRAGMENT_ROWS)
    return "its tile is too narrow for a gate";
  if (variant->family != FP4_GFX_FAMILY_bytewise &&
      !(found->weights_aligned && (found->a_aligned || stages(variant, job))))
    return "it needs the rows of a, b and b2 to start on multiples of 4 bytes";
  return NULL;
}

static fp4_status choose_by_name(const fp4_job *job, const fp4_gfx_survey *found, int *kernel, fp4_error *error) {
  const char *name = job->gemm.kernel;
  *kernel = fp4_hsa_find_kernel(name);
  if (*kernel < 0)
    return fp4_fail(error, FP4_ERROR_KERNEL, "gfx950 has no kernel named %s", name);
  const char *reason = obstacle(&fp4_gfx_variants[*kernel], job, found);
  if (reason)
    return fp4_fail(error, FP4_ERROR_KERNEL, "the kernel %s cannot take this problem: %s", name, reason);
  return FP4_OK;
}

static bool is_invariant(const fp4_job *job) {
  return job->gemm.flags & FP4_BATCH_INVARIANT;
}

/* The most workspace that slices may take, which grows with m. None where even one row's tiles fill the GPU. */
static size_t slice_room(const fp4_hsa_gpu *gpu, const fp4_job *job, const fp4_gfx_survey *found) {
  int64_t most_slices = found->steps / SHORTEST_SLICE;
  if (most_slices < 2 || is_invariant(job) || found->n > PATCH_COLUMNS * (int64_t)gpu->cu_count / 2)
    return 0;
  double wanted = found->slice_size * (double)most_slices;
  size_t limit = (size_t)gpu->cu_count * SLICE_ROOM_PER_UNIT;
  return wanted < (double)limit ? (size_t)wanted : limit;
}

static bool leaves_most_idle(const fp4_hsa_gpu *gpu, double workgroups) {
  return 2 * workgroups <= gpu->cu_count;
}

/* Waves share K until each has one step, or the GPU has twice the waves that it can hold. One wave alone adds K in the
 * tiled family's order, so with that a row gets the same bits from every kernel. */
static int wave_count(const fp4_hsa_gpu *gpu, const fp4_job *job, const fp4_gfx_variant *variant, double workgroups,
                      int64_t steps) {
  int waves = variant->waves;
  if (variant->family == FP4_GFX_FAMILY_tiled)
    return waves;
  if (is_invariant(job))
    return 1;
  while (waves > 2 && (waves / 2 >= steps || workgroups * waves >= 4.0 * FP4_GFX_RESIDENT_WAVES * gpu->cu_count))
    waves /= 2;
  return waves;
}

/* Where its tiles leave most compute units idle, K is sliced to give each a workgroup, as far as `room` allows. */
static fp4_gfx_choice arrange(const fp4_hsa_gpu *gpu, const fp4_job *job, const fp4_gfx_survey *found, int kernel,
                              size_t room) {
  const fp4_gfx_variant *variant = &fp4_gfx_variants[kernel];
  double tiles = fp4_gfx_tile_count(variant, found);
  fp4_gfx_choice choice = {.kernel = kernel,
                           .slices = 1,
                           .slice_steps = (int)fp4_round_up(found->steps, 2),
                           .staged_type = stages(variant, job) ? (fp4_type)variant->activations : FP4_TYPE_DEFAULT};
  if (variant->family != FP4_GFX_FAMILY_tiled && tiles > 0 && leaves_most_idle(gpu, tiles) &&
      2 * found->slice_size <= (double)room) {
    int64_t most = fp4_min((int64_t)((double)room / found->slice_size), found->steps / SHORTEST_SLICE);
    int64_t slices = fp4_min(most, gpu->cu_count / (int64_t)tiles);
    choice.slice_steps = (int)fp4_round_up(fp4_ceil_div(found->steps, slices), 2);
    choice.slices = (int)fp4_ceil_div(found->steps, choice.slice_steps);
  }
  choice.waves = wave_count(gpu, job, variant, tiles * choice.slices, fp4_min(choice.slice_steps, found->steps));
  return choice;
}

static bool always_fuses(const fp4_job *job) {
  return can_fuse(job) && job->gemm.m <= ALWAYS_FUSED_ROWS;
}

static bool may_round(const fp4_job *job) {
  return fp4_may_round_to_mxfp8(job) && job->gemm.m > MOST_UNROUNDED_ROWS;
}

static bool is_wasteful(const fp4_gfx_variant *variant, const fp4_job *job, const fp4_gfx_survey *found) {
  if (rounds(variant))
    return !may_round(job);
  if (variant->family == FP4_GFX_FAMILY_bytewise && found->a_aligned && found->weights_aligned)
    return true;
  if (variant->activations == TYPE_TO_MXFP4)
    return job->gemm.m > MOST_FUSED_ROWS && found->n > INT64_C(2) * variant->columns;
  return always_fuses(job);
}

/* The estimates are too rough to justify idle compute units, so they only rank choices that are alike in that.
 * A bytewise kernel takes any job of its types, so there is always one. */
static fp4_gfx_choice best_choice(const fp4_hsa_gpu *gpu, const fp4_job *job, const fp4_gfx_survey *found,
                                  size_t room) {
  fp4_gfx_choice best = {0};
  double best_time = __builtin_inf();
  bool best_idles = true;
  for (int kernel = 0; kernel < FP4_GFX_PRODUCTS; kernel++) {
    const fp4_gfx_variant *variant = &fp4_gfx_variants[kernel];
    if (obstacle(variant, job, found) || is_wasteful(variant, job, found))
      continue;
    fp4_gfx_choice choice = arrange(gpu, job, found, kernel, room);
    bool idles = variant->family == FP4_GFX_FAMILY_bytewise ||
                 leaves_most_idle(gpu, fp4_gfx_tile_count(variant, found) * choice.slices);
    double time = fp4_gfx_microseconds(gpu, &choice, found);
    if (idles == best_idles ? time < best_time : best_idles) {
      best = choice;
      best_time = time;
      best_idles = idles;
    }
  }
  return best;
}

static size_t staged_bytes(const fp4_job *job, fp4_type type) {
  fp4_staging staging;
  fp4_stage(&staging, job, (fp4_stage_form){.type = type});
  return staging.bytes;
}

/* The workspace that it asks for depends on no address and grows with m, whichever kernel wins. */
fp4_status fp4_gfx_choose(const fp4_hsa_gpu *gpu, const fp4_job *job, size_t workspace_size, fp4_gfx_choice *choice,
                          fp4_error *error) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_gfx_survey found = survey_job(job);
  bool may_stage = !always_fuses(job);
  bool rounding = may_round(job);
  int named = 0;
  if (gemm->kernel) {
    fp4_status status = choose_by_name(job, &found, &named, error);
    if (status != FP4_OK)
      return status;
    may_stage = stages(&fp4_gfx_variants[named], job);
    rounding = rounds(&fp4_gfx_variants[named]);
  }
  size_t exact = may_stage ? staged_bytes(job, staged_type(job)) : 0;
  size_t rounded = rounding ? staged_bytes(job, FP4_MXFP8) : 0;
  size_t needed = exact > rounded ? exact : rounded;
  size_t wanted = needed + slice_room(gpu, job, &found);
  size_t usable = workspace_size < wanted ? workspace_size : wanted;
  size_t room = usable > needed ? usable - needed : 0;
  *choice = gemm->kernel ? arrange(gpu, job, &found, named, room) : best_choice(gpu, job, &found, room);
  choice->needed_size = needed;
  choice->wanted_size = wanted;
  return FP4_OK;
}

fp4_status fp4_hsa_plan(const fp4_hsa_gpu *gpu, const fp4_job *job, fp4_plan *plan, fp4_error *error) {
  fp4_gfx_choice choice;
  fp4_status status = fp4_gfx_choose(gpu, job, SIZE_MAX, &choice, error);
  if (status != FP4_OK)
    return status;
  plan->kernel = fp4_hsa_kernels[choice.kernel].name;
  plan->workspace_size = choice.wanted_size;
  return FP4_OK;
}

/* A fragment's codes are 1024 consecutive bytes in AITER's layout, and its scales lie in few cache lines in any but
 * the linear one. */
void fp4_hsa_best_layout(fp4_type type, fp4_type activation_type, fp4_layout *data_layout, fp4_layout *scale_layout) {
  (void)activation_type;
  *data_layout = type == FP4_MXFP4 ? FP4_AITER : FP4_LINEAR;
  *scale_layout = type == FP4_MXFP4 ? FP4_AITER : FP4_TILED;
}
