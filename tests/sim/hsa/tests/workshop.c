#define _POSIX_C_SOURCE 200809L
#include "workshop.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

source_file begin_source(const char *name) {
  source_file source;
  const char *build = getenv("FP4_BUILD");
  (void)snprintf(source.path, sizeof source.path - sizeof ".hsaco", "%s/tests/sim/hsa/tests/%s",
                 build ? build : "build", name);
  source.text = fopen(source.path, "w");
  REQUIRE(source.text);
  return source;
}

static void run_builder(const void *path) {
  execl("tests/sim/hsa/tests/build-object.sh", "build-object.sh", (const char *)path, (char *)NULL);
  REQUIRE(!"build-object.sh runs from the checkout's root");
}

const char *build_source(source_file *source) {
  REQUIRE(fclose(source->text) == 0);
  const outcome result = run_apart(run_builder, source->path);
  if (result.status) {
    (void)fputs(result.message, stderr);
    exit(result.status);
  }
  memcpy(strrchr(source->path, '.'), ".hsaco", sizeof ".hsaco");
  return source->path;
}

static void write_lines(FILE *text, const char *lines) {
  for (; *lines; lines++)
    (void)fputc(*lines == ';' ? '\n' : *lines, text);
  (void)fputc('\n', text);
}

void write_kernel(FILE *text, int number, const char *directives, const char *const *pieces) {
  (void)fprintf(text, ".text\n.globl k%d\n.p2align 8\nk%d:\n", number, number);
  for (; *pieces; pieces++)
    write_lines(text, *pieces);
  (void)fprintf(text, ".rodata\n.p2align 6\n.amdhsa_kernel k%d\n", number);
  write_lines(text, ".amdhsa_user_sgpr_kernarg_segment_ptr 1; .amdhsa_kernarg_size 32;"
                    ".amdhsa_group_segment_fixed_size 4096");
  if (!strstr(directives, "next_free"))
    write_lines(text, ".amdhsa_next_free_vgpr 96; .amdhsa_accum_offset 64; .amdhsa_next_free_sgpr 42");
  write_lines(text, directives);
  write_lines(text, ".end_amdhsa_kernel");
}

hsa_kernel_dispatch_packet_t numbered_packet(const host *gpu, int number, uint32_t groups, uint32_t threads,
                                             const void *arguments, size_t size) {
  char name[16];
  (void)snprintf(name, sizeof name, "k%d", number);
  return make_packet(gpu, name, groups, 1, threads, arguments, size);
}

void run_numbered(const host *gpu, int number, uint32_t groups, uint32_t threads, const void *arguments, size_t size) {
  const hsa_kernel_dispatch_packet_t packet = numbered_packet(gpu, number, groups, threads, arguments, size);
  send(gpu, &packet);
  finish(gpu);
}

outcome run_apart(void (*action)(const void *), const void *argument) {
  int ends[2];
  REQUIRE(fflush(NULL) == 0 && pipe(ends) == 0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (!child) {
    dup2(ends[1], STDERR_FILENO);
    action(argument);
    _Exit(0);
  }
  close(ends[1]);
  FILE *errors = fdopen(ends[0], "r");
  REQUIRE(errors);
  outcome result = {0};
  result.message[fread(result.message, 1, sizeof result.message - 1, errors)] = '\0';
  while (fgetc(errors) != EOF)
    continue;
  int status = 0;
  REQUIRE(fclose(errors) == 0 && waitpid(child, &status, 0) == child);
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

bool was_caught(const outcome *result, const char *expected) {
  const bool caught = result->status == FAULT_EXIT_STATUS && strstr(result->message, expected);
  if (caught)
    printf("caught: %s", result->message);
  else
    printf("MISSED \"%s\": status %d, %s\n", expected, result->status, result->message);
  return caught;
}
