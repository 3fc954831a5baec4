/* One block of FP4 values, to and from float32: the definition of the quantisers. */
#ifndef FP4_BLOCKS_H
#define FP4_BLOCKS_H

#include "numbers.h"

static inline fp4_type fp4_quantized_type(fp4_quantizer rule) {
  return rule == FP4_QUANTIZE_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
}

/* The block's values before any global scale. */
static inline void fp4_decode_block(fp4_type type, const uint8_t *codes, uint8_t scale_byte, float *values) {
  float scale = fp4_scale_to_float(type, scale_byte);
  for (int64_t pair = 0; pair < fp4_block_length(type) / 2; pair++) {
    values[2 * pair] = fp4_e2m1_to_float(codes[pair]) * scale;
    values[2 * pair + 1] = fp4_e2m1_to_float(codes[pair] >> 4) * scale;
  }
}

/* The rules differ in the mantissa at which the exponent goes up by one: never, from 1.75, or above 1.5. */
static inline uint8_t fp4_mx_scale_byte(fp4_quantizer rule, uint32_t largest_bits) {
  uint32_t exponent = largest_bits >> 23;
  uint32_t mantissa = largest_bits & 0x7FFFFFU;
  if (rule == FP4_QUANTIZE_MX_EVEN && mantissa >= 0x600000U)
    exponent++;
  if (rule == FP4_QUANTIZE_MX_CEIL && mantissa > 0x400000U)
    exponent++;
  return (uint8_t)(exponent > 2 ? exponent - 2 : 0);
}

/* Writes the block's codes and returns its scale byte. `global` counts for NVFP4 only, and an unusable one gives NaN.
 * A block whose scale is zero or NaN has codes of 0; elsewhere a zero code keeps the value's sign. */
static inline uint8_t fp4_encode_block(fp4_quantizer rule, float global, const float *values, uint8_t *codes) {
  fp4_type type = fp4_quantized_type(rule);
  int64_t length = fp4_block_length(type);
  uint32_t largest = 0;
  for (int64_t i = 0; i < length; i++) {
    uint32_t magnitude = fp4_magnitude_bits(values[i]);
    largest = magnitude > largest ? magnitude : largest;
  }
  memset(codes, 0, (size_t)length / 2);
  if (largest >= FP4_F32_INFINITY || (type == FP4_NVFP4 && !fp4_is_usable_global(global)))
    return fp4_nan_scale(type);

  if (type == FP4_MXFP4) {
    uint8_t scale = fp4_mx_scale_byte(rule, largest);
    /* The least scale is subnormal, and so zero to a program that flushes those. Its inverse is not. */
    float inverse = fp4_power_of_two(127 - scale);
    for (int64_t i = 0; i < length; i++)
      codes[i / 2] |= (uint8_t)(fp4_float_to_e2m1(values[i] * inverse) << i % 2 * 4);
    return scale;
  }
  uint8_t scale = fp4_float_to_e4m3(fp4_bits_float(largest) / (6 * global));
  float step = fp4_e4m3_to_float(scale) * global;
  if (step > 0)
    for (int64_t i = 0; i < length; i++)
      codes[i / 2] |= (uint8_t)(fp4_float_to_e2m1(values[i] / step) << i % 2 * 4);
  return scale;
}

#endif
