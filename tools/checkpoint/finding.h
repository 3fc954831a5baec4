/* What the steps of opening a model share: its files are gathered, its marks read, and its layers recognised. */
#ifndef CHECKPOINT_FINDING_H
#define CHECKPOINT_FINDING_H

#include "checkpoint.h"
#include "reader.h"

/* ---- files.c ---- */

/* Opens every file of the model at `path`, reads its settings, and joins the files' tensors. */
bool gather_files(checkpoint *model, const char *path, failure *why);
/* The same for one file in memory. */
bool gather_bytes(checkpoint *model, const uint8_t *bytes, size_t size, failure *why);

static inline const tensor *model_tensor(const checkpoint *model, span head, const char *tail) {
  return tensor_named(model->tensors, model->tensor_count, head, tail);
}

/* ---- marks.c ---- */

#define TYPE_BIT(type) (1U << (type))
#define FP4_BITS (TYPE_BIT(FP4_NVFP4) | TYPE_BIT(FP4_MXFP4))
#define FP8_BITS (TYPE_BIT(FP4_FP8) | TYPE_BIT(FP4_MXFP8))
#define INT8_BIT TYPE_BIT(0)

/* What the files and the settings say of a layer. Zero and NULL stand for silence. */
typedef struct marks {
  const char *source, *statement; /* who says what its format is, for messages */
  unsigned excluded;              /* the types that this rules out */
  const char *writer;
  fp4_scale_order scales;
  fp4_nibble_order nibbles;
  int64_t group_size;
  bool is_quantized;  /* so FP8 values need scales */
  bool postprocessed; /* by ModelOpt, which may have padded the scales, or tiled them, and does not record which */
  bool odd_blocks;    /* FP8's blocks have a size that their scales' shape would not tell */
  bool rotated;       /* its activations must be transformed first */
} marks;

typedef struct file_marks {
  node layers; /* of _quantization_metadata */
  node quantization_config;
} file_marks;

typedef struct model_marks {
  marks common;
  file_marks *files;
} model_marks;

/* Also fails where a header promises a tensor that the model lacks. */
bool read_model_marks(checkpoint *model, model_marks *all, failure *why);
/* `name` is the layer's. A failure is that layer's fault. */
bool read_layer_marks(checkpoint *model, const model_marks *all, const tensor *codes, const char *name, marks *said,
                      failure *why);
/* Where config.json tells how a stack of floats or of FP8 lies, sets the layer's storage. */
bool orient_stack(const checkpoint *model, layer *found);
layer_fusion fusion_of(const checkpoint *model, const layer *found);

/* ---- geometry.c ---- */

/* A layer while it is being recognised. */
typedef struct candidate {
  layer found;
  marks said;
  unsigned types;     /* those that its writer stores under such names */
  bool blocked;       /* the codes' last two dimensions are [K/32, 16] */
  bool tiles_as_one;  /* tiled scales take a stack as one tall matrix */
  bool may_be_tiled;  /* its scales fit both layouts, and nothing has said which they have */
  bool shape_decided; /* only one layout fits them */
} candidate;

/* Whether FP8's blocks are read with a side of this length. */
bool is_block_side(double length);
/* Each sets the layer's sizes, type and grid from its tensors' shapes, or says why they do not fit. */
bool measure_plain(layer *found, failure *why);
bool measure_packed(candidate *next, failure *why);
bool measure_fp8(candidate *next, failure *why);
bool measure_globals(layer *found, failure *why);

/* ---- writers.c, leftovers.c ---- */

/* Appends to the model's layers, and makes the layer the owner of its tensors. */
bool add_layer(checkpoint *model, const layer *found, failure *why);
bool find_layers(checkpoint *model, failure *why);
/* Reports the tensors that no layer has taken, if they may be, or may change, quantised weights. */
bool explain_leftovers(checkpoint *model, const marks *said, failure *why);

static inline void claim(checkpoint *model, const tensor *member, const char *owner) {
  if (member && !member->owner)
    model->tensors[member - model->tensors].owner = owner;
}

#endif
