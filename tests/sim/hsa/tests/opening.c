/* Opening an HSA device: what it reports, and what it says on each kind of machine that it cannot use.
 * The stand-in's last hsa_shut_down faults on anything left behind, so each failure also proves that it is undone. */
#define _POSIX_C_SOURCE 200809L
#include "driver.h"

#include <unistd.h>

static const fp4_device_desc first_gpu;

static enum { NO_GPU, GPU_FORBIDDEN, GPU_ALLOWED } machine;

/* Takes the C library's place, to answer for the kernel driver's device file. */
int access(const char *name, int type) {
  REQUIRE(strcmp(name, "/dev/kfd") == 0);
  return machine == GPU_ALLOWED || (machine == GPU_FORBIDDEN && type == F_OK) ? 0 : -1;
}

static hsa_status_t run_out(void) {
  return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

static hsa_status_t fail(void) {
  return HSA_STATUS_ERROR;
}

static hsa_status_t list_nothing(void) {
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t no_such_isa(void) {
  return HSA_STATUS_ERROR_INVALID_ISA_NAME;
}

/* As any ROCr that was built without rocprofiler-register. */
static hsa_status_t version_1_1(hsa_system_info_t attribute, void *value) {
  const hsa_status_t status = hsa_system_get_info(attribute, value);
  if (attribute == HSA_SYSTEM_INFO_VERSION_MINOR)
    *(uint16_t *)value = 1;
  return status;
}

static hsa_status_t older_gpu(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
  const char *text = attribute == HSA_AGENT_INFO_NAME ? "gfx942" : "AMD Instinct MI300X";
  if (attribute != HSA_AGENT_INFO_NAME && attribute != HSA_AMD_AGENT_INFO_PRODUCT_NAME)
    return hsa_agent_get_info(agent, attribute, value);
  memcpy(value, text, strlen(text) + 1);
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t only_required_attributes(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
  const bool required = attribute == HSA_AGENT_INFO_NAME || attribute == HSA_AGENT_INFO_DEVICE;
  return required ? hsa_agent_get_info(agent, attribute, value) : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

static fp4_device_info describe_and_close(void) {
  fp4_device_info info = {FP4_INIT(info)};
  REQUIRE(!fp4_describe(device, &info, NULL));
  fp4_close(device);
  return info;
}

static void test_choice(void) {
  REQUIRE(!open_with(first_gpu, UNCHANGED));
  const fp4_device_info info = describe_and_close();
  REQUIRE(info.backend == FP4_HSA && strcmp(info.architecture, "gfx950") == 0 && strstr(info.name, "MI355X"));
  REQUIRE(info.compute_units == 256 && info.shared_memory == 163840 && info.memory == 288LL << 30);
  REQUIRE(strcmp(info.driver, "HSA 1.18") == 0);

  REQUIRE(!open_with((fp4_device_desc){.index = 5, .hsa_agent = info.hsa_agent}, UNCHANGED));
  REQUIRE(describe_and_close().index == 0);
  REQUIRE_ERROR(open_with((fp4_device_desc){.hsa_agent = 1}, UNCHANGED), FP4_ERROR_ARGUMENT, "hsa_agent");
  REQUIRE_ERROR(open_with((fp4_device_desc){.index = 1}, UNCHANGED), FP4_ERROR_NO_DEVICE, "the runtime lists 1");

  REQUIRE(!open_with(first_gpu, REPLACING(WITH(hsa_agent_get_info, only_required_attributes))));
  REQUIRE(strcmp(describe_and_close().name, "AMD GPU") == 0);
  REQUIRE(!open_with(first_gpu, REPLACING(WITH(hsa_system_get_info, version_1_1))));
  REQUIRE(strcmp(describe_and_close().driver, "HSA 1.1") == 0);
}

#define REFUSED(status, text, ...) REQUIRE_ERROR(open_with(first_gpu, REPLACING(__VA_ARGS__)), status, text)

static void test_machines(void) {
  machine = NO_GPU;
  REFUSED(FP4_ERROR_NO_DRIVER, "no HSA runtime", WITH(hsa_init, NULL));
  REFUSED(FP4_ERROR_NO_DEVICE, "finds no AMD GPU", WITH(hsa_init, run_out));
  REFUSED(FP4_ERROR_NO_DEVICE, "finds no AMD GPU", WITH(hsa_isa_from_name, no_such_isa),
          WITH(hsa_iterate_agents, list_nothing));
  machine = GPU_FORBIDDEN;
  REFUSED(FP4_ERROR_DRIVER, "group `render`", WITH(hsa_init, run_out));
  machine = GPU_ALLOWED;
  REFUSED(FP4_ERROR_DRIVER, "there is a GPU (/dev/kfd), but no HSA runtime", WITH(hsa_init, NULL));
  REFUSED(FP4_ERROR_DRIVER, "cannot use /dev/kfd", WITH(hsa_init, run_out));
  REFUSED(FP4_ERROR_NO_DEVICE, "ROCR_VISIBLE_DEVICES", WITH(hsa_iterate_agents, list_nothing));
  REFUSED(FP4_ERROR_UNKNOWN_GPU, "AMD Instinct MI300X (gfx942)", WITH(hsa_agent_get_info, older_gpu));
  REFUSED(FP4_ERROR_OLD_DRIVER, "lacks the function hsa_memory_copy", WITH(hsa_memory_copy, NULL));
  REFUSED(FP4_ERROR_OLD_DRIVER, "too old: it lists no GPU and does not know gfx950; gfx950 needs ROCm 7.0",
          WITH(hsa_isa_from_name, no_such_isa), WITH(hsa_iterate_agents, list_nothing));
  REFUSED(FP4_ERROR_NO_DEVICE, "ROCR_VISIBLE_DEVICES", WITH(hsa_system_get_info, version_1_1),
          WITH(hsa_iterate_agents, list_nothing));
  REFUSED(FP4_ERROR_DRIVER, "failed to load the kernels", WITH(hsa_system_get_info, version_1_1),
          WITH(hsa_executable_load_agent_code_object, fail));
}

static int signals_left, allocations;

static hsa_status_t scarce_signals(hsa_signal_value_t value, uint32_t count, const hsa_agent_t *agents,
                                   hsa_signal_t *signal) {
  return signals_left-- ? hsa_signal_create(value, count, agents, signal) : run_out();
}

static hsa_status_t counted_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **memory) {
  allocations++;
  return hsa_amd_memory_pool_allocate(pool, size, flags, memory);
}

/* The word that a handler writes stays as long as the runtime does. */
static hsa_status_t counted_register(hsa_status_t (*handle)(const hsa_amd_event_t *, void *), void *data) {
  allocations--;
  return hsa_amd_register_system_event_handler(handle, data);
}

static hsa_status_t counted_free(void *memory) {
  allocations--;
  return hsa_amd_memory_pool_free(memory);
}

static void test_failing_calls(void) {
  static const char *const calls[][2] = {
      {"hsa_init", "start"},
      {"hsa_system_get_info", "describe itself"},
      {"hsa_agent_get_info", "list its agents"},
      {"hsa_amd_memory_pool_get_info", "list its memory pools"},
      {"hsa_code_object_reader_create_from_memory", "load the kernels"},
      {"hsa_executable_create_alt", "load the kernels"},
      {"hsa_executable_load_agent_code_object", "load the kernels"},
      {"hsa_executable_freeze", "load the kernels"},
      {"hsa_executable_get_symbol_by_name", "find the kernel"},
      {"hsa_executable_symbol_get_info", "find the kernel"},
      {"hsa_amd_memory_pool_allocate", "watch for faults"},
      {"hsa_amd_register_system_event_handler", "watch for faults"},
      {"hsa_amd_agents_allow_access", "kernel arguments"},
      {"hsa_queue_create", "create a queue"},
      {"hsa_amd_profiling_set_profiler_enabled", "create a queue (0x1000): HSA_STATUS_ERROR"},
  };
  for (size_t i = 0; i < COUNT(calls); i++)
    REFUSED(FP4_ERROR_DRIVER, calls[i][1], {calls[i][0], (any_function *)fail},
            WITH(hsa_amd_memory_pool_allocate, counted_allocate), WITH(hsa_amd_memory_pool_free, counted_free),
            WITH(hsa_amd_register_system_event_handler, counted_register));
  REQUIRE(allocations == 0);
  REFUSED(FP4_ERROR_DRIVER, "no memory pool", WITH(hsa_amd_agent_iterate_memory_pools, list_nothing));
  signals_left = 100;
  REFUSED(FP4_ERROR_OUT_OF_MEMORY, "kernel arguments", WITH(hsa_signal_create, scarce_signals));
  for (object_kind kind = READER; kind <= SIGNAL; kind++)
    REQUIRE(!next_object(kind, NULL));
}

int main(void) {
  test_choice();
  test_machines();
  test_failing_calls();
  return 0;
}
