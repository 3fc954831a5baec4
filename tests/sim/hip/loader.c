/* The HIP back end through the public interface: devices, streams, graphs and failures. Each test is a process of its
 * own, since HIP reads its environment once. */
#define _POSIX_C_SOURCE 200809L
#include "runtime.h"
#include "tests/sim/hsa/tests/chain.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static const fp4_device_desc current_gpu = {.backend = FP4_HIP};
static const fp4_device_desc second_gpu = {.backend = FP4_HIP, .index = 1};

static bool machine_has_gpu = true;

/* Takes the C library's place, to answer for the kernel driver's device file. */
int access(const char *name, int type) {
  (void)type;
  return machine_has_gpu && strcmp(name, "/dev/kfd") == 0 ? 0 : -1;
}

static fp4_device_info opened(fp4_device_desc desc) {
  fp4_device_info info = {FP4_INIT(info)};
  REQUIRE(!open_with(desc, UNCHANGED) && !fp4_describe(device, &info, NULL));
  fp4_close(device);
  return info;
}

static hipStream_t stream_on(int index) {
  hipStream_t stream = NULL;
  const int before = current_device;
  REQUIRE(!hipSetDevice(index) && !hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) && !hipSetDevice(before));
  return stream;
}

static void test_numbering(void) {
  const fp4_device_info info = opened(current_gpu);
  REQUIRE(info.backend == FP4_HIP && info.index == 0 && strcmp(info.architecture, "gfx950") == 0);
  REQUIRE(info.compute_units == 256 && info.shared_memory == 163840 && info.memory == 288LL << 30);
  REQUIRE(strcmp(info.driver, "HIP 7.0") == 0 && strstr(info.name, "MI355X #0"));
  REQUIRE(strstr(opened(second_gpu).name, "#1") && current_device == 0);
  REQUIRE(!hipSetDevice(1) && opened(current_gpu).index == 1);
  REQUIRE(opened((fp4_device_desc){.backend = FP4_HIP, .flags = FP4_DEVICE_BY_INDEX}).index == 0 &&
          current_device == 1);
  REQUIRE_ERROR(open_with((fp4_device_desc){.backend = FP4_HIP, .index = 2}, UNCHANGED), FP4_ERROR_NO_DEVICE,
                "there is no HIP GPU 2: the runtime lists 2");
}

static void test_one_visible(void) {
  REQUIRE(!setenv("HIP_VISIBLE_DEVICES", "1", 1) && strstr(opened(current_gpu).name, "#1"));
  REQUIRE_ERROR(open_with(second_gpu, UNCHANGED), FP4_ERROR_NO_DEVICE, "the runtime lists 1");
}

static void test_none_visible(void) {
  REQUIRE(!setenv("HIP_VISIBLE_DEVICES", "-1", 1));
  REQUIRE_ERROR(open_with(current_gpu, UNCHANGED), FP4_ERROR_NO_DEVICE, "HIP_VISIBLE_DEVICES");
  REQUIRE(opened((fp4_device_desc){0}).backend == FP4_HSA);
  machine_has_gpu = false;
  REQUIRE_ERROR(open_with(current_gpu, UNCHANGED), FP4_ERROR_NO_DEVICE, "the HIP runtime finds no AMD GPU");
  REQUIRE_ERROR(open_with(current_gpu, REPLACING(WITH(hipGetDeviceCount, NULL))), FP4_ERROR_NO_DRIVER,
                "no HIP runtime");
}

static hipError_t refuse(void) {
  return hipErrorInvalidValue;
}

static hipError_t older_gpu(hipDeviceProp_tR0600 *properties, int index) {
  (void)index;
  *properties = (hipDeviceProp_tR0600){.name = "AMD Instinct MI300X", .gcnArchName = "gfx942:sramecc+:xnack-"};
  return hipSuccess;
}

#define REFUSED(status, text, ...) REQUIRE_ERROR(open_with(second_gpu, REPLACING(__VA_ARGS__)), status, text)

static void test_refusals(void) {
  REFUSED(FP4_ERROR_DRIVER, "there is a GPU (/dev/kfd), but no HIP runtime", WITH(hipGetDeviceCount, NULL));
  REFUSED(FP4_ERROR_OLD_DRIVER, "lacks the function hipGetDevicePropertiesR0600",
          WITH(hipGetDevicePropertiesR0600, NULL));
  REFUSED(FP4_ERROR_UNKNOWN_GPU, "AMD Instinct MI300X (gfx942)", WITH(hipGetDevicePropertiesR0600, older_gpu));
  REFUSED(FP4_ERROR_DRIVER, "list its GPUs: hipErrorInvalidValue (1)", WITH(hipGetDeviceCount, refuse));
  REFUSED(FP4_ERROR_DRIVER, "describe the GPU", WITH(hipGetDevicePropertiesR0600, refuse));
  REFUSED(FP4_ERROR_DRIVER, "load the kernels", WITH(hipSetDevice, refuse));
  REFUSED(FP4_ERROR_DRIVER, "load the kernels", WITH(hipModuleLoadData, refuse));
  REFUSED(FP4_ERROR_DRIVER, "load the kernels", WITH(hipModuleGetFunction, refuse));
  REQUIRE(!next_object(EXECUTABLE, NULL) && current_device == 0);
}

static void *run_chain_apart(void *stream) {
  run_chain(stream);
  REQUIRE(current_device == 0);
  return NULL;
}

/* The device is not any thread's current one. */
static void test_streams(void) {
  open_device(second_gpu, UNCHANGED);
  void *streams[] = {NULL, stream_on(1), stream_on(1)};
  pthread_t threads[COUNT(streams)];
  for (size_t i = 0; i < COUNT(streams); i++)
    REQUIRE(!pthread_create(&threads[i], NULL, run_chain_apart, streams[i]));
  for (size_t i = 0; i < COUNT(streams); i++)
    REQUIRE(!pthread_join(threads[i], NULL));

  double seconds[2];
  for (int i = 0; i < 2; i++) {
    chain it = make_chain(100 << i, streams[1]);
    REQUIRE(!fp4_time(device, enqueue_chain, &it, it.stream, &seconds[i], NULL));
    check_chain(&it);
  }
  REQUIRE(seconds[1] / seconds[0] > 1.999 && seconds[1] / seconds[0] < 2.001);

  chain it = make_chain(10, stream_on(0));
  REQUIRE_ERROR(enqueue_chain(&it, &error), FP4_ERROR_DRIVER, "is the stream another GPU's?");
  it.stream = &(hsa_queue_t){0};
  REQUIRE_ERROR(enqueue_chain(&it, &error), FP4_ERROR_DRIVER, "launch a kernel");
  it.stream = streams[2];
  REQUIRE(!enqueue_chain(&it, NULL) && !fp4_free(device, it.values, NULL));
  void *memory = NULL;
  REQUIRE_ERROR(fp4_alloc(device, (size_t)1 << 40, &memory, &error), FP4_ERROR_OUT_OF_MEMORY, "1099511627776 bytes");
  fp4_close(device);
  REQUIRE(current_device == 0);
}

/* The device's first calls are captured, run nothing then, and read their inputs anew on each replay. */
static void test_graph(void) {
  open_device(second_gpu, UNCHANGED);
  chain it = make_chain(30, stream_on(1));
  hipGraph_t graph = NULL;
  hipGraphExec_t executable = NULL;
  REQUIRE(!hipStreamBeginCapture(it.stream, hipStreamCaptureModeGlobal) && !enqueue_chain(&it, NULL));
  REQUIRE(!hipStreamEndCapture(it.stream, &graph) && !hipGraphInstantiateWithFlags(&executable, graph, 0));
  REQUIRE(!hipGraphDestroy(graph));
  for (int slope = 2; slope < 4; slope++) {
    float last = -1;
    REQUIRE(!fp4_upload(device, it.values + 1, &(float){(float)slope}, sizeof last, it.stream, NULL));
    REQUIRE(!hipGraphLaunch(executable, it.stream));
    REQUIRE(!fp4_download(device, &last, it.values + 31, sizeof last, it.stream, NULL) && last == 31.0F * (float)slope);
  }
  REQUIRE(!hipStreamBeginCapture(it.stream, hipStreamCaptureModeGlobal));
  REQUIRE_ERROR(fp4_upload(device, it.values, "four", 4, it.stream, &error), FP4_ERROR_DRIVER, "CaptureUnsupported");
}

static void test_fault(void) {
  open_device(second_gpu, UNCHANGED);
  chain it = {1, NULL, (float *)0x10000};
  REQUIRE(!enqueue_chain(&it, NULL));
  REQUIRE_ERROR(fp4_wait(device, NULL, &error), FP4_ERROR_DRIVER, "hipErrorIllegalAddress");
  REQUIRE_ERROR(enqueue_chain(&it, &error), FP4_ERROR_DRIVER, "hipErrorIllegalAddress");
  fp4_close(device);
}

static void test_survived_fault(void) {
  REQUIRE(!setenv("HIP_SKIP_ABORT_ON_GPU_ERROR", "1", 1));
  test_fault();
}

static void call(const void *test) {
  (*(void (*const *)(void))test)();
}

int main(void) {
  static void (*const tests[])(void) = {test_numbering, test_one_visible, test_none_visible,  test_refusals,
                                        test_streams,   test_graph,       test_survived_fault};
  REQUIRE(!unsetenv("HIP_VISIBLE_DEVICES") && !unsetenv("HIP_SKIP_ABORT_ON_GPU_ERROR"));
  opened((fp4_device_desc){0});
  for (size_t i = 0; i < COUNT(tests); i++) {
    const outcome result = run_apart(call, &tests[i]);
    printf("test %zu: status %d %s\n", i, result.status, result.message);
    REQUIRE(!result.status);
  }
  const outcome result = run_apart(call, &(void (*)(void)){test_fault});
  return !was_caught(&result, "out of bounds of every allocation");
}
