/* Happens-before order within a cluster, as vector clocks, and the record of accesses that is checked against it.
 *
 * An agent is a warp, one of its asynchronous queues or an mbarrier. A stamp is an agent and a time. An asynchronous
 * access bears its queue's or its barrier's stamp, which a warp's clock reaches only through the matching wait. */
#ifndef SIM_ORDER_H
#define SIM_ORDER_H

#include <stdbool.h>
#include <stdint.h>

enum { TIME_BITS = 21, MAX_AGENTS = 1 << (32 - TIME_BITS), GRANULE = 16, WHOLE_GRANULE = 0xffff, RECORDS = 4 };

typedef uint32_t stamp;

/* What has been seen, and the part of it that a proxy fence has shown to the asynchronous proxy. */
typedef enum view { SEEN, FENCED } view;

typedef struct vector_clock {
  struct vector_clock *next;
  stamp latest[MAX_AGENTS][2];
} vector_clock;

typedef struct agent {
  const char *kind;
  const struct warp *warp;
} agent;

typedef struct access_record {
  stamp when;
  uint16_t bytes;
  uint16_t instruction;
} access_record;

/* The history of 16 bytes. With more than four readers or writers some are forgotten, which can only hide a race. */
typedef struct shadow_cell {
  access_record writes[RECORDS];
  access_record reads[RECORDS];
} shadow_cell;

typedef struct shadow {
  const char *name;
  shadow_cell *cells;
  uint16_t *written;
  uint8_t *writer_lanes; /* by byte; NULL where lanes are not told apart */
} shadow;

typedef struct accessor {
  struct warp *warp;
  int lane;
  const vector_clock *clock;
  view view;
  stamp when;
  bool same_value; /* a store that changes nothing may race with another store */
} accessor;

struct cluster;
struct warp;

stamp new_agent(struct warp *owner, const char *kind); /* its time 0 */
void advance(const struct warp *w, stamp *time);
vector_clock *new_clock(struct cluster *c);
void clear_clock(const struct cluster *c, vector_clock *clock);
void copy_clock(const struct cluster *c, vector_clock *to, const vector_clock *from);
void join_clock(const struct cluster *c, vector_clock *to, const vector_clock *from);
void release(struct warp *w, vector_clock *to);
void acquire(struct warp *w, const vector_clock *from);
void synchronise_lanes(struct warp *w);
void fence_proxy(struct warp *w);

static inline bool has_seen(const vector_clock *clock, view through, stamp when) {
  return clock->latest[when >> TIME_BITS][through] >= when;
}

static inline void observe(vector_clock *clock, view through, stamp when) {
  for (unsigned v = SEEN; v <= through; v++)
    if (!has_seen(clock, (view)v, when))
      clock->latest[when >> TIME_BITS][v] = when;
}

/* `bytes` has a bit for each byte of the cell. */
void check_read(const accessor *by, const shadow *memory, uint32_t cell, uint16_t bytes);
void record_read(const accessor *by, const shadow *memory, uint32_t cell, uint16_t bytes);
void record_write(const accessor *by, const shadow *memory, uint32_t cell, uint16_t bytes);

#endif
