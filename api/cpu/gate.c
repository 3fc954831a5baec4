/* Activations and the gate. The comparisons let NaN through. */
#include "cpu.h"
#include "functions.h"

static double at_most(double value, double limit) {
  return value > limit ? limit : value;
}

/* tanh-GELU(g) is g * sigmoid(2 * sqrt(2 / pi) * (g + 0.044715 * g^3)). */
double fp4_cpu_activate(const fp4_gate *gate, double x) {
  double g = at_most(x, gate->limit);
  switch (gate->activation) {
  case FP4_SILU: return g * fp4_sigmoid(gate->alpha * g);
  case FP4_GELU_TANH: return g * fp4_sigmoid(1.5957691216057308 * (g + 0.044715 * g * g * g));
  case FP4_RELU2: return g < 0 ? 0 : g * g;
  case FP4_SILU_THEN_LIMIT: return at_most(x * fp4_sigmoid(gate->alpha * x), gate->limit);
  case FP4_SITU: return gate->limit * fp4_tanh(x / gate->limit) * fp4_sigmoid(x);
  case FP4_NO_ACTIVATION: break;
  }
  return x;
}

double fp4_cpu_up_factor(const fp4_gate *gate, double u) {
  if (gate->activation == FP4_SITU)
    return gate->up_limit * fp4_tanh(u / gate->up_limit);
  return gate->offset - at_most(-at_most(u, gate->limit), gate->limit);
}
