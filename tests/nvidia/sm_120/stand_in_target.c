/* An sm_90 target whose FP4 kernels are the sm_120 family's, built on stand_in.m4. Linked ahead of the library, it
 * takes the place of the library's own. */
#include "loader/cuda/state.h"

extern const fp4_cuda_family fp4_cuda_sm_120_family, fp4_cuda_portable_family, fp4_cuda_frame_family;
extern const unsigned char fp4_blob_frame_sm_90[], fp4_blob_frame_sm_90_end[];
extern const unsigned char fp4_blob_utility_sm_90[], fp4_blob_utility_sm_90_end[];
extern const unsigned char fp4_blob_stand_in_sm_90[], fp4_blob_stand_in_sm_90_end[];
extern const unsigned char fp4_blob_portable_sm_90[], fp4_blob_portable_sm_90_end[];

static const fp4_cuda_target code = {
    .modules = {{&fp4_cuda_utility_family, fp4_blob_utility_sm_90, fp4_blob_utility_sm_90_end},
                {&fp4_cuda_sm_120_family, fp4_blob_stand_in_sm_90, fp4_blob_stand_in_sm_90_end},
                {&fp4_cuda_portable_family, fp4_blob_portable_sm_90, fp4_blob_portable_sm_90_end},
                {&fp4_cuda_frame_family, fp4_blob_frame_sm_90, fp4_blob_frame_sm_90_end}},
};

const fp4_target fp4_target_sm_90 = {.name = "sm_90", .ops = &fp4_cuda_ops, .code = &code};
