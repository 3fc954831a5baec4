#include "host.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define ARGUMENT_ROOM 512

void give_up(const char *file, int line, const char *text) {
  (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
  _Exit(1);
}

uint8_t *read_input(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  *size = file && fseek(file, 0, SEEK_END) == 0 ? (size_t)ftell(file) : 0;
  if (!*size) {
    printf("skipped: %s is %s\n", path, file ? "empty, since the build left gfx950 out" : "absent");
    exit(SKIPPED);
  }
  uint8_t *bytes = allocate_zeroed(*size, 1);
  REQUIRE(fseek(file, 0, SEEK_SET) == 0 && fread(bytes, 1, *size, file) == *size && fclose(file) == 0);
  return bytes;
}

static hsa_status_t visit_pool(hsa_amd_memory_pool_t pool, void *data) {
  host *it = data;
  uint32_t flags = 0;
  REQUIRE(!hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
  if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT)
    it->kernarg_pool = pool;
  if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED)
    it->device_pool = pool;
  return HSA_STATUS_SUCCESS;
}

/* The GPU comes last. */
static hsa_status_t visit_agent(hsa_agent_t agent, void *data) {
  ((host *)data)->agent = agent;
  return hsa_amd_agent_iterate_memory_pools(agent, visit_pool, data);
}

static void load(host *it, const char *hsaco) {
  size_t size = 0;
  const uint8_t *code = read_input(hsaco, &size);
  hsa_code_object_reader_t reader;
  REQUIRE(!hsa_code_object_reader_create_from_memory(code, size, &reader));
  REQUIRE(!hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &it->executable));
  REQUIRE(!hsa_executable_load_agent_code_object(it->executable, it->agent, reader, NULL, NULL));
  REQUIRE(!hsa_executable_freeze(it->executable, NULL));
}

host open_host(const char *hsaco) {
  host it = {0};
  REQUIRE(!hsa_init() && !hsa_iterate_agents(visit_agent, &it));
  REQUIRE(!hsa_queue_create(it.agent, SMALLEST_QUEUE, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &it.queue));
  REQUIRE(!hsa_signal_create(1, 0, NULL, &it.done));
  if (hsaco)
    load(&it, hsaco);
  return it;
}

void *upload(const host *it, const void *bytes, size_t size) {
  void *memory = NULL;
  REQUIRE(!hsa_amd_memory_pool_allocate(it->device_pool, size, 0, &memory));
  REQUIRE(!bytes || !hsa_memory_copy(memory, bytes, size));
  return memory;
}

void download(void *to, const void *from, size_t size) {
  REQUIRE(!hsa_memory_copy(to, from, size));
}

uint16_t header_of(unsigned type) {
  return (uint16_t)(type | 1U << HSA_PACKET_HEADER_BARRIER |
                    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE);
}

hsa_kernel_dispatch_packet_t make_packet(const host *it, const char *name, uint32_t groups_x, uint32_t groups_y,
                                         uint32_t threads, const void *arguments, size_t size) {
  hsa_kernel_dispatch_packet_t packet = {.header = header_of(HSA_PACKET_TYPE_KERNEL_DISPATCH), .setup = 2};
  packet.workgroup_size_x = (uint16_t)threads;
  packet.grid_size_x = groups_x * threads;
  packet.grid_size_y = groups_y;
  packet.workgroup_size_y = packet.workgroup_size_z = packet.grid_size_z = 1;
  char descriptor[128];
  (void)snprintf(descriptor, sizeof descriptor, "%s.kd", name);
  hsa_executable_symbol_t symbol;
  REQUIRE(!hsa_executable_get_symbol_by_name(it->executable, descriptor, &it->agent, &symbol));
  REQUIRE(!hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &packet.kernel_object));
  REQUIRE(!hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE,
                                          &packet.group_segment_size));
  REQUIRE(size <= ARGUMENT_ROOM);
  REQUIRE(!hsa_amd_memory_pool_allocate(it->kernarg_pool, ARGUMENT_ROOM, 0, &packet.kernarg_address));
  REQUIRE(!hsa_amd_agents_allow_access(1, &it->agent, NULL, packet.kernarg_address));
  memcpy(packet.kernarg_address, arguments, size);
  return packet;
}

void publish(const host *it, uint64_t index, const void *packet) {
  uint32_t words[16];
  memcpy(words, packet, sizeof words);
  uint32_t *place = (uint32_t *)it->queue->base_address + index % it->queue->size * COUNT(words);
  memcpy(place + 1, words + 1, sizeof words - sizeof *words);
  atomic_store((_Atomic uint32_t *)place, words[0]);
  hsa_signal_store_screlease(it->queue->doorbell_signal, (hsa_signal_value_t)index);
}

void send(const host *it, const void *packet) {
  const uint64_t index = hsa_queue_add_write_index_scacq_screl(it->queue, 1);
  while (index - hsa_queue_load_read_index_scacquire(it->queue) >= it->queue->size)
    continue;
  publish(it, index, packet);
}

void finish(const host *it) {
  hsa_signal_store_screlease(it->done, 1);
  send(it,
       &(hsa_barrier_and_packet_t){.header = header_of(HSA_PACKET_TYPE_BARRIER_AND), .completion_signal = it->done});
  while (hsa_signal_wait_scacquire(it->done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED))
    continue;
}
