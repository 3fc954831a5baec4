/* What a whole MoE layer needs of the chain family. */
#ifndef FP4_CUDA_SM_90_CHAIN_H
#define FP4_CUDA_SM_90_CHAIN_H

#include "loader/cuda/family.h"

extern const fp4_cuda_family fp4_cuda_sm_90_chain_family;

/* What a product has in place of a routing. Its rows stay in the order of the choices. */
typedef struct fp4_chain_links {
  const int32_t *choices;
  int64_t rows_in_token; /* that read one row of a */
  int32_t *slots;        /* of the second product, which fills them in for the sum; else NULL */
} fp4_chain_links;

/* `call` may be another family's, and `links` NULL. */
fp4_status fp4_chain_launch(const fp4_cuda_call *call, const fp4_job *job, const fp4_cuda_choice *chosen,
                            const fp4_chain_links *links);

#endif
