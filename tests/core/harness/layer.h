/* The harness's cases of fp4_layer. */
#ifndef FP4_HARNESS_LAYER_H
#define FP4_HARNESS_LAYER_H

#include "harness.h"

/* One of a token's top_k choices, as it should be. */
typedef struct route {
  int32_t expert; /* -1 adds nothing */
  bool is_close;  /* rounding could change the token's choices, so its result is not checked */
  double weight;
} route;

typedef struct layer_case {
  fp4_layer_desc layer;
  fp4_router router; /* a dense layer has no experts, and a top_k of 1 */
  input_style input;
  route *routes;
} layer_case;

static inline fp4_matrix hidden_scale(const fp4_layer_desc *layer) {
  return (fp4_matrix){.type = FP4_F32,
                      .global = layer->down_input_global,
                      .global_ptr = layer->down_input_global_ptr,
                      .global_stride = (int16_t)layer->down_input_global_stride};
}

void draw_layer(trial *test, layer_case *made);
/* Sets `routes`; free them. An expert that no token chooses keeps its poison. */
void fill_layer(trial *test, layer_case *made);
route *route_tokens(const trial *test, const layer_case *made);
/* Checks the values of c, and copies them to the expected side. */
bool verify_layer(trial *test, const layer_case *made);

#endif
