/* A call's launches: the table of problems where there are many, and the product. */
#include "loader/cuda/frame/frame.h"
#include "persistent.h"

#define MMA_K 64
#define BULK_COPY_ALIGNMENT 16
#define UPLOAD_CAPACITY (UPLOAD_MOST_BYTES / sizeof(fp4_persistent_problem))

typedef struct builder {
  const fp4_cuda_call *call;
  const fp4_job *job;
  const fp4_persistent_shape *shape;
  int64_t next_part;
  bool copy_tokens, copy_weights; /* whether all their scales so far can go to shared memory as they lie */
  bool overlap;                   /* whether the next launch may start early */
} builder;

static bool can_copy_scales(const fp4_persistent_operand *operand) {
  return ((uintptr_t)operand->scales | (uint64_t)operand->scale_entry_stride) % BULK_COPY_ALIGNMENT == 0;
}

static void note_scales(builder *build, const fp4_persistent_facts *facts) {
  /* Where K ends within an MMA, that MMA reads padding, which only staging is known to leave zero. */
  const bool whole_mmas = facts->k % MMA_K == 0;
  /* A tile that starts halfway down a panel needs a scale address of 2 modulo 4, known to work only on sm_100. */
  const int width = build->shape->width;
  const bool can_start = width % PANEL_ROWS == 0 || facts->m <= (uint32_t)width || build->call->gpu->capability == 100;
  build->copy_tokens &= (whole_mmas || build->job->staging) && can_start && can_copy_scales(&facts->operands[0]);
  for (int product = 0; product < build->shape->products; product++)
    build->copy_weights &= whole_mmas && can_copy_scales(&facts->operands[1 + product]);
}

/* Describes the next `count` parts that have rows. */
static fp4_status describe_problems(builder *build, fp4_persistent_problem *problems, uint32_t count) {
  for (uint32_t filled = 0; filled < count;) {
    fp4_gemm_desc storage;
    const fp4_gemm_desc *part = fp4_persistent_part(build->job, build->next_part++, &storage);
    if (!part)
      continue;
    const fp4_status status = fp4_persistent_describe(build->call, build->job, part, build->shape, &problems[filled]);
    if (status)
      return status;
    note_scales(build, &problems[filled++].facts);
  }
  return FP4_OK;
}

/* Not inlined, so that only these calls pay for its stack. */
__attribute__((noinline)) static fp4_status upload_problems(builder *build, uint32_t count) {
  struct {
    fp4_upload_args head;
    fp4_persistent_problem problems[UPLOAD_CAPACITY + 1]; /* the last only fills the block */
  } block;
  fp4_status status = FP4_OK;
  for (uint32_t done = 0; done < count && !status; done += UPLOAD_CAPACITY) {
    const uint32_t some = (uint32_t)fp4_min(count - done, UPLOAD_CAPACITY);
    fp4_persistent_problem *to = (fp4_persistent_problem *)build->job->gemm.workspace + done;
    status = describe_problems(build, block.problems, some);
    if (!status)
      status = fp4_cuda_upload(build->call, &block.head, to, some * sizeof *to, build->overlap);
    build->overlap = true;
  }
  return status;
}

/* All of the block but its problems and what depends on them. Problems that are not used are left unset. */
static void describe_job(const fp4_job *job, uint32_t problem_count, fp4_persistent_job *arguments) {
  const fp4_gemm_desc *gemm = &job->gemm;
  const bool routed = job->kind == FP4_JOB_MOE;
  arguments->table = problem_count > INLINE_PROBLEMS ? gemm->workspace : NULL;
  arguments->offsets = routed ? job->routing.offsets : NULL;
  arguments->segments = routed ? (uint32_t)job->routing.experts : problem_count;
  arguments->token_scale_layout = gemm->a.scale_layout;
  arguments->weight_scale_layout = gemm->b.scale_layout;
  arguments->block_shift = gemm->b.type == FP4_NVFP4 ? 4 : 5;
  arguments->step_k = (uint32_t)fp4_persistent_step_k(job);
  arguments->weight_layout = gemm->b.data_layout;
}

static void assign_scale_warps(const builder *build, fp4_persistent_job *arguments) {
  const int64_t token_panels = build->copy_tokens ? 0 : fp4_ceil_div(build->shape->width, PANEL_ROWS);
  const int64_t panels = token_panels + (build->copy_weights ? 0 : build->shape->products);
  arguments->staged_token_panels = (uint32_t)token_panels;
  arguments->staged_panels = (uint32_t)panels;
  arguments->scale_turns =
      panels ? (uint32_t)fp4_min(build->shape->most_scale_warps / panels, build->shape->most_scale_turns) : 0;
}

fp4_status fp4_persistent_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_persistent_shape *shape,
                                 const fp4_cuda_choice *choice) {
  const uint32_t count = (uint32_t)choice->detail[FP4_PERSISTENT_PROBLEMS];
  if (!count)
    return FP4_OK;
  fp4_persistent_job arguments;
  describe_job(job, count, &arguments);
  /* An expert's tokens start at any row, and so not on a panel. */
  builder build = {.call = call,
                   .job = job,
                   .shape = shape,
                   .copy_tokens = arguments.token_scale_layout == FP4_TILED && job->kind != FP4_JOB_MOE,
                   .copy_weights = arguments.weight_scale_layout == FP4_TILED,
                   .overlap = job->staging || (job->gemm.flags & FP4_CONSTANT_WEIGHTS)};
  const fp4_status status =
      count > INLINE_PROBLEMS ? upload_problems(&build, count) : describe_problems(&build, arguments.problems, count);
  assign_scale_warps(&build, &arguments);
  if (status)
    return status;

  arguments.starts_early = build.overlap;
  const unsigned cluster_size = (unsigned)choice->detail[FP4_PERSISTENT_CLUSTER_SIZE];
  return fp4_cuda_run(call,
                      &(fp4_cuda_launch){.kernel = choice->kernel,
                                         .grid = {(unsigned)choice->detail[FP4_PERSISTENT_CLUSTERS] * cluster_size},
                                         .cluster = {cluster_size > 1 ? cluster_size : 0},
                                         .threads = 32 * ((unsigned)shape->fixed_warps +
                                                          arguments.staged_panels * arguments.scale_turns),
                                         .shared_bytes = (unsigned)shape->shared_bytes,
                                         .overlap = build.overlap,
                                         .arguments = &arguments});
}
