/* Writes safetensors. The file appears whole or not at all. */
#define _XOPEN_SOURCE 700
#include "tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void print_header(FILE *out, const tensor *tensors, size_t count) {
  uint64_t offset = 0;
  fputc('{', out);
  for (size_t i = 0; i < count; i++) {
    const tensor *next = &tensors[i];
    fprintf(out, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", i ? "," : "",
            next->name, next->dtype, shape_to_text(next->rank, next->shape).text, offset, offset + next->bytes);
    offset += next->bytes;
  }
  fputc('}', out);
  fprintf(out, "%*s", (int)(-ftell(out) & 7), ""); /* aligns the data */
}

static bool write_contents(FILE *out, const tensor *tensors, size_t count) {
  char *header = NULL;
  size_t length = 0;
  FILE *text = open_memstream(&header, &length);
  if (!text)
    return false;
  print_header(text, tensors, count);
  bool written = fclose(text) == 0;
  for (int shift = 0; shift < 64; shift += 8)
    fputc((int)((uint64_t)length >> shift & 0xFF), out);
  written = written && fwrite(header, 1, length, out) == length;
  free(header);
  for (size_t i = 0; written && i < count; i++)
    written = tensors[i].bytes == 0 || fwrite(tensors[i].data, 1, tensors[i].bytes, out) == tensors[i].bytes;
  return written && fflush(out) == 0;
}

/* Each of these returns 0 or an errno value. */
static int write_and_close(FILE *out, const tensor *tensors, size_t count, bool durable) {
  if (!out)
    return errno;
  int error = write_contents(out, tensors, count) && (!durable || fsync(fileno(out)) == 0) ? 0 : errno;
  return fclose(out) != 0 && !error ? errno : error;
}

static int replace(const char *path, mode_t mode, const tensor *tensors, size_t count) {
  const char *slash = strrchr(path, '/');
  char draft[PATH_MAX];
  if (snprintf(draft, sizeof draft, "%.*s.fp4run-XXXXXX", slash ? (int)(slash + 1 - path) : 0, path) >= PATH_MAX)
    return ENAMETOOLONG;
  int descriptor = mkstemp(draft);
  if (descriptor < 0)
    return errno;
  fchmod(descriptor, mode); /* some file systems have no modes */
  int error = write_and_close(fdopen(descriptor, "wb"), tensors, count, true);
  if (!error && rename(draft, path) != 0)
    error = errno;
  if (error)
    unlink(draft);
  return error;
}

/* Holds signals back meanwhile, so that none leaves the draft behind. */
static int replace_undisturbed(const char *path, mode_t mode, const tensor *tensors, size_t count) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  int error = replace(path, mode, tensors, count);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return error;
}

static int write_file(const char *path, const tensor *tensors, size_t count) {
  struct stat old;
  if (stat(path, &old) != 0) {
    int error = errno;
    if (lstat(path, &old) == 0) /* a symbolic link that leads nowhere */
      return error;
    mode_t mask = umask(0);
    umask(mask);
    return replace_undisturbed(path, 0666 & ~mask, tensors, count);
  }
  if (!S_ISREG(old.st_mode)) /* a pipe or a device is written, never replaced */
    return write_and_close(fopen(path, "wb"), tensors, count, false);
  char target[PATH_MAX]; /* a symbolic link stays one */
  if (!realpath(path, target) || access(target, W_OK) != 0)
    return errno;
  return replace_undisturbed(target, old.st_mode & 0777, tensors, count);
}

bool safetensors_write(const char *path, const tensor *tensors, size_t count, failure *why) {
  int error = write_file(path, tensors, count);
  return !error || FAIL(why, "cannot write %.400s: %s", path, strerror(error));
}
