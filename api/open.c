/* Alone in its object, so that only a program that calls fp4_open links every target. */
#include "fp4.h"

fp4_status fp4_open(fp4_device *device, size_t device_size, const fp4_device_desc *desc, fp4_error *error) {
  const fp4_target *const targets[] = {&fp4_target_sm_80,  &fp4_target_sm_87,  &fp4_target_sm_90,
                                       &fp4_target_sm_100, &fp4_target_sm_103, &fp4_target_sm_110,
                                       &fp4_target_sm_120, &fp4_target_sm_121, &fp4_target_gfx950};
  return fp4_open_targets(device, device_size, desc, targets, sizeof targets / sizeof *targets, error);
}
