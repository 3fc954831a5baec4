/* fp4gen runs a language model on libfp4 and the GPU's driver alone. docs/fp4gen.md is the manual. */
#define _XOPEN_SOURCE 700
#include "generate.h"
#include "options.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define USUAL_STEPS 128
#define USUAL_BATCH 2048
#define BATCH_WITH_LOGITS 256

static fp4_checkpoint *open_file(const char *path, uint32_t flags) {
  fp4_checkpoint *file;
  fp4_checkpoint_desc desc = {FP4_INIT(desc), .flags = flags};
  check(fp4_checkpoint_open(&file, path, &desc, &machine.error));
  return file;
}

/* A chat model may name the end of a turn only there. */
static void read_generation_config(const char *folder, config *of) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/generation_config.json", folder);
  if (access(path, F_OK) != 0)
    return;
  fp4_checkpoint *file = open_file(path, FP4_CHECKPOINT_SETTINGS_ONLY);
  read_stop_ids(file, of);
  fp4_checkpoint_close(file);
}

/* The last id that is printed never goes through the model, so it needs no position. */
static sequence_shape settle_shape(options *given, const config *of) {
  int32_t count = given->benches ? BENCH_CAPACITY : given->prompt_count;
  for (int32_t i = 0; i < given->prompt_count; i++)
    if (given->prompt[i].id >= of->vocabulary)
      die("id %d is outside the vocabulary of %d", given->prompt[i].id, of->vocabulary);
  if (count > of->context_limit)
    die("%d ids pass the model's context limit of %d", count, of->context_limit);
  int32_t room = of->context_limit - count + 1;
  if (given->steps < 0)
    given->steps = given->benches ? 0 : smaller(USUAL_STEPS, room);
  if (given->steps > room)
    die("%d ids and %d steps pass the model's context limit of %d", count, given->steps, of->context_limit);
  int32_t batch = given->batch > 0 ? given->batch : given->logits ? BATCH_WITH_LOGITS : USUAL_BATCH;
  return (sequence_shape){count + (given->steps ? given->steps - 1 : 0), smaller(batch, count), given->logits != NULL};
}

/* ---- The file of logits. It is written under another name, so that a failure leaves an earlier one whole ---- */

static char draft[PATH_MAX];

static FILE *open_logits(const char *path, int32_t positions, int32_t vocabulary) {
  struct stat old;
  if (stat(path, &old) == 0 && !S_ISREG(old.st_mode))
    die("%s is no ordinary file", path);
  snprintf(draft, sizeof draft, "%s.%d.part", path, (int)getpid());
  FILE *file = fopen(draft, "wbx");
  if (!file)
    die("cannot write %s: %s", path, strerror(errno));
  machine.unfinished_file = draft;
  char header[128];
  snprintf(header, sizeof header, "{\"logits\":{\"dtype\":\"F32\",\"shape\":[%d,%d],\"data_offsets\":[0,%lld]}}",
           positions, vocabulary, 4LL * positions * vocabulary);
  fwrite(&(uint64_t){sizeof header}, sizeof(uint64_t), 1, file);
  fprintf(file, "%-*s", (int)sizeof header, header);
  return file;
}

static void close_logits(FILE *file, const char *path) {
  if (ferror(file) || fclose(file) || rename(draft, path))
    die("cannot write %s: %s", path, strerror(errno));
  machine.unfinished_file = NULL;
}

int main(int argc, char **argv) {
  static config of;
  double started = seconds_now();
  options given = read_options(argc, argv);
  fp4_checkpoint *file = open_file(given.model, given.is_random ? FP4_CHECKPOINT_SETTINGS_ONLY : 0);
  read_config(file, &of);
  read_generation_config(given.model, &of);
  sequence_shape shape = settle_shape(&given, &of);
  FILE *logits = given.logits ? open_logits(given.logits, given.prompt_count, of.vocabulary) : NULL;

  open_machine(&given.device);
  load_kernels(of.head_size);
  model net = load_model(given.is_random ? NULL : file, &of, given.quantize, sequence_bytes(&of, shape));
  fp4_checkpoint_close(file);
  sequence run = open_sequence(&net, shape, given.flags);
  if (given.benches) {
    bench(&run, started);
  } else {
    enqueue_prompt(&run, given.prompt, given.prompt_count, logits);
    if (logits)
      close_logits(logits, given.logits);
    generate(&run, given.steps);
  }
  close_sequence(&run);
  free_kernels();
  close_machine();
}
