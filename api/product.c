/* The product calls and their plans. */
#include "check.h"

static fp4_status plan_job(const fp4_device *device, const fp4_job *job, fp4_plan *plan, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  FP4_CHECK(fp4_check_descriptor_size("plan", plan, error));
  fp4_plan result = {FP4_INIT(result), .kernel = "none"};
  if (job->kind != FP4_JOB_GROUPED || job->group_count > 0)
    FP4_CHECK(device->ops->plan(device, job, &result, error));
  if (result.workspace_size)
    result.workspace_size += FP4_WORKSPACE_ALIGNMENT;
  fp4_write_descriptor(plan, &result, sizeof result);
  return FP4_OK;
}

static fp4_status run_job(fp4_device *device, const fp4_job *job, void *stream, fp4_error *error) {
  FP4_CHECK(fp4_check_device(device, error));
  return job->gemm.m ? device->ops->multiply(device, job, stream, error) : FP4_OK;
}

fp4_status fp4_gemm_plan(const fp4_device *device, const fp4_gemm_desc *gemm, fp4_plan *plan, fp4_error *error) {
  fp4_job job;
  FP4_CHECK(fp4_prepare_gemm(gemm, true, &job, error));
  return plan_job(device, &job, plan, error);
}

fp4_status fp4_grouped_plan(const fp4_device *device, const fp4_grouped_desc *grouped, fp4_plan *plan,
                            fp4_error *error) {
  fp4_grouped_job storage;
  FP4_CHECK(fp4_prepare_grouped(grouped, true, &storage, error));
  return plan_job(device, &storage.job, plan, error);
}

fp4_status fp4_moe_plan(const fp4_device *device, const fp4_gemm_desc *gemm, const fp4_routing *routing, fp4_plan *plan,
                        fp4_error *error) {
  fp4_job job;
  FP4_CHECK(fp4_prepare_moe(gemm, routing, true, &job, error));
  return plan_job(device, &job, plan, error);
}

fp4_status fp4_gemm(fp4_device *device, const fp4_gemm_desc *gemm, void *stream, fp4_error *error) {
  fp4_job job;
  FP4_CHECK(fp4_prepare_gemm(gemm, false, &job, error));
  return run_job(device, &job, stream, error);
}

fp4_status fp4_grouped(fp4_device *device, const fp4_grouped_desc *grouped, void *stream, fp4_error *error) {
  fp4_grouped_job storage;
  FP4_CHECK(fp4_prepare_grouped(grouped, false, &storage, error));
  return run_job(device, &storage.job, stream, error);
}

fp4_status fp4_moe(fp4_device *device, const fp4_gemm_desc *gemm, const fp4_routing *routing, void *stream,
                   fp4_error *error) {
  fp4_job job;
  FP4_CHECK(fp4_prepare_moe(gemm, routing, false, &job, error));
  return run_job(device, &job, stream, error);
}
