#include "sequence.h"

#include <math.h>
#include <stdlib.h>

#define MOST_SPLITS (2 * WARPS)

static size_t layer_cache_values(const config *of, sequence_shape shape) {
  return (size_t)(2 * of->kv_heads * of->head_size) * (size_t)shape.capacity;
}

static size_t logit_count(const config *of, sequence_shape shape) {
  return (size_t)of->vocabulary * (size_t)(shape.has_all_logits ? shape.batch : 1);
}

/* A second kernel merges the splits, which a short context does not repay. */
static int32_t splits_for(int32_t keys) {
  return keys <= 512 ? 1 : keys <= 2048 ? WARPS : MOST_SPLITS;
}

/* ---- The library's calls. With `plans`, they only note the workspace that they need ---- */

static void note_plan(sequence *run, const fp4_plan *plan) {
  if (plan->workspace_size > run->workspace_size)
    run->workspace_size = plan->workspace_size;
}

/* A step has one row, and keeps its precision. */
static uint32_t flags_for(const sequence *run, int64_t rows) {
  return rows > 1 ? run->flags : run->flags & ~FP4_ALLOW_8_BITS;
}

static void multiply(sequence *run, fp4_gemm_desc gemm, const fp4_weights *weights, bool plans) {
  gemm.size = sizeof gemm;
  gemm.n = weights->n;
  gemm.k = weights->k;
  gemm.b = weights->matrix;
  gemm.bias = weights->bias;
  gemm.flags = flags_for(run, gemm.m);
  gemm.workspace = run->workspace;
  gemm.workspace_size = plans ? 0 : run->workspace_size;
  fp4_plan plan = {FP4_INIT(plan)};
  check(plans ? fp4_gemm_plan(machine.device, &gemm, &plan, &machine.error)
              : fp4_gemm(machine.device, &gemm, machine.stream, &machine.error));
  note_plan(run, &plan);
}

static fp4_matrix rows_at(const uint16_t *data) {
  return (fp4_matrix){FP4_BF16, .data = data};
}

static void feed_forward(sequence *run, const layer *weights, int32_t count, bool plans) {
  const config *of = run->net->of;
  fp4_matrix rows = rows_at(run->residual);
  fp4_layer_desc feed = {FP4_INIT(feed),
                         .m = count,
                         .n = weights->gate.n,
                         .k = of->hidden,
                         .a = rows,
                         .norm = weights->feed_norm,
                         .b = weights->gate.matrix,
                         .bias = weights->gate.bias,
                         .b2 = weights->up.matrix,
                         .bias2 = weights->up.bias,
                         .gate = of->gate,
                         .down = weights->down.matrix,
                         .down_bias = weights->down.bias,
                         .addend = rows,
                         .c = rows,
                         .flags = flags_for(run, count),
                         .workspace = run->workspace,
                         .workspace_size = plans ? 0 : run->workspace_size};
  fp4_router router = {FP4_INIT(router),
                       weights->gate.experts,
                       of->top_k,
                       .matrix = weights->router.matrix,
                       .bias = weights->router.bias,
                       .flags = of->normalizes_top_k ? 0 : FP4_UNNORMALIZED};
  const fp4_router *routes = router.experts ? &router : NULL;
  fp4_plan plan = {FP4_INIT(plan)};
  check(plans ? fp4_layer_plan(machine.device, &feed, routes, &plan, &machine.error)
              : fp4_layer(machine.device, &feed, routes, machine.stream, &machine.error));
  note_plan(run, &plan);
}

/* ---- A pass ---- */

static void enqueue_attention(const sequence *run, int index, int32_t count) {
  const config *of = run->net->of;
  const layer *weights = &run->net->layers[index];
  int32_t window = of->layers[index].window;
  attend(&(attend_args){.at = run->at,
                        .projected = run->projected,
                        .angles = run->angles,
                        .query_norm = weights->query_norm,
                        .key_norm = weights->key_norm,
                        .sinks = weights->sinks,
                        .cache = run->cache + (size_t)index * layer_cache_values(of, run->shape),
                        .queries = run->queries,
                        .parts = run->parts,
                        .mixed = run->mixed,
                        .count = count,
                        .heads = of->heads,
                        .kv_heads = of->kv_heads,
                        .group = of->heads / of->kv_heads,
                        .head_size = of->head_size,
                        .capacity = run->shape.capacity,
                        .window = window,
                        .splits = splits_for(smaller(run->position + 1, window)),
                        .epsilon = of->epsilon,
                        .scale = 1 / sqrtf((float)of->head_size)});
}

static void run_layers(sequence *run, int32_t count, bool plans) {
  const model *net = run->net;
  fp4_matrix rows = rows_at(run->residual);
  if (!plans)
    embed(&(embed_args){run->at, run->tokens, net->embedding.matrix.data, run->residual, count, net->of->hidden});
  for (int i = 0; i < net->of->layer_count; i++) {
    const layer *weights = &net->layers[i];
    multiply(run, (fp4_gemm_desc){.m = count, .a = rows, .norm = weights->attention_norm, .c = rows_at(run->projected)},
             &weights->qkv, plans);
    if (!plans)
      enqueue_attention(run, i, count);
    multiply(run, (fp4_gemm_desc){.m = count, .a = rows_at(run->mixed), .addend = rows, .c = rows}, &weights->output,
             plans);
    feed_forward(run, weights, count, plans);
  }
}

/* Gives logits to the last `wanted` of the pass's `count` tokens. */
static void run_head(sequence *run, int32_t count, int32_t wanted, bool plans) {
  const model *net = run->net;
  fp4_matrix rows = rows_at(run->residual + (int64_t)(count - wanted) * net->of->hidden);
  multiply(run, (fp4_gemm_desc){.m = wanted, .a = rows, .norm = net->final_norm, .c = {FP4_F32, .data = run->logits}},
           &net->head, plans);
}

static void enqueue_pick(const sequence *run, int32_t count, int32_t logit_row) {
  int32_t vocabulary = run->net->of->vocabulary;
  pick(&(pick_args){run->at, run->tokens, run->logits + (int64_t)logit_row * vocabulary, count, vocabulary});
}

/* ---- The sequence ---- */

double sequence_bytes(const config *of, sequence_shape shape) {
  double cache = (double)layer_cache_values(of, shape) * of->layer_count * sizeof(uint16_t);
  return cache + ((double)logit_count(of, shape) + (double)shape.capacity * of->head_size) * sizeof(float);
}

static float *make_angles(const config *of, int32_t capacity) {
  size_t count = (size_t)capacity * (size_t)of->head_size;
  float *angles = host_memory(count, sizeof *angles);
  float *next = angles;
  for (int32_t position = 0; position < capacity; position++)
    for (int pair = 0; pair < of->head_size / 2; pair++) {
      float angle = (float)position * of->frequencies[pair];
      *next++ = of->rope_gain * cosf(angle);
      *next++ = of->rope_gain * sinf(angle);
    }
  return device_copy(angles, count * sizeof *angles);
}

sequence open_sequence(const model *net, sequence_shape shape, uint32_t flags) {
  const config *of = net->of;
  size_t column_bytes = (size_t)shape.batch * sizeof(uint16_t);
  size_t query_bytes = column_bytes * (size_t)(of->heads * of->head_size);
  sequence run = {
      net,
      shape,
      flags | FP4_CONSTANT_WEIGHTS,
      .at = device_memory(sizeof(cursor)),
      .tokens = device_memory(((size_t)shape.capacity + 1) * sizeof(token)),
      .residual = device_memory(column_bytes * (size_t)of->hidden),
      .projected = device_memory(column_bytes * (size_t)net->layers->qkv.n),
      .queries = device_memory(query_bytes),
      .mixed = device_memory(query_bytes),
      .cache = device_memory(layer_cache_values(of, shape) * (size_t)of->layer_count * sizeof(uint16_t)),
      .angles = make_angles(of, shape.capacity),
      .parts = device_memory((size_t)(of->heads * MOST_SPLITS * (of->head_size + PART_TAIL)) * sizeof(float)),
      .logits = device_memory(logit_count(of, shape) * sizeof(float)),
  };
  run_layers(&run, shape.batch, true);
  run_head(&run, shape.batch, shape.has_all_logits ? shape.batch : 1, true);
  run.workspace = device_memory(run.workspace_size);
  return run;
}

void close_sequence(sequence *run) {
  check(fp4_wait(machine.device, machine.stream, &machine.error));
  check(fp4_graph_free(machine.device, run->step_graph, &machine.error));
}

void enqueue_prompt(sequence *run, const token *prompt, int32_t count, FILE *logits) {
  float *host_logits = logits ? host_memory(logit_count(run->net->of, run->shape), sizeof(float)) : NULL;
  upload(run->tokens, prompt, (size_t)count * sizeof *prompt);
  for (run->position = 0; run->position < count;) {
    int32_t taken = smaller(run->shape.batch, count - run->position);
    int32_t wanted = logits ? taken : 1;
    bool is_last = run->position + taken == count;
    upload(run->at, &(cursor){.position = run->position}, sizeof(cursor));
    run_layers(run, taken, false);
    if (logits || is_last)
      run_head(run, taken, wanted, false);
    if (is_last)
      enqueue_pick(run, taken, wanted - 1);
    if (logits) {
      size_t floats = (size_t)taken * (size_t)run->net->of->vocabulary;
      download(host_logits, run->logits, floats * sizeof(float));
      fwrite(host_logits, sizeof(float), floats, logits);
    }
    run->position += taken;
  }
}

static fp4_status enqueue_pass(void *run, fp4_error *error) {
  (void)error; /* a failure ends the program */
  run_layers(run, 1, false);
  run_head(run, 1, 1, false);
  enqueue_pick(run, 1, 0);
  return FP4_OK;
}

/* The kernels read the position on the device, so one graph serves until the context calls for more splits. */
void enqueue_step(sequence *run) {
  int32_t splits = splits_for(run->position + 1);
  if (on_gpu() && splits != run->graph_splits) {
    void *old_graph = run->step_graph;
    check(fp4_graph_capture(machine.device, enqueue_pass, run, machine.stream, &run->step_graph, &machine.error));
    check(fp4_graph_free(machine.device, old_graph, &machine.error));
    run->graph_splits = splits;
  }
  check(on_gpu() ? fp4_graph_replay(machine.device, run->step_graph, machine.stream, &machine.error)
                 : enqueue_pass(run, NULL));
  run->position++;
}

void read_picks(const sequence *run, token *picks, int32_t count) {
  int32_t first = run->position + 1 - count;
  download(picks, run->tokens + first, (size_t)count * sizeof *picks);
  for (int32_t i = 0; i < count; i++)
    if (!isfinite(picks[i].logit))
      die("the logits after %d tokens are not finite; `fp4run inspect` looks for faults in a model", first + i);
}
