/* usage: scenarios DEVICE [small]
 * The library as a runtime uses it: a whole MoE layer, in a graph, from two threads, and with experts past 4 GiB.
 * `small` has sizes for a simulator or the CPU. Graphs and streams of the caller's own are CUDA's and HIP's. */
#include "layer.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SEED_COUNT = 2, SIZE_COUNT = 4, STREAM_NON_BLOCKING = 1, CAPTURE_GLOBAL = 0 };

typedef struct bench {
  fp4_device *device;
  fp4_device_info info;
  int64_t token_counts[SIZE_COUNT];
  int thread_rounds;
  layer weights;
  uint16_t *references[SEED_COUNT];
} bench;

/* ---- The CUDA driver or the HIP runtime, as the caller's own code would reach it ---- */

static struct {
  int (*current_context)(void **context);
  int (*push_context)(void *context);
  int (*pop_context)(void **context);
  int (*create_stream)(void **stream, unsigned flags);
  int (*destroy_stream)(void *stream);
  int (*begin_capture)(void *stream, int mode);
  int (*end_capture)(void *stream, void **graph);
  int (*instantiate)(void **executable, void *graph, unsigned long long flags);
  int (*launch)(void *executable, void *stream);
  int (*destroy_graph)(void *graph);
  int (*destroy_executable)(void *executable);
} driver;

#define DRIVER(call) check_driver(driver.call, #call)

static void check_driver(int result, const char *call) {
  if (result)
    die("%s failed with result %d", call, result);
}

static void find_driver(bool hip) {
  static const char *const names[][2] = {{"cuCtxGetCurrent", NULL},
                                         {"cuCtxPushCurrent_v2", NULL},
                                         {"cuCtxPopCurrent_v2", NULL},
                                         {"cuStreamCreate", "hipStreamCreateWithFlags"},
                                         {"cuStreamDestroy_v2", "hipStreamDestroy"},
                                         {"cuStreamBeginCapture_v2", "hipStreamBeginCapture"},
                                         {"cuStreamEndCapture", "hipStreamEndCapture"},
                                         {"cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"},
                                         {"cuGraphLaunch", "hipGraphLaunch"},
                                         {"cuGraphDestroy", "hipGraphDestroy"},
                                         {"cuGraphExecDestroy", "hipGraphExecDestroy"}};
  void *addresses[COUNT_OF(names)];
  _Static_assert(sizeof addresses == sizeof driver, "one name for each member, in order");
  void *library = dlopen(hip ? "libamdhip64.so.7" : "libcuda.so.1", RTLD_NOW);
  for (int i = 0; i < COUNT_OF(names); i++) {
    const char *name = names[i][hip];
    addresses[i] = library && name ? dlsym(library, name) : NULL;
    if (name && !addresses[i])
      die("the driver has no %s", name);
  }
  memcpy(&driver, addresses, sizeof driver);
}

static void *current_context(void) {
  void *context = NULL;
  if (driver.current_context)
    DRIVER(current_context(&context));
  return context;
}

static void *create_stream(void) {
  void *stream = NULL;
  if (driver.create_stream)
    DRIVER(create_stream(&stream, STREAM_NON_BLOCKING));
  return stream;
}

static void destroy_stream(void *stream) {
  if (stream)
    DRIVER(destroy_stream(stream));
}

/* ---- The scenarios ---- */

static void expect_right(const bench *state, const pass *work, int seed, void *stream, const char *scenario) {
  uint16_t *result = fetch_result(work, stream);
  long long wrong = count_wrong(work, result, state->references[seed]);
  long long tokens = work->route.tokens;
  if (EXPECT_THAT(wrong == 0, "%s, %lld tokens, inputs %d: %lld values are wrong", scenario, tokens, seed, wrong))
    printf("ok    %s, %lld tokens, inputs %d\n", scenario, tokens, seed);
  free(result);
}

/* No kernel has run when the first capture starts, and the inputs are set only after it. */
static void test_graph(const bench *state, int64_t tokens) {
  pass work = make_pass(&state->weights, tokens);
  void *stream = create_stream();
  void *graph;
  void *executable;
  DRIVER(begin_capture(stream, CAPTURE_GLOBAL));
  enqueue_pass(&work, stream);
  DRIVER(end_capture(stream, &graph));
  DRIVER(instantiate(&executable, graph, 0));
  for (int seed = 0; seed < SEED_COUNT; seed++) {
    load_inputs(&work, (uint64_t)seed, stream);
    DRIVER(launch(executable, stream));
    expect_right(state, &work, seed, stream, "a graph replayed with new routing and scales");
  }
  DRIVER(destroy_executable(executable));
  DRIVER(destroy_graph(graph));
  destroy_stream(stream);
  release(&work.memory);
}

static void test_layer(const bench *state, const layer *weights, int64_t tokens, const char *scenario) {
  pass work = make_pass(weights, tokens);
  load_inputs(&work, 0, NULL);
  enqueue_pass(&work, NULL);
  expect_right(state, &work, 0, NULL, scenario);
  release(&work.memory);
}

typedef struct caller {
  pass work;
  void *stream;
  int rounds, differing_rounds;
  bool context_changed;
  pthread_t thread;
} caller;

/* The thread has no current context, so each call must enter the device's and leave it again. */
static void *call_repeatedly(void *argument) {
  caller *self = argument;
  uint16_t *first = NULL;
  for (int round = 0; round < self->rounds; round++) {
    enqueue_pass(&self->work, self->stream);
    self->context_changed |= current_context() != NULL;
    uint16_t *result = fetch_result(&self->work, self->stream);
    if (first) {
      self->differing_rounds +=
          memcmp(first, result, fp4_data_size(FP4_BF16, self->work.sum.tokens, self->work.sum.n)) != 0;
      free(result);
    } else {
      first = result;
    }
  }
  free(first);
  return NULL;
}

static void test_threads(const bench *state) {
  caller callers[SEED_COUNT];
  for (int i = 0; i < SEED_COUNT; i++) {
    callers[i] = (caller){.work = make_pass(&state->weights, state->token_counts[i + 1]),
                          .stream = create_stream(),
                          .rounds = state->thread_rounds};
    load_inputs(&callers[i].work, (uint64_t)i, callers[i].stream);
  }
  for (int i = 0; i < SEED_COUNT; i++)
    if (pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]) != 0)
      die("no thread could be started");
  for (int i = 0; i < SEED_COUNT; i++) {
    pthread_join(callers[i].thread, NULL);
    EXPECT(callers[i].differing_rounds == 0);
    EXPECT(!callers[i].context_changed);
    expect_right(state, &callers[i].work, i, callers[i].stream, "one of two threads");
    destroy_stream(callers[i].stream);
    release(&callers[i].work.memory);
  }
}

/* With 1024 experts of gpt-oss's size, every token's first choice has gate and up weights that start past byte 2^32. */
static void test_far_experts(const bench *state) {
  layer_shape shape = state->weights.shape;
  shape.spacing = FP4_MAX_EXPERTS / REAL_EXPERTS;
  size_t three_quarters = fp4_data_size(shape.type, 2 * shape.width, shape.width) * FP4_MAX_EXPERTS / 4 * 3;
  layer far = make_layer(state->device, shape);
  for (int i = 0; i < SIZE_COUNT && state->token_counts[i]; i++)
    test_layer(state, &far, state->token_counts[i],
               three_quarters >> 32 ? "1024 experts, past byte 2^32" : "1024 experts");
  release(&far.memory);
}

static void make_references(bench *state, layer_shape shape) {
  fp4_device *cpu = open_device("cpu");
  layer on_cpu = make_layer(cpu, shape);
  for (int seed = 0; seed < SEED_COUNT; seed++)
    state->references[seed] = reference_result(&on_cpu, (uint64_t)seed);
  release(&on_cpu.memory);
  close_device(cpu);
}

static void test_shape(bench *state, layer_shape shape) {
  static const char *const styles[] = {"in steps", "in one call", "with a norm, router and residual", "in place"};
  printf("%s%s, %s, width %lld:\n", shape.type == FP4_NVFP4 ? "NVFP4" : "MXFP4",
         shape.quantize ? ", quantising the tokens" : "", styles[shape.style], (long long)shape.width);
  make_references(state, shape);
  state->weights = make_layer(state->device, shape);
  for (int i = 0; i < SIZE_COUNT && state->token_counts[i]; i++) {
    if (driver.begin_capture)
      test_graph(state, state->token_counts[i]);
    else
      test_layer(state, &state->weights, state->token_counts[i], "a layer");
  }
  if (shape.style != IN_PLACE)
    test_threads(state);
  test_far_experts(state);
  release(&state->weights.memory);
  for (int seed = 0; seed < SEED_COUNT; seed++)
    free(state->references[seed]);
}

int main(int count, char **arguments) {
  bool small = count == 3 && strcmp(arguments[2], "small") == 0;
  if (count != 2 && !small)
    die("usage: scenarios auto|cpu|cuda[:N]|hsa[:N]|hip[:N] [small]");
  setvbuf(stdout, NULL, _IOLBF, 0);
  bench state = {.token_counts = {1, 16, 256, 4096}, .thread_rounds = 200};
  if (small)
    state = (bench){.token_counts = {1, 2, 6}, .thread_rounds = 2};
  state.device = open_device(arguments[1]);
  state.info.size = sizeof state.info;
  MUST(fp4_describe(state.device, &state.info, &error));
  if (state.info.backend == FP4_CUDA || state.info.backend == FP4_HIP)
    find_driver(state.info.backend == FP4_HIP);
  if (state.info.backend == FP4_CUDA) {
    EXPECT(current_context() == NULL);
    DRIVER(push_context(state.info.cuda_context));
  }
  int64_t width = small ? 96 : 2880;
  test_shape(&state, (layer_shape){IN_STEPS, FP4_MXFP4, FP4_QUANTIZE_NONE, width, 1});
  test_shape(&state, (layer_shape){IN_STEPS, FP4_NVFP4, FP4_QUANTIZE_NVFP4, width, 1});
  test_shape(&state, (layer_shape){ONE_CALL, FP4_MXFP4, FP4_QUANTIZE_NONE, width, 1});
  test_shape(&state, (layer_shape){RESIDUAL, FP4_NVFP4, FP4_QUANTIZE_NONE, small ? width : 2048, 1});
  test_shape(&state, (layer_shape){IN_PLACE, FP4_MXFP4, FP4_QUANTIZE_NONE, width, 1});
  if (state.info.backend == FP4_CUDA) {
    void *context;
    DRIVER(pop_context(&context));
    EXPECT(context == state.info.cuda_context);
  }
  close_device(state.device);
  return finish_expectations();
}
