/* The loader's queues and kernarg ring, through the public interface. The work is a chain in which each dispatch needs
 * the two before it and has arguments of its own: x[i + 2] = 2 x[i + 1] - x[i], so x[i] = i. */
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>

#define LONG_CHAIN 1500 /* longer than the ring and the library's queue */
#define THREADS 4

typedef struct chain {
  int length;
  void *stream;
  float *values;
} chain;

static const fp4_device_desc first_gpu;
static const int32_t *slots;
static const float *weights;

static void *to_device(const void *bytes, size_t size, size_t room) {
  void *memory = NULL;
  REQUIRE(!fp4_alloc(device, room, &memory, NULL) && !fp4_upload(device, memory, bytes, size, NULL, NULL));
  return memory;
}

static void open_device(replacement *replacements) {
  REQUIRE(!open_with(first_gpu, replacements));
  slots = to_device((int32_t[]){0, 1}, 8, 8);
  weights = to_device((float[]){-1, 2}, 8, 8);
}

static chain make_chain(int length, void *stream) {
  return (chain){length, stream, to_device((float[]){0, 1}, 8, sizeof(float) * (size_t)(length + 2))};
}

static fp4_status enqueue_chain(void *user, fp4_error *failure) {
  const chain *it = user;
  fp4_status status = FP4_OK;
  for (int i = 0; i < it->length && !status; i++) {
    fp4_moe_sum_desc sum = {FP4_INIT(sum), .tokens = 1,    .top_k = 2,        .rows = 2,
                            .n = 1,        .slots = slots, .weights = weights};
    sum.in = (fp4_matrix){.type = FP4_F32, .data = it->values + i};
    sum.out = (fp4_matrix){.data = it->values + i + 2};
    status = fp4_moe_sum(device, &sum, it->stream, failure);
  }
  return status;
}

static void check_chain(const chain *it) {
  float last = 0;
  REQUIRE(!fp4_download(device, &last, it->values + it->length + 1, sizeof last, it->stream, NULL));
  REQUIRE(last == (float)(it->length + 1));
  REQUIRE(!fp4_free(device, it->values, NULL));
}

static void *run_chain(void *stream) {
  chain it = make_chain(LONG_CHAIN, stream);
  REQUIRE(!enqueue_chain(&it, NULL));
  check_chain(&it);
  return NULL;
}

static void test_threads(void *const streams[THREADS]) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    REQUIRE(!pthread_create(&threads[i], NULL, run_chain, streams[i]));
  for (int i = 0; i < THREADS; i++)
    REQUIRE(!pthread_join(threads[i], NULL));
}

/* The caller's own barrier packet holds its queue up. Calls on it return, and calls on another queue go on. */
static void test_stalled_queue(const host *caller) {
  hsa_signal_t gate;
  REQUIRE(!hsa_signal_create(1, 0, NULL, &gate));
  chain stalled = make_chain(20, caller->queue);
  chain other = make_chain(LONG_CHAIN, NULL);
  send(caller, &(hsa_barrier_and_packet_t){.header = header_of(HSA_PACKET_TYPE_BARRIER_AND), .dep_signal = {gate}});
  REQUIRE(!enqueue_chain(&stalled, NULL) && !enqueue_chain(&other, NULL) && !fp4_wait(device, NULL, NULL));
  hsa_signal_store_screlease(gate, 0);
  check_chain(&stalled);
  check_chain(&other);
}

/* Grouped calls with large argument blocks, more of them than the ring has large slots. Each product is 32 * 2^call. */
static void test_large_arguments(void) {
  enum { CALLS = 100, GROUPS = 20 };
  uint8_t bytes[16 + CALLS];
  for (int i = 0; i < 16 + CALLS; i++)
    bytes[i] = (uint8_t)(i < 16 ? 0x22 : 127 + i - 16);
  const uint8_t *codes = to_device(bytes, sizeof bytes, sizeof bytes);
  static float results[CALLS][GROUPS];
  float *out = to_device(results, sizeof results, sizeof results);
  for (int call = 0; call < CALLS; call++) {
    fp4_gemm_desc groups[GROUPS];
    for (int i = 0; i < GROUPS; i++)
      groups[i] = (fp4_gemm_desc){FP4_INIT(groups[i]),
                                  .m = 1,
                                  .n = 1,
                                  .k = 32,
                                  .a = {.data = codes, .scales = codes + 16},
                                  .b = {.type = FP4_MXFP4, .data = codes, .scales = codes + 16 + call},
                                  .c = {.type = FP4_F32, .data = out + call * GROUPS + i}};
    const fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = GROUPS, .groups = groups};
    REQUIRE(!fp4_grouped(device, &grouped, NULL, NULL));
  }
  REQUIRE(!fp4_download(device, results, out, sizeof results, NULL, NULL));
  float expected = 32;
  for (int call = 0; call < CALLS; call++, expected *= 2)
    for (int i = 0; i < GROUPS; i++)
      REQUIRE(results[call][i] == expected);
}

static double time_chain(int length, void *stream) {
  chain it = make_chain(length, stream);
  double seconds = 0;
  REQUIRE(!fp4_time(device, enqueue_chain, &it, stream, &seconds, NULL));
  check_chain(&it);
  return seconds;
}

static void test_helpers(void *stream) {
  /* The simulated clock gives equal dispatches equal times, and the closing marker a little more. */
  const double ratio = time_chain(600, stream) / time_chain(300, stream);
  REQUIRE(ratio > 1.99 && ratio < 2);

  chain it = make_chain(10, stream);
  REQUIRE(!enqueue_chain(&it, NULL) && !fp4_free(device, it.values, NULL) && !fp4_wait(device, stream, NULL));
  void *memory = NULL;
  REQUIRE_ERROR(fp4_alloc(device, (size_t)1 << 40, &memory, &error), FP4_ERROR_OUT_OF_MEMORY, "1099511627776 bytes");
  REQUIRE_ERROR(fp4_wait(device, &(hsa_queue_t){0}, &error), FP4_ERROR_ARGUMENT, "hsa_queue_t");
}

static void (*report_fault)(hsa_status_t, hsa_queue_t *, void *);
static void *report_data;
static hsa_queue_t *own_queue;
static bool faulty;

static hsa_status_t watch_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **queue) {
  report_fault = on_error;
  report_data = data;
  const hsa_status_t status = hsa_queue_create(agent, size, type, on_error, data, private_bytes, group_bytes, queue);
  own_queue = *queue;
  return status;
}

static void ring_or_stop(hsa_signal_t doorbell, hsa_signal_value_t index) {
  if (faulty)
    report_fault(HSA_STATUS_ERROR_MEMORY_FAULT, own_queue, report_data);
  else
    hsa_signal_store_screlease(doorbell, index);
}

/* Once the runtime has stopped the queue, nothing may wait for it for ever. */
static void test_queue_fault(void) {
  open_device(REPLACING(WITH(hsa_queue_create, watch_queue), WITH(hsa_signal_store_screlease, ring_or_stop)));
  chain it = make_chain(1, NULL);
  faulty = true;
  REQUIRE_ERROR(fp4_wait(device, NULL, &error), FP4_ERROR_DRIVER, "MEMORY_FAULT");
  REQUIRE_ERROR(enqueue_chain(&it, &error), FP4_ERROR_DRIVER, "must be closed");
  REQUIRE_ERROR(fp4_free(device, it.values, &error), FP4_ERROR_DRIVER, "MEMORY_FAULT");
  fp4_close(device);
}

/* Faults planted under the loader, which make it behave as a wrong one would. */

static hsa_signal_value_t always_complete(void) {
  return 0;
}

static void arm_if_idle(hsa_signal_t signal, hsa_signal_value_t value) {
  if (!hsa_signal_load_scacquire(signal))
    hsa_signal_silent_store_relaxed(signal, value);
}

static uint64_t always_room(const hsa_queue_t *queue) {
  return hsa_queue_add_write_index_scacq_screl(queue, 0) - 1;
}

static void ring_without_barrier(hsa_signal_t doorbell, hsa_signal_value_t index) {
  hsa_kernel_dispatch_packet_t *packets = own_queue->base_address;
  packets[index % own_queue->size].header &= (uint16_t) ~(1U << HSA_PACKET_HEADER_BARRIER);
  hsa_signal_store_screlease(doorbell, index);
}

static void run_with(const void *replacements) {
  const host caller = open_host(NULL);
  open_device((replacement *)replacements);
  run_chain(((const replacement *)replacements)->function == (any_function *)watch_queue ? NULL : caller.queue);
}

static void require_caught(const replacement *replacements, const char *message) {
  const outcome result = run_apart(run_with, replacements);
  REQUIRE(was_caught(&result, message));
}

int main(void) {
  test_queue_fault();
  require_caught(
      REPLACING(WITH(hsa_signal_load_scacquire, always_complete), WITH(hsa_signal_silent_store_relaxed, arm_if_idle)),
      "kernarg slot was reused");
  require_caught(REPLACING(WITH(hsa_queue_load_read_index_scacquire, always_room)), "full queue");
  require_caught(REPLACING(WITH(hsa_queue_create, watch_queue), WITH(hsa_signal_store_screlease, ring_without_barrier)),
                 "no barrier bit");

  const host caller = open_host(NULL);
  const host second_caller = open_host(NULL);
  open_device(UNCHANGED);
  run_chain(NULL);
  run_chain(caller.queue);
  test_threads((void *[]){NULL, NULL, NULL, NULL});
  test_threads((void *[]){NULL, caller.queue, caller.queue, second_caller.queue});
  test_stalled_queue(&caller);
  test_large_arguments();
  test_helpers(NULL);
  test_helpers(caller.queue);
  fp4_close(device);
  return 0;
}
