#include "settings.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KIB = 1024, MIB = 1024 * 1024 };

sim_settings settings;

static const gpu_model models[] = {
    {80, "Simulated A100", 108, 164 * KIB, 2048, 32, 40 * MIB, 40, false},
    {86, "Simulated RTX 3090", 82, 100 * KIB, 1536, 16, 6 * MIB, 24, false},
    {87, "Simulated Jetson AGX Orin", 16, 164 * KIB, 1536, 16, 4 * MIB, 32, true},
    {89, "Simulated RTX 4090", 128, 100 * KIB, 1536, 24, 72 * MIB, 24, false},
    {90, "Simulated H100", 132, 228 * KIB, 2048, 32, 50 * MIB, 80, false},
    {100, "Simulated B200", 148, 228 * KIB, 2048, 32, 126 * MIB, 180, false},
    {103, "Simulated B300", 148, 228 * KIB, 2048, 32, 126 * MIB, 270, false},
    {110, "Simulated Jetson Thor", 20, 228 * KIB, 1536, 24, 32 * MIB, 128, true},
    {120, "Simulated RTX 5090", 170, 100 * KIB, 1536, 24, 96 * MIB, 32, false},
    {121, "Simulated DGX Spark", 48, 100 * KIB, 1536, 24, 24 * MIB, 128, true},
};

/* In the order of the waivers' bits. */
static const char *const waiver_names[] = {"unwritten",   "proxy-fence", "tensor-fence", "mma-then-copy",
                                           "tensor-base", "races",       "waits"};

static bool read_number(const char *name, int least, int *value) {
  const char *text = getenv(name);
  if (!text || !*text)
    return true;
  char *end = NULL;
  long number = strtol(text, &end, 10);
  if (*end || number < least || number > INT_MAX) {
    fprintf(stderr, "simulator: %s is '%s', not a whole number from %d up\n", name, text, least);
    return false;
  }
  *value = (int)number;
  return true;
}

static bool read_model(void) {
  const char *target = getenv("FP4_SIM_TARGET");
  for (size_t i = 0; target && i < COUNT(models); i++) {
    char name[16];
    snprintf(name, sizeof name, "sm_%d", models[i].capability);
    if (strcmp(name, target) == 0) {
      settings.gpu = models[i];
      return true;
    }
  }
  fprintf(stderr, "simulator: FP4_SIM_TARGET names no known GPU; start the program with tests/simulate\n");
  return false;
}

static unsigned find_waiver(const char *name, size_t length) {
  for (size_t i = 0; i < COUNT(waiver_names); i++)
    if (strlen(waiver_names[i]) == length && strncmp(name, waiver_names[i], length) == 0)
      return 1U << i;
  return 0;
}

static bool read_waivers(void) {
  const char *text = getenv("FP4_SIM_WAIVE");
  while (text && *text) {
    size_t length = strcspn(text, ",");
    unsigned check = find_waiver(text, length);
    if (!check) {
      fprintf(stderr, "simulator: FP4_SIM_WAIVE names the unknown check '%.*s'\n", (int)length, text);
      return false;
    }
    settings.waived |= check;
    text += length + (text[length] == ',');
  }
  return true;
}

bool read_settings(void) {
  settings = (sim_settings){.device_count = 1, .driver_version = 13000, .cubin_path = getenv("FP4_SIM_CUBINS")};
  int seed = 0;
  int trace = 0;
  bool valid = read_model() && read_waivers() && read_number("FP4_SIM_SEED", 0, &seed) &&
               read_number("FP4_SIM_TRACE", 0, &trace) && read_number("FP4_SIM_SMS", 1, &settings.gpu.sm_count) &&
               read_number("FP4_SIM_CAPABILITY", 10, &settings.gpu.capability) &&
               read_number("FP4_SIM_MPS_SMS", 1, &settings.mps_sm_count) &&
               read_number("FP4_SIM_DEVICES", 0, &settings.device_count) &&
               read_number("FP4_SIM_DRIVER_VERSION", 0, &settings.driver_version) &&
               read_number("FP4_SIM_FAIL_ATTRIBUTE", 0, &settings.failing_attribute);
  settings.seed = (uint64_t)seed;
  settings.trace = trace != 0;
  return valid;
}
