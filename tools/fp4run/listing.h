/* A model's chosen layers, printed as a table or as JSON, with progress on a terminal. */
#ifndef FP4RUN_LISTING_H
#define FP4RUN_LISTING_H

#include "commands.h"
#include "device.h"
#include "spec.h"
#include "tools/checkpoint/checkpoint.h"

typedef struct listing {
  const options *given;
  checkpoint model;
  const layer **layers;
  size_t count, printed;
  int name_width;
} listing;

/* Opens the model in the first argument, and chooses its FP4 and its faulty layers, or those that a second one names.
 */
listing listing_open(const options *given);
void listing_free(listing *list);
/* `columns` heads what the command adds to each row of the table. */
void listing_begin(const listing *list, const device *on, const char *columns);
void listing_progress(const listing *list);
void listing_clear_progress(const listing *list);
/* A row is begun, continued by the command (in JSON, with members that end in ", "), and ended. */
void listing_begin_row(listing *list, const layer *subject);
void listing_end_row(const listing *list, const layer *subject, const layer_faults *faults);
/* `adjective` describes the `bad` layers. Frees the listing, and returns the exit status. */
int listing_close(listing *list, size_t bad, const char *adjective);

/* The call that the command line asks of a layer: --tokens rows for it, or for each of its experts. */
spec layer_spec(const options *given, const layer *subject);

#endif
