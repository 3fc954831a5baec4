/* Alone in its object, so that only a program that calls fp4_open links every target. */
#include "fp4.h"

#define NVIDIA(name, ...) &fp4_target_##name,
#define AMD(name) &fp4_target_##name,
#define SERVED(...)

fp4_status fp4_open(fp4_device *device, size_t device_size, const fp4_device_desc *desc, fp4_error *error) {
  const fp4_target *const targets[] = {
#include "loader/targets.def"
  };
  return fp4_open_targets(device, device_size, desc, targets, sizeof targets / sizeof *targets, error);
}
