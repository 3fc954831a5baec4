/* Estimates a product's microseconds by counting instructions at the ISA guide's rates. Nothing in it has been
 * measured. */
#include "cost.h"

enum {
  SIMDS = 4,             /* in a compute unit */
  MFMA_CYCLES = 16,      /* of a SIMD */
  VECTOR_CYCLES = 4,     /* likewise, for any other instruction */
  LOAD_CYCLES = 16,      /* of the compute unit's one memory path */
  MEMORY_LATENCY = 1200, /* of a load that misses */
  CYCLES_PER_MICROSECOND = 2400,
  LAUNCH_MICROSECONDS = 2, /* of a further dispatch, with its barrier */
  FETCH_INSTRUCTIONS = 6,
  SETUP_INSTRUCTIONS = 250,
  STORE_INSTRUCTIONS = 25,
  BYTEWISE_SLOWDOWN = 64,
};

/* What one fragment costs in a step. */
typedef struct fragment_cost {
  int loads, instructions;
} fragment_cost;

static bool splits(const fp4_gfx_variant *variant) {
  return variant->activations == TYPE_F16 && (variant->weights == TYPE_MXFP4 || variant->weights == TYPE_MXFP8);
}

static fragment_cost activation_cost(const fp4_gfx_variant *variant) {
  switch (variant->activations) {
  case TYPE_MXFP4: return (fragment_cost){2, 0};
  case TYPE_MXFP8: return (fragment_cost){3, 0};
  case TYPE_NVFP4: return (fragment_cost){2, 36};
  case TYPE_TO_MXFP4: return (fragment_cost){4, 65};
  case TYPE_F16: return (fragment_cost){4, splits(variant) ? 160 : 0};
  default: return (fragment_cost){4, 0};
  }
}

static bool is_scaled(const fp4_gfx_variant *variant) {
  return variant->activations == TYPE_MXFP4 || variant->activations == TYPE_TO_MXFP4 ||
         variant->activations == TYPE_MXFP8;
}

static int weight_instructions(const fp4_gfx_variant *variant) {
  switch (variant->weights) {
  case TYPE_MXFP4: return is_scaled(variant) ? 0 : 19;
  case TYPE_NVFP4: return variant->activations == TYPE_BF16 ? 52 : 36;
  case TYPE_FP8: return 32;
  case TYPE_MXFP8: return 52;
  default: return 8;
  }
}

static int mfmas_per_fragment(const fp4_gfx_variant *variant) {
  if (is_scaled(variant))
    return variant->activations == TYPE_MXFP8 ? 2 : 1; /* one of twice the length */
  return splits(variant) ? 8 : 4;
}

/* The cycles for which one step of one tile holds a compute unit. */
static int step_cycles(const fp4_gfx_variant *variant) {
  int row_fragments = variant->rows / FRAGMENT_ROWS;
  int column_fragments = variant->columns / FRAGMENT_ROWS;
  fragment_cost a = activation_cost(variant);
  int instructions = row_fragments * (a.instructions + FETCH_INSTRUCTIONS) +
                     column_fragments * (weight_instructions(variant) + FETCH_INSTRUCTIONS);
  int mfmas = row_fragments * column_fragments * mfmas_per_fragment(variant);
  int arithmetic = (mfmas * MFMA_CYCLES + instructions * VECTOR_CYCLES) / SIMDS;
  int weight_loads = column_fragments * (int)fp4_row_size((fp4_type)variant->weights, 2) + (column_fragments + 1) / 2;
  int memory = (row_fragments * a.loads + weight_loads) * LOAD_CYCLES;
  return arithmetic > memory ? arithmetic : memory;
}

static double round_up(double value) {
  if (value > INT32_MAX)
    return value;
  double whole = (int32_t)value;
  return whole < value ? whole + 1 : whole;
}

static double product_cycles(const fp4_hsa_gpu *gpu, const fp4_gfx_choice *choice, const fp4_gfx_survey *job) {
  const fp4_gfx_variant *variant = &fp4_gfx_variants[choice->kernel];
  double per_unit = fp4_gfx_tile_count(variant, job) * choice->slices / gpu->cu_count;
  int64_t steps = fp4_min(choice->slice_steps, job->steps);
  int fragments = variant->rows / FRAGMENT_ROWS * (variant->columns / FRAGMENT_ROWS);
  int ends = (choice->waves * SETUP_INSTRUCTIONS + fragments * STORE_INSTRUCTIONS) * VECTOR_CYCLES / SIMDS;
  double busy = round_up(per_unit) * ((double)steps * step_cycles(variant) + ends);
  int64_t own_steps = variant->family == FP4_GFX_FAMILY_tiled ? steps : fp4_gfx_tiles(steps, choice->waves);
  double trips = 1 + (double)own_steps / variant->depth;
  double waiting = round_up(per_unit * choice->waves / FP4_GFX_RESIDENT_WAVES) * trips * MEMORY_LATENCY;
  /* The two overlap, but never wholly. */
  double cycles = busy > waiting ? busy + waiting / 4 : waiting + busy / 4;
  return variant->family == FP4_GFX_FAMILY_bytewise ? cycles * BYTEWISE_SLOWDOWN : cycles;
}

double fp4_gfx_microseconds(const fp4_hsa_gpu *gpu, const fp4_gfx_choice *choice, const fp4_gfx_survey *job) {
  double cycles = product_cycles(gpu, choice, job);
  if (choice->staged_type)
    cycles += (double)job->a_fragments * SETUP_INSTRUCTIONS * VECTOR_CYCLES / SIMDS / gpu->cu_count;
  return cycles / CYCLES_PER_MICROSECOND + LAUNCH_MICROSECONDS * ((choice->staged_type != 0) + (choice->slices > 1));
}
