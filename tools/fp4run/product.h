/* A GEMM, grouped or MoE call, handled alike. */
#ifndef FP4RUN_PRODUCT_H
#define FP4RUN_PRODUCT_H

#include "device.h"

typedef enum product_kind { PRODUCT_GEMM, PRODUCT_GROUPED, PRODUCT_MOE } product_kind;

typedef struct product {
  product_kind kind;
  int64_t count; /* 1 unless grouped */
  fp4_gemm_desc *gemms;
  fp4_routing routing;
  void *workspace;
  size_t workspace_size;
  const char *kernel;
} product;

fp4_status product_plan(device *on, const product *call, fp4_plan *plan);
fp4_status product_enqueue(device *on, const product *call);

static inline bool is_fp4(fp4_type type) {
  return type == FP4_NVFP4 || type == FP4_MXFP4;
}

static inline bool is_fp8(fp4_type type) {
  return type == FP4_FP8 || type == FP4_MXFP8;
}

static inline bool has_scales(fp4_type type) {
  return is_fp4(type) || type == FP4_MXFP8;
}

/* Of which K is a multiple. */
static inline int64_t block_length(fp4_type format) {
  return format == FP4_MXFP4 || format == FP4_MXFP8 ? 32 : 16;
}

/* Weights have shuffled codes in AITER's layout, and linear ones in any other. */
static inline fp4_layout code_layout(fp4_layout scale_layout) {
  return scale_layout == FP4_AITER ? FP4_AITER : FP4_LINEAR;
}

/* Device addresses are only ever added to, never followed; NULL stays NULL. */
static inline const void *offset_by(const void *address, int64_t bytes) {
  return address ? (const char *)address + bytes : NULL;
}

#endif
