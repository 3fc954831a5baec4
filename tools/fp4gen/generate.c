#define _POSIX_C_SOURCE 200809L
#include "generate.h"

#include <stdlib.h>
#include <sys/stat.h>

/* A GPU takes this many steps between two waits of the host's. */
#define STEPS_AT_ONCE 8

enum { SHORT_PROMPT = 128, BENCH_STEPS = 128, ROUNDS = 5 };

static int32_t take_steps(sequence *run, token *picks, int32_t most) {
  int32_t count = on_gpu() ? smaller(STEPS_AT_ONCE, most) : 1;
  for (int32_t i = 0; i < count; i++)
    enqueue_step(run);
  read_picks(run, picks, count);
  return count;
}

static bool stops(const config *of, int32_t id) {
  for (int i = 0; i < of->stop_id_count; i++)
    if (of->stop_ids[i] == id)
      return true;
  return false;
}

void generate(sequence *run, int32_t steps) {
  token picks[STEPS_AT_ONCE];
  read_picks(run, picks, 1);
  for (int32_t count = 1; steps > 0; count = take_steps(run, picks, steps))
    for (int32_t i = 0; i < count; i++) {
      if (printf("%d\n", picks[i].id) < 0 || fflush(stdout))
        die("cannot write the ids");
      if (--steps == 0 || stops(run->net->of, picks[i].id))
        return;
    }
}

/* ---- Timing, on the host's clock ---- */

static int ascending(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static double median(double *seconds) {
  qsort(seconds, ROUNDS, sizeof *seconds, ascending);
  return seconds[ROUNDS / 2];
}

static double time_prompt(sequence *run, const token *prompt, int32_t count) {
  token first;
  double start = seconds_now();
  enqueue_prompt(run, prompt, count, NULL);
  read_picks(run, &first, 1);
  return seconds_now() - start;
}

static int count_distinct(const token *picks, int count) {
  int distinct = 0;
  for (int i = 0; i < count; i++) {
    int earlier = 0;
    while (picks[earlier].id != picks[i].id)
      earlier++;
    distinct += earlier == i;
  }
  return distinct;
}

static void bench_steps(sequence *run, const token *prompt) {
  token picks[BENCH_STEPS];
  double seconds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    time_prompt(run, prompt, SHORT_PROMPT);
    double start = seconds_now();
    for (int32_t done = 0; done < BENCH_STEPS;)
      done += take_steps(run, picks + done, BENCH_STEPS - done);
    seconds[round] = (seconds_now() - start) / BENCH_STEPS;
  }
  printf("decode, context %d to %d: %.1f tokens/s, %.0f us a token; %d of the %d tokens are distinct\n", SHORT_PROMPT,
         SHORT_PROMPT + BENCH_STEPS, 1 / median(seconds), 1e6 * median(seconds), count_distinct(picks, BENCH_STEPS),
         BENCH_STEPS);
}

static void bench_prompt(sequence *run, const token *prompt, int32_t count) {
  double seconds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++)
    seconds[round] = time_prompt(run, prompt, count);
  printf("prompt of %d: %.0f tokens/s, %.2f ms to the first token\n", count, count / median(seconds),
         1e3 * median(seconds));
}

void bench(sequence *run, double started) {
  token *prompt = host_memory(BENCH_CAPACITY, sizeof *prompt);
  for (uint32_t i = 0; i < BENCH_CAPACITY; i++)
    prompt[i].id = (int32_t)(i * FILL_STEP % (uint32_t)run->net->of->vocabulary);
  time_prompt(run, prompt, SHORT_PROMPT);
  printf("libfp4 %s on %s\n", fp4_version(), machine.info.name);
  printf("from the start to the first token, loading included: %.2f s\n", seconds_now() - started);
  struct stat file;
  if (stat("/proc/self/exe", &file) == 0)
    printf("the program: %.1f MB\n", (double)file.st_size * 1e-6);
  bench_steps(run, prompt);
  bench_prompt(run, prompt, SHORT_PROMPT);
  bench_prompt(run, prompt, BENCH_CAPACITY);
}
