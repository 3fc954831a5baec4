/* A transformer's gated MLP from an FP4 checkpoint, in the program's own CUDA context and stream. It is captured as a
 * graph once, replayed on new activations, and held against the C back end.
 *
 *   build/tools/examples/gated_mlp MODEL model.layers.0.mlp
 */
#include <dlfcn.h>
#include <fp4_checkpoint.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 4, REPLAYS = 3, MOST_BUFFERS = 4 };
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
  fp4_weights *weights[3];
  void *buffers[MOST_BUFFERS];
  int buffer_count;
} mlp;

static void *add_buffer(mlp *net, size_t bytes) {
  void **memory = &net->buffers[net->buffer_count++];
  check(fp4_alloc(net->device, bytes, memory, &error));
  return *memory;
}

static fp4_weights *load_weights(const mlp *net, const fp4_checkpoint *model, const char *stem, const char *role) {
  char name[512];
  snprintf(name, sizeof name, "%s.%s", stem, role);
  fp4_load_desc load = {FP4_INIT(load), {name}, net->device, net->stream};
  fp4_weights *weights;
  check(fp4_checkpoint_load(model, &load, &weights, &error));
  require(weights->experts == 0, name, "it is a stack of experts");
  return weights;
}

static fp4_matrix add_activations(mlp *net, fp4_type type, int64_t width) {
  return (fp4_matrix){type, .data = add_buffer(net, fp4_data_size(type, TOKENS, width))};
}

static size_t workspace_size(const mlp *net, const fp4_gemm_desc *gemm) {
  fp4_plan plan = {FP4_INIT(plan)};
  check(fp4_gemm_plan(net->device, gemm, &plan, &error));
  return plan.workspace_size;
}

static void mlp_open(mlp *net, const fp4_device_desc *where, const fp4_checkpoint *model, const char *stem) {
  net->device = (fp4_device *)net->storage;
  check(fp4_open(net->device, sizeof net->storage, where, &error));
  const fp4_weights *gate = net->weights[0] = load_weights(net, model, stem, "gate_proj");
  const fp4_weights *up = net->weights[1] = load_weights(net, model, stem, "up_proj");
  const fp4_weights *down = net->weights[2] = load_weights(net, model, stem, "down_proj");
  require(up->n == gate->n && up->k == gate->k && down->k == gate->n, stem, "the layers' shapes do not fit");
  net->gate_up = (fp4_gemm_desc){FP4_INIT(fp4_gemm_desc), .m = TOKENS, .n = gate->n, .k = gate->k};
  net->gate_up.a = add_activations(net, FP4_BF16, gate->k);
  net->gate_up.b = gate->matrix;
  net->gate_up.bias = gate->bias;
  net->gate_up.b2 = up->matrix;
  net->gate_up.bias2 = up->bias;
  net->gate_up.c = add_activations(net, FP4_BF16, gate->n);
  net->down = (fp4_gemm_desc){FP4_INIT(fp4_gemm_desc), .m = TOKENS, .n = down->n, .k = down->k, .a = net->gate_up.c};
  net->down.b = down->matrix;
  net->down.bias = down->bias;
  net->down.c = add_activations(net, FP4_F32, down->n);
  /* Calls on one stream can share a workspace. */
  size_t first = workspace_size(net, &net->gate_up);
  size_t second = workspace_size(net, &net->down);
  net->gate_up.workspace_size = net->down.workspace_size = first > second ? first : second;
  net->gate_up.workspace = net->down.workspace = add_buffer(net, net->down.workspace_size);
}

static void mlp_enqueue(const mlp *net) {
  check(fp4_gemm(net->device, &net->gate_up, net->stream, &error));
  check(fp4_gemm(net->device, &net->down, net->stream, &error));
}

static void mlp_close(mlp *net) {
  for (int i = 0; i < 3; i++)
    fp4_weights_free(net->weights[i]);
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
  fp4_checkpoint *model;
  check(fp4_checkpoint_open(&model, argv[1], NULL, &error));

  static mlp gpu;
  static mlp cpu;
  int first_gpu;
  void *context;
  CUDA(cuInit, 0);
  CUDA(cuDeviceGet, &first_gpu, 0);
  CUDA(cuCtxCreate_v2, &context, 0, first_gpu);
  CUDA(cuStreamCreate, &gpu.stream, 1);
  mlp_open(&gpu, &(fp4_device_desc){FP4_INIT(fp4_device_desc), FP4_CUDA, .cuda_context = context}, model, argv[2]);
  mlp_open(&cpu, &(fp4_device_desc){FP4_INIT(fp4_device_desc), FP4_CPU}, model, argv[2]);
  fp4_checkpoint_close(model);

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
