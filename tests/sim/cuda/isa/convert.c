/* cvt, between every pair of types. */
#include "forms.h"
#include "numbers.h"

static bool is_pair(ptx_type type) {
  return type == F16X2 || type == BF16X2 || (type >= E4M3X2 && type <= UE8M0X2);
}

static int64_t least_of(ptx_type type) {
  return is_signed(type) ? (int64_t)(UINT64_MAX << (type_bits[type] - 1)) : 0;
}

static uint64_t greatest_of(ptx_type type) {
  return UINT64_MAX >> (64 - type_bits[type] + is_signed(type));
}

static uint64_t clamp_integer(uint64_t value, ptx_type from, ptx_type to) {
  if (is_signed(from) && (int64_t)value < 0)
    return (int64_t)value < least_of(to) ? (uint64_t)least_of(to) : value;
  return value > greatest_of(to) ? greatest_of(to) : value;
}

static void convert_integers(warp *w, const instruction *in) {
  ptx_type to = in->type[0];
  uint64_t values[LANES];
  get_values(w, &in->operands[1], in->type[1], values);
  for (int lane = 0; has(in, SAT) && lane < LANES; lane++)
    values[lane] = clamp_integer(values[lane], in->type[1], to);
  for (int lane = 0; type_bits[to] < in->operands[0].bits && lane < LANES; lane++)
    values[lane] = extend(values[lane], to);
  put_values(w, &in->operands[0], values);
}

/* Bits beyond a double's 53 are folded into one, which keeps a later rounding right. */
static double integer_value(uint64_t bits, ptx_type from, ptx_type to) {
  uint64_t value = extend(bits, from);
  bool negative = is_signed(from) && (int64_t)value < 0;
  uint64_t magnitude = negative ? -value : value;
  if (magnitude >> 53 && to != F64 && (magnitude & 0x7ff))
    magnitude = (magnitude & ~UINT64_C(0x7ff)) | 0x800;
  return negative ? -(double)magnitude : (double)magnitude;
}

static double source_value(const instruction *in, uint64_t bits) {
  ptx_type from = in->type[1];
  if (is_integer(from))
    return integer_value(bits, from, in->type[0]);
  if (from == F64)
    return as_double(bits);
  if (from == F32)
    return as_float(has(in, FTZ) ? flush_subnormal((uint32_t)bits) : (uint32_t)bits);
  return from == UE8M0X2 ? decode_ue8m0((uint32_t)bits) : decode_real(format_of(from), (uint32_t)bits);
}

static double round_to_whole(const instruction *in, double value) {
  return has(in, RNI)   ? rint(value)
         : has(in, RZI) ? trunc(value)
         : has(in, RMI) ? floor(value)
         : has(in, RPI) ? ceil(value)
                        : value;
}

static uint64_t integer_result(const instruction *in, double value) {
  ptx_type to = in->type[0];
  if (isnan(value))
    return type_bits[to] == 64 || in->type[1] == F64 ? UINT64_C(1) << (type_bits[to] - 1) : 0;
  if (value <= (double)least_of(to))
    return (uint64_t)least_of(to);
  if (value >= (double)greatest_of(to))
    return greatest_of(to);
  return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

static uint32_t encode_ue8m0(const instruction *in, double value) {
  uint32_t largest = has(in, SATFINITE) ? 0xfe : 0xff;
  value = fabs(value);
  if (!isfinite(value))
    return isnan(value) ? 0xff : largest;
  if (value <= 0x1p-127)
    return 0;
  int exponent = ilogb(value);
  uint32_t code = (uint32_t)(exponent + 127) + (has(in, RP) && value > ldexp(1, exponent));
  return code > largest ? largest : code;
}

static uint64_t converted(const instruction *in, uint64_t bits) {
  ptx_type to = in->type[0];
  double value = round_to_whole(in, source_value(in, bits));
  if (is_integer(to))
    return integer_result(in, value);
  if (has(in, SAT))
    value = value > 1 ? 1 : value > 0 ? value : 0;
  if (has(in, RELU) && value <= 0)
    value = 0;
  if (to == F64)
    return double_bits(value);
  if (to == UE8M0X2)
    return encode_ue8m0(in, value);
  uint32_t code = encode_real(format_of(to), value, rounding_of(in), has(in, SATFINITE));
  return to == F32 && has(in, FTZ) ? flush_subnormal(code) : code;
}

static void convert_lanes(warp *w, const instruction *in) {
  int result_half = type_bits[in->type[0]] / 2;
  int source_half = type_bits[in->type[1]] / 2;
  FOR_LANES (lane, w->active) {
    uint64_t a = lane_value(w, &in->operands[1], lane);
    uint64_t b = lane_value(w, &in->operands[2], lane);
    uint64_t result = 0;
    if (!is_pair(in->type[0]))
      result = converted(in, a);
    else if (is_pair(in->type[1]))
      result = converted(in, a >> source_half) << result_half | converted(in, a);
    else
      result = converted(in, a) << result_half | converted(in, b);
    set_lane(w, &in->operands[0], lane, result);
  }
}

static inline uint32_t e2m1_as_f16(uint32_t code) {
  uint32_t magnitude = code & 7;
  return (code & 8) << 12 | (magnitude < 2 ? magnitude * 0x3800 : 0x3800 + (magnitude << 9));
}

WORDWISE(pack_f16, to_f16(as_float(a)) << 16 | to_f16(as_float(b)))
WORDWISE(pack_bf16, to_bf16(as_float(a)) << 16 | to_bf16(as_float(b)))
WORDWISE(narrow_to_f16, to_f16(as_float(a)))
WORDWISE(narrow_to_bf16, to_bf16(as_float(a)))
WORDWISE(widen_f16, canonical_bits(from_f16(a)))
WORDWISE(widen_bf16, a << 16)
WORDWISE(expand_e2m1, e2m1_as_f16(a >> 4) << 16 | e2m1_as_f16(a))

static void convert(warp *w, const instruction *in) {
  static const struct {
    ptx_type to;
    ptx_type from;
    handler *run;
  } plain[] = {{F16X2, F32, pack_f16},      {BF16X2, F32, pack_bf16}, {F16, F32, narrow_to_f16},
               {BF16, F32, narrow_to_bf16}, {F32, F16, widen_f16},    {F32, BF16, widen_bf16},
               {F16X2, E2M1X2, expand_e2m1}};
  handler *run = is_integer(in->type[0]) && is_integer(in->type[1]) ? convert_integers : convert_lanes;
  for (size_t i = 0; !(in->modifiers[0] & ~OF(RN)) && i < COUNT(plain); i++)
    if (plain[i].to == in->type[0] && plain[i].from == in->type[1])
      run = plain[i].run;
  run(w, in);
}

const form convert_forms[] = {
    {"cvt", ANY_TYPE, "rn rz rm rp rni rzi rmi rpi ftz sat satfinite relu", convert, 0},
    {0},
};
