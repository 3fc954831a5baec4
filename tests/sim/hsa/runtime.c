/* The stand-in runtime's lock, handles, agents and memory pools: one CPU and one MI355X. */
#define _POSIX_C_SOURCE 200809L
#include "runtime.h"
#include "memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { CPU_AGENT = 0xc0, GPU_AGENT, FIRST_POOL = 0xd0, NAME_SIZE = 64 };
#define GIB ((size_t)1 << 30)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int users;

bool enter_runtime(const char *function) {
  pthread_mutex_lock(&lock);
  if (!users)
    fault("%s is called without hsa_init", function);
  return true;
}

void leave_runtime(const bool *entered) {
  (void)entered;
  pthread_mutex_unlock(&lock);
}

void pause_runtime(void) {
  pthread_mutex_unlock(&lock);
  nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
  pthread_mutex_lock(&lock);
}

/* Objects are never reused, so a stale handle always finds the mark of a dead one. */
typedef struct object_header {
  struct object_header *next;
  uint64_t mark;
} object_header;

#define LIVE_MARK 0x6c697665206f626aULL
static object_header *objects[SIGNAL + 1];

void *create_object(object_kind kind, size_t size) {
  object_header *header = allocate_zeroed(1, sizeof *header + size);
  *header = (object_header){objects[kind], LIVE_MARK + kind};
  objects[kind] = header;
  return header + 1;
}

void *object_of(object_kind kind, uint64_t handle) {
  static const char *const names[] = {"code object reader", "executable", "queue", "signal"};
  object_header *object = (object_header *)(uintptr_t)handle;
  if (handle < 4096 || handle % 8 || object[-1].mark != LIVE_MARK + kind)
    fault("0x%llx is not a live %s", (unsigned long long)handle, names[kind]);
  return object;
}

void destroy_object(object_kind kind, void *object) {
  ((object_header *)object_of(kind, (uintptr_t)object))[-1].mark = 0;
}

void *next_object(object_kind kind, const void *previous) {
  object_header *header = previous ? ((const object_header *)previous)[-1].next : objects[kind];
  while (header && !header->mark)
    header = header->next;
  return header ? header + 1 : NULL;
}

hsa_status_t hsa_init(void) {
  pthread_mutex_lock(&lock);
  users++;
  pthread_mutex_unlock(&lock);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_shut_down(void) {
  ENTER_RUNTIME();
  users--;
  for (object_kind kind = READER; !users && kind <= SIGNAL; kind++)
    if (next_object(kind, NULL))
      fault("the last hsa_shut_down leaves a reader, an executable, a queue or a signal behind");
  if (!users)
    forget_event_handlers();
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **text) {
  static const struct {
    const char *name;
    hsa_status_t value;
  } constants[] = {
#define HSA_CONSTANT(name, value) {#name, value},
#include "loader/hsa/interface.def"
  };
  for (size_t i = 0; i < COUNT(constants); i++)
    if (constants[i].value == status && strncmp(constants[i].name, "HSA_STATUS", 10) == 0) {
      *text = constants[i].name;
      return HSA_STATUS_SUCCESS;
    }
  return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

static hsa_status_t answer(void *value, const void *from, size_t size) {
  memcpy(value, from, size);
  return HSA_STATUS_SUCCESS;
}

#define ANSWER(type, number) answer(value, &(type){number}, sizeof(type))

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value) {
  ENTER_RUNTIME();
  switch (attribute) {
  case HSA_SYSTEM_INFO_VERSION_MAJOR: return ANSWER(uint16_t, 1);
  case HSA_SYSTEM_INFO_VERSION_MINOR: return ANSWER(uint16_t, 18);
  case HSA_SYSTEM_INFO_TIMESTAMP: return ANSWER(uint64_t, gpu_time());
  case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY: return ANSWER(uint64_t, 1000000000);
  default: fault("system attribute %u is not modelled", attribute);
  }
}

void require_gpu(hsa_agent_t agent) {
  if (agent.handle != GPU_AGENT)
    fault("0x%llx is not the GPU's agent", (unsigned long long)agent.handle);
}

bool is_cpu(hsa_agent_t agent) {
  return agent.handle == CPU_AGENT;
}

hsa_status_t hsa_isa_from_name(const char *name, hsa_isa_t *isa) {
  ENTER_RUNTIME();
  isa->handle = GPU_AGENT;
  return strcmp(name, "amdgcn-amd-amdhsa--gfx950") == 0 ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ISA_NAME;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
  const hsa_status_t status = visit((hsa_agent_t){CPU_AGENT}, data);
  return status ? status : visit((hsa_agent_t){GPU_AGENT}, data);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
  static const char architecture[NAME_SIZE] = "gfx950";
  static const char product[NAME_SIZE] = "Simulated AMD Instinct MI355X";
  ENTER_RUNTIME();
  if (agent.handle == CPU_AGENT && attribute == HSA_AGENT_INFO_DEVICE)
    return ANSWER(uint32_t, HSA_DEVICE_TYPE_CPU);
  require_gpu(agent);
  switch (attribute) {
  case HSA_AGENT_INFO_DEVICE: return ANSWER(uint32_t, HSA_DEVICE_TYPE_GPU);
  case HSA_AGENT_INFO_NAME: return answer(value, architecture, sizeof architecture);
  case HSA_AGENT_INFO_QUEUE_MAX_SIZE: return ANSWER(uint32_t, LARGEST_QUEUE);
  case HSA_AMD_AGENT_INFO_PRODUCT_NAME: return answer(value, product, sizeof product);
  case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT: return ANSWER(uint32_t, 256);
  default: fault("agent attribute %u is not modelled", attribute);
  }
}

typedef struct memory_pool {
  uint64_t agent;
  uint32_t segment, flags;
  memory_kind kind;
  size_t size;
} memory_pool;

/* As on a real machine, the first pool of an agent is not the one to use. */
static const memory_pool pools[] = {
    {CPU_AGENT, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED, HOST_MEMORY, 64 * GIB},
    {CPU_AGENT, HSA_AMD_SEGMENT_GLOBAL,
     HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT, KERNARG_MEMORY,
     64 * GIB},
    {GPU_AGENT, HSA_AMD_SEGMENT_GROUP, 0, DEVICE_MEMORY, (size_t)160 * 1024},
    {GPU_AGENT, HSA_AMD_SEGMENT_GLOBAL, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED, DEVICE_MEMORY, 288 * GIB},
};

static const memory_pool *pool_of(hsa_amd_memory_pool_t pool) {
  if (pool.handle - FIRST_POOL >= COUNT(pools))
    fault("0x%llx is not a memory pool", (unsigned long long)pool.handle);
  return &pools[pool.handle - FIRST_POOL];
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *),
                                                void *data) {
  hsa_status_t status = HSA_STATUS_SUCCESS;
  for (size_t i = 0; i < COUNT(pools) && !status; i++)
    if (pools[i].agent == agent.handle)
      status = visit((hsa_amd_memory_pool_t){FIRST_POOL + i}, data);
  return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute,
                                          void *value) {
  ENTER_RUNTIME();
  const memory_pool *it = pool_of(pool);
  switch (attribute) {
  case HSA_AMD_MEMORY_POOL_INFO_SEGMENT: return ANSWER(uint32_t, it->segment);
  case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS: return ANSWER(uint32_t, it->flags);
  case HSA_AMD_MEMORY_POOL_INFO_SIZE: return ANSWER(size_t, it->size);
  case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED: return ANSWER(bool, it->segment == HSA_AMD_SEGMENT_GLOBAL);
  default: fault("memory pool attribute %u is not modelled", attribute);
  }
}

/* As with a large BAR, each agent can be allowed into the other's pools. */
hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute, void *value) {
  enum { ALLOWED_BY_DEFAULT = 1, DISALLOWED_BY_DEFAULT };
  ENTER_RUNTIME();
  if (attribute != HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS)
    fault("agent memory pool attribute %u is not modelled", attribute);
  return ANSWER(uint32_t, pool_of(pool)->agent == agent.handle ? ALLOWED_BY_DEFAULT : DISALLOWED_BY_DEFAULT);
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **memory) {
  ENTER_RUNTIME();
  const memory_pool *it = pool_of(pool);
  if (!size || flags)
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  if (it->segment != HSA_AMD_SEGMENT_GLOBAL || size > it->size)
    return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  *memory = map_memory(it->kind, size);
  return *memory ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_OUT_OF_RESOURCES;
}

hsa_status_t hsa_amd_memory_pool_free(void *memory) {
  ENTER_RUNTIME();
  return !memory || unmap_memory(memory) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ALLOCATION;
}

hsa_status_t hsa_amd_agents_allow_access(uint32_t count, const hsa_agent_t *agents, const uint32_t *flags,
                                         const void *memory) {
  ENTER_RUNTIME();
  if (count != 1 || flags)
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  if (!is_cpu(agents[0]))
    require_gpu(agents[0]);
  return (is_cpu(agents[0]) ? allow_cpu_access : allow_gpu_access)(memory) ? HSA_STATUS_SUCCESS
                                                                           : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

/* Like the real one, it waits for no queue. */
hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size) {
  ENTER_RUNTIME();
  if (!to || !from)
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  copy_memory(to, from, size);
  return HSA_STATUS_SUCCESS;
}
