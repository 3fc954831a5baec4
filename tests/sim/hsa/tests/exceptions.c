/* A kernel that reaches no memory, and a queue that never moves: the process ends, or every wait does. */
#include "chain.h"

#define UNMAPPED ((float *)0x10000)
#define BEYOND_48_BITS ((float *)(1ULL << 60))

static const fp4_device_desc first_gpu;
static int callbacks;

static hsa_status_t claim(const hsa_amd_event_t *event, void *data) {
  (void)data;
  return event->event_type == HSA_AMD_GPU_MEMORY_FAULT_EVENT ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR;
}

static void count_callback(hsa_status_t status, hsa_queue_t *queue, void *data) {
  (void)status, (void)queue, (void)data;
  callbacks++;
}

/* A minute passes at each look. */
static hsa_status_t racing_clock(hsa_system_info_t attribute, void *value) {
  static uint64_t now;
  if (attribute != HSA_SYSTEM_INFO_TIMESTAMP)
    return hsa_system_get_info(attribute, value);
  *(uint64_t *)value = now += callbacks ? 60000000000 : 0;
  return HSA_STATUS_SUCCESS;
}

static bool filling;

static uint64_t run_when_full(const hsa_queue_t *queue) {
  const uint64_t read = hsa_queue_load_read_index_scacquire(queue);
  if (filling && hsa_queue_load_write_index_relaxed(queue) - read == queue->size)
    run_next_packet(queue);
  return read;
}

/* Each has a loop of its own. */
typedef enum waiter { WAIT, DOWNLOAD, TIME, FREE, FULL_QUEUE, FULL_RING, WAITERS } waiter;

typedef struct scenario {
  float *address;
  bool callers_queue, claimed;
  const char *message;
  waiter first;
} scenario;

static fp4_status wait_as(waiter kind, chain *good) {
  double seconds = 0;
  switch (kind) {
  case WAIT: return fp4_wait(device, good->stream, &error);
  case DOWNLOAD: return fp4_download(device, &seconds, good->values, sizeof seconds, good->stream, &error);
  case TIME:
    return fp4_time(device, enqueue_chain, &(chain){1, good->stream, good->values}, good->stream, &seconds, &error);
  case FREE: return fp4_free(device, good->values, &error);
  default: return enqueue_chain(good, &error);
  }
}

static void play(const void *argument) {
  const scenario *it = argument;
  const host caller = open_host(NULL);
  hsa_queue_t *queue = NULL;
  if (it->callers_queue)
    REQUIRE(!hsa_queue_create(caller.agent, it->first == FULL_RING ? LARGEST_QUEUE : SMALLEST_QUEUE,
                              HSA_QUEUE_TYPE_MULTI, count_callback, NULL, 0, 0, &queue));
  if (it->claimed)
    REQUIRE(!hsa_amd_register_system_event_handler(claim, NULL));
  /* The first device's handler is still called after it has gone. */
  open_device(first_gpu, UNCHANGED);
  fp4_close(device);
  open_device(first_gpu, REPLACING(WITH(hsa_system_get_info, racing_clock),
                                   WITH(hsa_queue_load_read_index_scacquire, run_when_full)));
  chain good = make_chain(LONG_CHAIN, queue);
  REQUIRE(!enqueue_chain(&(chain){1, queue, it->address}, NULL));
  /* The simulated GPU runs only for those who wait on a signal, so here it is made to, as the queue fills. */
  filling = it->first == FULL_QUEUE;
  REQUIRE_ERROR(wait_as(it->first, &good), FP4_ERROR_DRIVER, it->message);
  for (waiter kind = WAIT; kind < WAITERS; kind++)
    REQUIRE_ERROR(wait_as(kind, &good), FP4_ERROR_DRIVER, "the device must be closed");
  REQUIRE(callbacks == (it->callers_queue && it->address == BEYOND_48_BITS));
  fp4_close(device);
}

int main(void) {
  REQUIRE(!open_with(first_gpu, UNCHANGED));
  fp4_close(device);
  for (int callers_queue = 0; callers_queue < 2; callers_queue++) {
    const outcome result = run_apart(play, &(scenario){UNMAPPED, callers_queue, .claimed = false, "", WAIT});
    REQUIRE(was_caught(&result, "out of bounds of every allocation"));
  }
  static const scenario survived[] = {{UNMAPPED, false, true, "HSA_STATUS_ERROR_MEMORY_FAULT", WAIT},
                                      {UNMAPPED, true, true, "HSA_STATUS_ERROR_MEMORY_FAULT", WAIT},
                                      {BEYOND_48_BITS, false, false, "APERTURE_VIOLATION", WAIT},
                                      {BEYOND_48_BITS, true, false, "unfinished for 600 s", WAIT}};
  for (size_t i = 0; i < COUNT(survived); i++)
    for (scenario it = survived[i]; it.first < (it.callers_queue ? WAITERS : FULL_RING); it.first++) {
      const outcome result = run_apart(play, &it);
      printf("scenario %zu, waiter %d: status %d %s\n", i, it.first, result.status, result.message);
      REQUIRE(!result.status);
    }
  return 0;
}
