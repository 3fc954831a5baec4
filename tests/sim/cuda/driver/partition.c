/* Contexts that have only some of the SMs: green ones, and those of an MPS client. */
#include "driver.h"

#include <stdlib.h>

enum { SM_RESOURCE = 1, SM_AFFINITY = 0, IGNORE_COSCHEDULING = 1, WITH_DEFAULT_STREAM = 1, UNSUPPORTED_AFFINITY = 224 };

typedef struct resource {
  int type;
  uint8_t internal[92];
  unsigned sm_count, least_partition, coscheduled;
  uint8_t spare[36];
} resource;

static result describe_sms(resource *out, int type, int sm_count) {
  *out = (resource){.type = type, .sm_count = (unsigned)sm_count};
  return type == SM_RESOURCE ? SUCCESS : INVALID_VALUE;
}

EXPORT(cuDeviceGetDevResource, (int device, resource *out, int type)) {
  (void)device;
  return describe_sms(out, type, settings.gpu.sm_count);
}

EXPORT(cuCtxGetDevResource, (const context *c, resource *out, int type)) {
  return c ? describe_sms(out, type, c->parent ? c->sm_count : settings.gpu.sm_count) : INVALID_CONTEXT;
}

EXPORT(cuCtxGetExecAffinity, (unsigned *type_and_count, int type)) {
  if (type != SM_AFFINITY || !settings.mps_sm_count)
    return (result)UNSUPPORTED_AFFINITY;
  type_and_count[0] = SM_AFFINITY;
  type_and_count[1] = (unsigned)settings.mps_sm_count;
  return check_context();
}

/* Gives one group. From sm_90 on, its SMs come in eights that can hold a cluster, or on request in lone pairs. */
EXPORT(cuDevSmResourceSplitByCount,
       (resource * out, unsigned *count, const resource *in, resource *rest, unsigned flags, unsigned least)) {
  unsigned together = settings.gpu.capability >= 90 && !(flags & IGNORE_COSCHEDULING) ? PORTABLE_CLUSTER : 2;
  if (!out || *count != 1 || rest || !least || round_up(least, together) > in->sm_count)
    return refuse(INVALID_VALUE, "only one group that fits, with no remainder, is modelled");
  *out = (resource){.type = SM_RESOURCE, .sm_count = (unsigned)round_up(least, together), .coscheduled = together};
  return SUCCESS;
}

EXPORT(cuDevResourceGenerateDesc, (const resource **out, const resource *resources, unsigned count)) {
  *out = resources;
  return count == 1 ? SUCCESS : INVALID_VALUE;
}

EXPORT(cuGreenCtxCreate, (context * *out, const resource *sms, int device, unsigned flags)) {
  context *primary = NULL;
  result status = flags == WITH_DEFAULT_STREAM ? cuDevicePrimaryCtxRetain(&primary, device) : INVALID_VALUE;
  if (status)
    return status;
  *out = must_allocate(sizeof **out);
  **out = (context){.device = device,
                    .references = 1,
                    .parent = primary,
                    .sm_count = (int)sms->sm_count,
                    .coscheduled = (int)sms->coscheduled};
  return SUCCESS;
}

EXPORT(cuGreenCtxDestroy, (context * green)) {
  int device = green->device;
  free(green);
  return cuDevicePrimaryCtxRelease_v2(device);
}

EXPORT(cuCtxFromGreenCtx, (context * *out, context *green)) {
  *out = green;
  return SUCCESS;
}

EXPORT(cuGreenCtxStreamCreate, (stream * *out, context *green, unsigned flags, int priority)) {
  (void)flags;
  (void)priority;
  *out = must_allocate(sizeof **out);
  (*out)->owner = green;
  return SUCCESS;
}
