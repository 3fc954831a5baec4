/* Picks the product kernel with the lowest estimated time, in microseconds: a pure function of the job and the GPU.
 * The estimate counts instructions at the ISA guide's rates. Nothing in it has been measured. */
#include "kernels.h"

enum {
  SIMDS = 4,             /* in a compute unit */
  RESIDENT_WAVES = 8,    /* in a compute unit, with 256 registers each */
  MFMA_CYCLES = 16,      /* of a SIMD */
  VECTOR_CYCLES = 4,     /* likewise, for any other instruction */
  LOAD_CYCLES = 16,      /* of the compute unit's one memory path */
  MEMORY_LATENCY = 1200, /* of a load that misses */
  CYCLES_PER_MICROSECOND = 2400,
  LAUNCH_MICROSECONDS = 2, /* of a further dispatch, with its barrier */
  FETCH_INSTRUCTIONS = 6,
  SETUP_INSTRUCTIONS = 250,
  STORE_INSTRUCTIONS = 25,
  BYTEWISE_SLOWDOWN = 64,
  /* With so few rows in all, MXFP4 is quantised in the product's kernel, and no workspace is asked for. */
  ALWAYS_FUSED_ROWS = 32,
};

/* A job as `count` like problems, with what its addresses allow. */
typedef struct survey {
  int64_t count, m, n, steps;
  int64_t a_fragments; /* all that a launch of the quantiser would cover */
  size_t quantized_size;
  bool a_aligned, weights_aligned;
} survey;

static void survey_problem(survey *found, const fp4_job *job, const fp4_gemm_desc *gemm) {
  bool batched = job->kind == FP4_JOB_GEMM && gemm->batch > 1;
  bool stacked = batched || job->routing.experts > 1;
  int64_t a_rows = fp4_gfx_a_rows(job, gemm) * (batched ? gemm->batch : 1);
  found->a_aligned &= fp4_gfx_is_aligned(&gemm->a, batched);
  found->weights_aligned &= fp4_gfx_is_aligned(&gemm->b, stacked);
  if (job->gated)
    found->weights_aligned &= fp4_gfx_is_aligned(&gemm->b2, stacked);
  found->a_fragments += fp4_gfx_tiles(a_rows, FRAGMENT_ROWS) * fp4_gfx_tiles(gemm->k, STEP_K);
  found->quantized_size += fp4_gfx_quantized_size(job->gemm.b.type, a_rows, gemm->k);
}

/* Groups are read as the caller wrote them, which is quicker and tells as much: default strides are aligned. */
static int64_t survey_groups(survey *found, const fp4_job *job) {
  int64_t occupied = 0;
  for (int64_t index = 0; index < job->group_count; index++) {
    const fp4_gemm_desc *group = (const void *)((const char *)job->groups + (size_t)index * job->groups->size);
    if (group->m > 0) {
      survey_problem(found, job, group);
      occupied++;
    }
  }
  return occupied;
}

static survey survey_job(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  survey found = {.count = gemm->batch,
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
    found.count = fp4_gfx_min(job->routing.experts, gemm->m);
  if (job->kind != FP4_JOB_GEMM && found.count > 0)
    found.m = fp4_ceil_div(gemm->m, found.count);
  return found;
}

/* ---- The cost of a kernel ---- */

/* What one fragment costs in a step. */
typedef struct fragment_cost {
  int loads, instructions;
} fragment_cost;

static fragment_cost activation_cost(const fp4_gfx_variant *variant) {
  switch (variant->activations) {
  case TYPE_MXFP4: return (fragment_cost){2, 0};
  case TYPE_NVFP4: return (fragment_cost){3, 36};
  case TYPE_TO_MXFP4: return (fragment_cost){4, 65};
  case TYPE_F16: return (fragment_cost){4, variant->weights == TYPE_MXFP4 ? 160 : 0};
  default: return (fragment_cost){4, 0};
  }
}

static bool is_scaled(const fp4_gfx_variant *variant) {
  return variant->activations == TYPE_MXFP4 || variant->activations == TYPE_TO_MXFP4;
}

static fragment_cost weight_cost(const fp4_gfx_variant *variant) {
  if (variant->weights == TYPE_MXFP4)
    return (fragment_cost){2, is_scaled(variant) ? 0 : 19};
  return (fragment_cost){3, variant->activations == TYPE_BF16 ? 52 : 36};
}

static int mfmas_per_fragment(const fp4_gfx_variant *variant) {
  if (is_scaled(variant))
    return 1;
  return variant->activations == TYPE_F16 && variant->weights == TYPE_MXFP4 ? 8 : 4;
}

/* The cycles for which one step of one tile holds a compute unit. */
static int step_cycles(const fp4_gfx_variant *variant) {
  int row_fragments = variant->rows / FRAGMENT_ROWS;
  int column_fragments = variant->columns / FRAGMENT_ROWS;
  fragment_cost a = activation_cost(variant);
  fragment_cost b = weight_cost(variant);
  int instructions =
      row_fragments * (a.instructions + FETCH_INSTRUCTIONS) + column_fragments * (b.instructions + FETCH_INSTRUCTIONS);
  int mfmas = row_fragments * column_fragments * mfmas_per_fragment(variant);
  int arithmetic = (mfmas * MFMA_CYCLES + instructions * VECTOR_CYCLES) / SIMDS;
  int memory = (row_fragments * a.loads + column_fragments * b.loads) * LOAD_CYCLES;
  return arithmetic > memory ? arithmetic : memory;
}

static double tile_count(const fp4_gfx_variant *variant, const survey *job) {
  return (double)job->count * (double)fp4_gfx_tiles(job->m, variant->rows) *
         (double)fp4_gfx_tiles(job->n, variant->columns);
}

/* K is split until each wave has one step, or the GPU has twice the waves that it can hold. */
static int wave_count(const fp4_hsa_gpu *gpu, const fp4_gfx_variant *variant, const survey *job) {
  int waves = variant->waves;
  if (variant->family == FP4_GFX_FAMILY_tiled)
    return waves;
  double tiles = tile_count(variant, job);
  while (waves > 2 && (waves / 2 >= job->steps || tiles * waves >= 4.0 * RESIDENT_WAVES * gpu->cu_count))
    waves /= 2;
  return waves;
}

static double round_up(double value) {
  if (value > INT32_MAX)
    return value;
  double whole = (int32_t)value;
  return whole < value ? whole + 1 : whole;
}

static double product_time(const fp4_hsa_gpu *gpu, const fp4_gfx_variant *variant, const survey *job) {
  int waves = wave_count(gpu, variant, job);
  double tiles_per_unit = tile_count(variant, job) / gpu->cu_count;
  int fragments = variant->rows / FRAGMENT_ROWS * (variant->columns / FRAGMENT_ROWS);
  int ends = (waves * SETUP_INSTRUCTIONS + fragments * STORE_INSTRUCTIONS) * VECTOR_CYCLES / SIMDS;
  double busy = round_up(tiles_per_unit) * ((double)job->steps * step_cycles(variant) + ends);
  int64_t own_steps = variant->family == FP4_GFX_FAMILY_tiled ? job->steps : fp4_gfx_tiles(job->steps, waves);
  double trips = 1 + (double)own_steps / variant->depth;
  double waiting = round_up(tiles_per_unit * waves / RESIDENT_WAVES) * trips * MEMORY_LATENCY;
  /* The two overlap, but never wholly. */
  double cycles = busy > waiting ? busy + waiting / 4 : waiting + busy / 4;
  return cycles * (variant->family == FP4_GFX_FAMILY_bytewise ? BYTEWISE_SLOWDOWN : 1) / CYCLES_PER_MICROSECOND;
}

static double quantizer_time(const fp4_hsa_gpu *gpu, const survey *job) {
  double cycles = (double)job->a_fragments * SETUP_INSTRUCTIONS * VECTOR_CYCLES / SIMDS / gpu->cu_count;
  return LAUNCH_MICROSECONDS + cycles / CYCLES_PER_MICROSECOND;
}

/* ---- The choice ---- */

static bool quantizes_first(const fp4_gfx_variant *variant, const fp4_job *job) {
  return job->gemm.quantize != FP4_QUANTIZE_NONE && variant->activations == variant->weights;
}

/* Why the kernel cannot take the job, or NULL. */
static inline const char *obstacle(const fp4_gfx_variant *variant, const fp4_job *job, const survey *found) {
  const fp4_gemm_desc *gemm = &job->gemm;
  int activations = gemm->quantize == FP4_QUANTIZE_NONE ? (int)gemm->a.type : TYPE_TO_MXFP4;
  bool first = quantizes_first(variant, job);
  if (variant->weights != (int)gemm->b.type || (variant->activations != activations && !first))
    return "it is for other types";
  if (job->gated && variant->columns == FRAGMENT_ROWS)
    return "its tile is too narrow for a gate";
  if (variant->family != FP4_GFX_FAMILY_bytewise && !(found->weights_aligned && (found->a_aligned || first)))
    return "it needs the rows of a, b and b2 to start on multiples of 4 bytes";
  return NULL;
}

static fp4_status choose_by_name(const fp4_job *job, const survey *found, int *kernel, fp4_error *error) {
  const char *name = job->gemm.kernel;
  *kernel = fp4_hsa_find_kernel(name);
  if (*kernel < 0)
    return fp4_fail(error, FP4_ERROR_KERNEL, "gfx950 has no kernel named %s", name);
  const char *reason = obstacle(&fp4_gfx_variants[*kernel], job, found);
  if (reason)
    return fp4_fail(error, FP4_ERROR_KERNEL, "the kernel %s cannot take this problem: %s", name, reason);
  return FP4_OK;
}

/* A bytewise kernel takes any job of its types, so there is always one. */
static int cheapest_kernel(const fp4_hsa_gpu *gpu, const fp4_job *job, const survey *found, bool has_workspace) {
  int best = 0;
  double best_time = __builtin_inf();
  double extra_time = quantizer_time(gpu, found);
  bool aligned = found->a_aligned && found->weights_aligned;
  for (int kernel = 0; kernel < FP4_GFX_PRODUCTS; kernel++) {
    const fp4_gfx_variant *variant = &fp4_gfx_variants[kernel];
    bool first = quantizes_first(variant, job);
    bool needless = aligned && variant->family == FP4_GFX_FAMILY_bytewise;
    if (needless || (first && !has_workspace) || obstacle(variant, job, found))
      continue;
    double time = product_time(gpu, variant, found) + (first ? extra_time : 0);
    if (time < best_time) {
      best = kernel;
      best_time = time;
    }
  }
  return best;
}

/* The workspace depends on no address and grows with m, whichever kernel wins. */
fp4_status fp4_gfx_choose(const fp4_hsa_gpu *gpu, const fp4_job *job, fp4_gfx_choice *choice, fp4_error *error) {
  const fp4_gemm_desc *gemm = &job->gemm;
  survey found = survey_job(job);
  bool has_workspace =
      gemm->quantize == FP4_QUANTIZE_NVFP4 || (gemm->quantize != FP4_QUANTIZE_NONE && gemm->m > ALWAYS_FUSED_ROWS);
  if (gemm->kernel) {
    fp4_status status = choose_by_name(job, &found, &choice->kernel, error);
    if (status != FP4_OK)
      return status;
    has_workspace = quantizes_first(&fp4_gfx_variants[choice->kernel], job);
  } else {
    choice->kernel = cheapest_kernel(gpu, job, &found, has_workspace);
  }
  const fp4_gfx_variant *variant = &fp4_gfx_variants[choice->kernel];
  choice->waves = wave_count(gpu, variant, &found);
  choice->quantizes_first = quantizes_first(variant, job);
  choice->workspace_size = has_workspace ? found.quantized_size : 0;
  return FP4_OK;
}

fp4_status fp4_hsa_plan(const fp4_hsa_gpu *gpu, const fp4_job *job, fp4_plan *plan, fp4_error *error) {
  fp4_gfx_choice choice;
  fp4_status status = fp4_gfx_choose(gpu, job, &choice, error);
  if (status != FP4_OK)
    return status;
  plan->kernel = fp4_hsa_kernels[choice.kernel].name;
  plan->workspace_size = choice.workspace_size;
  return FP4_OK;
}

/* A fragment's codes are 1024 consecutive bytes in AITER's layout, and its scales lie in few cache lines in any but
 * the linear one. */
void fp4_hsa_best_layout(fp4_type type, fp4_type activation_type, fp4_layout *data_layout, fp4_layout *scale_layout) {
  (void)activation_type;
  *data_layout = type == FP4_MXFP4 ? FP4_AITER : FP4_LINEAR;
  *scale_layout = type == FP4_MXFP4 ? FP4_AITER : FP4_TILED;
}
