/* The stand-in HSA runtime: the functions that it exports, and what its parts share. */
#ifndef SIM_HSA_RUNTIME_H
#define SIM_HSA_RUNTIME_H

#include "grid.h"
#include "loader/hsa/interface.h"

#define HSA_FUNCTION(result, name, parameters) __attribute__((visibility("default"))) result hsa_##name parameters;
#include "loader/hsa/interface.def"

/* For callers' own packets; the loader does not use it. */
__attribute__((visibility("default"))) uint64_t hsa_queue_add_write_index_scacq_screl(const hsa_queue_t *queue,
                                                                                      uint64_t count);

#define SMALLEST_QUEUE 64U
#define LARGEST_QUEUE 131072U

/* Each exported function starts with this: it holds the one lock until it returns, and needs hsa_init. */
#define ENTER_RUNTIME() __attribute__((cleanup(leave_runtime), unused)) const bool entered = enter_runtime(__func__)
bool enter_runtime(const char *function);
void leave_runtime(const bool *entered);
/* Lets other threads in for a moment. */
void pause_runtime(void);

void require_gpu(hsa_agent_t agent);
bool is_cpu(hsa_agent_t agent);
uint64_t gpu_time(void);

/* Handles are the addresses of objects, which are listed so that a stale or stray handle is a fault. */
typedef enum object_kind { READER, EXECUTABLE, QUEUE, SIGNAL } object_kind;
void *create_object(object_kind kind, size_t size);
void *object_of(object_kind kind, uint64_t handle);
void destroy_object(object_kind kind, void *object);
/* The live objects of a kind in turn, starting from NULL. */
void *next_object(object_kind kind, const void *previous);

/* The kernel whose descriptor the GPU sees at this address, or NULL. */
kernel *kernel_at(uint64_t address);
/* Whether a queue has an unfinished dispatch from this code object. */
bool code_is_in_use(const code_object *object);

/* Signals that exist and can wake the host. A process has 4096 interrupts for them. */
int interrupt_signals(void);

/* For a test that needs the GPU to move while nobody waits. The queue must have an unfinished packet. */
void run_next_packet(const hsa_queue_t *queue);

typedef struct queue_owner {
  hsa_queue_t *queue;
  void (*on_error)(hsa_status_t, hsa_queue_t *, void *);
  void *data;
  bool stopped;
} queue_owner;

/* Runs a grid. False where an access stopped it and the program chose to go on; see exception.c. */
bool run_on_queue(const grid *it, uint32_t unordered_since, queue_owner *owner, uint64_t *steps);
bool gpu_has_stopped(void);
void forget_event_handlers(void);

#endif
