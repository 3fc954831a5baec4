/* Start-up, a stream and graph capture, straight from the CUDA driver or the HIP runtime. */
#ifndef FP4RUN_GRAPH_H
#define FP4RUN_GRAPH_H

#include "device.h"

/* Starts the driver and the GPU's primary context without the library, so that the two can be timed apart. The context
 * lasts as long as the process. False where the device is not CUDA's, or on any failure: opening it will say which. */
bool start_cuda_alone(const fp4_device_desc *desc);

typedef struct graphs graphs;

/* Gives a CUDA or HIP device a stream of its own. NULL for any other device. */
graphs *graphs_open(device *on);
void graphs_close(graphs *driver);

void graph_begin(graphs *driver);
/* Returns the captured work, ready to launch. */
void *graph_end(graphs *driver);
void graph_launch(graphs *driver, void *executable);
void graph_free(graphs *driver, void *executable);

#endif
