/* Finds a model's files, and joins their tensors. */
#define _POSIX_C_SOURCE 200809L
#include "json.h"
#include "reader.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define INDEX_NAME "model.safetensors.index.json"
#define MAX_INDEX_SIZE 100000000
#define MAX_FILES 4096
#define NOT_SHARDS "the files are not the shards of one model, so name one of them"

static tensor_file *add_file(checkpoint *model, failure *why) {
  tensor_file *files = model->file_count < MAX_FILES ? make_room(model->files, model->file_count, sizeof *files) : NULL;
  if (!files) {
    failure_set(why, "the model has over %d files, or memory ran out", MAX_FILES);
    return NULL;
  }
  model->files = files;
  files[model->file_count] = (tensor_file){0};
  return &files[model->file_count++];
}

/* Stops early on a file that is there twice under two names, which would otherwise take memory each time. */
static bool is_new(const checkpoint *model, const tensor_file *file, const char *path, failure *why) {
  for (const tensor_file *earlier = model->files; file->count && earlier < file; earlier++)
    if (tensor_find(earlier->tensors, earlier->count, file->tensors->name))
      return FAIL(why, NOT_SHARDS ": the tensor name '%.200s' occurs twice, the second time in %.400s",
                  file->tensors->name, path);
  return true;
}

static bool open_file(checkpoint *model, const char *path, failure *why) {
  tensor_file *file = add_file(model, why);
  return file && tensor_file_open(file, path, why) && is_new(model, file, path, why);
}

static bool path_in(char *path, const char *folder, const char *name, failure *why) {
  return snprintf(path, PATH_MAX, "%s%s", folder, name) < PATH_MAX || FAIL(why, "a path is too long: %.400s", folder);
}

typedef struct shard_index {
  checkpoint *model;
  const char *folder;           /* empty, or ending in a slash */
  const char *names[MAX_FILES]; /* of the model's files */
} shard_index;

static bool leaves_folder(const char *name) {
  return name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../");
}

static bool read_assignment(json *in, const char *tensor_name, void *user) {
  shard_index *index = user;
  checkpoint *model = index->model;
  const char *name = "";
  if (!json_string(in, &name))
    return false;
  if (leaves_folder(name))
    return FAIL(in->why, "the shard '%.200s' lies outside the model's folder", name);
  size_t shard = 0;
  while (shard < model->file_count && strcmp(index->names[shard], name) != 0)
    shard++;
  char path[PATH_MAX];
  if (shard == model->file_count && !(path_in(path, index->folder, name, in->why) && open_file(model, path, in->why)))
    return false;
  index->names[shard] = name;
  return tensor_find(model->files[shard].tensors, model->files[shard].count, tensor_name) ||
         FAIL(in->why, "it puts tensor '%.200s' in %.200s, which has none of that name", tensor_name, name);
}

static bool read_index_member(json *in, const char *key, void *index) {
  return strcmp(key, "weight_map") == 0 ? json_object(in, read_assignment, index) : json_skip(in);
}

static bool parse_index(shard_index *index, const uint8_t *text, size_t size, failure *why) {
  if (!check_content(text, size, why))
    return false;
  if (size > MAX_INDEX_SIZE)
    return FAIL(why, "an index takes at most %d bytes", MAX_INDEX_SIZE);
  char *strings = malloc(size + 1);
  if (!strings)
    return FAIL(why, "out of memory");
  json in = {text, text, text + size, strings, why};
  bool parsed = json_object(&in, read_index_member, index) && json_finish(&in);
  free(strings);
  return parsed && (index->model->file_count || FAIL(why, "it has no weight_map that names shards"));
}

static bool open_index(checkpoint *model, const char *path, failure *why) {
  const char *slash = strrchr(path, '/');
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash + 1 - path) : 0, path);
  shard_index index = {.model = model, .folder = folder};
  void *text;
  size_t size;
  bool opened = map_file(path, &text, &size, why) && parse_index(&index, text, size, why);
  unmap_file(text, size);
  if (!opened)
    failure_locate(why, path);
  return opened;
}

static int is_model_file(const struct dirent *entry) {
  return entry->d_name[0] != '.' && (ends_with(entry->d_name, ".safetensors") || ends_with(entry->d_name, ".gguf"));
}

static bool open_all_files(checkpoint *model, const char *folder, failure *why) {
  struct dirent **entries = NULL;
  int count = scandir(folder, &entries, is_model_file, alphasort);
  bool opened =
      count > 0 || FAIL(why, "%.400s: %s", folder, count ? strerror(errno) : "it holds no .safetensors or .gguf file");
  for (int i = 0; i < count; i++) {
    char path[PATH_MAX];
    opened = opened && path_in(path, folder, entries[i]->d_name, why) && open_file(model, path, why);
    free(entries[i]);
  }
  free(entries);
  return opened;
}

static bool open_folder(checkpoint *model, const char *path, failure *why) {
  char folder[PATH_MAX];
  char index[PATH_MAX];
  struct stat status;
  if (!path_in(folder, path, ends_with(path, "/") ? "" : "/", why) || !path_in(index, folder, INDEX_NAME, why))
    return false;
  return lstat(index, &status) == 0 ? open_index(model, index, why) : open_all_files(model, folder, why);
}

static bool join_files(checkpoint *model, failure *why) {
  size_t count = 0;
  for (size_t i = 0; i < model->file_count; i++)
    count += model->files[i].count;
  model->tensors = calloc(count + 1, sizeof *model->tensors);
  if (!model->tensors)
    return FAIL(why, "out of memory");
  for (size_t i = 0; i < model->file_count; i++)
    for (size_t j = 0; j < model->files[i].count; j++)
      model->tensors[model->tensor_count++] = model->files[i].tensors[j];
  if (tensors_sort(model->tensors, count, why))
    return find_layers(model, why);
  failure_locate(why, NOT_SHARDS);
  return false;
}

static bool open_files(checkpoint *model, const char *path, failure *why) {
  struct stat status;
  if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
    return open_folder(model, path, why);
  return ends_with(path, ".json") ? open_index(model, path, why) : open_file(model, path, why);
}

bool checkpoint_open(checkpoint *model, const char *path, failure *why) {
  *model = (checkpoint){0};
  return open_files(model, path, why) && join_files(model, why);
}

bool checkpoint_parse(checkpoint *model, const uint8_t *bytes, size_t size, failure *why) {
  *model = (checkpoint){0};
  tensor_file *file = add_file(model, why);
  return file && tensor_file_parse(file, bytes, size, why) && join_files(model, why);
}

void checkpoint_close(checkpoint *model) {
  for (size_t i = 0; i < model->layer_count; i++) {
    free(model->layers[i].name);
    free(model->layers[i].malformed);
  }
  for (size_t i = 0; i < model->file_count; i++)
    tensor_file_close(&model->files[i]);
  free(model->layers);
  free(model->tensors);
  free(model->files);
  *model = (checkpoint){0};
}

const layer *checkpoint_layer(const checkpoint *model, const char *name) {
  for (size_t i = 0; i < model->layer_count; i++)
    if (strcmp(model->layers[i].name, name) == 0)
      return &model->layers[i];
  return NULL;
}
