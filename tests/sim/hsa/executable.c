/* The stand-in runtime's code object readers, executables and symbols. */
#include "memory.h"
#include "runtime.h"

typedef struct code_reader {
  const uint8_t *bytes;
  size_t size;
  int executables;
} code_reader;

typedef struct loaded_executable {
  code_reader *reader;
  code_object object;
  void *mapping;
  bool frozen;
} loaded_executable;

hsa_status_t hsa_code_object_reader_create_from_memory(const void *code, size_t size,
                                                       hsa_code_object_reader_t *reader) {
  ENTER_RUNTIME();
  if (!code || !size)
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  code_reader *it = create_object(READER, sizeof *it);
  *it = (code_reader){.bytes = code, .size = size};
  reader->handle = (uintptr_t)it;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader) {
  ENTER_RUNTIME();
  code_reader *it = object_of(READER, reader.handle);
  if (it->executables)
    fault("a code object reader is destroyed before its executable");
  destroy_object(READER, it);
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t profile, hsa_default_float_rounding_mode_t rounding,
                                       const char *options, hsa_executable_t *executable) {
  ENTER_RUNTIME();
  if (profile != HSA_PROFILE_FULL || rounding != HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT || options)
    fault("an executable's profile, rounding mode or options are not modelled");
  executable->handle = (uintptr_t)create_object(EXECUTABLE, sizeof(loaded_executable));
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader, const char *options,
                                                   hsa_loaded_code_object_t *loaded) {
  ENTER_RUNTIME();
  loaded_executable *it = object_of(EXECUTABLE, executable.handle);
  code_reader *source = object_of(READER, reader.handle);
  require_gpu(agent);
  if (it->frozen || it->reader || options)
    fault("an executable takes one code object, with no options, before it is frozen");
  if (!read_code_object(&it->object, source->bytes, source->size))
    return HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
  it->mapping = map_memory(CODE_MEMORY, it->object.image_size);
  if (!it->mapping)
    return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  it->object.base = (uintptr_t)memcpy(it->mapping, it->object.image, it->object.image_size);
  it->reader = source;
  source->executables++;
  if (loaded)
    *loaded = executable;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_freeze(hsa_executable_t executable, const char *options) {
  ENTER_RUNTIME();
  loaded_executable *it = object_of(EXECUTABLE, executable.handle);
  if (it->frozen || options)
    fault("an executable is frozen once, with no options");
  it->frozen = true;
  return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_destroy(hsa_executable_t executable) {
  ENTER_RUNTIME();
  loaded_executable *it = object_of(EXECUTABLE, executable.handle);
  if (code_is_in_use(&it->object))
    fault("an executable is destroyed while one of its kernels is unfinished");
  if (it->reader)
    it->reader->executables--;
  unmap_memory(it->mapping);
  free_code_object(&it->object);
  destroy_object(EXECUTABLE, it);
  return HSA_STATUS_SUCCESS;
}

kernel *kernel_at(uint64_t address) {
  for (loaded_executable *it = next_object(EXECUTABLE, NULL); it; it = next_object(EXECUTABLE, it))
    for (int i = 0; it->frozen && i < it->object.kernel_count; i++)
      if (it->object.base + it->object.kernels[i].descriptor_address == address)
        return &it->object.kernels[i];
  return NULL;
}

/* A symbol's handle is its descriptor's address. */
hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *name, const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *symbol) {
  ENTER_RUNTIME();
  const loaded_executable *it = object_of(EXECUTABLE, executable.handle);
  for (int i = 0; agent && i < it->object.kernel_count; i++) {
    const kernel *candidate = &it->object.kernels[i];
    const size_t length = strlen(candidate->name);
    require_gpu(*agent);
    if (strncmp(name, candidate->name, length) == 0 && strcmp(name + length, ".kd") == 0) {
      symbol->handle = it->object.base + candidate->descriptor_address;
      return HSA_STATUS_SUCCESS;
    }
  }
  return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, hsa_executable_symbol_info_t attribute,
                                            void *value) {
  ENTER_RUNTIME();
  const kernel *it = kernel_at(symbol.handle);
  if (!it)
    fault("a symbol is queried that belongs to no frozen executable");
  uint32_t *size = value;
  switch (attribute) {
  case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT: *(uint64_t *)value = symbol.handle; break;
  case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE: *size = it->descriptor.argument_bytes; break;
  case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE: *size = it->descriptor.lds_bytes; break;
  case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE: *size = it->descriptor.scratch_bytes; break;
  default: fault("symbol attribute %u is not modelled", attribute);
  }
  return HSA_STATUS_SUCCESS;
}
