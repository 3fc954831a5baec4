/* The frame's own kernels, which every target has. Any family may launch them with its own `call`. */
#ifndef FP4_CUDA_FRAME_H
#define FP4_CUDA_FRAME_H

#include "loader/cuda/family.h"
#include "ptx/frame/frame.h"

extern const fp4_cuda_family fp4_cuda_frame_family;

fp4_status fp4_cuda_stage(const fp4_cuda_call *call, fp4_staging *staging);

/* `block` is followed by UPLOAD_MOST_BYTES, of which the first `bytes` go to `to`. */
fp4_status fp4_cuda_upload(const fp4_cuda_call *call, fp4_upload_args *block, void *to, size_t bytes, bool overlap);

#endif
