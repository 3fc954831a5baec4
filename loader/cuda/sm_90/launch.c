/* Fills the Hopper kernels' arguments and launches them: the activations' preparation, then the product. */
#include "loader/cuda/pitch.h"
#include "sm_90.h"

#include <string.h>

#define FEWEST_TOKEN_STAGES 5 /* two are being multiplied, and one is probed for */
#define FEWEST_TWIN_STAGES 4  /* for each, one is being multiplied and one on its way */
#define REST_KERNEL (SM90_PRODUCT_COUNT + 3)
#define REST_ROUND_CYCLES 2000.0F /* for a block of it to write 8 rows */
#define LEAST_REST_BYTES 60000    /* for each SM, to repay its launch */
#define PREPARE_WARPS (PREPARE_THREADS / 32)
#define PREPARE_SHARED_BYTES(steps) (PREPARE_WARPS * PREPARE_ROWS * STEP_BYTES * (steps))

#define PRODUCT_ENTRY(name, mode, rows, most_tokens, batch_steps, warpgroups, ...)                                     \
  {"sm90_" #name "_" #rows "x" #most_tokens, 128 * (warpgroups) + 128, MOST_SHARED_BYTES},
#define PREPARE_ENTRY(name, steps, ...) {"sm90_prepare" #name, PREPARE_THREADS, PREPARE_SHARED_BYTES(steps)},
static const fp4_cuda_kernel kernels[] = {PRODUCT_KERNELS(PRODUCT_ENTRY) PREPARE_KERNELS(PREPARE_ENTRY)};

typedef struct builder {
  const fp4_cuda_call *call;
  const fp4_job *job;
  const fp4_cuda_choice *choice;
  const fp4_sm90_tile *tile;
  char *next_x;
  int pending; /* problems that are not yet launched */
  bool launched;
  uint32_t prepare_room; /* in shared memory, that the product should leave to the kernel before it */
  fp4_sm90_product_args product;
  fp4_sm90_prepare_args prepare;
  fp4_sm90_runs runs;
} builder;

static uint32_t at_most(uint32_t value, uint32_t limit) {
  return value < limit ? value : limit;
}

static uint32_t at_least(uint32_t value, uint32_t limit) {
  return value > limit ? value : limit;
}

static uint32_t read_of(const fp4_gemm_desc *gemm) {
  const bool mx = gemm->b.type == FP4_MXFP4;
  if (gemm->quantize && mx)
    return gemm->a.type == FP4_BF16 ? READ_AND_ROUND_MX : READ_AND_QUANTIZE_MX;
  if (gemm->quantize)
    return READ_AND_QUANTIZE_NV;
  if (fp4_is_packed(gemm->a.type))
    return mx ? READ_MXFP4 : READ_NVFP4;
  return READ_16_BIT;
}

/* Undoes the 2^-7 that the expansion leaves on each NVFP4 operand. */
static float expansion_factor(const fp4_gemm_desc *gemm) {
  if (gemm->b.type == FP4_MXFP4)
    return 1;
  return read_of(gemm) == READ_16_BIT ? 0x1p7F : 0x1p14F;
}

static fp4_sm90_side side_of(const fp4_matrix *b, const fp4_bias *bias) {
  return (fp4_sm90_side){.codes = b->data,
                         .scales = b->scales,
                         .code_batch = b->batch_stride,
                         .scale_batch = b->scale_batch_stride,
                         .bias = bias->data,
                         .bias_batch = bias->batch_stride,
                         .global = b->global_ptr,
                         .multiplier = b->global,
                         .bias_stride = bias->stride};
}

static uint8_t bias_type(const fp4_bias *bias) {
  return bias->data ? (uint8_t)bias->type : 0;
}

static bool has_turned_stores(const fp4_gemm_desc *gemm) {
  const uintptr_t offsets = (uintptr_t)gemm->c.data | (uintptr_t)gemm->c.row_stride | (uintptr_t)gemm->c.batch_stride;
  return gemm->c.type != FP4_F32 && offsets % 16 == 0 && gemm->n % 8 == 0;
}

static uint32_t rank_steps_of(const fp4_cuda_choice *choice, const fp4_gemm_desc *gemm) {
  if (choice->detail[SM90_ASSISTANTS])
    return (uint32_t)choice->detail[SM90_ASSISTED_RANK_STEPS];
  return (uint32_t)fp4_sm90_rank_steps(fp4_sm90_steps(gemm->k), choice->detail[SM90_SPLIT]);
}

/* tile_end holds the problem's own count of tiles until the product is launched. */
static void describe_problem(const builder *build, const fp4_gemm_desc *gemm, fp4_sm90_problem *problem) {
  const bool gated = build->job->gated;
  const bool routed = build->job->kind == FP4_JOB_MOE;
  const uint32_t m = (uint32_t)gemm->m;
  const uint32_t most_tokens = (uint32_t)build->choice->detail[SM90_TOKENS];
  const uint32_t token_tiles = routed ? 1 : fp4_sm90_ceil_div(m, most_tokens);
  const uint32_t tile_columns = build->tile->rows / (gated ? 2 : 1);
  const uint32_t row_tiles = fp4_sm90_ceil_div((uint32_t)gemm->n, tile_columns);
  const fp4_bias *second_bias = gated ? &gemm->bias2 : &gemm->bias;
  *problem = (fp4_sm90_problem){
      .sides = {side_of(&gemm->b, &gemm->bias), side_of(gated ? &gemm->b2 : &gemm->b, second_bias)},
      .c = gemm->c.data,
      .c_pitch = gemm->c.row_stride,
      .c_batch = routed ? 0 : gemm->c.batch_stride,
      .a_global = gemm->a.global_ptr,
      .a_multiplier = gemm->a.global,
      .x = build->next_x,
      .x_rows = (uint32_t)fp4_sm90_x_rows(gemm),
      .m = m,
      .n = (uint32_t)gemm->n,
      .k = (uint32_t)gemm->k,
      .code_pitch = (uint32_t)fp4_data_pitch(&gemm->b, gemm->k),
      .scale_pitch = (uint32_t)fp4_scale_pitch(&gemm->b, gemm->k),
      .tile_end = row_tiles * (routed ? build->prepare.segment_room : token_tiles * (uint32_t)gemm->batch),
      .row_tiles = row_tiles,
      .token_tiles = token_tiles,
      .per_stack = UINT32_MAX / (row_tiles * token_tiles),
      .per_band = UINT32_MAX / (row_tiles * BAND_TILES),
      .per_last_band = UINT32_MAX / ((token_tiles - 1) % BAND_TILES + 1),
      .tile_tokens = routed ? most_tokens : fp4_sm90_ceil_div(m, 8 * token_tiles) * 8,
      .rank_steps = rank_steps_of(build->choice, gemm),
      .bias_types = {bias_type(&gemm->bias), bias_type(second_bias)},
      .loads_factors =
          gemm->bias.data || second_bias->data || gemm->a.global_ptr || gemm->b.global_ptr || gemm->b2.global_ptr,
      .turned_stores = has_turned_stores(gemm),
  };
}

/* The rows of each side whose first stage is worth prefetching: about those of the first wave of tiles. */
static uint32_t rows_to_prefetch(const builder *build, const fp4_gemm_desc *gemm, const fp4_sm90_problem *problem) {
  const uint32_t last_rank_start = (build->product.split - 1) * problem->rank_steps;
  if (build->job->kind == FP4_JOB_MOE || gemm->b.data_layout != FP4_LINEAR ||
      (last_rank_start + STEPS_PER_WEIGHT_STAGE) * STEP_COLUMNS > problem->k)
    return 0;
  const uint32_t wave_rows = (uint32_t)(build->call->gpu->sm_count * build->tile->rows) / (build->job->gated ? 2 : 1);
  return at_most(problem->n,
                 wave_rows / (uint32_t)(build->job->kind == FP4_JOB_GROUPED ? build->job->group_count : 1) * 2);
}

static fp4_sm90_source source_of(const builder *build, const fp4_gemm_desc *gemm, const fp4_sm90_problem *problem) {
  const bool linear_scales = gemm->b.scale_layout == FP4_LINEAR;
  const fp4_matrix *a = &gemm->a;
  return (fp4_sm90_source){
      .data = a->data,
      .scales = a->scales,
      .pitch = a->row_stride,
      .scale_pitch = fp4_scale_pitch(a, gemm->k),
      .batch = a->batch_stride,
      .scale_batch = a->scale_batch_stride,
      .global_at = a->global_ptr,
      .x = problem->x,
      .global = a->global,
      .m = (uint32_t)gemm->m,
      .k = problem->k,
      .x_rows = problem->x_rows,
      .weights = {gemm->b.data, gemm->b2.data},
      .weight_scales = {linear_scales ? gemm->b.scales : NULL, linear_scales ? gemm->b2.scales : NULL},
      .weight_pitch = problem->code_pitch,
      .weight_scale_pitch = problem->scale_pitch,
      .weight_rows = rows_to_prefetch(build, gemm, problem),
      .rank_steps = problem->rank_steps};
}

/* Problems are kept longest tile first, the order in which tiles are dealt out evenly. */
static void add_problem(builder *build, const fp4_gemm_desc *gemm) {
  fp4_sm90_problem problem;
  describe_problem(build, gemm, &problem);
  fp4_sm90_problem *problems = build->product.problems;
  const float cycles =
      fp4_sm90_step_cycles(build->tile, problem.tile_tokens) * (float)fp4_sm90_steps(gemm->k) + SM90_TILE_CYCLES;
  const int at = fp4_sm90_add_run(&build->runs, cycles, problem.tile_end);
  memmove(&problems[at + 1], &problems[at], (size_t)(build->pending - at) * sizeof problem);
  problems[at] = problem;
  build->prepare.sources[build->pending++] = source_of(build, gemm, &problem);
  build->next_x += fp4_sm90_x_bytes(gemm);
}

static uint32_t column_blocks(uint32_t k, uint32_t steps) {
  return fp4_sm90_ceil_div((uint32_t)fp4_round_up(k, 2 * STEP_COLUMNS), PREPARE_WARPS * STEP_COLUMNS * steps);
}

/* What the product leaves of an SM, for each thread of one block that prepares. */
static uint32_t spare_registers(const builder *build) {
  return SM_REGISTERS / PREPARE_THREADS - (build->tile->warpgroups + 1) * build->tile->registers;
}

static fp4_status launch_prepare(builder *build) {
  const fp4_job *job = build->job;
  uint32_t m = 0;
  uint32_t k = 1;
  uint32_t weight_rows = 0;
  for (int i = 0; i < build->pending; i++) {
    m = at_least(m, build->prepare.sources[i].m);
    k = at_least(k, build->prepare.sources[i].k);
    weight_rows = at_least(weight_rows, build->prepare.sources[i].weight_rows);
  }
  const uint32_t steps = (uint32_t)build->choice->detail[SM90_PREPARE_STEPS];
  const uint32_t columns = column_blocks(k, steps);
  const uint32_t prefetches = weight_rows * build->prepare.sides * build->prepare.split;
  build->prepare.converting_rows =
      fp4_sm90_ceil_div(build->product.early_rows ? build->product.early_rows : m, PREPARE_ROWS);
  const uint32_t helper_rows = job->kind == FP4_JOB_MOE ? 1 : fp4_sm90_ceil_div(prefetches, columns * PREPARE_THREADS);
  const fp4_cuda_launch launch = {
      .kernel = SM90_PRODUCT_COUNT + (int)steps / 2,
      .grid = {columns, build->prepare.converting_rows + helper_rows,
               (unsigned)(job->kind == FP4_JOB_GROUPED ? build->pending : job->gemm.batch)},
      .shared_bytes = PREPARE_SHARED_BYTES(steps),
      .overlap = build->launched || (job->gemm.flags & FP4_CONSTANT_WEIGHTS),
      .arguments = &build->prepare,
  };
  /* The product starts beside a small first kernel, and not after it. */
  const uint32_t on_each_sm = fp4_sm90_ceil_div(columns * build->prepare.converting_rows * launch.grid[2],
                                                (uint32_t)build->call->gpu->sm_count);
  const bool both_fit = on_each_sm <= spare_registers(build) / PREPARE_REGISTERS;
  build->prepare_room = both_fit ? on_each_sm * (launch.shared_bytes + SHARED_RESERVED_PER_BLOCK) : 0;
  return fp4_cuda_run(build->call, &launch);
}

/* The rows of x that the first kernel must write, where the rest can follow while the product runs; else 0. */
static uint32_t early_rows(const builder *build) {
  const fp4_sm90_problem *problem = &build->product.problems[0];
  const uint32_t sm_count = (uint32_t)build->call->gpu->sm_count;
  const uint32_t columns = column_blocks(problem->k, REST_STEPS);
  if (build->job->kind == FP4_JOB_GROUPED || build->job->gemm.batch != 1 || problem->tile_end <= sm_count ||
      build->prepare.read > READ_16_BIT || spare_registers(build) < REST_REGISTERS || columns > sm_count)
    return 0;
  const float rest_cycles = REST_ROUND_CYCLES * (float)problem->m / (float)(sm_count / columns * PREPARE_ROWS);
  const uint32_t waves = (uint32_t)(rest_cycles / build->runs.of[0].cycles) + 1;
  const uint32_t band = build->job->kind == FP4_JOB_MOE ? 1 : BAND_TILES;
  const uint64_t rows =
      (uint64_t)fp4_sm90_ceil_div(waves * sm_count, band * problem->row_tiles) * band * problem->tile_tokens;
  return rows + (uint64_t)LEAST_REST_BYTES * sm_count / (2 * problem->k) < problem->m ? (uint32_t)rows : 0;
}

/* It starts on an empty device, so that its blocks fall to different SMs. */
static fp4_status launch_rest(builder *build) {
  const uint32_t columns = column_blocks(build->prepare.sources[0].k, REST_STEPS);
  const fp4_cuda_launch launch = {
      .kernel = REST_KERNEL,
      .grid = {columns, (uint32_t)build->call->gpu->sm_count / columns},
      .shared_bytes = PREPARE_SHARED_BYTES(REST_STEPS),
      .arguments = &build->prepare,
  };
  build->prepare_room = launch.shared_bytes + SHARED_RESERVED_PER_BLOCK;
  return fp4_cuda_run(build->call, &launch);
}

/* Both rings get about the same depth in K; the weights, which come from further away, get what is left over. */
static void divide_stages(fp4_sm90_product_args *args, const fp4_sm90_tile *tile, uint32_t room) {
  const uint32_t token_bytes = args->token_step_bytes * tile->batch_steps;
  const uint32_t weight_bytes = fp4_sm90_weight_stage_bytes(tile);
  const uint32_t weight_stages =
      at_most(room / (weight_bytes + STEPS_PER_WEIGHT_STAGE * args->token_step_bytes) + 1, MAX_WEIGHT_STAGES);
  args->token_stages = at_most((room - weight_stages * weight_bytes) / token_bytes, MAX_TOKEN_STAGES);
  if (fp4_sm90_has_twins(tile))
    args->token_stages &= ~1U;
  args->weight_stages = at_most((room - args->token_stages * token_bytes) / weight_bytes, MAX_WEIGHT_STAGES);
  args->weights_at = fp4_sm90_tokens_at(tile) + args->token_stages * token_bytes;
}

/* A split's partial sums get room of their own, which saves a handshake, and then the first kernel gets `wanted` bytes,
 * unless that would starve the rings. Returns the bytes in use. */
static uint32_t divide_shared_memory(fp4_sm90_product_args *args, const fp4_sm90_tile *tile, uint32_t tokens,
                                     uint32_t wanted) {
  const uint32_t partial_bytes = fp4_sm90_partial_bytes(tile, tokens, args->split);
  args->token_step_bytes = tokens * STEP_BYTES;
  const uint32_t fewest_stages = fp4_sm90_has_twins(tile) ? FEWEST_TWIN_STAGES : FEWEST_TOKEN_STAGES;
  const uint32_t least = fp4_sm90_tokens_at(tile) + fewest_stages * args->token_step_bytes * tile->batch_steps +
                         2 * fp4_sm90_weight_stage_bytes(tile);
  const bool own_room = least + partial_bytes <= MOST_SHARED_BYTES;
  const uint32_t needed = own_room ? least + partial_bytes : at_least(least, fp4_sm90_tokens_at(tile) + partial_bytes);
  const uint32_t bytes = MOST_SHARED_BYTES - (needed + wanted <= MOST_SHARED_BYTES ? wanted : 0);
  divide_stages(args, tile, bytes - fp4_sm90_tokens_at(tile) - (own_room ? partial_bytes : 0));
  args->partials_at = own_room ? bytes - partial_bytes : fp4_sm90_tokens_at(tile);
  return bytes;
}

/* Weights that pass once should not push the activations and the code out of L2. Later bands come back for them. */
static bool evicts_weights(const builder *build) {
  return build->job->kind != FP4_JOB_GEMM || build->product.problems[0].token_tiles <= BAND_TILES;
}

static fp4_status launch_product(builder *build) {
  fp4_sm90_product_args *args = &build->product;
  uint32_t widest = 8;
  args->tile_count = 0;
  for (int i = 0; i < build->pending; i++) {
    fp4_sm90_problem *problem = &args->problems[i];
    problem->tile_begin = args->tile_count;
    args->tile_count += problem->tile_end;
    problem->tile_end = args->tile_count;
    widest = at_least(widest, problem->tile_tokens);
  }
  const bool split = args->split > 1;
  const uint32_t clusters =
      at_least(split ? args->tile_count : at_most(args->tile_count, build->call->gpu->sm_count), 1);
  const uint32_t shared_bytes = divide_shared_memory(args, build->tile, widest, build->prepare_room);
  const fp4_sm90_deal deal = fp4_sm90_deal_out(&build->runs, clusters);
  args->evict_weights = evicts_weights(build);
  const uint32_t assistants = (uint32_t)build->choice->detail[SM90_ASSISTANTS];
  args->short_blocks = assistants ? assistants : deal.short_blocks;
  args->short_tiles = assistants ? args->tile_count : deal.short_tiles;
  const fp4_cuda_launch launch = {
      .kernel = build->choice->kernel,
      .grid = {args->split, assistants + clusters},
      .cluster = {split ? args->split : 0},
      .shared_bytes = shared_bytes,
      .overlap = true,
      .arguments = args,
  };
  return fp4_cuda_run(build->call, &launch);
}

static fp4_status launch_pending(builder *build) {
  build->product.early_rows = early_rows(build);
  fp4_status status = launch_prepare(build);
  if (!status && build->product.early_rows)
    status = launch_rest(build);
  if (!status)
    status = launch_product(build);
  build->pending = 0;
  fp4_sm90_clear_runs(&build->runs);
  build->launched = true;
  return status;
}

static fp4_status launch_groups(builder *build) {
  for (int64_t i = 0; i < build->job->group_count; i++) {
    fp4_gemm_desc group;
    fp4_job_group(build->job, i, &group);
    if (group.m == 0)
      continue;
    const fp4_status status = build->pending == MOST_PROBLEMS ? launch_pending(build) : FP4_OK;
    if (status)
      return status;
    add_problem(build, &group);
  }
  return launch_pending(build);
}

/* Sets all but the arrays of records, which are large and mostly unused. */
static void start_arguments(builder *build) {
  const fp4_job *job = build->job;
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_sm90_prepare_args *prepare = &build->prepare;
  memset(prepare, 0, offsetof(fp4_sm90_prepare_args, sources));
  prepare->read = read_of(gemm);
  prepare->is_bf16 = gemm->a.type == FP4_BF16;
  prepare->rule = gemm->quantize;
  prepare->scale_layout = gemm->a.scale_layout;
  prepare->sides = job->gated ? 2 : 1;
  prepare->split = (uint32_t)build->choice->detail[SM90_SPLIT];
  prepare->step_blocks = STEP_COLUMNS / fp4_block_length(gemm->b.type);
  prepare->grouped = job->kind == FP4_JOB_GROUPED;
  if (job->kind == FP4_JOB_MOE) {
    prepare->row_index = job->routing.row_index;
    prepare->offsets = job->routing.offsets;
    prepare->segments = gemm->workspace;
    prepare->experts = (uint32_t)job->routing.experts;
    prepare->a_rows = (uint32_t)job->routing.a_rows;
    prepare->tile_tokens = (uint32_t)build->choice->detail[SM90_TOKENS];
    prepare->segment_room = (uint32_t)fp4_sm90_segment_room(job, build->choice->detail[SM90_TOKENS]);
  }
  fp4_sm90_product_args *product = &build->product;
  product->gate = fp4_make_gate_args(&gemm->gate);
  if (build->choice->detail[SM90_ASSISTANTS])
    prepare->count = (char *)gemm->workspace + fp4_sm90_x_bytes(gemm);
  product->assistance = prepare->count;
  product->segments = prepare->segments;
  product->split = (uint32_t)build->choice->detail[SM90_SPLIT];
  product->expansion_factor = expansion_factor(gemm);
  product->gated = job->gated;
  product->code_layout = gemm->b.data_layout;
  product->scale_layout = gemm->b.scale_layout;
  product->out_type = gemm->c.type;
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  builder build;
  memset(&build, 0, offsetof(builder, product));
  build.call = call;
  build.job = job;
  build.choice = choice;
  build.tile = &fp4_sm90_tiles[choice->kernel];
  build.next_x = (char *)job->gemm.workspace + fp4_sm90_list_bytes(job);
  fp4_sm90_clear_runs(&build.runs);
  start_arguments(&build);
  if (job->kind == FP4_JOB_GROUPED)
    return launch_groups(&build);
  add_problem(&build, &job->gemm);
  return launch_pending(&build);
}

const fp4_cuda_family fp4_cuda_sm_90_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = SM90_PRODUCT_COUNT,
    .starts_beside_helpers = true,
    .choose = fp4_sm90_choose,
    .workspace_bound = fp4_sm90_workspace_bound,
    .launch = launch,
};
