/* A gpt-oss-style MoE layer on any device.
 *
 * Tokens repeat with a short period, so that the C back end's result for a few of them checks any number. */
#ifndef FP4_TESTS_LAYER_H
#define FP4_TESTS_LAYER_H

#include "tests/core/support/support.h"

#define REAL_EXPERTS 32
#define TOP_K 4
#define TOKEN_PERIOD 5

typedef enum layer_style {
  IN_STEPS, /* route, gated product, down product, weighted sum */
  ONE_CALL, /* fp4_layer, on the same choices */
  RESIDUAL, /* x + layer(norm(x)), with the router's matrix */
  IN_PLACE, /* that, written over x */
} layer_style;

typedef struct layer_shape {
  layer_style style;
  fp4_type type;
  fp4_quantizer quantize; /* of the first product's activations; in steps only */
  int64_t width;
  /* Real expert e has the number (e + 1) * spacing - 1. The others take up room, and are never chosen. */
  int64_t spacing;
} layer_shape;

typedef struct allocations {
  fp4_device *device;
  void *pointers[16];
  int count;
} allocations;

typedef struct layer {
  layer_shape shape;
  allocations memory;
  fp4_matrix gate_up, down; /* gate and up alternate by rows */
  const uint16_t *gate_up_bias, *down_bias, *norm, *router;
} layer;

/* The buffers and descriptors for passing some tokens through a layer. */
typedef struct pass {
  const layer *weights;
  allocations memory;
  fp4_moe_route_desc route;
  fp4_gemm_desc first, second;
  fp4_moe_sum_desc sum;
  fp4_layer_desc whole;
  fp4_router router;
} pass;

layer make_layer(fp4_device *device, layer_shape shape);
pass make_pass(const layer *weights, int64_t tokens);
void release(allocations *memory);

/* Sets the tokens, their routing and the device-side global scales, all from `seed`. */
void load_inputs(const pass *work, uint64_t seed, void *stream);
void enqueue_pass(const pass *work, void *stream);
/* The bf16 result, to be freed. */
uint16_t *fetch_result(const pass *work, void *stream);

/* The first TOKEN_PERIOD tokens' result, from a layer on the CPU. */
uint16_t *reference_result(const layer *on_cpu, uint64_t seed);
int64_t count_wrong(const pass *work, const uint16_t *result, const uint16_t *reference);

#endif
