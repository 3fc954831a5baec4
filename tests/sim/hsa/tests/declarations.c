/* Prints what the loader assumes of the HSA interface. Built with -DVENDOR it reads AMD's headers instead, and then
 * compiles only if every prototype is theirs. */
#ifdef VENDOR
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#else
#include "loader/hsa/interface.h"
#endif

#include <stdio.h>

#define HSA_FUNCTION(result, name, parameters) result hsa_##name parameters;
#include "loader/hsa/interface.def"

#define TYPE(type) printf("%s takes %zu\n", #type, sizeof(type))
#define FIELD(type, name)                                                                                              \
  printf("%s.%s takes %zu at %zu\n", #type, #name, sizeof(((type *)0)->name), offsetof(type, name))
#define HANDLE(type) TYPE(type), FIELD(type, handle)
#define QUEUE(name) FIELD(hsa_queue_t, name)
#define DISPATCH(name) FIELD(hsa_kernel_dispatch_packet_t, name)
#define BARRIER(name) FIELD(hsa_barrier_and_packet_t, name)

int main(void) {
#define HSA_CONSTANT(name, value) printf("%s is %d\n", #name, (int)(name));
#include "loader/hsa/interface.def"
  TYPE(hsa_status_t), TYPE(hsa_system_info_t), TYPE(hsa_agent_info_t), TYPE(hsa_amd_memory_pool_info_t);
  TYPE(hsa_profile_t), TYPE(hsa_default_float_rounding_mode_t), TYPE(hsa_executable_symbol_info_t);
  TYPE(hsa_queue_type32_t), TYPE(hsa_signal_condition_t), TYPE(hsa_wait_state_t), TYPE(hsa_signal_value_t);
  HANDLE(hsa_agent_t), HANDLE(hsa_amd_memory_pool_t), HANDLE(hsa_code_object_reader_t), HANDLE(hsa_executable_t);
  HANDLE(hsa_loaded_code_object_t), HANDLE(hsa_executable_symbol_t), HANDLE(hsa_signal_t), HANDLE(hsa_isa_t);
  FIELD(hsa_amd_event_t, event_type), TYPE(hsa_amd_agent_memory_pool_info_t);
  TYPE(hsa_queue_t), QUEUE(type), QUEUE(features), QUEUE(base_address), QUEUE(doorbell_signal), QUEUE(size), QUEUE(id);
  TYPE(hsa_kernel_dispatch_packet_t), DISPATCH(header), DISPATCH(setup), DISPATCH(reserved0), DISPATCH(reserved2);
  DISPATCH(workgroup_size_x), DISPATCH(workgroup_size_y), DISPATCH(workgroup_size_z);
  DISPATCH(grid_size_x), DISPATCH(grid_size_y), DISPATCH(grid_size_z);
  DISPATCH(private_segment_size), DISPATCH(group_segment_size);
  DISPATCH(kernel_object), DISPATCH(kernarg_address), DISPATCH(completion_signal);
  TYPE(hsa_barrier_and_packet_t), BARRIER(header), BARRIER(dep_signal), BARRIER(completion_signal);
  FIELD(hsa_amd_profiling_dispatch_time_t, start), FIELD(hsa_amd_profiling_dispatch_time_t, end);
  return 0;
}
