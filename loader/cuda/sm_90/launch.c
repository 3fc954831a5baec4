/* Fills the arguments of Hopper's product kernels, and launches them behind those of prepare.c. */
#include "builder.h"

#include "loader/cuda/maps.h"

#include <string.h>

#define FEWEST_TOKEN_STAGES 5 /* two are being multiplied, and one is probed for */
#define FEWEST_8_BIT_STAGES 3 /* the warpgroups may be a stage apart, and one is on its way */
#define FEWEST_TWIN_STAGES 4  /* for each, one is being multiplied and one on its way */

#define PREPARE_ENTRY(steps) {"sm90_prepare" #steps, PREPARE_THREADS, PREPARE_SHARED_BYTES(steps)},
static const fp4_cuda_kernel kernels[] = {PRODUCT_KERNELS(SM90_PRODUCT_ENTRY) IN_PLACE_KERNELS(SM90_PRODUCT_ENTRY)
                                              PREPARE_KERNELS(PREPARE_ENTRY)};

static fp4_sm90_weights side_of(const fp4_matrix *b) {
  return (fp4_sm90_weights){b->data, b->scales, b->batch_stride, b->scale_batch_stride};
}

static bool has_turned_stores(const fp4_gemm_desc *gemm) {
  const uintptr_t offsets = (uintptr_t)gemm->c.data | (uintptr_t)gemm->c.row_stride | (uintptr_t)gemm->c.batch_stride;
  return gemm->c.type != FP4_F32 && offsets % 16 == 0 && gemm->n % 8 == 0;
}

/* tile_end holds the problem's own count of tiles until the product is launched. */
static void cut_into_tiles(fp4_sm90_problem *problem, uint32_t row_tiles, uint32_t token_tiles, uint32_t stacks) {
  problem->tile_end = row_tiles * token_tiles * stacks;
  problem->row_tiles = row_tiles;
  problem->token_tiles = token_tiles;
  problem->per_stack = UINT32_MAX / (row_tiles * token_tiles);
  fp4_sm90_set_bands(problem, BAND_TILES);
}

static void describe_problem(const fp4_sm90_builder *build, const fp4_gemm_desc *gemm, fp4_sm90_problem *problem) {
  const bool gated = build->job->gated;
  const bool routed = build->job->kind == FP4_JOB_MOE;
  const uint32_t m = (uint32_t)gemm->m;
  const uint32_t most_tokens = (uint32_t)build->choice->detail[SM90_TOKENS];
  const uint32_t token_tiles = routed ? 1 : fp4_cuda_ceil_div(m, most_tokens);
  const uint32_t tile_columns = build->product.pair * build->tile->rows / (gated ? 2 : 1);
  const uint32_t row_tiles = fp4_cuda_ceil_div((uint32_t)gemm->n, tile_columns);
  *problem = (fp4_sm90_problem){
      .sides = {side_of(&gemm->b), side_of(gated ? &gemm->b2 : &gemm->b)},
      .x = build->next_x,
      .x_rows = (uint32_t)fp4_sm90_x_rows(gemm),
      .m = m,
      .n = (uint32_t)gemm->n,
      .k = (uint32_t)gemm->k,
      .code_pitch = (uint32_t)fp4_data_pitch(&gemm->b, gemm->k),
      .scale_pitch = (uint32_t)fp4_scale_pitch(&gemm->b, gemm->k),
      .tile_tokens = routed ? most_tokens : fp4_cuda_ceil_div(m, 8 * token_tiles) * 8,
      .rank_steps = (uint32_t)fp4_sm90_rank_steps(fp4_sm90_steps(gemm->k), (int)build->product.split),
      .turned_stores = has_turned_stores(gemm),
  };
  cut_into_tiles(problem, row_tiles, token_tiles, routed ? build->prepare.segment_room : (uint32_t)gemm->batch);
}

/* Problems are kept longest tile first, the order in which tiles are dealt out evenly. */
static void add_problem(fp4_sm90_builder *build, const fp4_gemm_desc *gemm) {
  fp4_sm90_problem problem;
  describe_problem(build, gemm, &problem);
  build->input->describe(build, gemm, &problem);
  fp4_sm90_problem *problems = build->product.problems;
  const struct fp4_sm90_costs *cost = &build->call->gpu->costs->sm90;
  const float time =
      fp4_sm90_step_time(cost, build->tile, problem.tile_tokens) * (float)fp4_sm90_steps(gemm->k) + cost->tile;
  const int at = fp4_sm90_add_run(&build->runs, time, problem.tile_end);
  memmove(&problems[at + 1], &problems[at], (size_t)(build->pending - at) * sizeof problem);
  problems[at] = problem;
  build->pending++;
  build->next_x += fp4_sm90_x_bytes(gemm);
}

/* Where the last wave would leave blocks idle, the last row tiles get a token tile more, as a second problem. */
static void fill_last_wave(fp4_sm90_builder *build) {
  fp4_sm90_problem *wide = &build->product.problems[0];
  fp4_sm90_problem *narrow = wide + 1;
  const uint32_t blocks = (uint32_t)build->call->gpu->sm_count / build->product.pair;
  const uint32_t idle = fp4_sm90_narrowed_rows(wide->row_tiles, wide->token_tiles, blocks);
  const uint32_t token_tiles = wide->token_tiles + 1;
  const uint32_t tokens = fp4_cuda_ceil_div(wide->m, 8 * token_tiles) * 8;
  if (build->job->kind != FP4_JOB_GEMM || build->job->gemm.batch != 1 || build->product.split > 1 ||
      build->choice->detail[SM90_ASSISTANTS] || build->writes_in_bands || build->product.writers || !idle ||
      tokens == wide->tile_tokens || (token_tiles - 1) * tokens >= wide->m)
    return;
  *narrow = *wide;
  narrow->first_row_tile = wide->row_tiles - idle;
  narrow->tile_tokens = tokens;
  cut_into_tiles(narrow, idle, token_tiles, 1);
  cut_into_tiles(wide, narrow->first_row_tile, wide->token_tiles, 1);
  build->pending++;
}

static fp4_status map_rows(fp4_sm90_builder *build, int index) {
  const fp4_cuda_box box = {
      .elements = STEP_COLUMNS, .rows = build->product.problems[index].tile_tokens, .swizzle_bytes = STEP_BYTES};
  return fp4_cuda_map_tokens(build->call, &build->job->gemm, box, &build->product.maps[index]);
}

/* Both rings get about the same depth in K; the weights, which come from further away, get what is left over. */
static void divide_stages(fp4_sm90_product_args *args, const fp4_sm90_tile *tile, uint32_t room) {
  const uint32_t token_bytes = args->token_step_bytes * tile->batch_steps;
  const uint32_t weight_bytes = fp4_sm90_weight_stage_bytes(tile);
  const uint32_t most_weight_stages = fp4_sm90_has_8_bits(tile) ? MAX_8_BIT_WEIGHT_STAGES : MAX_WEIGHT_STAGES;
  const uint32_t weight_stages =
      at_most(room / (weight_bytes + STEPS_PER_WEIGHT_STAGE / tile->plane_steps * args->token_step_bytes) +
                  !fp4_sm90_has_8_bits(tile),
              most_weight_stages);
  args->token_stages = at_most((room - weight_stages * weight_bytes) / token_bytes, MAX_TOKEN_STAGES);
  if (fp4_sm90_has_twins(tile))
    args->token_stages = at_least(args->token_stages & ~1U, FEWEST_TWIN_STAGES);
  args->weight_stages = at_most((room - args->token_stages * token_bytes) / weight_bytes, most_weight_stages);
  args->weights_at = fp4_sm90_tokens_at(tile) + args->token_stages * token_bytes;
}

/* A split's partial sums get room of their own, which saves a handshake, and then the first kernel gets `wanted` bytes,
 * unless that would starve the rings. Returns the bytes in use. */
static uint32_t divide_shared_memory(fp4_sm90_product_args *args, const fp4_sm90_tile *tile, uint32_t tokens,
                                     uint32_t wanted) {
  const uint32_t partial_bytes = fp4_sm90_partial_bytes(tile, tokens, args->split);
  args->token_step_bytes = (uint32_t)fp4_round_up(tokens, 8 * tile->plane_steps) * STEP_BYTES;
  const uint32_t fewest_stages = fp4_sm90_has_twins(tile)    ? FEWEST_TWIN_STAGES
                                 : fp4_sm90_has_8_bits(tile) ? FEWEST_8_BIT_STAGES
                                                             : FEWEST_TOKEN_STAGES;
  const uint32_t least = fp4_sm90_tokens_at(tile) + fewest_stages * args->token_step_bytes * tile->batch_steps +
                         (2 + fp4_sm90_has_twins(tile)) * fp4_sm90_weight_stage_bytes(tile);
  const bool own_room = least + partial_bytes <= MOST_SHARED_BYTES;
  const uint32_t needed = own_room ? least + partial_bytes : at_least(least, fp4_sm90_tokens_at(tile) + partial_bytes);
  const uint32_t images =
      args->rest_tickets && tile->most_tokens == REST_TILE_TOKENS ? REST_STEPS * PREPARE_ROWS * STEP_BYTES : 0;
  const uint32_t bytes = MOST_SHARED_BYTES - images - (needed + images + wanted <= MOST_SHARED_BYTES ? wanted : 0);
  args->rest.images_at = bytes;
  divide_stages(args, tile, bytes - fp4_sm90_tokens_at(tile) - (own_room ? partial_bytes : 0));
  args->partials_at = own_room ? bytes - partial_bytes : fp4_sm90_tokens_at(tile);
  return bytes + images;
}

/* Weights that pass once should not push the activations and the code out of L2. Later bands come back for them. */
static bool evicts_weights(const fp4_sm90_builder *build) {
  return !build->keeps_weights && (build->job->kind != FP4_JOB_GEMM ||
                                   build->product.problems[0].token_tiles <= build->product.problems[0].band_tiles);
}

/* Sets the short blocks, and returns the count of all clusters. Those that take no tile come first. */
static uint32_t share_out_tiles(fp4_sm90_builder *build) {
  fp4_sm90_product_args *args = &build->product;
  const uint32_t assistants = (uint32_t)build->choice->detail[SM90_ASSISTANTS];
  const uint32_t preparing = args->writers + args->rounders.blocks;
  const uint32_t room = (uint32_t)build->call->gpu->sm_count / args->pair - preparing;
  const uint32_t dealt = at_least(args->split > 1 ? args->tile_count : at_most(args->tile_count, room), 1);
  const fp4_sm90_deal deal = (assistants ? fp4_sm90_deal_apart : fp4_sm90_deal_out)(&build->runs, dealt);
  const uint32_t tileless = assistants && !deal.short_blocks ? assistants : preparing;
  args->short_blocks = tileless + deal.short_blocks;
  args->short_tiles = deal.short_tiles;
  if (assistants)
    fp4_sm90_describe_assistance(build, dealt - deal.short_blocks);
  return tileless + dealt;
}

static fp4_status launch_product(fp4_sm90_builder *build) {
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
  const uint32_t clusters = share_out_tiles(build);
  const uint32_t shared_bytes = divide_shared_memory(args, build->tile, widest, build->prepare_room);
  args->evict_weights = evicts_weights(build);
  const fp4_cuda_launch launch = {
      .kernel = build->choice->kernel,
      .grid = {args->split * args->pair, clusters},
      .cluster = {args->split * args->pair > 1 ? args->split * args->pair : 0},
      .shared_bytes = shared_bytes,
      .overlap = true,
      .arguments = args,
  };
  return fp4_cuda_run(build->call, &launch);
}

static fp4_status launch_pending(fp4_sm90_builder *build) {
  fp4_status status = build->input->launch(build);
  fill_last_wave(build);
  for (int i = 0; !status && build->tile->in_place && i < build->pending; i++)
    status = map_rows(build, i);
  if (!status)
    status = fp4_sm90_map_results(build);
  if (!status)
    status = launch_product(build);
  build->pending = 0;
  fp4_sm90_clear_runs(&build->runs);
  build->launched = true;
  return status;
}

static fp4_status launch_groups(fp4_sm90_builder *build) {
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
static void start_arguments(fp4_sm90_builder *build) {
  const fp4_job *job = build->job;
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_sm90_start_preparing(build);
  fp4_sm90_product_args *product = &build->product;
  product->pieces = 0;
  product->writers = 0;
  product->rest_tickets = 0;
  product->rounders = (fp4_sm90_rounders){.first_row = UINT32_MAX};
  product->segments = build->prepare.segments;
  product->split = (uint32_t)build->choice->detail[SM90_SPLIT];
  product->pair = (uint32_t)build->choice->detail[SM90_PAIR];
  product->maps_codes = 0;
  product->constant_weights = gemm->flags & FP4_CONSTANT_WEIGHTS;
  product->gated = job->gated;
  product->code_layout = gemm->b.data_layout;
  product->scale_layout = gemm->b.scale_layout;
}

fp4_status fp4_sm90_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice,
                           const fp4_sm90_tile *tile, const fp4_sm90_input *input) {
  fp4_sm90_builder build;
  memset(&build, 0, offsetof(fp4_sm90_builder, product));
  build.call = call;
  build.job = job;
  build.choice = choice;
  build.tile = tile;
  build.input = input;
  build.next_x = (char *)job->gemm.workspace + fp4_sm90_list_bytes(job);
  fp4_sm90_clear_runs(&build.runs);
  start_arguments(&build);
  if (job->kind == FP4_JOB_GROUPED)
    return launch_groups(&build);
  add_problem(&build, &job->gemm);
  return launch_pending(&build);
}

static void describe_input(fp4_sm90_builder *build, const fp4_gemm_desc *gemm, fp4_sm90_problem *problem) {
  fp4_fill_finish(&problem->finish, build->job, gemm, fp4_cuda_unscale(gemm));
  fp4_sm90_describe_source(build, gemm, problem);
}

/* No kernel precedes one that reads in place. */
static fp4_status skip_preparing(fp4_sm90_builder *build) {
  (void)build;
  return FP4_OK;
}

static fp4_status launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *choice) {
  static const fp4_sm90_input prepared = {describe_input, fp4_sm90_launch_preparing};
  static const fp4_sm90_input in_place = {describe_input, skip_preparing};
  const fp4_sm90_tile *tile = &fp4_sm90_tiles[choice->kernel];
  return fp4_sm90_launch(call, job, choice, tile, tile->in_place ? &in_place : &prepared);
}

/* The first kernel reads FP4, which is the less to write. */
static fp4_stage_form form(const fp4_job *job) {
  if (!fp4_must_stage(job))
    return (fp4_stage_form){0};
  return job->gemm.quantize ? (fp4_stage_form){.type = job->gemm.b.type} : fp4_sixteen_bits(job);
}

const fp4_cuda_family fp4_cuda_sm_90_family = {
    .kernels = kernels,
    .kernel_count = sizeof kernels / sizeof *kernels,
    .product_count = SM90_PRODUCT_COUNT,
    .starts_beside_helpers = true,
    .can_be_invariant = true,
    .form = form,
    .choose = fp4_sm90_choose,
    .workspace_bound = fp4_sm90_workspace_bound,
    .launch = launch,
};
