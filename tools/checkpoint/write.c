/* Writes safetensors. The file appears whole or not at all. */
#define _XOPEN_SOURCE 700
#include "tensors.h"
#include "utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct contents {
  const tensor *tensors;
  size_t count;
  tensor_source *source;
  void *user;
  failure *why;
} contents;

enum { SOURCE_FAILED = -1 }; /* in place of an errno value */

/* Bytes that are no UTF-8, which GGUF's names may hold, are spelt as fp4run prints them. */
static void print_name(FILE *out, const char *name) {
  const uint8_t *at = (const uint8_t *)name;
  for (const uint8_t *end = at + strlen(name); at < end;) {
    uint32_t character = 0;
    bool is_nul = at[0] == 0xC0 && at[1] == 0x80;
    int length = is_nul ? 2 : utf8_decode(at, (size_t)(end - at), &character);
    if (length == 0)
      fprintf(out, "\\\\x%02x", *at);
    else if (character < ' ' || character == '"' || character == '\\')
      fprintf(out, "\\u%04x", character);
    else
      fwrite(at, 1, (size_t)length, out);
    at += length ? length : 1;
  }
}

static void print_header(FILE *out, const contents *all) {
  uint64_t offset = 0;
  fputc('{', out);
  for (size_t i = 0; i < all->count; i++) {
    const tensor *next = &all->tensors[i];
    fputs(i ? ",\"" : "\"", out);
    print_name(out, next->name);
    fprintf(out, "\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", next->dtype,
            shape_to_text(next->rank, next->shape).text, offset, offset + next->bytes);
    offset += next->bytes;
  }
  fputc('}', out);
  fprintf(out, "%*s", (int)(-ftell(out) & 7), ""); /* aligns the data */
}

static bool write_header(FILE *out, const contents *all) {
  char *header = NULL;
  size_t length = 0;
  FILE *text = open_memstream(&header, &length);
  if (!text)
    return false;
  print_header(text, all);
  bool written = fclose(text) == 0;
  for (int shift = 0; shift < 64; shift += 8)
    fputc((int)((uint64_t)length >> shift & 0xFF), out);
  written = written && fwrite(header, 1, length, out) == length;
  free(header);
  return written;
}

/* Whether a signal that is held back asks the program to end. */
static bool is_interrupted(void) {
  static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
  sigset_t pending;
  sigpending(&pending);
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
    struct sigaction action;
    if (sigismember(&pending, endings[i]) && sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
      return true;
  }
  return false;
}

/* Each of these returns 0 or an errno value. */
static int write_contents(FILE *out, const contents *all) {
  if (!write_header(out, all))
    return errno;
  for (size_t i = 0; i < all->count; i++) {
    size_t size = 0;
    for (uint64_t offset = 0; offset < all->tensors[i].bytes; offset += size) {
      const void *bytes = NULL;
      if (is_interrupted())
        return EINTR;
      if (!all->source(all->user, i, offset, &bytes, &size, all->why))
        return SOURCE_FAILED;
      if (fwrite(bytes, 1, size, out) != size)
        return errno;
    }
  }
  return fflush(out) == 0 ? 0 : errno;
}

static int write_and_close(FILE *out, const contents *all, bool durable) {
  if (!out)
    return errno;
  int error = write_contents(out, all);
  if (!error && durable && fsync(fileno(out)) != 0)
    error = errno;
  return fclose(out) != 0 && !error ? errno : error;
}

static int replace(const char *path, mode_t mode, const contents *all) {
  const char *slash = strrchr(path, '/');
  char draft[PATH_MAX];
  if (snprintf(draft, sizeof draft, "%.*s.fp4run-XXXXXX", slash ? (int)(slash + 1 - path) : 0, path) >= PATH_MAX)
    return ENAMETOOLONG;
  int descriptor = mkstemp(draft);
  if (descriptor < 0)
    return errno;
  fchmod(descriptor, mode); /* some file systems have no modes */
  int error = write_and_close(fdopen(descriptor, "wb"), all, true);
  if (!error && rename(draft, path) != 0)
    error = errno;
  if (error)
    unlink(draft);
  return error;
}

/* Holds signals back meanwhile, so that none leaves the draft behind. */
static int replace_undisturbed(const char *path, mode_t mode, const contents *all) {
  sigset_t every;
  sigset_t before;
  sigfillset(&every);
  sigprocmask(SIG_BLOCK, &every, &before);
  int error = replace(path, mode, all);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return error;
}

static int write_file(const char *path, const contents *all) {
  struct stat old;
  if (stat(path, &old) != 0) {
    int error = errno;
    if (lstat(path, &old) == 0) /* a symbolic link that leads nowhere */
      return error;
    mode_t mask = umask(0);
    umask(mask);
    return replace_undisturbed(path, 0666 & ~mask, all);
  }
  if (!S_ISREG(old.st_mode)) /* a pipe or a device is written, never replaced */
    return write_and_close(fopen(path, "wb"), all, false);
  char target[PATH_MAX]; /* a symbolic link stays one */
  if (!realpath(path, target) || access(target, W_OK) != 0)
    return errno;
  return replace_undisturbed(target, old.st_mode & 0777, all);
}

bool safetensors_stream(const char *path, const tensor *tensors, size_t count, tensor_source *source, void *user,
                        failure *why) {
  int error = write_file(path, &(contents){tensors, count, source, user, why});
  if (error == SOURCE_FAILED)
    return false;
  return !error || FAIL(why, "cannot write %.400s: %s", path, strerror(error));
}

static bool from_memory(void *tensors, size_t index, uint64_t offset, const void **bytes, size_t *size, failure *why) {
  const tensor *next = (const tensor *)tensors + index;
  (void)why;
  *bytes = next->data + offset;
  *size = next->bytes - offset;
  return true;
}

bool safetensors_write(const char *path, const tensor *tensors, size_t count, failure *why) {
  return safetensors_stream(path, tensors, count, from_memory, (void *)tensors, why);
}
