/* The loader's queues, packets and kernarg ring, through the public interface. */
#include "chain.h"

#include <pthread.h>
#include <stdlib.h>

#define THREADS 4

static const fp4_device_desc first_gpu;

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

static fp4_gemm_desc unit_product(const uint8_t *codes, const uint8_t *a_scale, const uint8_t *b_scale,
                                  const float *c) {
  return (fp4_gemm_desc){sizeof(fp4_gemm_desc),
                         .m = 1,
                         .n = 1,
                         .k = 32,
                         .a = {.data = codes, .scales = a_scale},
                         .b = {.type = FP4_MXFP4, .data = codes, .scales = b_scale},
                         .c = {.type = FP4_F32, .data = c}};
}

/* Grouped calls with large argument blocks, so that a series ends within a call. Each product is 32 * 2^call. */
static void test_large_arguments(void *stream) {
  enum { CALLS = 8, GROUPS = 100 };
  uint8_t bytes[16 + CALLS];
  for (int i = 0; i < 16 + CALLS; i++)
    bytes[i] = (uint8_t)(i < 16 ? 0x22 : 127 + i - 16);
  const uint8_t *codes = to_device(bytes, sizeof bytes, sizeof bytes);
  static float results[CALLS][GROUPS];
  float *out = to_device(results, sizeof results, sizeof results);
  for (int call = 0; call < CALLS; call++) {
    fp4_gemm_desc groups[GROUPS];
    for (int i = 0; i < GROUPS; i++)
      groups[i] = unit_product(codes, codes + 16, codes + 16 + call, out + call * GROUPS + i);
    const fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = GROUPS, .groups = groups};
    REQUIRE(!fp4_grouped(device, &grouped, stream, NULL));
  }
  REQUIRE(!fp4_download(device, results, out, sizeof results, stream, NULL));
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
  /* As HIP's streams are: an object with a table of methods, and hipStreamPerThread. */
  const void *object[8] = {"methods", "more"};
  REQUIRE_ERROR(fp4_wait(device, object, &error), FP4_ERROR_ARGUMENT, "for a hipStream_t, open FP4_HIP");
  it.stream = (void *)2;
  REQUIRE_ERROR(enqueue_chain(&it, &error), FP4_ERROR_ARGUMENT, "for a hipStream_t, open FP4_HIP");
}

/* ---- What the packets ask of the GPU ---- */

static hsa_queue_t *watched;
static struct tally {
  int kernels, signals, system_acquires, system_releases, barriers;
  const void *arguments;
} seen;
static void *device_allocation;
static size_t device_allocation_size;

static hsa_status_t watch_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **queue) {
  const hsa_status_t status = hsa_queue_create(agent, size, type, on_error, data, private_bytes, group_bytes, queue);
  watched = *queue;
  return status;
}

static hsa_kernel_dispatch_packet_t *packet_at(hsa_signal_value_t index) {
  return (hsa_kernel_dispatch_packet_t *)watched->base_address + index % watched->size;
}

static void count_and_ring(hsa_signal_t doorbell, hsa_signal_value_t index) {
  const hsa_kernel_dispatch_packet_t *packet = packet_at(index);
  const bool is_watched = doorbell.handle == watched->doorbell_signal.handle;
  seen.barriers += is_watched && !packet->kernel_object;
  if (is_watched && packet->kernel_object) {
    REQUIRE(!packet->completion_signal.handle || field(packet->header, HSA_PACKET_HEADER_BARRIER, 1));
    seen.kernels++;
    seen.signals += packet->completion_signal.handle != 0;
    seen.system_acquires += field(packet->header, HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE, 2) == HSA_FENCE_SCOPE_SYSTEM;
    seen.system_releases += field(packet->header, HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE, 2) == HSA_FENCE_SCOPE_SYSTEM;
    seen.arguments = packet->kernarg_address;
  }
  hsa_signal_store_screlease(doorbell, index);
}

static hsa_amd_memory_pool_t device_pool;

static hsa_status_t note_first_on_device(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **memory) {
  const hsa_status_t status = hsa_amd_memory_pool_allocate(pool, size, flags, memory);
  if (pool.handle == device_pool.handle && !device_allocation) {
    device_allocation = *memory;
    device_allocation_size = size;
  }
  return status;
}

static bool arguments_are_on_device(void) {
  return (uintptr_t)seen.arguments - (uintptr_t)device_allocation < device_allocation_size;
}

static void tally_chain(int length, void *stream) {
  chain it = make_chain(length, stream);
  seen = (struct tally){0};
  REQUIRE(!enqueue_chain(&it, NULL) && seen.kernels == length && !seen.barriers);
  check_chain(&it);
}

/* One call of several kernels: more groups than one launch takes. */
static void tally_long_call(void *stream) {
  enum { GROUPS = 70 };
  static const uint8_t zeros[32];
  const uint8_t *bytes = to_device(zeros, sizeof zeros, sizeof zeros);
  float *out = to_device(zeros, sizeof *out, GROUPS * sizeof *out);
  fp4_gemm_desc groups[GROUPS];
  for (int i = 0; i < GROUPS; i++)
    groups[i] = unit_product(bytes, bytes + 16, bytes + 16, out + i);
  seen = (struct tally){0};
  REQUIRE(!fp4_grouped(device, &(fp4_grouped_desc){sizeof(fp4_grouped_desc), .count = GROUPS, .groups = groups}, stream,
                       NULL));
  REQUIRE(!fp4_wait(device, stream, NULL));
}

static hsa_status_t small_bar(hsa_agent_t agent, hsa_amd_memory_pool_t pool, hsa_amd_agent_memory_pool_info_t attribute,
                              void *value) {
  (void)agent, (void)pool, (void)attribute;
  *(uint32_t *)value = HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t refuse_cpu(uint32_t count, const hsa_agent_t *agents, const uint32_t *flags, const void *memory) {
  return is_cpu(agents[0]) ? HSA_STATUS_ERROR : hsa_amd_agents_allow_access(count, agents, flags, memory);
}

static void open_watched(replacement another) {
  device_allocation = NULL;
  open_device(first_gpu,
              REPLACING(WITH(hsa_queue_create, watch_queue), WITH(hsa_signal_store_screlease, count_and_ring),
                        WITH(hsa_amd_memory_pool_allocate, note_first_on_device), another));
}

static void test_packets(const host *caller) {
  const int interrupts = interrupt_signals();
  device_pool = caller->device_pool;
  open_watched((replacement){0});
  tally_chain(LONG_CHAIN, NULL);
  REQUIRE(interrupt_signals() == interrupts);
  REQUIRE(seen.signals > 0 && seen.signals < LONG_CHAIN / 50);
  REQUIRE(seen.system_releases == seen.signals && seen.system_acquires <= seen.signals + 1);
#ifdef __x86_64__
  REQUIRE(arguments_are_on_device());
#endif

  /* On a caller's queue each call stands alone, and only its inner packets are light. */
  watched = caller->queue;
  tally_chain(20, caller->queue);
  REQUIRE(seen.signals == 20 && seen.system_acquires == 20 && seen.system_releases == 20);
  tally_long_call(caller->queue);
  REQUIRE(seen.signals < seen.kernels && seen.system_acquires == seen.signals && seen.system_releases == seen.signals);
  REQUIRE(interrupt_signals() == interrupts);
  fp4_close(device);

  const replacement unreachable[] = {WITH(hsa_amd_agent_memory_pool_get_info, small_bar),
                                     WITH(hsa_amd_agents_allow_access, refuse_cpu)};
  for (size_t i = 0; i < COUNT(unreachable); i++) {
    open_watched(unreachable[i]);
    tally_chain(20, NULL);
    REQUIRE(i || !arguments_are_on_device());
    fp4_close(device);
  }
}

/* ---- Faults planted under the loader, which make it behave as a wrong one would ---- */

static hsa_signal_value_t always_complete(void) {
  return 0;
}

static void arm_if_idle(hsa_signal_t signal, hsa_signal_value_t value) {
  if (!hsa_signal_load_scacquire(signal))
    hsa_signal_silent_store_relaxed(signal, value);
}

static uint64_t always_room(const hsa_queue_t *queue) {
  return hsa_queue_load_write_index_relaxed(queue);
}

static uint16_t bits_to_clear, bits_to_set;

static void spoil_and_ring(hsa_signal_t doorbell, hsa_signal_value_t index) {
  packet_at(index)->header = (packet_at(index)->header & ~bits_to_clear) | bits_to_set;
  hsa_signal_store_screlease(doorbell, index);
}

static void run_with(const void *replacements) {
  const host caller = open_host(NULL);
  open_device(first_gpu, (replacement *)replacements);
  run_chain(((const replacement *)replacements)->function == (any_function *)watch_queue ? NULL : caller.queue);
}

static void require_caught(const replacement *replacements, const char *message) {
  const outcome result = run_apart(run_with, replacements);
  REQUIRE(was_caught(&result, message));
}

static void require_caught_header(unsigned clear, unsigned set, const char *message) {
  bits_to_clear = (uint16_t)clear;
  bits_to_set = (uint16_t)set;
  require_caught(REPLACING(WITH(hsa_queue_create, watch_queue), WITH(hsa_signal_store_screlease, spoil_and_ring)),
                 message);
}

int main(void) {
  const host caller = open_host(NULL);
  test_packets(&caller);
  require_caught(
      REPLACING(WITH(hsa_signal_load_scacquire, always_complete), WITH(hsa_signal_silent_store_relaxed, arm_if_idle)),
      "kernarg slot was reused");
  require_caught(REPLACING(WITH(hsa_queue_load_read_index_scacquire, always_room)), "full queue");
  require_caught_header(1U << HSA_PACKET_HEADER_BARRIER, 0, "no barrier bit");
  const int acquire = HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE;
  const int release = HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
  require_caught_header(3U << acquire, HSA_FENCE_SCOPE_AGENT << acquire, "no acquire of system scope");
  require_caught_header(3U << release, HSA_FENCE_SCOPE_AGENT << release, "no release of system scope");

  const host second_caller = open_host(NULL);
  open_device(first_gpu, UNCHANGED);
  run_chain(NULL);
  run_chain(caller.queue);
  test_threads((void *[]){NULL, NULL, NULL, NULL});
  test_threads((void *[]){NULL, caller.queue, caller.queue, second_caller.queue});
  test_stalled_queue(&caller);
  test_large_arguments(NULL);
  test_large_arguments(caller.queue);
  test_helpers(NULL);
  test_helpers(caller.queue);
  fp4_close(device);
  return 0;
}
