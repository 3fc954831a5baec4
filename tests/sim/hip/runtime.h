/* The stand-in HIP runtime. Like the real one it is a client of the HSA runtime, here the stand-in. Its two devices are
 * both that runtime's one GPU, but a module, stream or event belongs to the device that was current when it was made.
 */
#ifndef SIM_HIP_RUNTIME_H
#define SIM_HIP_RUNTIME_H

#include "loader/hip/interface.h"
#include "tests/sim/hsa/tests/host.h"

#define HIP_FUNCTION(result, name, parameters) __attribute__((visibility("default"))) result hip##name parameters;
#include "loader/hip/interface.def"

enum {
#define HIP_CONSTANT(name, value) name = (value),
#include "callers.def"
};

#define DEVICES 2

/* Each exported function starts with this. It holds the one lock until it returns, and fails as every call does on a
 * machine with no GPU, or after a memory fault. */
#define ENTER_HIP()                                                                                                    \
  __attribute__((cleanup(leave_hip))) const hipError_t standing_error = enter_hip();                                   \
  if (standing_error)                                                                                                  \
  return standing_error
hipError_t enter_hip(void);
void leave_hip(const hipError_t *standing_error);

extern host hsa;
extern _Thread_local int current_device;
extern bool memory_faulted;

/* What HIP knows of a kernel. */
typedef struct hip_function {
  struct hip_function *next;
  int device;
  bool unloaded;
  char name[128];
  uint64_t argument_bytes, most_threads; /* from the metadata */
  uint64_t object;
  uint32_t segment_bytes, fixed_lds; /* from the descriptor */
} hip_function;

/* Fills the two from the metadata of the kernel with this one's name. False where there is none. */
bool read_metadata(const uint8_t *image, hip_function *function);

void finish_streams(int device);
bool is_queued(const hip_function *function);
/* For the calls that a capture forbids: spoils every capture, and tells whether there was one. */
bool spoil_captures(void);

#endif
