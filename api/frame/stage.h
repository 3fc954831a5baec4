/* Staging: a first kernel writes the activations to the workspace, in a form that a main loop reads, and an ordinary
 * product of those follows. It is where norms, float32 and FP8 rows and NVFP4's scales are dealt with, once for all
 * kernels. */
#ifndef FP4_FRAME_STAGE_H
#define FP4_FRAME_STAGE_H

#include "fill.h"

typedef struct fp4_stage_form {
  fp4_type type;           /* F16, BF16, MXFP8 or b's; 0 where the activations serve as they are */
  fp4_layout scale_layout; /* of a type with scales */
  bool gathers;            /* the product must be left with no row index */
} fp4_stage_form;

typedef struct fp4_staging {
  fp4_job job; /* the product that follows. It points back here, so this must not move */
  const fp4_job *source;
  fp4_stage_form form;
  bool multiplies; /* the staged rows get multipliers of their own */
  size_t bytes;    /* at the start of the workspace; never more with a smaller m, or with pointers in place of NULL */
  int64_t next_group;
  size_t next_at;
} fp4_staging;

/* Whether the activations have to be staged. Most kernels quantise only bf16 to MXFP4. */
static inline bool fp4_must_stage(const fp4_job *job) {
  const fp4_gemm_desc *gemm = &job->gemm;
  return job->normed || gemm->a.type == FP4_F32 || fp4_is_fp8(gemm->a.type) ||
         (gemm->quantize && (gemm->a.type != FP4_BF16 || gemm->b.type != FP4_MXFP4));
}

static inline bool fp4_has_fp4_activations(const fp4_job *job) {
  return fp4_is_packed(job->gemm.a.type) || job->gemm.quantize;
}

static inline bool fp4_allows_8_bits(const fp4_job *job) {
  return (job->gemm.flags & (FP4_ALLOW_8_BITS | FP4_BATCH_INVARIANT)) == FP4_ALLOW_8_BITS;
}

/* Whether the activations may be staged as MXFP8, for tensor cores that multiply that by MXFP4. */
static inline bool fp4_may_round_to_mxfp8(const fp4_job *job) {
  return fp4_allows_8_bits(job) && job->gemm.b.type == FP4_MXFP4 && !fp4_has_fp4_activations(job);
}

/* The 16 bits that suit the activations. bf16 holds every FP4 and FP8 value exactly, and f16 those of NVFP4. */
static inline fp4_stage_form fp4_sixteen_bits(const fp4_job *job) {
  return (fp4_stage_form){.type = job->gemm.a.type == FP4_F16 && !job->gemm.quantize ? FP4_F16 : FP4_BF16};
}

/* The job to run in place of `job`: itself where the form has no type, and else staging->job. */
const fp4_job *fp4_stage(fp4_staging *staging, const fp4_job *job, fp4_stage_form form);

/* The first kernel's arguments for one group, or for index 0 of any other job. False where it has no rows. */
bool fp4_fill_stage(fp4_stage_args *arguments, fp4_staging *staging, int64_t index);

/* For fp4_job_group: turns a completed group into its staged one. Quick where groups are taken in order. */
void fp4_stage_group(fp4_staging *staging, int64_t index, fp4_gemm_desc *group);

#endif
