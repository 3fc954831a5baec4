/* A case to generate, as the command line spells it: "M,N,K" or a suite's name, then words after commas. */
#ifndef FP4RUN_SPEC_H
#define FP4RUN_SPEC_H

#include "support.h"

#define MAX_GROUPS 256

/* Where a layer's choices of experts come from. */
typedef enum routing_source { ROUTING_CHOICES, ROUTING_LOGITS, ROUTING_MATRIX } routing_source;

typedef struct spec {
  char shape[64];        /* for tables */
  int64_t groups;        /* above 1 for a grouped GEMM */
  int64_t m[MAX_GROUPS]; /* tokens, where there are experts */
  int64_t n, k;
  int64_t batch, experts, top;
  fp4_type format, a, out;
  fp4_quantizer quantize;
  fp4_layout layout;
  fp4_gate gate;
  bool gated, bias, norm, addend, row_globals;
  uint32_t flags;
  bool derived;      /* an NVFP4 quantiser is given no scale */
  bool even_routing; /* tokens go to the experts in turn, not at random */
  bool uneven;       /* half of all choices go to a tenth of the experts */
  bool layer;        /* a whole feed-forward layer */
  bool steps;        /* an MoE layer in four calls: route, gated product, down product, sum */
  routing_source routing;
} spec;

typedef struct spec_list {
  spec *items;
  size_t count;
} spec_list;

/* The cases that `text` stands for; free `items`. Dies on a word that it does not know. */
spec_list specs_from(const char *text, fp4_layout layout);

#endif
