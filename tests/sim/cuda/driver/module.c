/* A module is loaded from cubin bytes. The file with the same bytes is found, and the PTX beside it is what runs. */
#define _POSIX_C_SOURCE 200809L
#include "driver.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { PATH_BYTES = 4096, FAMILY_DRIVER = 12090, ORIN = 87 };
enum { MAX_DYNAMIC_SHARED = 8, CARVEOUT = 9, LARGE_CLUSTERS = 14 };

typedef struct module {
  ptx_module ptx; /* first, so that a kernel leads back here */
  context *owner;
} module;

context *owner_of(const kernel *function) {
  return ((const module *)function->module)->owner;
}

/* With a zero after it; NULL if it cannot be read, or `required_size` is given and differs. */
static char *read_file(arena *storage, const char *path, size_t required_size) {
  struct stat status;
  if (stat(path, &status) != 0 || (required_size && (size_t)status.st_size != required_size))
    return NULL;
  FILE *file = fopen(path, "rb");
  if (!file)
    return NULL;
  size_t size = (size_t)status.st_size;
  char *bytes = arena_take(storage, size + 1);
  bool whole = fread(bytes, 1, size, file) == size;
  fclose(file);
  bytes[size] = 0;
  return whole ? bytes : NULL;
}

static const char *search_folders(arena *storage, const cubin *image, const char *folders, size_t length) {
  char pattern[PATH_BYTES];
  snprintf(pattern, sizeof pattern, "%.*s/*.cubin", (int)length, folders);
  glob_t found;
  if (glob(pattern, 0, NULL, &found) != 0)
    return NULL;
  char *ptx_path = NULL;
  for (size_t i = 0; !ptx_path && i < found.gl_pathc; i++) {
    const char *path = found.gl_pathv[i];
    const char *bytes = read_file(storage, path, image->size);
    if (bytes && memcmp(bytes, image->bytes, image->size) == 0) {
      ptx_path = arena_string(storage, path, strlen(path));
      memcpy(strrchr(ptx_path, '.'), ".ptx", sizeof ".ptx");
    }
  }
  globfree(&found);
  return ptx_path;
}

static const char *find_ptx(arena *storage, const cubin *image) {
  const char *path = NULL;
  for (const char *list = settings.cubin_path; !path && list && *list;) {
    size_t length = strcspn(list, ":");
    path = search_folders(storage, image, list, length);
    list += length + (list[length] == ':');
  }
  return path;
}

/* An `a` cubin loads on its own GPU alone. A plain one loads on later GPUs of its major version, and so does an `f`
 * one, whose family is just those. Orin is not promised to load the cubins of desktop GPUs. */
static bool runs_here(int target, char suffix) {
  int gpu = settings.gpu.capability;
  bool exact = suffix == 'a' || gpu == ORIN || target == ORIN;
  return exact ? target == gpu : target / 10 == gpu / 10 && target <= gpu;
}

static result place_globals(ptx_module *ptx) {
  for (variable *v = ptx->variables; v != ptx->variables + ptx->variable_count; v++) {
    if (v->space != GLOBAL)
      continue;
    allocation *memory = allocate_global(v->bytes);
    if (!memory)
      return OUT_OF_MEMORY;
    v->address = memory->address;
    memset(memory->states, WRITTEN, v->bytes);
    if (v->initial)
      memcpy(memory->bytes, v->initial, v->bytes);
  }
  return SUCCESS;
}

static result load(ptx_module *ptx, const void *bytes) {
  cubin image;
  bytes = bytes ? unpack_fat_binary(&ptx->storage, bytes) : NULL;
  if (!bytes || !read_cubin(bytes, &image))
    return refuse(INVALID_IMAGE, "the module is not a cubin, or one packed with LZ4");
  ptx->path = find_ptx(&ptx->storage, &image);
  char *text = ptx->path ? read_file(&ptx->storage, ptx->path, 0) : NULL;
  if (!text)
    return refuse(INVALID_IMAGE,
                  "no cubin in FP4_SIM_CUBINS has these bytes and a .ptx beside it; is the program stale?");
  if (!parse_module(ptx, text))
    return INVALID_PTX;
  if (settings.driver_version < image.oldest_driver ||
      (ptx->target_suffix == 'f' && settings.driver_version < FAMILY_DRIVER))
    return refuse(INVALID_IMAGE, "driver %d is not promised to load %s's cubin", settings.driver_version, ptx->path);
  if (!runs_here(image.target, ptx->target_suffix))
    return refuse(NO_BINARY_FOR_GPU, "%s was assembled for sm_%d%.1s, which sm_%d does not load", ptx->path,
                  image.target, &ptx->target_suffix, settings.gpu.capability);
  for (uint32_t i = 0; i < ptx->kernel_count; i++)
    if (!read_resources(&image, &ptx->kernels[i]))
      return refuse(INVALID_IMAGE, "%s has the kernel %s, but its cubin does not", ptx->path, ptx->kernels[i].name);
  return place_globals(ptx);
}

EXPORT(cuModuleUnload, (module * m)) {
  LOCK_DRIVER;
  if (!m)
    return INVALID_HANDLE;
  for (uint32_t i = 0; i < m->ptx.variable_count; i++)
    if (m->ptx.variables[i].space == GLOBAL && m->ptx.variables[i].address)
      free_global(allocation_near(m->ptx.variables[i].address));
  arena_free(&m->ptx.storage);
  free(m);
  return SUCCESS;
}

EXPORT(cuModuleLoadData, (module * *out, const void *bytes)) {
  LOCK_DRIVER;
  result status = check_context();
  if (status)
    return status;
  module *m = must_allocate(sizeof *m);
  m->owner = current_context();
  status = load(&m->ptx, bytes);
  if (status)
    cuModuleUnload(m);
  else
    *out = m;
  return status;
}

EXPORT(cuModuleGetFunction, (kernel * *out, const module *m, const char *name)) {
  if (!m)
    return INVALID_HANDLE;
  for (uint32_t i = 0; i < m->ptx.kernel_count; i++) {
    if (strcmp(m->ptx.kernels[i].name, name) == 0) {
      *out = &m->ptx.kernels[i];
      return SUCCESS;
    }
  }
  return refuse(NOT_FOUND, "%s has no kernel %s", m->ptx.path, name);
}

EXPORT(cuFuncSetAttribute, (kernel * k, int attribute, int value)) {
  LOCK_DRIVER;
  if (!k)
    return INVALID_HANDLE;
  if (attribute == MAX_DYNAMIC_SHARED) {
    if (value < 0 || value > shared_per_block() - (int)k->static_shared)
      return refuse(INVALID_VALUE, "%s asks for %d bytes of shared memory beside its static %u; the limit is %d",
                    k->name, value, k->static_shared, shared_per_block());
    k->dynamic_shared_limit = (uint32_t)value;
  } else if (attribute == LARGE_CLUSTERS) {
    k->large_clusters = value != 0;
  } else if (attribute != CARVEOUT) {
    return refuse(INVALID_VALUE, "function attribute %d is not modelled", attribute);
  }
  return SUCCESS;
}
