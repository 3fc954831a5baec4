/* Opens the library on the stand-in runtime through a resolver, with some of its functions replaced. */
#ifndef SIM_HSA_TESTS_DRIVER_H
#define SIM_HSA_TESTS_DRIVER_H

#include "fp4.h"
#include "workshop.h"

typedef void any_function(void);

typedef struct replacement {
  const char *name;
  any_function *function; /* NULL makes it missing */
} replacement;

/* The last argument of open_with. */
#define REPLACING(...) ((replacement[]){__VA_ARGS__, {0}})
#define WITH(name, function)                                                                                           \
  { #name, (any_function *)(function) }
#define UNCHANGED ((replacement[]){{0}})

extern fp4_device *const device;
extern fp4_error error;

/* The back end is HSA unless `desc` names one. Ends the test as skipped where gfx950 is left out. */
fp4_status open_with(fp4_device_desc desc, replacement *replacements);

/* Ends the test unless the status is the one expected and `error` has the text. */
#define REQUIRE_ERROR(call, status, text) require_error(call, status, text, __FILE__, __LINE__)
void require_error(fp4_status found, fp4_status expected, const char *text, const char *file, int line);

#endif
