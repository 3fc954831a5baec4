/* A model on disk, and the layers found in it: what lies behind fp4_checkpoint.h. fp4run uses it directly. */
#ifndef CHECKPOINT_CHECKPOINT_H
#define CHECKPOINT_CHECKPOINT_H

#include "document.h"

typedef enum layer_storage {
  STORED_LINEAR,     /* [N, K], as the library takes it */
  STORED_TRANSPOSED, /* [K, N], scales too; FP4's bytes still hold neighbours along K */
  STORED_GGUF
} layer_storage;

typedef enum global_meaning { GLOBAL_MULTIPLIER, GLOBAL_DIVISOR, GLOBAL_AMAX } global_meaning;

/* How a layer's rows would hold gate and up. */
typedef enum layer_fusion { FUSED_HALVES, FUSED_ALTERNATING, FUSED_EITHER_WAY } layer_fusion;

/* Where the block scales lie in their tensor. */
typedef struct scale_grid {
  fp4_layout layout;
  int64_t width;               /* of a row, padding included */
  int64_t expert_rows;         /* from one expert's first row to the next one's */
  int64_t rows_each, run_each; /* the rows, and the values along K, that share a scale */
} scale_grid;

typedef struct layer {
  const char *name;
  const char *writer; /* NULL where nothing tells */
  const char *format; /* NULL where it is not understood */
  fp4_type type;      /* FP4_FP8 with `scales` can only be dequantised */
  layer_storage storage;
  layer_fusion fusion;
  bool stacked, high_nibble_first;
  int64_t experts, n, k; /* experts is 1 unless stacked */
  const tensor *codes;
  const tensor *scales, *global, *input_global, *bias, *pre_quant_scale; /* NULL where absent */
  scale_grid grid;
  global_meaning meaning;
  int64_t global_parts; /* the global scales in one matrix: 1, 2 for gate and up, or n */
  /* Each is NULL, or says why. */
  const char *malformed;   /* a fault: its tensors make no layer that we know */
  const char *unexplained; /* a fault: it can be read, but something beside it may change its meaning */
  const char *foreign;     /* no fault: it is in a sound format that we do not load */
} layer;

typedef struct checkpoint {
  fp4_checkpoint_desc options;
  tensor_file *files;
  size_t file_count;
  size_t unlisted_count; /* of the files in the model's folder that its index leaves out */
  const char *first_unlisted;
  mapping json_files[3]; /* which files the index and the settings were; they are no longer mapped */
  node config;           /* config.json */
  node quant_config;     /* hf_quant_config.json */
  tensor *tensors;       /* of all files, sorted by name */
  size_t tensor_count;
  layer *layers; /* sorted by name, with numbers in numerical order */
  size_t layer_count;
  arena pool;
} checkpoint;

/* Close the model whether or not these succeed. Parsing borrows `bytes`; `config` is JSON, or NULL. */
bool checkpoint_open(checkpoint *model, const char *path, const fp4_checkpoint_desc *options, failure *why);
bool checkpoint_parse(checkpoint *model, const uint8_t *bytes, size_t size, const char *config, failure *why);
void checkpoint_close(checkpoint *model);
const layer *checkpoint_layer(const checkpoint *model, const char *name);
/* A setting of the language model, which a model of several parts keeps in its text_config. */
const node *text_setting(const checkpoint *model, const char *key);
/* Whether `path` is one of the model's own files. */
bool checkpoint_has_file(const checkpoint *model, const char *path);

#define FLOATS_ONLY "its FP8 block scales do not make MXFP8, which needs powers of two, so it loads only as floats"

static inline bool layer_is_fp4(const layer *subject) {
  return subject->type == FP4_NVFP4 || subject->type == FP4_MXFP4;
}

/* ---- Reading a layer that is neither malformed nor foreign ---- */

typedef struct row_range {
  int64_t expert, first, step, count;
} row_range;

/* Dense and linear, in host memory: the mapped file itself, where the storage allows. */
typedef struct layer_rows {
  const uint8_t *data, *scales;
  void *converted[2];
} layer_rows;

/* The bytes of a dense row's data and scales, in any type that a layer can have. */
int64_t scale_row_size(fp4_type type, int64_t k);

/* Free the rows whether or not this succeeds. */
bool layer_read(const layer *subject, row_range range, bool with_data, layer_rows *rows, failure *why);
void layer_rows_free(layer_rows *rows);
/* Writes the rows' whole values as F16, BF16 or F32. */
bool layer_dequantize(const layer *subject, row_range range, fp4_type type, void *values, failure *why);
/* A block scale that is stored as a float, or FP8's E8M0 scale for `column`. */
float layer_block_scale(const layer *subject, int64_t expert, int64_t row, int64_t column);
/* What multiplies a row's values beside their block scales; 1 where nothing does. */
float layer_multiplier(const layer *subject, int64_t expert, int64_t row);
/* The multiplier of quantised activations; 0 where there is no usable one. */
float layer_input_multiplier(const layer *subject, int64_t expert);
/* Value `index` of one of the layer's two global scales, as a multiplier. */
float layer_global(const layer *subject, const tensor *global, int64_t index);

/* fp4_checkpoint_load, with a checked descriptor. Sets `status` where the device fails. */
bool checkpoint_load(const checkpoint *model, const fp4_load_desc *load, fp4_weights **weights, fp4_status *status,
                     failure *why);

/* ---- Faults ---- */

typedef struct layer_fault {
  const char *kind;           /* docs/checkpoints.md lists them */
  int64_t count;              /* of bytes or values */
  int64_t expert, row, block; /* of the first; -1 where that says nothing */
  bool fatal;                 /* `fp4run check` has nothing to compare */
  bool harmless;              /* the weights load all the same */
  char text[512];
} layer_fault;

typedef struct layer_faults {
  layer_fault items[4];
  int count;
} layer_faults;

/* Reads every scale of `experts` experts. */
layer_faults layer_examine(const layer *subject, int64_t first_expert, int64_t experts);
/* Fails, naming the layer, unless those experts can be read and, as far as the model's flags demand, have no fault. */
bool layer_admit(const checkpoint *model, const layer *subject, int64_t first_expert, int64_t experts, failure *why);

#endif
