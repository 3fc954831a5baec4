/* usage: absent_driver none|gpu|locked
 * Prints what fp4_open makes of a machine with no NVIDIA device file, with one, or with one that it may not open. */
#include "fp4.h"

#include <stdio.h>
#include <string.h>

static const char *machine;

/* Takes the place of libc's, so that the test does not depend on this machine's devices. */
int access(const char *path, int mode);
int access(const char *path, int mode) {
  if (strcmp(path, "/dev/nvidiactl") != 0 || strcmp(machine, "none") == 0)
    return -1;
  return mode && strcmp(machine, "locked") == 0 ? -1 : 0;
}

int main(int count, char **words) {
  static _Alignas(16) char storage[FP4_DEVICE_MAX_SIZE];
  fp4_device *device = (fp4_device *)storage;
  const fp4_target *const target = &fp4_target_sm_90;
  fp4_device_info info = {FP4_INIT(info)};
  fp4_error error;
  machine = words[count - 1];
  if (fp4_open_targets(device, sizeof storage, NULL, &target, 1, &error) || fp4_describe(device, &info, &error))
    printf("%s: %s\n", error.status == FP4_ERROR_DRIVER ? "driver error" : "other error", error.message);
  else
    printf("opened %s\n", info.architecture);
  fp4_close(device);
  return 0;
}
