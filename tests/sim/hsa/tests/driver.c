#include "driver.h"
#include "loader/hip/interface.h"

#include <stdlib.h>

static _Alignas(max_align_t) unsigned char storage[FP4_DEVICE_MAX_SIZE];
fp4_device *const device = (fp4_device *)storage;
fp4_error error;

/* Only the tests of HIP link its stand-in. */
#define HIP_FUNCTION(result, name, parameters) __attribute__((weak)) result hip##name parameters;
#include "loader/hip/interface.def"

static const replacement originals[] = {
#define HSA_FUNCTION(result, name, parameters) WITH(hsa_##name, hsa_##name),
#include "loader/hsa/interface.def"
#define HIP_FUNCTION(result, name, parameters) WITH(hip##name, hip##name),
#include "loader/hip/interface.def"
    {0}};

static const replacement *find(const replacement *list, const char *name) {
  while (list->name && strcmp(list->name, name) != 0)
    list++;
  return list;
}

static void *resolve(void *replacements, const char *name) {
  const replacement *found = find(replacements, name);
  void *address = NULL;
  memcpy(&address, found->name ? &found->function : &find(originals, name)->function, sizeof address);
  return address;
}

fp4_status open_with(fp4_device_desc desc, replacement *replacements) {
  const fp4_target *const target = &fp4_target_gfx950;
  desc.size = sizeof desc;
  desc.backend = desc.backend ? desc.backend : FP4_HSA;
  desc.resolve = resolve;
  desc.resolve_user = replacements;
  const fp4_status status = fp4_open_targets(device, sizeof storage, &desc, &target, 1, &error);
  if (status == FP4_ERROR_TARGET_LEFT_OUT) {
    REQUIRE(strstr(error.message, "FP4_TARGETS=gfx950"));
    printf("skipped: %s\n", error.message);
    exit(SKIPPED);
  }
  return status;
}

void require_error(fp4_status found, fp4_status expected, const char *text, const char *file, int line) {
  printf("%d: %s\n", found, error.message);
  (void)fflush(stdout);
  if (found != expected || !strstr(error.message, text))
    give_up(file, line, text);
  error = (fp4_error){0};
}
