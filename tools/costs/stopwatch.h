/* Times tilings on a GPU, and checks a sample of what each one wrote. */
#ifndef FP4_COSTS_STOPWATCH_H
#define FP4_COSTS_STOPWATCH_H

#include "survey.h"
#include "tools/fp4run/measure.h"

/* Also describes the GPU in the survey. */
testbed stopwatch_open(const fp4_device_desc *desc, survey *all);

/* A timer, whose `user` is the testbed. A wrong result ends the program. */
void stopwatch_time(void *user, const survey *all, shape *of, int first);

#endif
