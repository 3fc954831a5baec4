/* Finds all of a model's files from any one of them, and joins their tensors. A model is whole, or it is refused. */
#define _POSIX_C_SOURCE 200809L
#include "finding.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define INDEX_ENDING ".safetensors.index.json"
#define USUAL_INDEX "model" INDEX_ENDING
#define MAX_FILES 4096
#define NOT_SHARDS "the files are not the shards of one model, so name one of them"
#define INCOMPLETE "the model is incomplete"

enum { INDEX_FILE, CONFIG_FILE, QUANT_CONFIG_FILE };

typedef struct gathering {
  checkpoint *model;
  failure *why;
  arena scratch;
  const char *folder; /* empty, or ending in a slash */
  const char **names; /* of the model's files, within the folder */
  const node *weight_map;
} gathering;

/* ---- Single files ---- */

static const char *path_of(gathering *job, const char *name) {
  const char *path = arena_print(&job->scratch, "%s%s", job->folder, name);
  if (!path)
    failure_set(job->why, OUT_OF_MEMORY);
  return path;
}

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

/* The number of the open file of this name, or the number of files. */
static size_t file_number(const gathering *job, const char *name) {
  size_t number = 0;
  while (number < job->model->file_count && strcmp(job->names[number], name) != 0)
    number++;
  return number;
}

/* Does nothing if it is open. */
static bool open_file(gathering *job, const char *name) {
  if (file_number(job, name) < job->model->file_count)
    return true;
  const char *path = path_of(job, name);
  if (path && checkpoint_has_file(job->model, path))
    return FAIL(job->why, NOT_SHARDS ": a file occurs twice, the second time as %.400s", path);
  tensor_file *file = path ? add_file(job->model, job->why) : NULL;
  if (!file)
    return false;
  job->names[job->model->file_count - 1] = name;
  return tensor_file_open(file, path, job->why);
}

static bool exists(gathering *job, const char *name) {
  struct stat status;
  const char *path = path_of(job, name);
  return !path || lstat(path, &status) == 0; /* where memory has run out, opening it will say so */
}

static bool read_json(gathering *job, const char *name, int role, arena *pool, node *root) {
  const char *path = path_of(job, name);
  if (!path)
    return false;
  mapping *mapped = &job->model->json_files[role];
  bool read = map_file(path, mapped, job->why) && check_json_content(mapped->bytes, mapped->size, job->why) &&
              document_parse(root, pool, mapped->bytes, mapped->size, job->why) &&
              (root->type == FP4_SETTING_OBJECT || FAIL(job->why, "expected an object"));
  unmap_file(mapped);
  mapped->bytes = NULL;
  if (!read)
    failure_locate(job->why, path);
  return read;
}

/* ---- Pieces ---- */

/* A name such as model-00002-of-00005.safetensors. */
typedef struct piece_name {
  int stem_length, digits;
  unsigned long number, count;
  const char *ending; /* from "-of-" on */
} piece_name;

static bool parse_piece_name(const char *name, piece_name *piece) {
  const char *ending = NULL;
  for (const char *at = name; (at = strstr(at, "-of-")); at++)
    ending = at;
  if (!ending)
    return false;
  const char *number = ending;
  while (number > name && number[-1] >= '0' && number[-1] <= '9')
    number--;
  size_t count_digits = strspn(ending + 4, "0123456789");
  if (number == ending || count_digits == 0 || !is_one_of(ending + 4 + count_digits, ".safetensors .gguf"))
    return false;
  *piece = (piece_name){(int)(number - name), (int)(ending - number), strtoul(number, NULL, 10),
                        strtoul(ending + 4, NULL, 10), ending};
  return piece->number <= piece->count;
}

/* model-10-of-12 does not tell whether the first is model-01-of-12 or model-1-of-12. */
static const char *sibling(gathering *job, const char *name, const piece_name *piece, unsigned long number) {
  const char *padded =
      arena_print(&job->scratch, "%.*s%0*lu%s", piece->stem_length, name, piece->digits, number, piece->ending);
  const char *bare = arena_print(&job->scratch, "%.*s%lu%s", piece->stem_length, name, number, piece->ending);
  return padded && (!bare || (!exists(job, padded) && exists(job, bare))) ? bare : padded;
}

static bool is_in_same_series(const char *name, const piece_name *piece, const char *other) {
  piece_name theirs;
  return parse_piece_name(other, &theirs) && theirs.stem_length == piece->stem_length &&
         strncmp(name, other, (size_t)piece->stem_length) == 0 && strcmp(theirs.ending, piece->ending) == 0;
}

/* Most series count from 1. Of those that count from 0, some stop before their count, and gpt-oss's does not. */
static bool open_series(gathering *job, size_t member) {
  const char *name = job->names[member];
  piece_name piece;
  if (!parse_piece_name(name, &piece))
    return true;
  for (size_t earlier = 0; earlier < member; earlier++)
    if (is_in_same_series(name, &piece, job->names[earlier]))
      return true;
  bool from_zero = false;
  for (unsigned long number = 0; number <= piece.count; number++) {
    const char *next = sibling(job, name, &piece, number);
    if (!next)
      return FAIL(job->why, OUT_OF_MEMORY);
    if (!exists(job, next)) {
      if (number == 0 || (from_zero && number == piece.count))
        continue;
      return FAIL(job->why, INCOMPLETE ": the name %.200s promises %.400s%.200s, which is missing", name, job->folder,
                  next);
    }
    from_zero |= number == 0;
    if (!open_file(job, next))
      return false;
  }
  return true;
}

static bool check_gguf_split(const checkpoint *model, failure *why) {
  const tensor_file *first = NULL;
  bool seen[MAX_FILES] = {0};
  uint64_t tensors = 0;
  for (const tensor_file *file = model->files; file < model->files + model->file_count; file++) {
    if (file->split.count < 2)
      continue;
    first = first ? first : file;
    if (file->split.count > MAX_FILES || file->split.number >= file->split.count)
      return FAIL(why, "split.no is %" PRIu64 " and split.count %" PRIu64 ", and the limit is %d files",
                  file->split.number, file->split.count, MAX_FILES);
    if (file->split.count != first->split.count || file->split.tensors != first->split.tensors ||
        seen[file->split.number])
      return FAIL(why, "the GGUF files are not the pieces of one split: their split.no, split.count or "
                       "split.tensors.count clash");
    seen[file->split.number] = true;
    tensors += file->count;
  }
  for (uint64_t number = 0; first && number < first->split.count; number++)
    if (!seen[number])
      return FAIL(why,
                  INCOMPLETE ": split.count promises %" PRIu64 " GGUF files, and number %" PRIu64
                             " is missing. Name their folder, or call them NAME-00001-of-%05" PRIu64 ".gguf and so on",
                  first->split.count, number + 1, first->split.count);
  if (first && first->split.tensors && first->split.tensors != tensors)
    return FAIL(why, INCOMPLETE ": split.tensors.count promises %" PRIu64 " tensors, and the files hold %" PRIu64,
                first->split.tensors, tensors);
  return true;
}

/* ---- Indexes ---- */

static bool read_index(gathering *job, const char *name) {
  node root;
  if (!read_json(job, name, INDEX_FILE, &job->scratch, &root))
    return false;
  job->weight_map = node_at(&root, "weight_map");
  return (job->weight_map->type == FP4_SETTING_OBJECT && job->weight_map->count) ||
         FAIL(job->why, "%.400s%.200s: it has no weight_map that names shards, so name the model's folder", job->folder,
              name);
}

static bool leaves_folder(const char *name) {
  return name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../");
}

static bool open_assigned_file(gathering *job, const node *assignment) {
  if (assignment->type != FP4_SETTING_TEXT)
    return FAIL(job->why, "the shard of tensor '%.200s' is not a file's name", assignment->key);
  if (leaves_folder(assignment->text))
    return FAIL(job->why, "the shard '%.200s' lies outside the model's folder", assignment->text);
  if (!open_file(job, assignment->text))
    return false;
  const tensor_file *file = &job->model->files[file_number(job, assignment->text)];
  return tensor_find(file->tensors, file->count, assignment->key) ||
         FAIL(job->why, "it puts tensor '%.200s' in %.200s, which has none of that name", assignment->key,
              assignment->text);
}

static bool open_indexed_files(gathering *job, const char *index) {
  for (size_t i = 0; i < job->weight_map->count; i++)
    if (!open_assigned_file(job, &job->weight_map->items[i])) {
      failure_locate(job->why, index);
      return false;
    }
  return true;
}

static bool is_assigned_elsewhere(const gathering *job, size_t file, span head, const char *tail) {
  const node *assignment = node_member(job->weight_map, head, tail);
  return assignment->type && strcmp(assignment->text, job->names[file]) != 0;
}

/* The index overrides a tensor, and with a layer's codes all that lies beside their older copy and is not listed. */
static bool is_superseded(const gathering *job, size_t file, const tensor *subject) {
  if (job->weight_map->count == 0)
    return false;
  if (node_member(job->weight_map, whole(subject->name), "")->type)
    return is_assigned_elsewhere(job, file, whole(subject->name), "");
  const tensor_file *own = &job->model->files[file];
  span module = module_of(subject->name);
  bool has_codes = tensor_named(own->tensors, own->count, module, "weight") ||
                   tensor_named(own->tensors, own->count, module, "weight_packed");
  return has_codes && (is_assigned_elsewhere(job, file, module, "weight") ||
                       is_assigned_elsewhere(job, file, module, "weight_packed"));
}

/* ---- Folders ---- */

static int is_model_file(const struct dirent *entry) {
  return entry->d_name[0] != '.' && (ends_with(entry->d_name, ".safetensors") || ends_with(entry->d_name, ".gguf"));
}

static int is_index(const struct dirent *entry) {
  return entry->d_name[0] != '.' && ends_with(entry->d_name, INDEX_ENDING);
}

typedef struct listing {
  struct dirent **entries;
  int count; /* -1 where the folder cannot be listed */
} listing;

static listing list_folder(gathering *job, int (*is_wanted)(const struct dirent *)) {
  listing found = {0};
  found.count = scandir(*job->folder ? job->folder : ".", &found.entries, is_wanted, alphasort);
  bool kept = true;
  for (int i = 0; i < found.count; i++)
    kept = arena_adopt(&job->scratch, found.entries[i]) && kept;
  kept = (!found.entries || arena_adopt(&job->scratch, found.entries)) && kept;
  return kept ? found : (listing){NULL, -1};
}

static bool open_folder(gathering *job) {
  listing indexes = list_folder(job, is_index);
  if (indexes.count == 1 || exists(job, USUAL_INDEX)) {
    const char *index = indexes.count == 1 ? indexes.entries[0]->d_name : USUAL_INDEX;
    return read_index(job, index) && open_indexed_files(job, index);
  }
  if (indexes.count > 1)
    return FAIL(job->why, "%.400s: it holds %d indexes, so name one of them", job->folder, indexes.count);
  listing files = list_folder(job, is_model_file);
  if (files.count <= 0)
    return FAIL(job->why, "%.400s: %s", job->folder,
                files.count ? strerror(errno) : "it holds no .safetensors or .gguf file");
  for (int i = 0; i < files.count; i++)
    if (!open_file(job, files.entries[i]->d_name))
      return false;
  return true;
}

/* Such a file is often the same model in another form, so it is no fault. */
static bool note_unlisted(gathering *job) {
  listing files = list_folder(job, is_model_file);
  for (int i = 0; i < files.count; i++) {
    const char *name = files.entries[i]->d_name;
    const char *path = path_of(job, name);
    if (!path)
      return false;
    if (checkpoint_has_file(job->model, path) || job->model->unlisted_count++)
      continue;
    job->model->first_unlisted = arena_print(&job->model->pool, "%s", name);
    if (!job->model->first_unlisted)
      return FAIL(job->why, OUT_OF_MEMORY);
  }
  return true;
}

/* A shard that an index beside it lists stands for that index's model. */
static bool open_by_member(gathering *job, const char *name) {
  if (!open_file(job, name))
    return false;
  listing indexes = job->model->files->is_gguf ? (listing){0} : list_folder(job, is_index);
  for (int i = 0; i < indexes.count; i++) {
    if (!read_index(job, indexes.entries[i]->d_name))
      return false;
    for (size_t j = 0; j < job->weight_map->count; j++)
      if (strcmp(job->weight_map->items[j].text, name) == 0)
        return open_indexed_files(job, indexes.entries[i]->d_name);
  }
  job->weight_map = &absent_node;
  return true;
}

/* ---- The whole ---- */

static bool join_files(const gathering *job) {
  checkpoint *model = job->model;
  size_t count = 0;
  for (size_t i = 0; i < model->file_count; i++)
    count += model->files[i].count;
  model->tensors = calloc(count + 1, sizeof *model->tensors);
  if (!model->tensors)
    return FAIL(job->why, OUT_OF_MEMORY);
  for (size_t i = 0; i < model->file_count; i++)
    for (size_t j = 0; j < model->files[i].count; j++)
      if (!job->names || !is_superseded(job, i, &model->files[i].tensors[j])) {
        model->tensors[model->tensor_count] = model->files[i].tensors[j];
        model->tensors[model->tensor_count++].file = i;
      }
  if (tensors_sort(model->tensors, model->tensor_count, job->why))
    return check_gguf_split(model, job->why);
  failure_locate(job->why, NOT_SHARDS);
  return false;
}

static bool read_settings(gathering *job, const char *name, int role, node *root) {
  return !exists(job, name) || read_json(job, name, role, &job->model->pool, root);
}

/* `name` is NULL for the whole folder. */
static bool gather(gathering *job, const char *name) {
  checkpoint *model = job->model;
  if (model->options.flags & FP4_CHECKPOINT_SETTINGS_ONLY)
    return read_json(job, name ? name : "config.json", CONFIG_FILE, &model->pool, &model->config);
  bool opened = false;
  if (!name)
    opened = open_folder(job);
  else if (ends_with(name, ".json"))
    opened = read_index(job, name) && open_indexed_files(job, name);
  else
    opened = open_by_member(job, name);
  for (size_t i = 0; opened && i < model->file_count; i++)
    opened = open_series(job, i);
  if (!opened || !join_files(job) || (!name && !note_unlisted(job)))
    return false;
  for (size_t i = 0; i < model->file_count; i++)
    if (!model->files[i].is_gguf) /* GGUF describes itself */
      return read_settings(job, "config.json", CONFIG_FILE, &model->config) &&
             read_settings(job, "hf_quant_config.json", QUANT_CONFIG_FILE, &model->quant_config);
  return true;
}

bool gather_files(checkpoint *model, const char *path, failure *why) {
  gathering job = {model, why, .weight_map = &absent_node};
  struct stat status;
  const char *name = NULL;
  if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
    job.folder = arena_print(&job.scratch, "%s%s", path, ends_with(path, "/") ? "" : "/");
  } else {
    const char *slash = strrchr(path, '/');
    name = slash ? slash + 1 : path;
    job.folder = arena_print(&job.scratch, "%.*s", (int)(name - path), path);
  }
  job.names = arena_adopt(&job.scratch, calloc(MAX_FILES, sizeof *job.names));
  bool gathered = job.folder && job.names ? gather(&job, name) : FAIL(why, OUT_OF_MEMORY);
  arena_free(&job.scratch);
  return gathered;
}

bool gather_bytes(checkpoint *model, const uint8_t *bytes, size_t size, failure *why) {
  tensor_file *file = add_file(model, why);
  return file && tensor_file_parse(file, bytes, size, why) &&
         join_files(&(gathering){model, why, .weight_map = &absent_node});
}
