/* The few elementary functions that the C back end needs, without libm. */
#ifndef FP4_CPU_FUNCTIONS_H
#define FP4_CPU_FUNCTIONS_H

#include <stdint.h>
#include <string.h>

/* e^x to about 1e-14, as 2^n * e^r with r small. Far from zero it gives values that act as 0 and infinity do. */
static inline double fp4_exp(double x) {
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

static inline double fp4_sigmoid(double x) {
  return 1 / (1 + fp4_exp(-x));
}

static inline double fp4_tanh(double x) {
  return x * x < 1e-6 ? x - x * x * x / 3 : 2 * fp4_sigmoid(2 * x) - 1;
}

/* log(1 + e^x). With t = e^-|x|, log(1 + t) is 2 * atanh(t / (2 + t)), whose argument is at most a third. */
static inline double fp4_softplus(double x) {
  double t = fp4_exp(-__builtin_fabs(x));
  double s = t / (2 + t);
  double series = 0;
  for (int power = 29; power > 0; power -= 2)
    series = 1.0 / power + s * s * series;
  return (x > 0 ? x : 0) + 2 * s * series;
}

/* Newton's steps, from a guess that halves the exponent. */
static inline double fp4_sqrt(double x) {
  if (!(x > 0) || x == __builtin_inf())
    return x;
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  bits = bits / 2 + ((uint64_t)1023 << 51);
  double root;
  memcpy(&root, &bits, sizeof root);
  for (int step = 0; step < 5; step++)
    root = (root + x / root) / 2;
  return root;
}

#endif
