/* Runs a workload, times it and checks what it wrote. docs/fp4run.md gives the method. */
#ifndef FP4RUN_MEASURE_H
#define FP4RUN_MEASURE_H

#include "verify.h"
#include "workload.h"

typedef enum effort {
  EFFORT_ONCE,  /* one plain call */
  EFFORT_QUICK, /* two calls, timed once */
  EFFORT_FULL
} effort;

typedef struct testbed {
  device *on;
  pools operands;
  verifier judge;
  effort effort;
} testbed;

typedef struct measurement {
  double seconds; /* of one call; NaN where the library refused it */
  int64_t calls, replays;
} measurement;

/* On the CPU, EFFORT_FULL becomes EFFORT_ONCE. The verifier starts with a small sample. */
testbed testbed_open(const fp4_device_desc *desc, effort wanted);
void testbed_close(testbed *bed);
workload testbed_workload(testbed *bed, const spec *of);

/* A refusal or a wrong result is added to `result`. A fault of the device ends the program. */
measurement measure(testbed *bed, const workload *work, verdict *result);

/* Sorts the times and returns the middle one; of an even count, the slower of the two. */
double sort_for_median(double *seconds, int count);

#endif
