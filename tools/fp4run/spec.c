#define _POSIX_C_SOURCE 200809L
#include "spec.h"

#include "product.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TEXT 2048

typedef struct suite {
  const char *name, *words;
  const char *shapes[11];
} suite;

static const suite suites[] = {
    {"dual", "gated", {"256,4096,7168", "512,4096,7168", "256,3072,4096", "512,3072,7168"}},
    {"gemm", "nvfp4", {"128,7168,16384", "128,4096,7168", "128,7168,2048", "4096,4096,4096"}},
    {"grouped",
     "nvfp4",
     {"80+176+128+72+64+248+96+160,4096,7168", "40+76+168+72+164+148+196+160,7168,2048", "192+320,3072,4096",
      "128+384,4096,1536"}},
    {"mxq",
     "quantize=even",
     {"4,2880,512", "16,2112,7168", "32,4096,512", "32,2880,512", "64,7168,2048", "256,3072,1536"}},
    {"decode",
     "a=bf16",
     {"1,7168,16384", "16,7168,16384", "1,28672,4096", "16,28672,4096", "1,4096,14336", "16,4096,14336", "1,4096,4096",
      "16,4096,4096"}},
    /* An expert layer of gpt-oss-20b. */
    {"moe",
     "mxfp4,a=bf16,layer,experts=32,top=4,gated=gpt-oss,bias",
     {"1,2880,2880", "16,2880,2880", "256,2880,2880", "4096,2880,2880"}},
    /* What FP4 models leave wider: gpt-oss's head, attention and router, and Llama 3's head. */
    {"wide",
     "b=bf16",
     {"1,201088,2880", "16,201088,2880", "1,5120,2880", "16,5120,2880", "1,2880,4096", "16,2880,4096", "1,128256,4096",
      "16,128256,4096", "1,128,2880", "16,128,2880"}},
    /* The layers of Llama 8B, Llama 70B and gpt-oss. */
    {"sweep",
     "a=bf16",
     {"1..8192,6144,4096", "1..8192,4096,4096", "1..8192,28672,4096", "1..8192,4096,14336", "1..8192,10240,8192",
      "1..8192,8192,8192", "1..8192,57344,8192", "1..8192,8192,28672", "1..8192,5760,2880,mxfp4",
      "1..8192,2880,2880,mxfp4"}},
};

/* What a range of M visits between its ends. One row past a tile is where time tends to jump. */
static const int64_t ladder[] = {2, 4, 8, 16, 17, 32, 33, 64, 65, 128, 129, 192, 256, 384, 512, 1024, 2048, 4096, 8192};

/* Those from KEY_A on need a value, and only KEY_GATED may have one before. */
enum {
  KEY_NVFP4,
  KEY_MXFP4,
  KEY_BIAS,
  KEY_NORM,
  KEY_ADDEND,
  KEY_ROWS,
  KEY_INVARIANT,
  KEY_DERIVED,
  KEY_UNEVEN,
  KEY_LAYER,
  KEY_STEPS,
  KEY_RELU2,
  KEY_GATED,
  KEY_A,
  KEY_B,
  KEY_OUT,
  KEY_QUANTIZE,
  KEY_LAYOUT,
  KEY_BATCH,
  KEY_ROUTING,
  KEY_PRECISION,
  KEY_EXPERTS,
  KEY_TOP
};
static const word keys[] = {{"nvfp4", KEY_NVFP4},
                            {"mxfp4", KEY_MXFP4},
                            {"bias", KEY_BIAS},
                            {"norm", KEY_NORM},
                            {"addend", KEY_ADDEND},
                            {"rows", KEY_ROWS},
                            {"invariant", KEY_INVARIANT},
                            {"derived", KEY_DERIVED},
                            {"uneven", KEY_UNEVEN},
                            {"layer", KEY_LAYER},
                            {"steps", KEY_STEPS},
                            {"relu2", KEY_RELU2},
                            {"gated", KEY_GATED},
                            {"a", KEY_A},
                            {"b", KEY_B},
                            {"out", KEY_OUT},
                            {"quantize", KEY_QUANTIZE},
                            {"layout", KEY_LAYOUT},
                            {"batch", KEY_BATCH},
                            {"routing", KEY_ROUTING},
                            {"precision", KEY_PRECISION},
                            {"experts", KEY_EXPERTS},
                            {"top", KEY_TOP},
                            {NULL, 0}};
static const word a_words[] = {{"fp4", FP4_TYPE_DEFAULT}, {"f16", FP4_F16},     {"bf16", FP4_BF16}, {"f32", FP4_F32},
                               {"fp8", FP4_FP8},          {"mxfp8", FP4_MXFP8}, {NULL, 0}};
static const word b_words[] = {{"nvfp4", FP4_NVFP4}, {"mxfp4", FP4_MXFP4}, {"f16", FP4_F16}, {"bf16", FP4_BF16},
                               {"fp8", FP4_FP8},     {"mxfp8", FP4_MXFP8}, {NULL, 0}};
static const word routing_words[] = {
    {"choices", ROUTING_CHOICES}, {"logits", ROUTING_LOGITS}, {"router", ROUTING_MATRIX}, {NULL, 0}};
static const word gate_words[] = {{"silu", 0}, {"gelu_tanh", 1}, {"gpt-oss", 2}, {NULL, 0}};
static const fp4_gate gates[] = {
    {.activation = FP4_SILU}, {.activation = FP4_GELU_TANH}, {.alpha = 1.702F, .limit = 7, .offset = 1}};

/* Cuts the text before `separator` off *rest, which becomes NULL after the last piece. */
static char *cut(char **rest, const char *separator) {
  char *piece = *rest;
  char *end = piece ? strstr(piece, separator) : NULL;
  *rest = end ? end + strlen(separator) : NULL;
  if (end)
    *end = '\0';
  return piece;
}

static void apply_word(spec *to, char *value) {
  const char *name = cut(&value, "=");
  int key = word_value(keys, name, "word", die_of_usage);
  if (key != KEY_GATED && (key >= KEY_A) != (value != NULL))
    die_of_usage(value ? "the word %s takes no value" : "the word %s needs a value, after '='", name);
  switch (key) {
  case KEY_NVFP4: to->format = FP4_NVFP4; break;
  case KEY_MXFP4: to->format = FP4_MXFP4; break;
  case KEY_BIAS: to->bias = true; break;
  case KEY_NORM: to->norm = true; break;
  case KEY_ADDEND: to->addend = true; break;
  case KEY_ROWS: to->row_globals = true; break;
  case KEY_INVARIANT: to->flags |= FP4_BATCH_INVARIANT; break;
  case KEY_PRECISION:
    to->flags &= ~FP4_ALLOW_8_BITS;
    to->flags |= (uint32_t)word_value(precision_words, value, "precision", die_of_usage);
    break;
  case KEY_DERIVED: to->derived = true; break;
  case KEY_UNEVEN: to->uneven = true; break;
  case KEY_LAYER: to->layer = true; break;
  case KEY_STEPS: to->steps = to->layer = true; break;
  case KEY_RELU2: to->gate = (fp4_gate){.activation = FP4_RELU2}; break;
  case KEY_ROUTING: to->routing = word_value(routing_words, value, "routing", die_of_usage); break;
  case KEY_GATED:
    to->gated = true;
    to->gate = gates[word_value(gate_words, value ? value : "silu", "gate", die_of_usage)];
    break;
  case KEY_A: to->a = word_value(a_words, value, "type of a", die_of_usage); break;
  case KEY_B: to->format = word_value(b_words, value, "type of b", die_of_usage); break;
  case KEY_OUT: to->out = word_value(float_words, value, "output type", die_of_usage); break;
  case KEY_QUANTIZE:
    to->quantize = word_value(quantizer_words, value, "quantiser", die_of_usage);
    to->format = to->quantize == FP4_QUANTIZE_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    break;
  case KEY_LAYOUT: to->layout = word_value(layout_words, value, "layout", die_of_usage); break;
  case KEY_BATCH: to->batch = whole_number(value, 1, 65535, name); break;
  case KEY_EXPERTS: to->experts = whole_number(value, 1, FP4_MAX_EXPERTS, name); break;
  default: to->top = whole_number(value, 1, FP4_MAX_EXPERTS, name); break;
  }
}

static void settle_defaults(spec *to) {
  bool needs_floats = to->quantize || to->layer || to->norm || is_fp8(to->format);
  if (!to->a)
    to->a = needs_floats && to->format != FP4_F16 ? FP4_BF16 : to->format;
  if (!to->out && is_fp8(to->a))
    to->out = FP4_BF16;
  if (!to->out)
    to->out = to->a == FP4_BF16 || to->a == FP4_F32 ? to->a : FP4_F16;
  to->gated = to->gate.activation != FP4_RELU2 && (to->gated || to->layer);
}

static void check_spec(const spec *made) {
  int64_t block = larger(block_length(made->format), block_length(made->a));
  if (made->k % block || (made->layer && made->n % block))
    die_of_usage("%s: %s must be a multiple of %" PRId64, made->shape, made->k % block ? "K" : "a layer's N", block);
  if ((made->groups > 1) + (made->batch > 1) + (made->experts > 0) > 1)
    die_of_usage("%s: groups, batch= and experts= exclude each other", made->shape);
  if ((made->steps || made->uneven || made->routing || made->top > 1) && made->top > made->experts)
    die_of_usage("%s: top=, routing=, steps and uneven need experts=, and at least as many as top=", made->shape);
  if (made->layer && (made->groups > 1 || made->batch > 1 || is_fp4(made->a) || is_fp8(made->a)))
    die_of_usage("%s: a layer has no groups, batch=, a=fp4 or 8-bit a", made->shape);
  if ((made->routing || made->gate.activation == FP4_RELU2) && (!made->layer || made->steps))
    die_of_usage("%s: routing= and relu2 need layer, without steps", made->shape);
  if (made->uneven && made->routing == ROUTING_MATRIX)
    die_of_usage("%s: routing=router makes its own choices, so it cannot be uneven", made->shape);
  if (made->derived && made->quantize != FP4_QUANTIZE_NVFP4)
    die_of_usage("%s: derived needs quantize=nvfp4", made->shape);
  double stack = (double)(made->batch * made->groups * larger(made->experts, 1));
  double most_rows = 0;
  for (int64_t i = 0; i < made->groups; i++)
    most_rows = (double)larger((int64_t)most_rows, made->m[i] * made->top);
  if (most_rows > INT32_MAX || stack * (most_rows + (double)made->n) * (double)(made->n + made->k) > 0x1p50)
    die_of_usage("%s: no device has memory for this", made->shape);
}

static void append(spec_list *list, spec made) {
  bool grouped = made.groups > 1;
  snprintf(made.shape, sizeof made.shape, "%" PRId64 "%s,%" PRId64 ",%" PRId64, grouped ? made.groups : made.m[0],
           grouped ? "x" : "", made.n, made.k);
  check_spec(&made);
  spec *items = realloc(list->items, (list->count + 1) * sizeof *items);
  if (!items)
    die("out of memory");
  items[list->count++] = made;
  list->items = items;
}

static void append_range(spec_list *list, spec made, const char *first, const char *last) {
  made.groups = 1;
  made.m[0] = whole_number(first, 1, INT32_MAX, "M");
  int64_t end = last ? whole_number(last, made.m[0], INT32_MAX, "the end of the range") : made.m[0];
  append(list, made);
  for (size_t step = 0; made.m[0] < end; step++) {
    int64_t next = step < COUNT(ladder) ? smaller(ladder[step], end) : end;
    if (next <= made.m[0])
      continue;
    made.m[0] = next;
    append(list, made);
  }
}

static void append_shape(spec_list *list, char *rest, fp4_layout layout) {
  spec made = {.format = FP4_NVFP4, .layout = layout, .batch = 1, .top = 1};
  char *rows = cut(&rest, ",");
  const char *n = cut(&rest, ",");
  if (!rest)
    die_of_usage("a shape has three numbers: M,N,K");
  made.n = whole_number(n, 1, INT32_MAX, "N");
  made.k = whole_number(cut(&rest, ","), 1, INT32_MAX, "K");
  while (rest)
    apply_word(&made, cut(&rest, ","));
  settle_defaults(&made);
  if (!strchr(rows, '+')) {
    const char *first = cut(&rows, "..");
    append_range(list, made, first, rows);
    return;
  }
  while (rows) {
    if (made.groups == MAX_GROUPS)
      die_of_usage("a case has at most %d groups", MAX_GROUPS);
    made.m[made.groups++] = whole_number(cut(&rows, "+"), 0, INT32_MAX, "M");
  }
  append(list, made);
}

static const suite *suite_named(const char *name) {
  word names[COUNT(suites) + 1] = {0};
  for (size_t i = 0; i < COUNT(suites); i++)
    names[i] = (word){suites[i].name, (int)i};
  return &suites[word_value(names, name, "suite", die_of_usage)];
}

spec_list specs_from(const char *text, fp4_layout layout) {
  spec_list list = {0};
  char copy[MAX_TEXT];
  if (snprintf(copy, sizeof copy, "%s", text) >= MAX_TEXT)
    die_of_usage("a case has under %d characters", MAX_TEXT);
  if (isdigit((unsigned char)*text)) {
    append_shape(&list, copy, layout);
    return list;
  }
  char *words = copy;
  const suite *chosen = suite_named(cut(&words, ","));
  for (const char *const *shape = chosen->shapes; *shape; shape++) {
    char whole[2 * MAX_TEXT];
    snprintf(whole, sizeof whole, "%s,%s%s%s", *shape, chosen->words, words ? "," : "", words ? words : "");
    append_shape(&list, whole, layout);
  }
  return list;
}
