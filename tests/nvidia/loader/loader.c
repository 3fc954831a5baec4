/* usage: tests/simulate TARGET loader SCENARIO
 * The CUDA loader's promises, on the stand-in driver. The driver reads its options once, so a scenario is a process. */
#define _POSIX_C_SOURCE 200809L
#include "loader/cuda/state.h"
#include "tests/core/support/support.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { M = 3, N = 16, K = 64, WORKSPACE_BYTES = 1 << 22, ONE_AND_ONE = 0x22, UNIT_SCALE = 0x38, DRIVER_FAILURE = 999 };

static void *library;
static fp4_device *device;
static fp4_error failure;

/* The driver's function of this name, with these parameters. */
#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))dlsym(library, name))

static fp4_status try_open(fp4_device_desc desc) {
  desc.size = sizeof desc;
  desc.backend = FP4_CUDA;
  failure = (fp4_error){0};
  return fp4_open(device, fp4_device_size(), &desc, &failure);
}

static void must_open(fp4_device_desc desc) {
  fp4_status status = try_open(desc);
  if (status == FP4_ERROR_TARGET_LEFT_OUT) {
    printf("skipped: %s\n", failure.message);
    exit(EXIT_SKIPPED);
  }
  if (status)
    die("%s", failure.message);
}

static void expect_refusal(fp4_status status, fp4_status wanted, const char *words) {
  EXPECT_THAT(status == wanted && failure.status == wanted && strstr(failure.message, words),
              "wanted status %d with '%s', got %d: %s", wanted, words, status, failure.message);
}

static fp4_device_info described(void) {
  fp4_device_info info = {FP4_INIT(info)};
  MUST(fp4_describe(device, &info, &error));
  return info;
}

static void *current_context(void) {
  void *context = NULL;
  DRIVER("cuCtxGetCurrent", void **)(&context);
  return context;
}

static void *create_context(int gpu) {
  void *context = NULL;
  EXPECT(DRIVER("cuInit", unsigned)(0) == 0);
  EXPECT(DRIVER("cuCtxCreate_v2", void **, unsigned, int)(&context, 0, gpu) == 0);
  return context;
}

static bool primary_is_active(int gpu) {
  unsigned flags = 0;
  int active = 0;
  DRIVER("cuDevicePrimaryCtxGetState", int, unsigned *, int *)(gpu, &flags, &active);
  return active;
}

static void *filled(size_t bytes, int value) {
  void *memory = NULL;
  void *host = memset(allocate(bytes), value, bytes);
  MUST(fp4_alloc(device, bytes, &memory, &error));
  MUST(fp4_upload(device, memory, host, bytes, NULL, &error));
  free(host);
  return memory;
}

/* Ones times ones: every result is K. */
static fp4_gemm_desc product_of_ones(void) {
  fp4_matrix ones = {
      .type = FP4_NVFP4, .data = filled(N * K / 2, ONE_AND_ONE), .scales = filled(N * K / 16, UNIT_SCALE)};
  return (fp4_gemm_desc){.size = sizeof(fp4_gemm_desc),
                         .m = M,
                         .n = N,
                         .k = K,
                         .a = ones,
                         .b = ones,
                         .c = {.type = FP4_F32, .data = filled(sizeof(float[M][N]), 0)},
                         .workspace = filled(WORKSPACE_BYTES, 0xff),
                         .workspace_size = WORKSPACE_BYTES};
}

static void expect_results(const fp4_gemm_desc *gemm, float wanted) {
  float results[M * N];
  MUST(fp4_download(device, results, gemm->c.data, sizeof results, NULL, &error));
  for (int i = 0; i < M * N; i++)
    EXPECT_THAT(results[i] == wanted, "result %d is %g, not %g", i, results[i], wanted);
}

static void expect_to_compute(void) {
  fp4_gemm_desc gemm = product_of_ones();
  MUST(fp4_gemm(device, &gemm, NULL, &error));
  expect_results(&gemm, K);
}

/* FP4_SIM_DRIVER_VERSION is the target's oldest, or the one before. */
static void oldest_driver(void) {
  must_open((fp4_device_desc){0});
  expect_to_compute();
}

static void old_driver(void) {
  expect_refusal(try_open((fp4_device_desc){0}), FP4_ERROR_OLD_DRIVER, "too old: it supports CUDA 12.");
  EXPECT(strstr(failure.message, "or later") && !primary_is_active(0));
}

static void no_gpu(void) {
  setenv("FP4_SIM_DEVICES", "0", 1);
  expect_refusal(try_open((fp4_device_desc){0}), FP4_ERROR_NO_DEVICE, "no GPU");
  MUST(fp4_open(device, fp4_device_size(), NULL, &error));
  EXPECT(described().backend == FP4_CPU);
}

static void unknown_gpu(void) {
  setenv("FP4_SIM_CAPABILITY", "75", 1);
  expect_refusal(try_open((fp4_device_desc){0}), FP4_ERROR_UNKNOWN_GPU, "Simulated H100 (sm_75)");
  /* A GPU that cannot be used is no reason to take the CPU. */
  expect_refusal(fp4_open(device, fp4_device_size(), NULL, &failure), FP4_ERROR_UNKNOWN_GPU, "sm_75");
  EXPECT(!primary_is_active(0));
}

static void left_out_target(void) {
  const fp4_target *const targets[] = {&fp4_target_sm_80, &fp4_target_sm_100};
  expect_refusal(fp4_open_targets(device, fp4_device_size(), NULL, targets, COUNT_OF(targets), &failure),
                 FP4_ERROR_TARGET_LEFT_OUT, "&fp4_target_sm_90");
}

/* Either name brings the family's cubins. */
static void family_cubins(void) {
  const fp4_target *const names[] = {&fp4_target_sm_100, &fp4_target_sm_103};
  must_open((fp4_device_desc){0});
  for (int i = 0; i < COUNT_OF(names); i++) {
    fp4_close(device);
    MUST(fp4_open_targets(device, fp4_device_size(), NULL, &names[i], 1, &error));
    EXPECT(strcmp(described().architecture, "sm_103") == 0 && strcmp(described().target, "sm_100") == 0);
    expect_to_compute();
  }
}

static void failed_query(void) {
  must_open((fp4_device_desc){0});
  EXPECT(described().compute_units > 0 && described().shared_memory == 232448);
  expect_to_compute();
}

static void failed_capability_query(void) {
  setenv("FP4_SIM_FAIL_ATTRIBUTE", "75", 1);
  expect_refusal(try_open((fp4_device_desc){0}), FP4_ERROR_DRIVER, "compute capability: CUDA_ERROR_INVALID_VALUE");
}

static void real_limits(void) {
  setenv("FP4_SIM_SMS", "7", 1);
  must_open((fp4_device_desc){0});
  fp4_device_info info = described();
  EXPECT(strcmp(info.architecture, "sm_89") == 0 && strcmp(info.target, "sm_80") == 0);
  EXPECT(info.compute_units == 7 && info.shared_memory == 101376);
  expect_to_compute();
  void *memory = NULL;
  expect_refusal(fp4_alloc(device, (size_t)info.memory + 1, &memory, &failure), FP4_ERROR_OUT_OF_MEMORY, "allocate");
}

static void mps_client(void) {
  setenv("FP4_SIM_MPS_SMS", "6", 1);
  must_open((fp4_device_desc){0});
  EXPECT(described().compute_units == 6 && fp4_cuda_state_of(device)->gpu.most_cluster_blocks == 6);
  expect_to_compute();
}

static bool has_fetch_window(uint64_t rows, uint64_t stride) {
  const fp4_cuda_state *state = fp4_cuda_state_of(device);
  const fp4_cuda_call call = {.state = state, .gpu = &state->gpu};
  const fp4_cuda_tensor tensor = {.base = device,
                                  .element_bytes = 2,
                                  .rank = 3,
                                  .size = {32, rows, 1},
                                  .stride = {stride, 1 << 20},
                                  .box = {32, 1, 1}};
  fp4_cuda_tensor_map map;
  EXPECT(fp4_cuda_encode(&call, &tensor, &map) == FP4_OK);
  return map.opaque[1] >> 21 & 1;
}

/* The driver gives every strided tensor the window, and only one that spans 128 KiB may keep it. */
static void small_strided_tensors(void) {
  create_context(0);
  must_open((fp4_device_desc){0});
  EXPECT(!has_fetch_window(3, 128) && !has_fetch_window(1, 1 << 20) && !has_fetch_window(2, 131072 - 80));
  EXPECT(has_fetch_window(2, 131072 - 64) && has_fetch_window(4096, 128));
}

static void no_current_context(void) {
  must_open((fp4_device_desc){0});
  EXPECT(!current_context() && primary_is_active(0));
  expect_to_compute();
  EXPECT(!current_context());
  fp4_close(device);
  EXPECT(!current_context() && !primary_is_active(0));
}

static void callers_context(void) {
  setenv("FP4_SIM_DEVICES", "2", 1);
  void *own = create_context(1);
  must_open((fp4_device_desc){0});
  EXPECT(described().cuda_context == own && described().index == 1 && !primary_is_active(1));
  void *other = create_context(0);
  expect_to_compute();
  fp4_close(device);
  EXPECT(current_context() == other);

  must_open((fp4_device_desc){.cuda_context = own});
  EXPECT(described().cuda_context == own && current_context() == other);
  fp4_close(device);
  must_open((fp4_device_desc){.index = 1});
  EXPECT(described().index == 1 && primary_is_active(1) && current_context() == other);
  fp4_close(device);
  expect_refusal(try_open((fp4_device_desc){.index = 2}), FP4_ERROR_NO_DEVICE, "GPU 2");

  void *popped = NULL;
  DRIVER("cuCtxPopCurrent_v2", void **)(&popped);
  EXPECT(popped == other && current_context() == own);
  DRIVER("cuCtxDestroy_v2", void *)(other);
  DRIVER("cuCtxDestroy_v2", void *)(own);
}

static int fail_to_launch(const cu_launch_config *config, void *function, void **arguments, void **extra) {
  (void)config;
  (void)function;
  (void)arguments;
  (void)extra;
  return DRIVER_FAILURE;
}

static int fail_to_find(void **function, void *module, const char *name) {
  (void)function;
  (void)module;
  (void)name;
  return DRIVER_FAILURE;
}

typedef struct substitute {
  const char *name;
  void *function;
} substitute;

static void *resolve(void *user, const char *symbol) {
  const substitute *swapped = user;
  return strcmp(symbol, swapped->name) == 0 ? swapped->function : dlsym(library, symbol);
}

static fp4_device_desc substituting(substitute *swapped) {
  return (fp4_device_desc){.resolve = resolve, .resolve_user = swapped};
}

static void resolver(void) {
  must_open(substituting(&(substitute){"cuCtxGetDevResource", NULL}));
  expect_to_compute();
  fp4_close(device);
  expect_refusal(try_open(substituting(&(substitute){"cuDriverGetVersion", NULL})), FP4_ERROR_NO_DRIVER, "no CUDA");
  expect_refusal(try_open(substituting(&(substitute){"cuLaunchKernelEx", NULL})), FP4_ERROR_OLD_DRIVER,
                 "cuLaunchKernelEx");
  expect_refusal(try_open(substituting(&(substitute){"cuModuleGetFunction", (void *)fail_to_find})), FP4_ERROR_DRIVER,
                 "load the kernel");
  EXPECT(!current_context() && !primary_is_active(0));

  must_open(substituting(&(substitute){"cuLaunchKernelEx", (void *)fail_to_launch}));
  fp4_gemm_desc gemm = product_of_ones();
  expect_refusal(fp4_gemm(device, &gemm, NULL, &failure), FP4_ERROR_DRIVER, "(999)");
  EXPECT(!current_context());
  expect_results(&gemm, 0);
}

static void *create_stream(void) {
  void *stream = NULL;
  DRIVER("cuCtxPushCurrent_v2", void *)(described().cuda_context);
  EXPECT(DRIVER("cuStreamCreate", void **, unsigned)(&stream, 0) == 0);
  return stream;
}

static void enqueue_every_product(fp4_gemm_desc gemm, const int32_t *offsets, void *stream) {
  for (size_t i = 0; i == 0 || gemm.kernel; gemm.kernel = fp4_kernel_name(device, i++)) {
    fp4_gemm_desc group = gemm;
    group.workspace = NULL;
    group.workspace_size = 0;
    group.kernel = NULL;
    fp4_grouped_desc grouped = {FP4_INIT(grouped), 1, &group, gemm.workspace, gemm.workspace_size, gemm.kernel};
    fp4_routing routing = {FP4_INIT(routing), .experts = 1, .offsets = offsets};
    fp4_status statuses[] = {fp4_gemm(device, &gemm, stream, &failure), fp4_grouped(device, &grouped, stream, &failure),
                             fp4_moe(device, &gemm, &routing, stream, &failure)};
    for (int j = 0; j < COUNT_OF(statuses); j++)
      EXPECT_THAT(statuses[j] == FP4_OK || (gemm.kernel && statuses[j] == FP4_ERROR_KERNEL), "%s", failure.message);
  }
}

/* The stand-in fails a capture during which the thread allocates, frees or waits. */
static void first_call_captured(void) {
  must_open((fp4_device_desc){0});
  fp4_gemm_desc gemm = product_of_ones();
  int32_t *offsets = filled(2 * sizeof *offsets, 0);
  MUST(fp4_upload(device, offsets + 1, &(int32_t){M}, sizeof *offsets, NULL, &error));
  void *stream = create_stream();
  void *graph = NULL;
  void *runnable = NULL;
  EXPECT(DRIVER("cuStreamBeginCapture_v2", void *, int)(stream, 0) == 0);
  enqueue_every_product(gemm, offsets, stream);
  EXPECT(DRIVER("cuStreamEndCapture", void *, void **)(stream, &graph) == 0);
  expect_results(&gemm, 0);
  EXPECT(DRIVER("cuGraphInstantiateWithFlags", void **, void *, unsigned long long)(&runnable, graph, 0) == 0);
  EXPECT(DRIVER("cuGraphLaunch", void *, void *)(runnable, stream) == 0);
  expect_results(&gemm, K);
  DRIVER("cuGraphExecDestroy", void *)(runnable);
  DRIVER("cuGraphDestroy", void *)(graph);

  EXPECT(DRIVER("cuStreamBeginCapture_v2", void *, int)(stream, 0) == 0);
  expect_refusal(fp4_wait(device, stream, &failure), FP4_ERROR_DRIVER, "CAPTURE");
  EXPECT(DRIVER("cuStreamEndCapture", void *, void **)(stream, &graph) != 0);
  DRIVER("cuStreamDestroy_v2", void *)(stream);
}

static fp4_status enqueue_product(void *user, fp4_error *error) {
  void **call = user;
  return fp4_gemm(device, call[0], call[1], error);
}

static void own_graphs(void) {
  must_open((fp4_device_desc){0});
  fp4_gemm_desc gemm = product_of_ones();
  void *call[] = {&gemm, NULL};
  void *graph = &gemm;
  expect_refusal(fp4_graph_capture(device, enqueue_product, call, NULL, &graph, &failure), FP4_ERROR_ARGUMENT,
                 "default stream");
  MUST(fp4_stream_create(device, &call[1], &error));
  gemm.k++;
  expect_refusal(fp4_graph_capture(device, enqueue_product, call, call[1], &graph, &failure), FP4_ERROR_ARGUMENT,
                 "k is 65");
  EXPECT(!graph);
  gemm.k--;
  MUST(fp4_graph_capture(device, enqueue_product, call, call[1], &graph, &error));
  expect_results(&gemm, 0);
  MUST(fp4_graph_replay(device, graph, call[1], &error));
  expect_results(&gemm, K);
  MUST(fp4_graph_free(device, graph, &error));
  MUST(fp4_stream_free(device, call[1], &error));
  EXPECT(!current_context());
}

static void own_modules(void) {
  must_open((fp4_device_desc){0});
  const void *image = fp4_cuda_state_of(device)->target->modules[0].cubin;
  const char *names[] = {fp4_cuda_utility_family.kernels[0].name, "absent"};
  void *module = NULL;
  void *kernels[2];
  expect_refusal(fp4_module_load(device, image, names, 2, &module, kernels, &failure), FP4_ERROR_DRIVER,
                 "the kernel absent");
  EXPECT(!module);
  MUST(fp4_module_load(device, image, names, 1, &module, kernels, &error));
  fp4_launch_desc launch = {FP4_INIT(launch), .kernel = kernels[0], .block = {2048}};
  expect_refusal(fp4_launch(device, &launch, NULL, &failure), FP4_ERROR_DRIVER, "launch");
  launch.flags = 2;
  expect_refusal(fp4_launch(device, &launch, NULL, &failure), FP4_ERROR_ARGUMENT, "unknown bits");
  MUST(fp4_module_free(device, module, &error));
  EXPECT(!current_context());
}

typedef struct caller {
  pthread_t thread;
  fp4_gemm_desc gemm;
  void *stream;
  bool left_a_context;
} caller;

static void *call_repeatedly(void *argument) {
  caller *self = argument;
  for (int i = 0; i < 4; i++)
    MUST(fp4_gemm(device, &self->gemm, self->stream, &error));
  MUST(fp4_wait(device, self->stream, &error));
  self->left_a_context = current_context() != NULL;
  return NULL;
}

static void two_threads(void) {
  must_open((fp4_device_desc){0});
  caller callers[2];
  for (int i = 0; i < COUNT_OF(callers); i++) {
    callers[i] = (caller){.gemm = product_of_ones(), .stream = create_stream()};
    callers[i].gemm.a.global = (float)(i + 1);
  }
  for (int i = 0; i < COUNT_OF(callers); i++)
    if (pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]) != 0)
      die("cannot start a thread");
  for (int i = 0; i < COUNT_OF(callers); i++) {
    pthread_join(callers[i].thread, NULL);
    EXPECT(!callers[i].left_a_context);
    expect_results(&callers[i].gemm, (float)(K * (i + 1)));
    DRIVER("cuStreamDestroy_v2", void *)(callers[i].stream);
  }
}

int main(int argc, char **argv) {
#define SCENARIO(name)                                                                                                 \
  { #name, name }
  static const struct {
    const char *name;
    void (*run)(void);
  } scenarios[] = {SCENARIO(old_driver),
                   SCENARIO(oldest_driver),
                   SCENARIO(no_gpu),
                   SCENARIO(unknown_gpu),
                   SCENARIO(left_out_target),
                   SCENARIO(failed_query),
                   SCENARIO(failed_capability_query),
                   SCENARIO(real_limits),
                   SCENARIO(no_current_context),
                   SCENARIO(callers_context),
                   SCENARIO(resolver),
                   SCENARIO(first_call_captured),
                   SCENARIO(own_graphs),
                   SCENARIO(own_modules),
                   SCENARIO(two_threads),
                   SCENARIO(small_strided_tensors),
                   SCENARIO(mps_client),
                   SCENARIO(family_cubins)};
  library = getenv("FP4_SIM_TARGET") ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;
  if (argc != 2 || !library)
    die("usage: tests/simulate TARGET loader SCENARIO");
  device = allocate(fp4_device_size());
  for (int i = 0; i < COUNT_OF(scenarios); i++)
    if (strcmp(argv[1], scenarios[i].name) == 0)
      scenarios[i].run();
  close_device(device);
  return finish_expectations();
}
