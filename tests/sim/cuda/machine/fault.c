/* Reports what a kernel did wrong, and abandons the launch. */
#include "machine.h"

#include <stdarg.h>
#include <stdio.h>

static void print_block(const block *b) {
  fprintf(stderr, "block (%u,%u,%u)", b->id[0], b->id[1], b->id[2]);
}

void fault(const warp *w, int lane, const char *format, ...) {
  const kernel *k = w->launch->kernel;
  fprintf(stderr, "simulator: %s:%d: kernel %s, ", k->module->path, w->instruction->line, k->name);
  print_block(w->block);
  if (lane == WHOLE_WARP)
    fprintf(stderr, ", threads %u-%u", w->index * LANES, w->index * LANES + LANES - 1);
  else
    fprintf(stderr, ", thread %u", w->index * LANES + (unsigned)lane);
  fprintf(stderr, ", seed %llu: %s: ", (unsigned long long)settings.seed, w->instruction->opcode);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  longjmp(*w->launch->failed, 1);
}

static void describe_warp(const warp *w) {
  for (uint32_t rest = w->alive; rest;) {
    const instruction *in = w->waiting_at[__builtin_ctz(rest)];
    uint32_t lanes = 0;
    FOR_LANES (lane, rest)
      lanes |= (uint32_t)(w->waiting_at[lane] == in) << lane;
    rest &= ~lanes;
    in = in && (lanes & (w->blocked | w->sleeping | w->parked)) ? in : w->instruction;
    fprintf(stderr, "    warp %u, lanes %08x: line %d, %s%s\n", w->index, lanes, in->line, in->opcode,
            lanes & w->parked ? ", waiting for the rest of the warp" : "");
  }
}

void report_deadlock(const cluster *c, const char *cause) {
  const kernel *k = c->launch->kernel;
  fprintf(stderr, "simulator: %s: kernel %s, seed %llu: deadlock: %s\n", k->module->path, k->name,
          (unsigned long long)settings.seed, cause);
  for (const block *b = c->blocks; b < c->blocks + c->block_count; b++) {
    fputs("  ", stderr);
    print_block(b);
    fputs(b->live_warps ? "\n" : " has exited\n", stderr);
    for (uint32_t i = 0; i < b->warp_count; i++)
      describe_warp(&b->warps[i]);
    describe_mbarriers(b);
  }
  longjmp(*c->launch->failed, 1);
}
