#include "product.h"

static fp4_grouped_desc as_grouped(const product *call) {
  return (fp4_grouped_desc){FP4_INIT(fp4_grouped_desc),
                            .count = call->count,
                            .groups = call->gemms,
                            .workspace = call->workspace,
                            .workspace_size = call->workspace_size,
                            .kernel = call->kernel};
}

static fp4_gemm_desc as_gemm(const product *call) {
  fp4_gemm_desc gemm = call->gemms[0];
  gemm.workspace = call->workspace;
  gemm.workspace_size = call->workspace_size;
  gemm.kernel = call->kernel;
  return gemm;
}

fp4_status product_plan(device *on, const product *call, fp4_plan *plan) {
  *plan = (fp4_plan){FP4_INIT(*plan)};
  if (call->kind == PRODUCT_GROUPED) {
    fp4_grouped_desc grouped = as_grouped(call);
    return fp4_grouped_plan(on->handle, &grouped, plan, &on->error);
  }
  fp4_gemm_desc gemm = as_gemm(call);
  if (call->kind == PRODUCT_MOE)
    return fp4_moe_plan(on->handle, &gemm, &call->routing, plan, &on->error);
  return fp4_gemm_plan(on->handle, &gemm, plan, &on->error);
}

fp4_status product_enqueue(device *on, const product *call) {
  if (call->kind == PRODUCT_GROUPED) {
    fp4_grouped_desc grouped = as_grouped(call);
    return fp4_grouped(on->handle, &grouped, on->stream, &on->error);
  }
  fp4_gemm_desc gemm = as_gemm(call);
  if (call->kind == PRODUCT_MOE)
    return fp4_moe(on->handle, &gemm, &call->routing, on->stream, &on->error);
  return fp4_gemm(on->handle, &gemm, on->stream, &on->error);
}
