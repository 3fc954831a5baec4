/* A launch, held to the real driver's limits. */
#include "driver.h"

#include <stdlib.h>

enum { COOPERATIVE = 2, CLUSTER_DIMENSION = 4, CLUSTER_POLICY = 5, PROGRAMMATIC_SERIALIZATION = 6 };
enum { REGISTERS_PER_QUARTER = 16384, LARGEST_CLUSTER = 16, SMS_PER_GROUP = 16 };
enum { SMALL_PARAMETERS = 4096, LARGE_PARAMETERS_DRIVER = 12010 };

typedef struct launch_attribute {
  int id;
  _Alignas(8) unsigned value[16];
} launch_attribute;

typedef struct launch_config {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  stream *stream;
  const launch_attribute *attributes;
  unsigned attribute_count;
} launch_config;

static uint32_t smaller(uint32_t a, uint32_t b) {
  return a < b ? a : b;
}

static uint32_t blocks_per_sm(const launch *l) {
  uint32_t warps = (product(l->block) + LANES - 1) / LANES;
  uint32_t warp_registers = (uint32_t)round_up((uint64_t)l->kernel->register_count, 8) * LANES;
  uint32_t shared = (uint32_t)round_up(l->kernel->static_shared + l->dynamic_shared, 128) + RESERVED_SHARED;
  uint32_t resident_warps =
      smaller(4 * (REGISTERS_PER_QUARTER / warp_registers), (uint32_t)settings.gpu.threads_per_sm / LANES);
  return smaller(smaller(warps ? resident_warps / warps : 0, (uint32_t)settings.gpu.blocks_per_sm),
                 (uint32_t)settings.gpu.shared_per_sm / shared);
}

/* A cluster lies within one group of SMs, so large ones leave some SMs idle. */
static uint32_t resident_clusters(const launch *l, const context *c) {
  int available = settings.mps_sm_count ? settings.mps_sm_count : settings.gpu.sm_count;
  uint32_t sms = (uint32_t)(c->parent ? c->sm_count : available);
  uint32_t size = product(l->cluster);
  uint32_t per_sm = blocks_per_sm(l);
  uint32_t count = sms / SMS_PER_GROUP * (SMS_PER_GROUP * per_sm / size) + sms % SMS_PER_GROUP * per_sm / size;
  return count ? count : 1;
}

static result read_attributes(const launch_config *config, launch *l, bool *cooperative) {
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const launch_attribute *a = &config->attributes[i];
    if ((a->id == CLUSTER_DIMENSION || a->id == PROGRAMMATIC_SERIALIZATION) && settings.gpu.capability < 90)
      return refuse(NOT_SUPPORTED, "%s: launch attribute %d needs sm_90", l->kernel->name, a->id);
    if (a->id == CLUSTER_DIMENSION) {
      memcpy(l->cluster, a->value, sizeof l->cluster);
      l->explicit_cluster = true;
    } else if (a->id == PROGRAMMATIC_SERIALIZATION) {
      l->overlaps = a->value[0] != 0;
    } else if (a->id == COOPERATIVE) {
      *cooperative = a->value[0] != 0;
    } else if (a->id != CLUSTER_POLICY && a->id != 0) {
      return refuse(INVALID_VALUE, "%s: launch attribute %d is not modelled", l->kernel->name, a->id);
    }
  }
  return SUCCESS;
}

static result check_block(const launch *l) {
  const kernel *k = l->kernel;
  uint32_t threads = product(l->block);
  bool valid = threads && threads <= 1024 && l->block[0] <= 1024 && l->block[1] <= 1024 && l->block[2] <= 64;
  if (!valid || (k->max_threads && threads > k->max_threads) ||
      (k->required_block[0] && memcmp(k->required_block, l->block, sizeof l->block) != 0))
    return refuse(INVALID_VALUE, "%s cannot have blocks of (%u,%u,%u)", k->name, l->block[0], l->block[1], l->block[2]);
  if (!l->grid[0] || !l->grid[1] || !l->grid[2] || l->grid[0] > INT32_MAX || l->grid[1] > 65535 || l->grid[2] > 65535)
    return refuse(INVALID_VALUE, "%s: the grid (%u,%u,%u) is not valid", k->name, l->grid[0], l->grid[1], l->grid[2]);
  if (l->dynamic_shared > k->dynamic_shared_limit)
    return refuse(INVALID_VALUE, "%s is launched with %u bytes of shared memory, but has opted in to %u", k->name,
                  l->dynamic_shared, k->dynamic_shared_limit);
  if (!blocks_per_sm(l))
    return refuse(LAUNCH_OUT_OF_RESOURCES, "%s: %u threads of %d registers do not fit an SM", k->name, threads,
                  k->register_count);
  return SUCCESS;
}

static uint32_t largest_cluster(const kernel *k, const context *c) {
  if (c->parent)
    return (uint32_t)c->coscheduled;
  uint32_t largest = k->large_clusters ? LARGEST_CLUSTER : PORTABLE_CLUSTER;
  return settings.mps_sm_count ? smaller(largest, (uint32_t)settings.mps_sm_count) : largest;
}

static result check_cluster(const launch *l, const context *c) {
  const kernel *k = l->kernel;
  uint32_t size = product(l->cluster);
  bool valid = size && size <= largest_cluster(k, c) &&
               (k->required_cluster[0] ? memcmp(k->required_cluster, l->cluster, sizeof l->cluster) == 0
                                       : l->explicit_cluster || !k->needs_cluster);
  for (int axis = 0; valid && axis < 3; axis++)
    valid = l->grid[axis] % l->cluster[axis] == 0;
  if (!valid)
    return refuse(INVALID_CLUSTER_SIZE, "%s cannot have clusters of (%u,%u,%u) in a grid of (%u,%u,%u)", k->name,
                  l->cluster[0], l->cluster[1], l->cluster[2], l->grid[0], l->grid[1], l->grid[2]);
  return SUCCESS;
}

static result describe(const launch_config *config, kernel *k, launch *l) {
  result status = check_context();
  if (status)
    return status;
  if (!k || whole_of(owner_of(k)) != whole_of(current_context()))
    return refuse(INVALID_HANDLE, "the function does not belong to the current context");
  if (!decode_kernel(k))
    return INVALID_PTX;
  *l = (launch){.kernel = k, .cluster = {1, 1, 1}, .dynamic_shared = config->shared_bytes};
  memcpy(l->grid, config->grid, sizeof l->grid);
  memcpy(l->block, config->block, sizeof l->block);
  if (k->required_cluster[0])
    memcpy(l->cluster, k->required_cluster, sizeof l->cluster);
  bool cooperative = false;
  status = read_attributes(config, l, &cooperative);
  status = status ? status : check_block(l);
  status = status ? status : check_cluster(l, context_of(config->stream));
  if (status)
    return status;
  l->resident_clusters = resident_clusters(l, context_of(config->stream));
  if (cooperative && (uint64_t)l->grid[0] * l->grid[1] * l->grid[2] / product(l->cluster) > l->resident_clusters)
    return refuse(COOPERATIVE_LAUNCH_TOO_LARGE, "%s: the cooperative grid does not fit the GPU at once", k->name);
  return SUCCESS;
}

EXPORT(cuLaunchKernelEx, (const launch_config *config, kernel *k, void **arguments, void **extra)) {
  LOCK_DRIVER;
  work item = {0};
  result status = describe(config, k, &item.launch);
  if (status)
    return status;
  if (extra || (k->parameter_count && !arguments))
    return refuse(INVALID_VALUE, "%s: arguments must be given as an array of pointers", k->name);
  if (k->parameter_end > SMALL_PARAMETERS && settings.driver_version < LARGE_PARAMETERS_DRIVER)
    return refuse(NOT_SUPPORTED, "%s: driver %d takes 4 KiB of arguments", k->name, settings.driver_version);
  uint8_t *parameters = must_allocate(k->parameter_end);
  for (uint32_t i = 0; i < k->parameter_count; i++)
    memcpy(parameters + k->parameters[i].address, arguments[i], k->parameters[i].bytes);
  item.launch.parameters = parameters;
  status = submit(config->stream, &item);
  free(parameters);
  return status;
}

EXPORT(cuOccupancyMaxPotentialClusterSize, (int *size, kernel *k, const launch_config *config)) {
  LOCK_DRIVER;
  launch l = {.kernel = k, .dynamic_shared = config->shared_bytes};
  memcpy(l.grid, config->grid, sizeof l.grid);
  memcpy(l.block, config->block, sizeof l.block);
  result status = settings.gpu.capability < 90 ? NOT_SUPPORTED : check_context();
  status = status ? status : check_block(&l);
  *size = status ? 0 : (int)largest_cluster(k, context_of(config->stream));
  return status;
}

EXPORT(cuOccupancyMaxActiveClusters, (int *count, kernel *k, const launch_config *config)) {
  LOCK_DRIVER;
  launch l = {0};
  result status = describe(config, k, &l);
  *count = (int)l.resident_clusters;
  return status;
}
