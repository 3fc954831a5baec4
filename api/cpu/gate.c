/* The gate of a dual product, without libm. */
#include "cpu.h"

#include <string.h>

/* e^x to about 1e-14, as 2^n * e^r with r small. Far from zero it gives values that act as 0 and infinity do. */
static double exponential(double x) {
  const double ln2 = 0.6931471805599453;
  if (!(x > -700))
    return x <= -700 ? 0 : x;
  if (x > 700)
    return __builtin_inf();
  int n = (int)(x / ln2 + (x < 0 ? -0.5 : 0.5));
  double r = x - n * ln2;
  double series = 1;
  for (int term = 11; term > 0; term--)
    series = 1 + series * r / term;
  uint64_t power_bits = (uint64_t)(n + 1023) << 52;
  double power;
  memcpy(&power, &power_bits, sizeof power);
  return series * power;
}

/* The comparisons let NaN through. tanh-GELU(g) is g * sigmoid(2 * sqrt(2 / pi) * (g + 0.044715 * g^3)). */
float fp4_cpu_gate(const fp4_gate *gate, float x, float u) {
  double g = x > gate->limit ? gate->limit : x;
  double up = u > gate->limit ? gate->limit : u;
  if (up < -gate->limit)
    up = -gate->limit;
  double z = gate->activation == FP4_GELU_TANH ? 1.5957691216057308 * (g + 0.044715 * g * g * g) : gate->alpha * g;
  return (float)(g / (1 + exponential(-z)) * (up + gate->offset));
}
