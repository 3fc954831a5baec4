/* The stand-in HIP runtime's devices, memory and modules. */
#include "runtime.h"

#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

host hsa;
_Thread_local int current_device;
bool memory_faulted;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int visible[DEVICES], device_count;

static hsa_status_t claim_fault(const hsa_amd_event_t *event, void *data) {
  (void)event, (void)data;
  memory_faulted = true;
  return HSA_STATUS_SUCCESS;
}

/* The list of visible devices ends at its first wrong entry. Unless asked, a fault is left to the simulator, which
 * names the instruction. */
static void start(void) {
  const char *list = getenv("HIP_VISIBLE_DEVICES");
  for (list = list ? list : "0,1"; device_count < DEVICES && *list >= '0' && *list < '0' + DEVICES;) {
    visible[device_count++] = *list++ - '0';
    list += *list == ',';
  }
  hsa = open_host(NULL);
  const char *skip_abort = getenv("HIP_SKIP_ABORT_ON_GPU_ERROR");
  if (skip_abort && *skip_abort == '1')
    REQUIRE(!hsa_amd_register_system_event_handler(claim_fault, NULL));
}

hipError_t enter_hip(void) {
  pthread_mutex_lock(&lock);
  if (!hsa.queue)
    start();
  return !device_count ? hipErrorNoDevice : memory_faulted ? hipErrorIllegalAddress : hipSuccess;
}

void leave_hip(const hipError_t *standing_error) {
  (void)standing_error;
  pthread_mutex_unlock(&lock);
}

const char *hipGetErrorName(hipError_t result) {
  static const struct {
    const char *name;
    hipError_t value;
  } constants[] = {
#define HIP_CONSTANT(name, value) {#name, value},
#include "loader/hip/interface.def"
#define HIP_CONSTANT(name, value) {#name, value},
#include "callers.def"
  };
  for (size_t i = 0; i < COUNT(constants); i++)
    if (constants[i].value == result && strncmp(constants[i].name, "hipError", 8) == 0)
      return constants[i].name;
  return result ? "hipErrorUnknown" : "hipSuccess";
}

hipError_t hipRuntimeGetVersion(int *version) {
  *version = 70051831;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int *count) {
  ENTER_HIP();
  *count = device_count;
  return hipSuccess;
}

hipError_t hipGetDevice(int *device) {
  ENTER_HIP();
  *device = current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  ENTER_HIP();
  if (device < 0 || device >= device_count)
    return hipErrorInvalidDevice;
  current_device = device;
  return hipSuccess;
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *properties, int device) {
  ENTER_HIP();
  if (device < 0 || device >= device_count)
    return hipErrorInvalidDevice;
  *properties = (hipDeviceProp_tR0600){
      .totalGlobalMem = (size_t)288 << 30, .multiProcessorCount = 256, .gcnArchName = "gfx950:sramecc+:xnack-"};
  (void)snprintf(properties->name, sizeof properties->name, "Simulated AMD Instinct MI355X #%d", visible[device]);
  return hipSuccess;
}

hipError_t hipMalloc(void **memory, size_t size) {
  ENTER_HIP();
  if (spoil_captures())
    return hipErrorStreamCaptureUnsupported;
  return hsa_amd_memory_pool_allocate(hsa.device_pool, size, 0, memory) ? hipErrorOutOfMemory : hipSuccess;
}

hipError_t hipFree(void *memory) {
  ENTER_HIP();
  if (spoil_captures())
    return hipErrorStreamCaptureUnsupported;
  finish_streams(current_device);
  return hsa_amd_memory_pool_free(memory) ? hipErrorInvalidValue : hipSuccess;
}

typedef struct hip_module {
  int device;
  const uint8_t *image;
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  hip_function *functions;
  struct hip_module *next_unloaded;
} hip_module;

/* The image comes with no size, so HIP takes it to end with its section headers. */
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  ENTER_HIP();
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return hipErrorInvalidImage;
  const size_t size = header.e_shoff + (size_t)header.e_shnum * header.e_shentsize;
  hip_module *it = allocate_zeroed(1, sizeof *it);
  *it = (hip_module){.device = current_device, .image = image};
  REQUIRE(!hsa_code_object_reader_create_from_memory(image, size, &it->reader));
  REQUIRE(!hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &it->executable));
  REQUIRE(!hsa_executable_load_agent_code_object(it->executable, hsa.agent, it->reader, NULL, NULL));
  REQUIRE(!hsa_executable_freeze(it->executable, NULL));
  *module = it;
  return hipSuccess;
}

/* It is kept, so that a stale function is found out. */
hipError_t hipModuleUnload(hipModule_t module) {
  static hip_module *unloaded;
  ENTER_HIP();
  hip_module *it = module;
  for (hip_function *function = it->functions; function; function = function->next) {
    if (is_queued(function))
      fault("a module is unloaded while its kernel %s is unfinished", function->name);
    function->unloaded = true;
  }
  REQUIRE(!hsa_executable_destroy(it->executable) && !hsa_code_object_reader_destroy(it->reader));
  it->next_unloaded = unloaded;
  unloaded = it;
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  ENTER_HIP();
  hip_module *owner = module;
  if (owner->device != current_device)
    fault("hipModuleGetFunction is called on another device than the module's, and HIP aborts on that");
  hip_function found = {.next = owner->functions, .device = owner->device};
  char descriptor[sizeof found.name + 3];
  (void)snprintf(found.name, sizeof found.name, "%s", name);
  (void)snprintf(descriptor, sizeof descriptor, "%s.kd", found.name);
  hsa_executable_symbol_t symbol;
  if (!read_metadata(owner->image, &found) ||
      hsa_executable_get_symbol_by_name(owner->executable, descriptor, &hsa.agent, &symbol))
    return hipErrorNotFound;
  hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &found.object);
  hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE, &found.segment_bytes);
  hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, &found.fixed_lds);
  if (found.argument_bytes != found.segment_bytes)
    fault("kernel %s: its metadata and its descriptor give different sizes for its arguments", name);
  *function = owner->functions = memcpy(allocate_zeroed(1, sizeof found), &found, sizeof found);
  return hipSuccess;
}
