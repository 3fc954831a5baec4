/* Hopper's 8-bit family. Tiles are chosen, and products launched, by the code of the 16-bit one. */
#include "loader/cuda/maps.h"
#include "loader/cuda/sm_90/builder.h"
#include "ptx/sm_90_eight/arguments.h"

#define STAGE_COLUMNS (STEPS_PER_WEIGHT_STAGE * STEP_COLUMNS)
#define MOST_MAP_STRIDE (INT64_C(1) << 40)
#define PIECE_COLUMNS 32 /* that a thread of the first kernel holds */
#define SPREAD_BLOCKS 4  /* of that kernel on an SM, or one fewer, which share SPREADING_BYTES */
#define SPREADING_BYTES (216 << 10)
#define PEAK_BYTES (MOST_ROUNDING_THREADS / 32 * 4) /* all that a block of it uses */

#define FEW_ROWS 80          /* whose time goes to reading the weights */
#define MOST_SHARE 0.93F     /* of the 16-bit kernels' time, for precision to be worth giving up */
#define LATER_START 1.3F     /* of a tile's fixed cost */
#define LONG_TIME 200.0F     /* µs, in which blocks drift so far apart that some miss weights that leave L2 first */
#define ROUNDER_BYTE 1.7e-5F /* µs for each byte of a slot, as measured against the estimate of a tile */
#define ROUNDER_WARPS 12
#define FEWEST_ROUNDER_WARPS 8

#define TILE(name, ...) {__VA_ARGS__, EIGHT_PLANE_STEPS, EIGHT_TABLE_BYTES, false},
static const fp4_sm90_tile tiles[] = {EIGHT_KERNELS(TILE)};
enum { PRODUCT_COUNT = sizeof tiles / sizeof *tiles };

static const fp4_cuda_kernel kernels[] = {EIGHT_KERNELS(SM90_PRODUCT_ENTRY){"sm90_eight_round", MOST_ROUNDING_THREADS,
                                                                            SPREADING_BYTES / (SPREAD_BLOCKS - 1)}};

static fp4_stage_form form(const fp4_job *job) {
  const bool staged = fp4_must_stage(job) || job->gemm.quantize;
  return fp4_allows_8_bits(job) && staged ? fp4_sixteen_bits(job) : (fp4_stage_form){0};
}

/* The first kernel takes longer than the 16-bit one, and one that quantises passes over the activations before it. */
static float input_time(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_sm90_summary *summary) {
  const struct fp4_sm90_costs *cost = &gpu->costs->sm90;
  const bool quantises = job->staging && job->staging->source->gemm.quantize;
  return LATER_START * cost->tile + (quantises ? cost->tile + (float)summary->workspace * cost->memory_byte : 0);
}

extern const fp4_cuda_family fp4_cuda_sm_90_family, fp4_cuda_sm_90_mid_family;

static bool saves_on(const fp4_cuda_family *family, const fp4_job *job, const fp4_cuda_gpu *gpu, float time) {
  fp4_cuda_choice exact;
  return !family->choose(job, gpu, FP4_CUDA_ANY_KERNEL, &exact) || time < MOST_SHARE * exact.microseconds;
}

static bool choose(const fp4_job *job, const fp4_cuda_gpu *gpu, int kernel, fp4_cuda_choice *choice) {
  const int own = job->gemm.b.type == FP4_MXFP4;
  fp4_sm90_summary summary;
  /* x has the room of its 16-bit form, which holds the rows' scales too once K passes one plane. */
  if (!fp4_allows_8_bits(job) || (kernel != FP4_CUDA_ANY_KERNEL && kernel != own) ||
      !fp4_sm90_summarize(job, &summary) || summary.fewest_steps <= EIGHT_PLANE_STEPS ||
      (kernel != own && job->kind == FP4_JOB_GEMM && summary.most_m <= FEW_ROWS) ||
      !fp4_sm90_choose_tile(job, gpu, &summary, &tiles[own], choice))
    return false;
  choice->kernel = own;
  choice->microseconds += input_time(job, gpu, &summary);
  return kernel == own || (saves_on(&fp4_cuda_sm_90_family, job, gpu, choice->microseconds) &&
                           saves_on(&fp4_cuda_sm_90_mid_family, job, gpu, choice->microseconds));
}

static size_t workspace_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return fp4_allows_8_bits(job) ? fp4_sm90_x_bound(job, gpu) : 0;
}

static void describe(fp4_sm90_builder *build, const fp4_gemm_desc *gemm, fp4_sm90_problem *problem) {
  const float unscale =
      (gemm->b.type == FP4_MXFP4 ? EIGHT_MX_UNSCALE : 1.0F) * (gemm->a.type == FP4_NVFP4 ? NVFP4_UNSCALE : 1.0F);
  fp4_fill_finish(&problem->finish, build->job, gemm, unscale);
  fp4_sm90_describe_source(build, gemm, problem);
  build->prepare.sources[build->pending].octets = fp4_cuda_ceil_div(problem->m, 8);
}

static bool can_stack(const fp4_job *job, int64_t stride) {
  return fp4_weight_entries(job, &job->gemm) == 1 || (stride > 0 && stride < MOST_MAP_STRIDE && stride % 16 == 0);
}

static uint32_t mappable_parts(const fp4_job *job, const fp4_matrix *b) {
  if (!fp4_cuda_can_map_values(b) || !can_stack(job, b->batch_stride))
    return 0;
  const bool scales = b->scale_layout == FP4_LINEAR && fp4_cuda_can_map(b->scales, b->scale_row_stride) &&
                      can_stack(job, b->scale_batch_stride);
  return scales ? MAPS_SCALES : 1;
}

/* A split product is faster without maps. */
static fp4_status map_codes(fp4_sm90_builder *build) {
  const fp4_job *job = build->job;
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_sm90_product_args *product = &build->product;
  if (job->kind == FP4_JOB_GROUPED || product->split > 1 || gemm->n == 1)
    return FP4_OK;
  product->maps_codes = at_most(mappable_parts(job, &gemm->b), mappable_parts(job, job->gated ? &gemm->b2 : &gemm->b));
  build->keeps_weights = product->maps_codes && (job->kind == FP4_JOB_MOE || build->choice->microseconds > LONG_TIME);
  const fp4_cuda_box codes = {
      .elements = STAGE_COLUMNS / 2, .rows = GROUP_ROWS / 2, .swizzle_bytes = STAGE_COLUMNS / 2, .stacked = true};
  const fp4_cuda_box scales = {.elements = 16, .rows = GROUP_ROWS / 2, .of_scales = true, .stacked = true};
  const fp4_status status = product->maps_codes ? fp4_cuda_map_sides(build->call, job, codes, product->maps) : FP4_OK;
  if (status || product->maps_codes != MAPS_SCALES)
    return status;
  return fp4_cuda_map_sides(build->call, job, scales, product->maps + 2);
}

/* About as many rounders as keep up with full tiles. The first kernel takes the rows that give them a start, and those
 * that they fall short by. They pay only if that leaves them most rows. */
static void plan_rounders(fp4_sm90_builder *build) {
  fp4_sm90_source *source = build->prepare.sources;
  const fp4_sm90_problem *problem = build->product.problems;
  const uint32_t sm_count = (uint32_t)build->call->gpu->sm_count;
  const uint32_t slot_bytes = 2 * (uint32_t)fp4_round_up(source->k, ROUNDER_COLUMNS);
  const uint32_t warps = at_most(MOST_SHARED_BYTES / (2 * slot_bytes), ROUNDER_WARPS);
  if (build->prepare.read != READ_16_BIT || warps < FEWEST_ROUNDER_WARPS)
    return;
  const uint32_t wave_rows = fp4_cuda_ceil_div(sm_count * problem->tile_tokens, problem->row_tiles);
  const float needed = (float)wave_rows * (float)slot_bytes * ROUNDER_BYTE / build->runs.of[0].time;
  const uint32_t blocks = at_most((uint32_t)(needed + 0.5F), at_most(MOST_ROUNDER_WARPS / warps, sm_count / 2));
  const uint32_t start = at_most(wave_rows + problem->tile_tokens + blocks * warps * ROWS_TO_A_MARK, source->m);
  const uint32_t rows = (uint32_t)((float)(source->m - start) * (float)blocks / fp4_larger(needed, (float)blocks));
  if (rows <= source->m / 2)
    return;
  source->octets = fp4_cuda_ceil_div(source->m - rows, 8);
  build->prepare.counts = build->next_x;
  build->product.rest.source = *source;
  build->product.rounders = (fp4_sm90_rounders){blocks, warps, slot_bytes, 8 * source->octets, build->prepare.counts};
}

static fp4_status launch_rounding(fp4_sm90_builder *build) {
  const fp4_job *job = build->job;
  const bool routed = job->kind == FP4_JOB_MOE;
  if (routed)
    plan_rounders(build);
  uint32_t m = 0;
  uint32_t pieces = routed ? PREPARE_THREADS : 1;
  for (int i = 0; i < build->pending; i++) {
    m = at_least(m, 8 * build->prepare.sources[i].octets);
    pieces = at_least(pieces, (uint32_t)fp4_round_up(build->prepare.sources[i].k, STAGE_COLUMNS) / PIECE_COLUMNS);
  }
  const fp4_status status = map_codes(build);
  build->prepare.constant_weights = build->launched || (job->gemm.flags & FP4_CONSTANT_WEIGHTS);
  const unsigned rows = m + routed;
  const unsigned entries = (unsigned)(job->kind == FP4_JOB_GROUPED ? build->pending : job->gemm.batch);
  /* A few blocks would all start on the SMs that the kernel before leaves idle, and crowd them. */
  const int64_t on_each_sm =
      fp4_max(fp4_ceil_div((int64_t)rows * entries, build->call->gpu->sm_count), SPREAD_BLOCKS - 1);
  const fp4_cuda_launch launch = {
      .kernel = PRODUCT_COUNT,
      .grid = {rows, entries},
      .threads = at_most((uint32_t)fp4_round_up(pieces, 32), MOST_ROUNDING_THREADS),
      .shared_bytes = on_each_sm <= SPREAD_BLOCKS ? (unsigned)(SPREADING_BYTES / on_each_sm) : PEAK_BYTES,
      .overlap = true,
      .arguments = &build->prepare,
  };
  return status ? status : fp4_cuda_run(build->call, &launch);
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  static const fp4_sm90_input input = {describe, launch_rounding};
  return fp4_sm90_launch(call, job, choice, &tiles[choice->kernel], &input);
}

const fp4_cuda_family fp4_cuda_sm_90_eight_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = PRODUCT_COUNT,
    .form = form,
    .choose = choose,
    .workspace_bound = workspace_bound,
    .launch = launch,
};
