/* The HSA runtime's binary interface, as far as the loader uses it, so that building needs no ROCm. */
#ifndef FP4_HSA_INTERFACE_H
#define FP4_HSA_INTERFACE_H

#include <stddef.h>
#include <stdint.h>

enum {
#define HSA_CONSTANT(name, value) name = (value),
#include "interface.def"
};

typedef uint32_t hsa_status_t, hsa_system_info_t, hsa_agent_info_t, hsa_amd_memory_pool_info_t, hsa_profile_t,
    hsa_default_float_rounding_mode_t, hsa_executable_symbol_info_t, hsa_queue_type32_t, hsa_signal_condition_t,
    hsa_wait_state_t, hsa_amd_agent_memory_pool_info_t;
typedef int64_t hsa_signal_value_t;

typedef struct hsa_handle {
  uint64_t handle;
} hsa_agent_t, hsa_amd_memory_pool_t, hsa_code_object_reader_t, hsa_executable_t, hsa_loaded_code_object_t,
    hsa_executable_symbol_t, hsa_signal_t, hsa_isa_t;

/* Its details follow, and are not read. */
typedef struct hsa_amd_event {
  uint32_t event_type;
} hsa_amd_event_t;

enum { FP4_HSA_GPU_RESET_EVENT = 1 }; /* HSA_AMD_GPU_HW_EXCEPTION_EVENT, which older headers lack */

typedef struct hsa_queue {
  hsa_queue_type32_t type;
  uint32_t features;
  void *base_address;
  hsa_signal_t doorbell_signal;
  uint32_t size; /* in packets; a power of two */
  uint32_t reserved1;
  uint64_t id;
} hsa_queue_t;

typedef struct hsa_kernel_dispatch_packet {
  uint16_t header;
  uint16_t setup; /* the number of dimensions */
  uint16_t workgroup_size_x, workgroup_size_y, workgroup_size_z;
  uint16_t reserved0;
  uint32_t grid_size_x, grid_size_y, grid_size_z; /* in work-items */
  uint32_t private_segment_size;
  uint32_t group_segment_size;
  uint64_t kernel_object;
  void *kernarg_address;
  uint64_t reserved2;
  hsa_signal_t completion_signal;
} hsa_kernel_dispatch_packet_t;

typedef struct hsa_barrier_and_packet {
  uint16_t header;
  uint16_t reserved0;
  uint32_t reserved1;
  hsa_signal_t dep_signal[5];
  uint64_t reserved2;
  hsa_signal_t completion_signal;
} hsa_barrier_and_packet_t;

typedef struct hsa_amd_profiling_dispatch_time {
  uint64_t start, end;
} hsa_amd_profiling_dispatch_time_t;

#endif
