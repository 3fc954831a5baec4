/* The library's fixed texts. */
#include "fp4.h"

#define QUOTE(text) #text
#define VERSION_TEXT(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *fp4_version(void) {
  return VERSION_TEXT(FP4_VERSION_MAJOR, FP4_VERSION_MINOR, FP4_VERSION_PATCH);
}

const char *fp4_status_text(fp4_status status) {
  switch (status) {
  case FP4_OK: return "success";
  case FP4_ERROR_ARGUMENT: return "an argument is invalid";
  case FP4_ERROR_WORKSPACE: return "the workspace is missing or too small";
  case FP4_ERROR_KERNEL: return "the named kernel does not exist or cannot take this problem";
  case FP4_ERROR_NO_DRIVER: return "no GPU driver is installed";
  case FP4_ERROR_OLD_DRIVER: return "the GPU driver is too old";
  case FP4_ERROR_NO_DEVICE: return "there is no such device";
  case FP4_ERROR_UNKNOWN_GPU: return "the library has no code for this GPU";
  case FP4_ERROR_TARGET_LEFT_OUT: return "this GPU's code was not built or linked";
  case FP4_ERROR_OUT_OF_MEMORY: return "out of memory";
  case FP4_ERROR_DRIVER: return "a driver call failed";
  }
  return "unknown status";
}
