/* A transformer's gated MLP from an FP4 checkpoint, in the program's own CUDA context and stream. It is captured as a
 * graph once, replayed on new activations, and held against the C back end.
 *
 *   build/tools/examples/gated_mlp MODEL model.layers.0.mlp
 */
#include "tools/checkpoint/checkpoint.h"

#include <dlfcn.h>
#include <fp4.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 4, REPLAYS = 3, MOST_BUFFERS = 10 };
static fp4_error error;

static void require(bool condition, const char *what, const char *message) {
  if (!condition) {
    fprintf(stderr, "gated_mlp: %s: %s\n", what, message);
    exit(1);
  }
}

static void check(fp4_status status) {
  require(status == FP4_OK, "libfp4", error.message);
}

/* ---- The MLP, on any device ---- */

typedef struct mlp {
  _Alignas(max_align_t) char storage[FP4_DEVICE_MAX_SIZE];
  fp4_device *device;
  void *stream;
  fp4_gemm_desc gate_up, down;
  void *buffers[MOST_BUFFERS];
  int buffer_count;
} mlp;

static void *add_buffer(mlp *net, const void *contents, size_t bytes) {
  void **memory = &net->buffers[net->buffer_count++];
  check(fp4_alloc(net->device, bytes, memory, &error));
  if (contents)
    check(fp4_upload(net->device, *memory, contents, bytes, net->stream, &error));
  return *memory;
}

/* The file's bytes go to the device as they are. */
static fp4_matrix add_weights(mlp *net, const layer *stored) {
  layer_weights host;
  failure why;
  require(layer_load(stored, 0, &host, &why), "loading weights", why.text);
  fp4_matrix weights = {stored->format, .global = layer_multiplier(stored, stored->global, 0)};
  weights.data = add_buffer(net, host.matrix.data, fp4_data_size(stored->format, stored->n, stored->k));
  weights.scales =
      add_buffer(net, host.matrix.scales, fp4_scale_size(stored->format, FP4_LINEAR, stored->n, stored->k));
  free(host.converted);
  return weights;
}

static fp4_matrix add_activations(mlp *net, fp4_type type, int64_t width) {
  return (fp4_matrix){type, .data = add_buffer(net, NULL, fp4_data_size(type, TOKENS, width))};
}

static size_t workspace_size(const mlp *net, const fp4_gemm_desc *gemm) {
  fp4_plan plan = {FP4_INIT(plan)};
  check(fp4_gemm_plan(net->device, gemm, &plan, &error));
  return plan.workspace_size;
}

static void mlp_open(mlp *net, const fp4_device_desc *where, const layer *gate, const layer *up, const layer *down) {
  net->device = (fp4_device *)net->storage;
  check(fp4_open(net->device, sizeof net->storage, where, &error));
  net->gate_up = (fp4_gemm_desc){FP4_INIT(fp4_gemm_desc), .m = TOKENS, .n = gate->n, .k = gate->k};
  net->gate_up.a = add_activations(net, FP4_BF16, gate->k);
  net->gate_up.b = add_weights(net, gate);
  net->gate_up.b2 = add_weights(net, up);
  net->gate_up.c = add_activations(net, FP4_BF16, gate->n);
  net->down = (fp4_gemm_desc){FP4_INIT(fp4_gemm_desc), .m = TOKENS, .n = down->n, .k = down->k, .a = net->gate_up.c};
  net->down.b = add_weights(net, down);
  net->down.c = add_activations(net, FP4_F32, down->n);
  /* Calls on one stream can share a workspace. */
  size_t first = workspace_size(net, &net->gate_up);
  size_t second = workspace_size(net, &net->down);
  net->gate_up.workspace_size = net->down.workspace_size = first > second ? first : second;
  net->gate_up.workspace = net->down.workspace = add_buffer(net, NULL, net->down.workspace_size);
}

static void mlp_enqueue(const mlp *net) {
  check(fp4_gemm(net->device, &net->gate_up, net->stream, &error));
  check(fp4_gemm(net->device, &net->down, net->stream, &error));
}

static void mlp_close(mlp *net) {
  while (net->buffer_count)
    check(fp4_free(net->device, net->buffers[--net->buffer_count], &error));
  fp4_close(net->device);
}

/* ---- The program's own use of CUDA. With cuda.h and -lcuda, these would be plain calls. ---- */

static struct {
  int (*cuInit)(unsigned flags);
  int (*cuDeviceGet)(int *gpu, int index);
  int (*cuCtxCreate_v2)(void **context, unsigned flags, int gpu);
  int (*cuCtxDestroy_v2)(void *context);
  int (*cuStreamCreate)(void **stream, unsigned flags);
  int (*cuStreamDestroy_v2)(void *stream);
  int (*cuStreamBeginCapture_v2)(void *stream, int mode);
  int (*cuStreamEndCapture)(void *stream, void **graph);
  int (*cuGraphInstantiateWithFlags)(void **replay, void *graph, unsigned long long flags);
  int (*cuGraphLaunch)(void *replay, void *stream);
  int (*cuGraphExecDestroy)(void *replay);
  int (*cuGraphDestroy)(void *graph);
} cuda;

static void find_in_driver(void *function, const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  require(driver, "this example needs an NVIDIA GPU", "libcuda.so.1 cannot be loaded");
  void *address = dlsym(driver, name);
  require(address, name, "the driver has no such function");
  memcpy(function, &address, sizeof address);
}

#define CUDA(name, ...) (find_in_driver(&cuda.name, #name), require(cuda.name(__VA_ARGS__) == 0, #name, "it failed"))

static void *capture(const mlp *net) {
  void *graph;
  void *replay;
  CUDA(cuStreamBeginCapture_v2, net->stream, 0);
  mlp_enqueue(net); /* the very first call: it needs no warming up */
  CUDA(cuStreamEndCapture, net->stream, &graph);
  CUDA(cuGraphInstantiateWithFlags, &replay, graph, 0);
  CUDA(cuGraphDestroy, graph);
  return replay;
}

/* ---- Trying it ---- */

static const layer *find_layer(const checkpoint *model, const char *stem, const char *projection) {
  char name[512];
  snprintf(name, sizeof name, "%s.%s", stem, projection);
  const layer *found = checkpoint_layer(model, name);
  require(found && !found->stacked && !found->pre_quant_scale, name, "no plain FP4 layer has this name");
  require(layer_examine(found).count == 0, name, "it has a fault, which `fp4run inspect` describes");
  return found;
}

/* Returns how far the GPU's output lies from the CPU's, relative to the latter's length. */
static double replay_and_compare(const mlp *gpu, void *replay, const mlp *cpu, uint32_t seed) {
  uint16_t *x = (uint16_t *)cpu->gate_up.a.data;
  for (int64_t i = 0; i < TOKENS * cpu->gate_up.k; i++) {
    seed = seed * 1664525 + 1013904223;
    x[i] = (uint16_t)(0x3E80 + (seed >> 16 & 0x80FF)); /* bfloat16 of either sign, from 1/4 to 1 */
  }
  size_t count = (size_t)(TOKENS * cpu->down.n);
  float *got = malloc(count * sizeof *got);
  require(got, "malloc", "out of memory");
  check(fp4_upload(gpu->device, (void *)gpu->gate_up.a.data, x, fp4_data_size(FP4_BF16, TOKENS, cpu->gate_up.k),
                   gpu->stream, &error));
  CUDA(cuGraphLaunch, replay, gpu->stream);
  check(fp4_download(gpu->device, got, gpu->down.c.data, count * sizeof *got, gpu->stream, &error));
  mlp_enqueue(cpu);
  const float *want = cpu->down.c.data;
  double distance = 0;
  double length = 0;
  for (size_t i = 0; i < count; i++) {
    distance = hypot(distance, got[i] - want[i]);
    length = hypot(length, want[i]);
  }
  free(got);
  return distance == 0 ? 0 : distance / length;
}

int main(int argc, char **argv) {
  require(argc == 3, "usage", "gated_mlp MODEL STEM, where STEM.gate_proj, .up_proj and .down_proj are FP4 layers");
  checkpoint model;
  failure why;
  require(checkpoint_open(&model, argv[1], &why), "opening the model", why.text);
  const layer *gate = find_layer(&model, argv[2], "gate_proj");
  const layer *up = find_layer(&model, argv[2], "up_proj");
  const layer *down = find_layer(&model, argv[2], "down_proj");
  require(up->n == gate->n && up->k == gate->k && down->k == gate->n, argv[2], "the layers' shapes do not fit");

  static mlp gpu;
  static mlp cpu;
  int first_gpu;
  void *context;
  CUDA(cuInit, 0);
  CUDA(cuDeviceGet, &first_gpu, 0);
  CUDA(cuCtxCreate_v2, &context, 0, first_gpu);
  CUDA(cuStreamCreate, &gpu.stream, 1);
  mlp_open(&gpu, &(fp4_device_desc){FP4_INIT(fp4_device_desc), FP4_CUDA, .cuda_context = context}, gate, up, down);
  mlp_open(&cpu, &(fp4_device_desc){FP4_INIT(fp4_device_desc), FP4_CPU}, gate, up, down);
  checkpoint_close(&model);

  void *replay = capture(&gpu);
  for (uint32_t i = 1; i <= REPLAYS; i++) {
    double difference = replay_and_compare(&gpu, replay, &cpu, i);
    printf("replay %u differs from the C back end by %.1e\n", i, difference);
    require(difference < 0x1p-8, "the replay", "it is further off than rounding to bfloat16 explains");
  }
  CUDA(cuGraphExecDestroy, replay);
  mlp_close(&cpu);
  mlp_close(&gpu);
  CUDA(cuStreamDestroy_v2, gpu.stream);
  CUDA(cuCtxDestroy_v2, context);
}
