/* The binary interface on 64-bit hosts. A release may append to a descriptor, and so raise its size here; it may change
 * nothing else. A structure that lies inside descriptors grows only into its reserved words. */
#include "tests/core/support/support.h"

typedef struct pin {
  const char *name;
  long long actual, promised;
} pin;

// clang-format off
#define SIZE(type, bytes) {"the size of " #type, sizeof(type), bytes}
#define FIELD(type, field, offset) {"the offset of " #type "." #field, offsetof(type, field), offset}
#define VALUE(name, value) {#name, name, value}

static const pin pins[] = {
    SIZE(fp4_error, 256),
    FIELD(fp4_error, status, 0), FIELD(fp4_error, message, 4),
    SIZE(fp4_device_desc, 56),
    FIELD(fp4_device_desc, size, 0), FIELD(fp4_device_desc, backend, 8), FIELD(fp4_device_desc, index, 12),
    FIELD(fp4_device_desc, cuda_context, 16), FIELD(fp4_device_desc, hsa_agent, 24),
    FIELD(fp4_device_desc, resolve, 32), FIELD(fp4_device_desc, resolve_user, 40), FIELD(fp4_device_desc, flags, 48),
    SIZE(fp4_device_info, 248),
    FIELD(fp4_device_info, size, 0), FIELD(fp4_device_info, backend, 8), FIELD(fp4_device_info, index, 12),
    FIELD(fp4_device_info, name, 16), FIELD(fp4_device_info, architecture, 144), FIELD(fp4_device_info, target, 160),
    FIELD(fp4_device_info, driver, 176), FIELD(fp4_device_info, compute_units, 208),
    FIELD(fp4_device_info, shared_memory, 216), FIELD(fp4_device_info, memory, 224),
    FIELD(fp4_device_info, cuda_context, 232), FIELD(fp4_device_info, hsa_agent, 240),
    SIZE(fp4_matrix, 88),
    FIELD(fp4_matrix, type, 0), FIELD(fp4_matrix, global, 4), FIELD(fp4_matrix, data, 8), FIELD(fp4_matrix, scales, 16),
    FIELD(fp4_matrix, global_ptr, 24), FIELD(fp4_matrix, data_layout, 32), FIELD(fp4_matrix, scale_layout, 36),
    FIELD(fp4_matrix, row_stride, 40), FIELD(fp4_matrix, scale_row_stride, 48), FIELD(fp4_matrix, batch_stride, 56),
    FIELD(fp4_matrix, scale_batch_stride, 64), FIELD(fp4_matrix, row_globals, 72),
    FIELD(fp4_matrix, global_stride, 80), FIELD(fp4_matrix, row_global_stride, 82),
    FIELD(fp4_matrix, row_global_batch_stride, 84),
    SIZE(fp4_bias, 32),
    FIELD(fp4_bias, data, 0), FIELD(fp4_bias, type, 8), FIELD(fp4_bias, stride, 12), FIELD(fp4_bias, batch_stride, 16),
    FIELD(fp4_bias, reserved, 24),
    SIZE(fp4_gate, 32),
    FIELD(fp4_gate, activation, 0), FIELD(fp4_gate, alpha, 4), FIELD(fp4_gate, limit, 8), FIELD(fp4_gate, offset, 12),
    FIELD(fp4_gate, up_limit, 16), FIELD(fp4_gate, reserved, 20),
    SIZE(fp4_norm, 24),
    FIELD(fp4_norm, weight, 0), FIELD(fp4_norm, type, 8), FIELD(fp4_norm, epsilon, 12), FIELD(fp4_norm, reserved, 16),
    SIZE(fp4_gemm_desc, 632),
    FIELD(fp4_gemm_desc, size, 0), FIELD(fp4_gemm_desc, m, 8), FIELD(fp4_gemm_desc, n, 16), FIELD(fp4_gemm_desc, k, 24),
    FIELD(fp4_gemm_desc, batch, 32), FIELD(fp4_gemm_desc, a, 40), FIELD(fp4_gemm_desc, b, 128),
    FIELD(fp4_gemm_desc, b2, 216), FIELD(fp4_gemm_desc, c, 304), FIELD(fp4_gemm_desc, bias, 392),
    FIELD(fp4_gemm_desc, bias2, 424), FIELD(fp4_gemm_desc, gate, 456), FIELD(fp4_gemm_desc, quantize, 488),
    FIELD(fp4_gemm_desc, flags, 492), FIELD(fp4_gemm_desc, workspace, 496), FIELD(fp4_gemm_desc, workspace_size, 504),
    FIELD(fp4_gemm_desc, kernel, 512), FIELD(fp4_gemm_desc, norm, 520), FIELD(fp4_gemm_desc, addend, 544),
    SIZE(fp4_grouped_desc, 48),
    FIELD(fp4_grouped_desc, size, 0), FIELD(fp4_grouped_desc, count, 8), FIELD(fp4_grouped_desc, groups, 16),
    FIELD(fp4_grouped_desc, workspace, 24), FIELD(fp4_grouped_desc, workspace_size, 32),
    FIELD(fp4_grouped_desc, kernel, 40),
    SIZE(fp4_routing, 40),
    FIELD(fp4_routing, size, 0), FIELD(fp4_routing, experts, 8), FIELD(fp4_routing, offsets, 16),
    FIELD(fp4_routing, row_index, 24), FIELD(fp4_routing, a_rows, 32),
    SIZE(fp4_plan, 24),
    FIELD(fp4_plan, size, 0), FIELD(fp4_plan, workspace_size, 8), FIELD(fp4_plan, kernel, 16),
    SIZE(fp4_moe_route_desc, 64),
    FIELD(fp4_moe_route_desc, size, 0), FIELD(fp4_moe_route_desc, tokens, 8), FIELD(fp4_moe_route_desc, top_k, 16),
    FIELD(fp4_moe_route_desc, experts, 24), FIELD(fp4_moe_route_desc, choices, 32),
    FIELD(fp4_moe_route_desc, offsets, 40), FIELD(fp4_moe_route_desc, row_index, 48),
    FIELD(fp4_moe_route_desc, slots, 56),
    SIZE(fp4_moe_sum_desc, 320),
    FIELD(fp4_moe_sum_desc, size, 0), FIELD(fp4_moe_sum_desc, tokens, 8), FIELD(fp4_moe_sum_desc, top_k, 16),
    FIELD(fp4_moe_sum_desc, rows, 24), FIELD(fp4_moe_sum_desc, n, 32), FIELD(fp4_moe_sum_desc, slots, 40),
    FIELD(fp4_moe_sum_desc, weights, 48), FIELD(fp4_moe_sum_desc, in, 56), FIELD(fp4_moe_sum_desc, out, 144),
    FIELD(fp4_moe_sum_desc, addend, 232),
    SIZE(fp4_layer_desc, 760),
    FIELD(fp4_layer_desc, size, 0), FIELD(fp4_layer_desc, m, 8), FIELD(fp4_layer_desc, n, 16),
    FIELD(fp4_layer_desc, k, 24), FIELD(fp4_layer_desc, a, 32), FIELD(fp4_layer_desc, b, 120),
    FIELD(fp4_layer_desc, b2, 208), FIELD(fp4_layer_desc, down, 296), FIELD(fp4_layer_desc, c, 384),
    FIELD(fp4_layer_desc, addend, 472), FIELD(fp4_layer_desc, bias, 560), FIELD(fp4_layer_desc, bias2, 592),
    FIELD(fp4_layer_desc, down_bias, 624), FIELD(fp4_layer_desc, norm, 656), FIELD(fp4_layer_desc, gate, 680),
    FIELD(fp4_layer_desc, quantize, 712), FIELD(fp4_layer_desc, flags, 716),
    FIELD(fp4_layer_desc, down_input_global, 720), FIELD(fp4_layer_desc, down_input_global_stride, 724),
    FIELD(fp4_layer_desc, down_input_global_ptr, 728), FIELD(fp4_layer_desc, workspace, 736),
    FIELD(fp4_layer_desc, workspace_size, 744), FIELD(fp4_layer_desc, kernel, 752),
    SIZE(fp4_router, 200),
    FIELD(fp4_router, size, 0), FIELD(fp4_router, experts, 8), FIELD(fp4_router, top_k, 16),
    FIELD(fp4_router, choices, 24), FIELD(fp4_router, weights, 32), FIELD(fp4_router, logits, 40),
    FIELD(fp4_router, matrix, 48), FIELD(fp4_router, bias, 136), FIELD(fp4_router, choice_bias, 168),
    FIELD(fp4_router, scoring, 176), FIELD(fp4_router, scale, 180), FIELD(fp4_router, groups, 184),
    FIELD(fp4_router, top_groups, 188), FIELD(fp4_router, flags, 192),
    SIZE(fp4_convert_desc, 216),
    FIELD(fp4_convert_desc, size, 0), FIELD(fp4_convert_desc, rows, 8), FIELD(fp4_convert_desc, columns, 16),
    FIELD(fp4_convert_desc, batch, 24), FIELD(fp4_convert_desc, from, 32), FIELD(fp4_convert_desc, to, 120),
    FIELD(fp4_convert_desc, quantize, 208), FIELD(fp4_convert_desc, flags, 212),
    SIZE(fp4_scale_report, 56),
    FIELD(fp4_scale_report, size, 0), FIELD(fp4_scale_report, nan_count, 8),
    FIELD(fp4_scale_report, negative_count, 16), FIELD(fp4_scale_report, first_batch, 24),
    FIELD(fp4_scale_report, first_row, 32), FIELD(fp4_scale_report, first_block, 40),
    FIELD(fp4_scale_report, bad_global, 48),
    VALUE(FP4_OK, 0), VALUE(FP4_ERROR_ARGUMENT, 1), VALUE(FP4_ERROR_WORKSPACE, 2), VALUE(FP4_ERROR_KERNEL, 3),
    VALUE(FP4_ERROR_NO_DRIVER, 4), VALUE(FP4_ERROR_OLD_DRIVER, 5), VALUE(FP4_ERROR_NO_DEVICE, 6),
    VALUE(FP4_ERROR_UNKNOWN_GPU, 7), VALUE(FP4_ERROR_TARGET_LEFT_OUT, 8), VALUE(FP4_ERROR_OUT_OF_MEMORY, 9),
    VALUE(FP4_ERROR_DRIVER, 10),
    VALUE(FP4_AUTO, 0), VALUE(FP4_CPU, 1), VALUE(FP4_CUDA, 2), VALUE(FP4_HSA, 3), VALUE(FP4_HIP, 4),
    VALUE(FP4_TYPE_DEFAULT, 0), VALUE(FP4_NVFP4, 1), VALUE(FP4_MXFP4, 2), VALUE(FP4_F16, 3), VALUE(FP4_BF16, 4),
    VALUE(FP4_F32, 5),
    VALUE(FP4_FP8, 6),
    VALUE(FP4_MXFP8, 7),
    VALUE(FP4_LINEAR, 0), VALUE(FP4_TILED, 1), VALUE(FP4_AITER, 2),
    VALUE(FP4_QUANTIZE_NONE, 0), VALUE(FP4_QUANTIZE_NVFP4, 1), VALUE(FP4_QUANTIZE_MX_FLOOR, 2),
    VALUE(FP4_QUANTIZE_MX_EVEN, 3), VALUE(FP4_QUANTIZE_MX_CEIL, 4),
    VALUE(FP4_SILU, 0), VALUE(FP4_GELU_TANH, 1), VALUE(FP4_RELU2, 2), VALUE(FP4_SILU_THEN_LIMIT, 3), VALUE(FP4_SITU, 4),
    VALUE(FP4_NO_ACTIVATION, 5),
    VALUE(FP4_SOFTMAX, 0), VALUE(FP4_SIGMOID, 1), VALUE(FP4_SQRT_SOFTPLUS, 2), VALUE(FP4_UNNORMALIZED, 1),
    VALUE(FP4_BATCH_INVARIANT, 2), VALUE(FP4_ACTIVATE, 4), VALUE(FP4_COMPUTE_GLOBAL, 1),
    VALUE(FP4_BROADCAST, -1), VALUE(FP4_CONSTANT_WEIGHTS, 1), VALUE(FP4_DEVICE_BY_INDEX, 1),
    VALUE(FP4_DEVICE_MAX_SIZE, 32768), VALUE(FP4_MAX_EXPERTS, 1024),
};
// clang-format on

int main(void) {
  for (const pin *one = pins; one < pins + COUNT_OF(pins); one++)
    EXPECT_THAT(one->actual == one->promised, "%s is %lld, not %lld", one->name, one->actual, one->promised);
  return finish_expectations();
}
