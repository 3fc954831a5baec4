/* The experts family's kernels and their arguments. */
#ifndef FP4_PTX_EXPERTS_H
#define FP4_PTX_EXPERTS_H

#include "single.h"
#include "wide.h"

#endif
