/* A GPU's file of costs, and the file of times that lets a fit be repeated with no GPU. */
#ifndef FP4_COSTS_FILES_H
#define FP4_COSTS_FILES_H

#include "fit.h"

void write_costs(FILE *to, const char *gpu_name, const fitted *result);

void write_times(FILE *to, const survey *all);
/* Fills all of the survey but `only`, and leaves out the kernels that this excludes. */
void read_times(FILE *from, survey *all);

#endif
