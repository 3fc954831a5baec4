/* What ROCr does when a kernel reaches no memory. A page fault goes to the system event handlers and never to the
 * queue's callback, and stops every queue. An address beyond the 48 bits goes to that callback, and stops that queue.
 * The process ends unless a handler returns success, or there is a callback. */
#include "runtime.h"
#include "wave.h"

#include <setjmp.h>
#include <stdlib.h>

typedef struct event_handler {
  struct event_handler *next;
  hsa_status_t (*handle)(const hsa_amd_event_t *, void *);
  void *data;
} event_handler;

static event_handler *handlers;
static bool stopped;
static queue_owner *running_owner;
static jmp_buf abandon_grid;

/* There is no way to withdraw one, short of the last hsa_shut_down. */
hsa_status_t hsa_amd_register_system_event_handler(hsa_status_t (*handle)(const hsa_amd_event_t *, void *),
                                                   void *data) {
  ENTER_RUNTIME();
  event_handler *added = allocate_zeroed(1, sizeof *added);
  *added = (event_handler){handlers, handle, data};
  handlers = added;
  return HSA_STATUS_SUCCESS;
}

void forget_event_handlers(void) {
  for (event_handler *next; handlers; handlers = next) {
    next = handlers->next;
    free(handlers);
  }
}

bool gpu_has_stopped(void) {
  return stopped;
}

void raise_exception(uint64_t address) {
  if (address >> 48 && running_owner->on_error) {
    running_owner->on_error(HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION, running_owner->queue, running_owner->data);
    running_owner->stopped = true;
  }
  for (const event_handler *it = handlers; it && !(address >> 48); it = it->next)
    stopped |= it->handle(&(hsa_amd_event_t){HSA_AMD_GPU_MEMORY_FAULT_EVENT}, it->data) == HSA_STATUS_SUCCESS;
  if (stopped || running_owner->stopped)
    longjmp(abandon_grid, 1);
}

bool run_on_queue(const grid *it, uint32_t unordered_since, queue_owner *owner, uint64_t *steps) {
  running_owner = owner;
  if (setjmp(abandon_grid)) {
    workgroup *abandoned = running_wave->group;
    memset(abandoned, 0, sizeof *abandoned);
    running_wave = NULL;
    return false;
  }
  *steps = run_grid(it, unordered_since);
  return true;
}
