/* Maps a file, and says what it is when it is not what was expected. */
#define _POSIX_C_SOURCE 200809L
#include "reader.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool map_descriptor(int descriptor, mapping *mapped, failure *why) {
  struct stat status;
  if (fstat(descriptor, &status) != 0)
    return FAIL(why, "%s", strerror(errno));
  if (!S_ISREG(status.st_mode))
    return FAIL(why, S_ISDIR(status.st_mode) ? "it is a folder, not a file" : "it is not a regular file");
  size_t size = (size_t)status.st_size;
  void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
  if (bytes == MAP_FAILED)
    return FAIL(why, "it cannot be mapped: %s", strerror(errno));
  *mapped = (mapping){bytes, size, status.st_dev, status.st_ino};
  return true;
}

bool map_file(const char *path, mapping *mapped, failure *why) {
  *mapped = (mapping){0};
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe with no writer must not hang us */
  if (descriptor < 0)
    return FAIL(why, "%s", strerror(errno));
  bool done = map_descriptor(descriptor, mapped, why);
  close(descriptor);
  return done;
}

void unmap_file(const mapping *mapped) {
  if (mapped->bytes)
    munmap(mapped->bytes, mapped->size);
}

#define MAGIC(text) text, sizeof(text) - 1

/* What turns up in a model's place. */
static const struct {
  size_t offset;
  const char *magic;
  size_t length;
  const char *type;
} file_types[] = {
    {0, MAGIC("version https://git-lfs"), "a Git LFS pointer (`git lfs pull` fetches the file itself)"},
    {0, MAGIC("PK\3\4"), "a zip archive, such as PyTorch's .bin and .pt files"},
    {0, MAGIC("\x80\2"), "a Python pickle"},
    {0, MAGIC("\x80\3"), "a Python pickle"},
    {0, MAGIC("\x80\4"), "a Python pickle"},
    {0, MAGIC("\x80\5"), "a Python pickle"},
    {0, MAGIC("\x93NUMPY"), "a NumPy array"},
    {0, MAGIC("\x89HDF"), "an HDF5 file"},
    {0, MAGIC("lmgg"), "a GGML file, the format before GGUF"},
    {0, MAGIC("fmgg"), "a GGML file, the format before GGUF"},
    {0, MAGIC("tjgg"), "a GGML file, the format before GGUF"},
    {0, MAGIC("\x1F\x8B"), "gzip data (unpack it first)"},
    {0, MAGIC("\x28\xB5\x2F\xFD"), "zstd data (unpack it first)"},
    {0, MAGIC("\3757zXZ"), "xz data (unpack it first)"},
    {0, MAGIC("BZh"), "bzip2 data (unpack it first)"},
    {257, MAGIC("ustar"), "a tar archive (unpack it first)"},
    {0, MAGIC("\xFF\xFE"), "UTF-16 text"},
    {0, MAGIC("\xFE\xFF"), "UTF-16 text"},
    {0, MAGIC("<"), "HTML or XML, such as a failed download leaves"},
    {0, MAGIC("\0\0\0\0\0\0\0\0\0"), "zeros at its start, such as an unfinished download leaves"},
};

static const char *type_by_magic(const uint8_t *bytes, size_t size) {
  for (size_t i = 0; i < LENGTH_OF(file_types); i++)
    if (size >= file_types[i].offset + file_types[i].length &&
        memcmp(bytes + file_types[i].offset, file_types[i].magic, file_types[i].length) == 0)
      return file_types[i].type;
  return NULL;
}

static bool is_text(const uint8_t *bytes, size_t size) {
  for (size_t i = 0; i < size && i < 64; i++)
    if (bytes[i] == 0xFF || (bytes[i] < ' ' && (bytes[i] < '\t' || bytes[i] > '\r')))
      return false;
  return true;
}

/* The format has no magic number, but its header's length has four zero bytes on top, and JSON follows. */
bool check_safetensors_content(const uint8_t *bytes, size_t size, failure *why) {
  if (size == 0)
    return FAIL(why, "the file is empty");
  bool json_follows = size > 8 && bytes[8] && strchr("{[ \t\r\n", bytes[8]);
  if (json_follows && little_endian(bytes + 4, 4) == 0)
    return true;
  const char *type = type_by_magic(bytes, size);
  if (!type && is_text(bytes, size))
    type = bytes[0] == '{' ? "JSON text" : "text";
  if (type)
    return FAIL(why, "this is %s: neither GGUF nor safetensors", type);
  return size <= 8 || bytes[8] == '{' || FAIL(why, "this is neither GGUF nor safetensors");
}

bool check_json_content(const uint8_t *bytes, size_t size, failure *why) {
  if (size == 0)
    return FAIL(why, "the file is empty");
  const char *type = bytes[0] == '{' ? NULL : type_by_magic(bytes, size);
  return !type || FAIL(why, "this is %s, not JSON in UTF-8", type);
}
