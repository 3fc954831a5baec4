/* A model on disk, and the FP4 layers found in it. docs/checkpoints.md lists the writers that it knows. */
#ifndef CHECKPOINT_CHECKPOINT_H
#define CHECKPOINT_CHECKPOINT_H

#include "fp4.h"
#include "tensors.h"

typedef enum layer_storage {
  STORED_LINEAR,     /* as the library takes it */
  STORED_TRANSPOSED, /* [experts, K/2, N] */
  STORED_GGUF
} layer_storage;

typedef enum global_meaning { GLOBAL_MULTIPLIER, GLOBAL_DIVISOR, GLOBAL_AMAX } global_meaning;

typedef struct layer {
  char *name;
  const char *writer;
  fp4_type format;
  layer_storage storage;
  bool stacked;
  int64_t experts, n, k; /* experts is 1 unless stacked */
  const tensor *codes, *scales;
  const tensor *global, *input_global, *pre_quant_scale; /* NULL where absent */
  global_meaning meaning;
  char *malformed; /* why its tensors do not fit together; NULL where they do. Such a layer cannot be loaded */
} layer;

typedef struct checkpoint {
  tensor_file *files;
  size_t file_count;
  tensor *tensors; /* of all files, sorted by name */
  size_t tensor_count;
  layer *layers; /* sorted by name, with numbers in numerical order */
  size_t layer_count;
} checkpoint;

/* `path` is a safetensors or GGUF file, a shard index, or a folder of them. Close it whether or not these succeed. */
bool checkpoint_open(checkpoint *model, const char *path, failure *why);
bool checkpoint_parse(checkpoint *model, const uint8_t *bytes, size_t size, failure *why);
void checkpoint_close(checkpoint *model);
const layer *checkpoint_layer(const checkpoint *model, const char *name);

/* One matrix in host memory, dense and linear: a view of the mapped file, where the storage allows. */
typedef struct layer_weights {
  fp4_matrix matrix; /* it has no global scale: see layer_multiplier */
  void *converted;   /* free this */
} layer_weights;

bool layer_load(const layer *subject, int64_t expert, layer_weights *weights, failure *why);
/* What `global`, one of the layer's two, multiplies this expert's values by; 1 where it is NULL. */
float layer_multiplier(const layer *subject, const tensor *global, int64_t expert);

typedef struct layer_fault {
  const char *kind;           /* malformed, nan_scale, negative_scale, global_scale or input_scale */
  int64_t count;              /* of bytes or experts */
  int64_t expert, row, block; /* of the first; -1 where that says nothing */
  bool fatal;                 /* the layer has no defined result */
  char text[512];
} layer_fault;

typedef struct layer_faults {
  layer_fault items[3];
  int count;
} layer_faults;

/* Reads every scale of the layer. */
layer_faults layer_examine(const layer *subject);

#endif
