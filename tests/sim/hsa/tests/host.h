/* A minimal host for tests of the simulator itself: it drives the stand-in runtime without the library's loader. */
#ifndef SIM_HSA_TESTS_HOST_H
#define SIM_HSA_TESTS_HOST_H

#include "tests/sim/hsa/runtime.h"

#define SKIPPED 77

typedef struct host {
  hsa_agent_t agent;
  hsa_amd_memory_pool_t device_pool, kernarg_pool;
  hsa_executable_t executable;
  hsa_queue_t *queue;
  hsa_signal_t done;
} host;

/* Ends the test as failed. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *text);

/* Ends the test as skipped where the file is absent or empty. */
uint8_t *read_input(const char *path, size_t *size);

/* Finds the agent and the pools, and makes the smallest queue. `hsaco` may be NULL. */
host open_host(const char *hsaco);
void *upload(const host *it, const void *bytes, size_t size); /* NULL bytes leave it unwritten */
void download(void *to, const void *from, size_t size);

/* With the barrier bit and both fences. */
uint16_t header_of(unsigned type);
/* A well-formed packet, for a test to send as it is or to spoil. */
hsa_kernel_dispatch_packet_t make_packet(const host *it, const char *name, uint32_t groups_x, uint32_t groups_y,
                                         uint32_t threads, const void *arguments, size_t size);
void publish(const host *it, uint64_t index, const void *packet);
void send(const host *it, const void *packet);
void finish(const host *it);

#endif
