#include "frame.h"

#include "loader/cuda/state.h"

#define MOST_GRID_SIDE 65535
#define PART_UNITS 256 /* take an SM about as long as a launch */
#define MOST_PART_SHIFT 2

enum { STAGE_ONE, STAGE_MANY, UPLOAD_FEW, UPLOAD_MANY };

#define STAGE_KERNEL(problems) {"stage_" #problems, STAGE_MOST_THREADS, 0},
#define UPLOAD_KERNEL(bytes) {"upload_" #bytes, UPLOAD_THREADS, 0},
static const fp4_cuda_kernel kernels[] = {STAGE_KERNELS(STAGE_KERNEL) UPLOAD_KERNELS(UPLOAD_KERNEL)};

const fp4_cuda_family fp4_cuda_frame_family = {.kernels = kernels, .kernel_count = sizeof kernels / sizeof *kernels};

fp4_status fp4_cuda_run_of(const fp4_cuda_family *family, const fp4_cuda_call *call, const fp4_cuda_launch *launch) {
  fp4_cuda_call own = *call;
  for (own.module = 0; call->state->target->modules[own.module].family != family;)
    own.module++;
  return fp4_cuda_run(&own, launch);
}

static fp4_status run(const fp4_cuda_call *call, const fp4_cuda_launch *launch) {
  return fp4_cuda_run_of(&fp4_cuda_frame_family, call, launch);
}

static fp4_status run_stage(const fp4_cuda_call *call, fp4_stage_args *problems, int count, bool constant_weights) {
  int64_t rows = 1;
  int64_t units = 1;
  for (int i = 0; i < count; i++) {
    rows = fp4_max(rows, problems[i].padded_rows);
    units = fp4_max(units, problems[i].padded_units);
  }
  /* Blocks that start while many of these hold the SMs crowd onto the first few that fall free. */
  const int64_t all_rows = rows * count * problems[0].entries;
  const bool few = all_rows <= call->gpu->sm_count;
  const uint8_t release = constant_weights ? RELEASE_AT_ONCE : RELEASE_IN_TURN;
  int part_shift = 0;
  while (part_shift < MOST_PART_SHIFT && units >> part_shift > PART_UNITS &&
         all_rows << part_shift < call->gpu->sm_count)
    part_shift++;
  for (int i = 0; i < count; i++) {
    problems[i].release = few ? release : 0;
    problems[i].part_shift = (uint8_t)part_shift;
  }
  const fp4_cuda_launch launch = {
      .kernel = count == 1 ? STAGE_ONE : STAGE_MANY,
      .grid = {(unsigned)rows << part_shift, (unsigned)fp4_min(problems[0].entries, MOST_GRID_SIDE), (unsigned)count},
      .threads = (unsigned)fp4_min(fp4_round_up(units, 32), STAGE_MOST_THREADS),
      .overlap = true,
      .arguments = problems};
  return run(call, &launch);
}

fp4_status fp4_cuda_stage(const fp4_cuda_call *call, fp4_staging *staging) {
  const fp4_job *job = staging->source;
  const int64_t total = fp4_problem_count(job);
  fp4_stage_args problems[STAGE_MOST_PROBLEMS];
  fp4_status status = FP4_OK;
  int count = 0;
  for (int64_t index = 0; index < total && !status; index++) {
    count += fp4_fill_stage(&problems[count], staging, index);
    if (count == STAGE_MOST_PROBLEMS || (count && index == total - 1)) {
      status = run_stage(call, problems, count, job->gemm.flags & FP4_CONSTANT_WEIGHTS);
      count = 0;
    }
  }
  return status;
}

fp4_status fp4_cuda_upload(const fp4_cuda_call *call, fp4_upload_args *block, void *to, size_t bytes, bool overlap) {
  *block = (fp4_upload_args){to, (uint32_t)(bytes / 16)};
  return run(call, &(fp4_cuda_launch){.kernel = bytes <= UPLOAD_FEW_BYTES ? UPLOAD_FEW : UPLOAD_MANY,
                                      .grid = {(unsigned)fp4_ceil_div(block->pieces, UPLOAD_THREADS)},
                                      .overlap = overlap,
                                      .arguments = block});
}
