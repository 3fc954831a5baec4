/* The tiling, the workspace and the arguments of the wide kernels. */
#include "experts.h"

#include "loader/cuda/maps.h"

#define SPARE_WORKSPACE (15 << 20) /* beyond the activations' 16-bit size */
#define OCTET_BYTES (8 * 2 * SLICE_COLUMNS)
#define MOST_C_STRIDE (1 << 29)
#define MOST_STAGE_BYTES (144 << 10)
#define LINE_WORDS 32
#define LONG_STAGES 16 /* from here on, evening out a last wave gains more than joining its pieces costs */
#define FEW_WAVES 2
#define FEW_TOKENS 32

enum { DETAIL_OCTETS, DETAIL_STAGES, DETAIL_SLOTS };

typedef struct shape {
  int64_t groups, most_tokens;
} shape;

#define SHAPE(name, weights, operands, groups, tokens) {groups, tokens},
static const shape shapes[] = {WIDE_KERNELS(SHAPE)};
#define LONG_SHAPE (FIRST_LONG_KERNEL - FIRST_WIDE_KERNEL)

static int64_t padded_positions(const fp4_job *job, const shape *of) {
  return fp4_round_up(fp4_cuda_side_rows(job, 0), of->groups * GROUP_POSITIONS);
}

static bool fills_tiles(const fp4_job *job) {
  return job->gemm.m / fp4_experts_count(job) > shapes[0].most_tokens * 7 / 8;
}

/* The longer tiles win where they hold a usual expert's rows that the others would halve, are still well filled by
 * its segments, or pad the weights less. But between a few tokens and a full tile, their three warpgroups hide less of
 * the expansion than four. */
int fp4_experts_wide_kernel(const fp4_job *job) {
  const shape *plain = &shapes[0];
  const shape *longer = &shapes[LONG_SHAPE];
  const int64_t usual_tokens = job->gemm.m / fp4_experts_count(job);
  const bool pads_less = padded_positions(job, longer) < padded_positions(job, plain) * 63 / 64;
  const bool pads_more = padded_positions(job, plain) < padded_positions(job, longer) * 63 / 64;
  const bool fills_longer =
      usual_tokens < longer->most_tokens || (usual_tokens > longer->most_tokens * 3 / 2 && !pads_more);
  const bool suits = fills_tiles(job) ? pads_less || fills_longer : pads_less && usual_tokens <= FEW_TOKENS;
  const int kernel = suits ? fp4_experts_kernel_for(job, FIRST_LONG_KERNEL) : KERNEL_ARRANGE;
  return kernel < KERNEL_ARRANGE ? kernel : fp4_experts_kernel_for(job, FIRST_WIDE_KERNEL);
}

/* Tokens are gathered by the product, unless that would mean arranging more of them. */
static bool gathers_late(const fp4_job *job) {
  return job->kind == FP4_JOB_MOE && job->routing.a_rows <= job->gemm.m;
}

static int64_t x_rows(const fp4_job *job) {
  return gathers_late(job) ? job->routing.a_rows : job->gemm.m;
}

/* Staged rows are the call's own, so whole slices of them are arranged where they lie. */
size_t fp4_experts_x_bytes(const fp4_job *job) {
  return job->staging && job->gemm.k % SLICE_COLUMNS == 0 ? 0 : (size_t)(x_rows(job) * fp4_experts_x_pitch(job));
}

/* The workspace is x and the scratch. That has the counter of turns, each block's mark, a count for each
 * warp of each tile that may be cut, and the slots. */
static int64_t count_words(const fp4_cuda_gpu *gpu) {
  return fp4_round_up(LINE_WORDS + gpu->sm_count * (1 + 4 * shapes[0].groups), FP4_WORKSPACE_ALIGNMENT / 4);
}

static int64_t slots_at(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return (int64_t)fp4_experts_x_bytes(job) + 4 * count_words(gpu);
}

static int64_t warp_slot_bytes(int64_t octets) {
  return octets * 8 * 16 * (int64_t)sizeof(float);
}

/* A batch-invariant job cannot go to another family once it has many rows. */
static int64_t allowed_workspace(const fp4_job *job) {
  return (job->staging && !(job->gemm.flags & FP4_BATCH_INVARIANT) ? 0 : 2 * job->gemm.m * job->gemm.k) +
         SPARE_WORKSPACE;
}

size_t fp4_experts_scratch_bound(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const int64_t octets = fp4_ceil_div(fp4_min(job->gemm.m, shapes[LONG_SHAPE].most_tokens), 8);
  const int64_t slots = 2 * gpu->sm_count * 4 * shapes[0].groups * warp_slot_bytes(octets);
  return (size_t)(4 * count_words(gpu) + fp4_min(slots, SPARE_WORKSPACE));
}

size_t fp4_experts_wide_workspace(const fp4_job *job, const fp4_cuda_gpu *gpu) {
  return (size_t)fp4_min((int64_t)(fp4_experts_x_bytes(job) + fp4_experts_scratch_bound(job, gpu)),
                         allowed_workspace(job));
}

static int64_t stage_bytes(const shape *of) {
  return 2 * of->groups * GROUP_POSITIONS * STAGE_ROW_BYTES;
}

/* A block of the kernel that arranges tokens must fit beside the product's. */
static int64_t shared_bytes(const fp4_cuda_gpu *gpu) {
  return fp4_min(gpu->shared_per_block, gpu->shared_per_sm - 2 * SHARED_RESERVED_PER_BLOCK);
}

static bool has_own_entries(const fp4_job *job, const fp4_matrix *b) {
  return fp4_experts_count(job) == 1 || (b->batch_stride > 0 && b->batch_stride < INT64_C(1) << 40);
}

static int64_t most_position_tiles(const fp4_job *job, const shape *of) {
  return fp4_ceil_div(fp4_cuda_side_rows(job, 0) + SLICE_COLUMNS, of->groups * GROUP_POSITIONS);
}

bool fp4_experts_plan_wide(const fp4_job *job, const fp4_cuda_gpu *gpu, fp4_cuda_choice *choice) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const shape *of = &shapes[choice->kernel - FIRST_WIDE_KERNEL];
  if (job->kind == FP4_JOB_GROUPED || gemm->batch > 1 || gemm->n < 2 || !fp4_experts_take_operands(job, 8) ||
      !has_own_entries(job, &gemm->b) || (job->gated && !has_own_entries(job, &gemm->b2)) ||
      (uint64_t)gemm->c.row_stride >= MOST_C_STRIDE || slots_at(job, gpu) > allowed_workspace(job))
    return false;
  /* Narrower tiles leave more room for weights and slots, and even a busy expert seldom outgrows these. */
  const int64_t usual_tokens = fp4_ceil_div(gemm->m, fp4_experts_count(job));
  const int64_t tokens = fp4_min(fp4_min(gemm->m, 32 + 6 * usual_tokens), of->most_tokens);
  const int64_t octets = tokens > 16 ? fp4_ceil_div(tokens, 8) : 2;
  const int64_t busy_octets = fp4_ceil_div(usual_tokens + usual_tokens / (fills_tiles(job) ? 8 : 2), 8) + 2;
  const int64_t token_bytes = 3 * fp4_min(octets, busy_octets) * OCTET_BYTES;
  const int64_t stages = fp4_min(shared_bytes(gpu) - SHARED_STAGES - token_bytes, MOST_STAGE_BYTES) / stage_bytes(of);
  const int64_t slot_bytes = 4 * of->groups * warp_slot_bytes(fp4_min(octets, fp4_ceil_div(gemm->m, 8)));
  const int64_t room = fp4_min(allowed_workspace(job) - slots_at(job, gpu), SPARE_WORKSPACE);
  const int64_t slots = fp4_min(2 * gpu->sm_count, room / slot_bytes);
  choice->detail[DETAIL_OCTETS] = (int)octets;
  choice->detail[DETAIL_STAGES] = (int)stages;
  choice->detail[DETAIL_SLOTS] = (int)slots;
  choice->workspace = (size_t)(slots_at(job, gpu) + slots * slot_bytes);
  if (shared_bytes(gpu) - SHARED_STAGES - choice->detail[DETAIL_STAGES] * stage_bytes(of) < octets * OCTET_BYTES)
    return false;
  /* Offsets that fall can give every expert all the rows. */
  return stages >= 2 &&
         fp4_experts_count(job) * (gemm->m / (8 * octets) + 1) * most_position_tiles(job, of) < 1 << 30 &&
         x_rows(job) * fp4_experts_x_pitch(job) / 16 <= INT32_MAX;
}

/* Each product has half of the turns' bits, of which its pieces take up to one turn for each block, and its end
 * another. */
bool fp4_experts_can_share_turns(const fp4_job *job, const fp4_cuda_gpu *gpu, const fp4_cuda_choice *choice) {
  const int64_t segments = fp4_experts_count(job) + job->gemm.m / 8 / choice->detail[DETAIL_OCTETS];
  const int64_t tiles = segments * most_position_tiles(job, &shapes[choice->kernel - FIRST_WIDE_KERNEL]);
  return tiles + 2 * gpu->sm_count < 1 << (TURN_BITS - 1) && gpu->sm_count < 1 << (32 - TURN_BITS);
}

static fp4_status arrange(const fp4_cuda_call *call, const fp4_job *job, const fp4_wide_args *product,
                          const fp4_moe_route_desc *sort) {
  const bool routed = job->kind == FP4_JOB_MOE;
  const bool as_routed = routed && !product->row_index;
  fp4_arrange_args arguments = {
      .a = job->gemm.a.data,
      .pitch = job->gemm.a.row_stride,
      .row_index = as_routed ? job->routing.row_index : NULL,
      .end = as_routed ? job->routing.offsets + job->routing.experts : NULL,
      .x = (void *)product->x,
      .counts = product->turns,
      .a_rows = (uint32_t)(routed ? job->routing.a_rows : job->gemm.m),
      .x_rows = product->x_rows,
      .k = (uint32_t)job->gemm.k,
      .slices = product->slices,
      .count_words = (uint32_t)count_words(call->gpu),
      .sorting_blocks = sort ? product->experts + 1 : 0,
  };
  const unsigned threads = sort ? fp4_cuda_plan_sort(sort, ARRANGE_THREADS, &arguments.sort) : ARRANGE_THREADS;
  const int64_t items = fp4_max(4 * (int64_t)arguments.x_rows * arguments.slices, arguments.count_words);
  const int64_t blocks = arguments.sorting_blocks + fp4_ceil_div(items, threads);
  return fp4_cuda_run(call, &(fp4_cuda_launch){.kernel = KERNEL_ARRANGE,
                                               .grid = {(unsigned)blocks},
                                               .threads = threads,
                                               .shared_bytes = sort ? ROUTE_SHARED_BYTES : 0,
                                               .overlap = true,
                                               .arguments = &arguments});
}

/* The unrolled stores write the operands' type, in pairs unless gated, and know no option but these. */
static bool stores_plainly(const fp4_job *job, const fp4_finish_args *finish) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const bool pairs = gemm->n % 2 == 0 && ((uintptr_t)gemm->c.data | (uintptr_t)gemm->c.row_stride) % 4 == 0;
  return gemm->c.type == gemm->a.type && (job->gated || pairs) &&
         !(finish->options & ~(uint32_t)(FINISH_F16 | FINISH_GATED | FINISH_LOADS_GLOBALS | FINISH_BIASED));
}

/* Joining a piece costs about as much as a stage of every 128 tokens, and a little more. */
static void limit_pieces(fp4_wide_args *arguments, const fp4_job *job, const fp4_cuda_gpu *gpu) {
  const int64_t stages = fp4_experts_stages(job);
  const int64_t tokens = fp4_min(fp4_ceil_div(job->gemm.m, arguments->experts), 8 * arguments->most_octets);
  int64_t fewest = 1;
  while (fewest * fewest * 128 < stages * (32 + tokens))
    fewest++;
  arguments->least_stages = (uint32_t)fewest;
  const bool may_cut = stages > 3 && !(job->gemm.flags & FP4_BATCH_INVARIANT);
  arguments->most_stages = (uint32_t)(may_cut ? stages * 3 / 4 - 1 : 0);
  arguments->most_tiles =
      arguments->arranges || stages < LONG_STAGES ? (uint32_t)(FEW_WAVES * gpu->sm_count) : UINT32_MAX;
}

static fp4_status describe(const fp4_cuda_call *call, const fp4_wide_product *product, uint32_t *scratch, bool arranges,
                           fp4_wide_args *arguments) {
  const fp4_job *job = product->job;
  const fp4_gemm_desc *gemm = &job->gemm;
  const fp4_cuda_choice *choice = product->choice;
  const shape *of = &shapes[choice->kernel - FIRST_WIDE_KERNEL];
  const uint32_t octets = (uint32_t)choice->detail[DETAIL_OCTETS];
  const int64_t tokens_at = SHARED_STAGES + choice->detail[DETAIL_STAGES] * stage_bytes(of);
  *arguments = (fp4_wide_args){
      .offsets = job->kind == FP4_JOB_MOE ? job->routing.offsets : NULL,
      .m = (uint32_t)gemm->m,
      .experts = (uint32_t)fp4_experts_count(job),
      .most_octets = octets,
      .per_most_octets = UINT32_MAX / octets + 1,
      .slices = (uint32_t)fp4_ceil_div(gemm->k, SLICE_COLUMNS),
      .spare_slots = (uint32_t)choice->detail[DETAIL_SLOTS],
      .stages = (uint32_t)choice->detail[DETAIL_STAGES],
      .goes_outwards = gemm->k % STAGE_COLUMNS != 0 || (gemm->flags & FP4_BATCH_INVARIANT),
      .tokens_at = (uint32_t)tokens_at,
      .token_ring_bytes = (uint32_t)(shared_bytes(call->gpu) - tokens_at),
      .x = fp4_experts_x_bytes(job) ? product->x : gemm->a.data,
      .row_index = gathers_late(job) ? job->routing.row_index : NULL,
      .x_row_chunks = (uint32_t)(fp4_experts_x_pitch(job) / 16),
      .warp_slot_bytes = (uint32_t)warp_slot_bytes(fp4_min(octets, fp4_ceil_div(gemm->m, 8))),
      .turns = scratch,
      .counts = scratch + LINE_WORDS + call->gpu->sm_count,
      .slots = (float *)scratch + count_words(call->gpu),
      .x_rows = (uint32_t)x_rows(job),
      .n = (uint32_t)gemm->n,
      .keeps_c = product->keeps_c,
      .arranges = arranges,
      .stored_n = (uint32_t)(arranges ? fp4_round_up(gemm->n, SLICE_COLUMNS) : gemm->n),
  };
  arguments->stored_positions = job->gated ? arguments->stored_n : (uint32_t)fp4_cuda_side_rows(job, 0);
  arguments->position_tiles = (uint32_t)fp4_ceil_div(arguments->stored_positions, of->groups * GROUP_POSITIONS);
  limit_pieces(arguments, job, call->gpu);
  fp4_experts_fill_sides(&arguments->sides, job);
  fp4_fill_finish(&arguments->finish, job, gemm, fp4_cuda_unscale(gemm));
  arguments->stores_plainly = stores_plainly(job, &arguments->finish);
  const fp4_cuda_box box = {.elements = 128,
                            .rows = (uint32_t)(of->groups * GROUP_POSITIONS),
                            .swizzle_bytes = 128,
                            .stacked = true,
                            .fills_pairs = arguments->stages > 2};
  return fp4_cuda_map_sides(call, job, box, arguments->codes);
}

fp4_status fp4_experts_launch_wide(const fp4_cuda_call *call, const fp4_wide_product *products, void *scratch,
                                   const fp4_moe_route_desc *sort) {
  fp4_wide_call_args arguments = {0};
  fp4_status status = FP4_OK;
  for (int i = 0; !status && i < (sort ? 2 : 1); i++) {
    status = describe(call, &products[i], scratch, sort && i == 0, &arguments.products[i]);
    arguments.products[i].marks = sort ? (uint32_t *)scratch + LINE_WORDS : NULL;
  }
  if (!status)
    status = arrange(call, products->job, arguments.products, sort);
  if (status)
    return status;
  return fp4_cuda_run(call, &(fp4_cuda_launch){.kernel = products->choice->kernel,
                                               .grid = {(unsigned)call->gpu->sm_count},
                                               .shared_bytes = (unsigned)shared_bytes(call->gpu),
                                               .overlap = true,
                                               .arguments = &arguments});
}
