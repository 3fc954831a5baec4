/* libfp4's checkpoint reader: a model's weights as views for fp4.h, whichever tool wrote them. docs/checkpoints.md is
 * the manual. It is a library of its own, libfp4_checkpoint.a, since it maps files and uses the heap.
 *
 * The rules of fp4.h hold. A fault in a file is FP4_ERROR_ARGUMENT. An open model never changes, so threads may share
 * it. What it returns by pointer lasts until it is closed, and such structures may grow at the end. */
#ifndef FP4_CHECKPOINT_H
#define FP4_CHECKPOINT_H

#include "fp4.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Models ---- */

typedef struct fp4_checkpoint fp4_checkpoint;

typedef enum fp4_scale_order { FP4_SCALES_LINEAR = 1, FP4_SCALES_TILED = 2 } fp4_scale_order;
typedef enum fp4_nibble_order { FP4_LOW_NIBBLE_FIRST = 1, FP4_HIGH_NIBBLE_FIRST = 2 } fp4_nibble_order;

/* Layers load despite bad scales, or tensors beside them that are not understood. */
#define FP4_CHECKPOINT_ALLOW_FAULTS 1U
/* The path is a JSON file, or a folder with config.json, and only its settings are read. */
#define FP4_CHECKPOINT_SETTINGS_ONLY 2U

typedef struct fp4_checkpoint_desc {
  size_t size;
  uint32_t flags;
  /* For block-scaled layers whose files do not say. A layer whose file says otherwise is refused. */
  fp4_scale_order scales;
  fp4_nibble_order nibbles;
} fp4_checkpoint_desc;

/* `path` is a model's folder, its index, or any one of its safetensors or GGUF files. `desc` may be NULL. */
FP4_API fp4_status fp4_checkpoint_open(fp4_checkpoint **model, const char *path, const fp4_checkpoint_desc *desc,
                                       fp4_error *error);
FP4_API void fp4_checkpoint_close(fp4_checkpoint *model); /* harmless on NULL */

typedef enum fp4_setting_type {
  FP4_SETTING_ABSENT = 0, /* or null */
  FP4_SETTING_BOOLEAN = 1,
  FP4_SETTING_NUMBER = 2,
  FP4_SETTING_TEXT = 3,
  FP4_SETTING_LIST = 4,
  FP4_SETTING_OBJECT = 5
} fp4_setting_type;

typedef struct fp4_setting {
  fp4_setting_type type;
  double number;    /* a boolean's is 0 or 1 */
  const char *text; /* empty for other types */
  size_t count;     /* of a list's or an object's items */
} fp4_setting;

/* A value of config.json. Dots lead into objects and lists: "rope_scaling.factor", "layer_types.3". */
FP4_API fp4_setting fp4_checkpoint_setting(const fp4_checkpoint *model, const char *key);

/* ---- What a model holds ---- */

/* A matrix of weights, or a stack of them, with all the tensors that belong to it. */
typedef struct fp4_stored_layer {
  const char *name;   /* without the writer's suffix: "model.layers.0.mlp.down_proj" */
  const char *writer; /* NULL where nothing tells */
  const char *format; /* "nvfp4", "mxfp4", "fp8", "mxfp8", "bf16", "Q8_0", ...; NULL where it is not understood */
  fp4_type type;      /* what it loads as; 0 where it does not load as it is, and then `problem` says why */
  const char *problem;
  int64_t experts; /* 0 unless it is a stack */
  int64_t n, k;
} fp4_stored_layer;

typedef struct fp4_stored_tensor {
  const char *name;
  const char *dtype;    /* as safetensors or GGUF spells it */
  int64_t rank;         /* at most 8 are given */
  const int64_t *shape; /* outermost first */
  const void *data;     /* host: the file's bytes, at any alignment */
  size_t bytes;
  const fp4_stored_layer *layer; /* the one that it belongs to, or NULL */
} fp4_stored_tensor;

/* By number, in the order of their names, or by name; NULL where there is none. */
FP4_API const fp4_stored_layer *fp4_checkpoint_layer_at(const fp4_checkpoint *model, size_t index);
FP4_API const fp4_stored_layer *fp4_checkpoint_layer(const fp4_checkpoint *model, const char *name);
FP4_API const fp4_stored_tensor *fp4_checkpoint_tensor_at(const fp4_checkpoint *model, size_t index);
FP4_API const fp4_stored_tensor *fp4_checkpoint_tensor(const fp4_checkpoint *model, const char *name);

/* ---- Loading ---- */

/* Of a layer that fuses gate and up, whether as halves or, like gpt-oss, in alternating rows. */
typedef enum fp4_part { FP4_WHOLE = 0, FP4_GATE_ROWS = 1, FP4_UP_ROWS = 2 } fp4_part;

#define FP4_MAX_JOINED 4

/* The caller multiplies activations by fp4_weights.pre_quant_scale. Without this, a layer that has one is refused. */
#define FP4_LOAD_PRE_QUANT_SCALE 1U

typedef struct fp4_load_desc {
  size_t size;
  /* Layers, or float tensors such as a norm's weights. The rows of several are joined, as for Q, K and V.
   * A `*` in a name stands for an expert's number, and stacks the experts: "model.layers.0.mlp.experts.*.up_proj". */
  const char *names[FP4_MAX_JOINED];
  fp4_device *device; /* where to put the weights; default: host memory, which is the mapped file where that serves */
  void *stream;
  fp4_part part;
  fp4_type type;                 /* F16, BF16 or F32 gives the values in that type. Default: as they are stored */
  int64_t first_expert, experts; /* default: all from the first on */
  uint32_t flags;
} fp4_load_desc;

/* Its pointers are the device's, if one was given. */
typedef struct fp4_weights {
  int64_t experts; /* 0 unless it is a stack */
  int64_t n, k;
  fp4_matrix matrix;            /* dense and linear, with its multipliers: ready to be b or b2 */
  fp4_bias bias;                /* F32; its data is NULL where there is none */
  float input_global;           /* a.global for quantised activations: the largest stored; 0 where there is none */
  const float *input_globals;   /* of a stack: the same for each expert, or NULL */
  const float *pre_quant_scale; /* k values, or NULL */
} fp4_weights;

/* Refuses a layer with a fault: NaN or negative scales, an unusable global scale, or a tensor beside it that is not
 * understood. Free the weights before closing their device or, if they are in host memory, their model. */
FP4_API fp4_status fp4_checkpoint_load(const fp4_checkpoint *model, const fp4_load_desc *load, fp4_weights **weights,
                                       fp4_error *error);
FP4_API void fp4_weights_free(fp4_weights *weights); /* harmless on NULL */

#ifdef __cplusplus
}
#endif
#endif
