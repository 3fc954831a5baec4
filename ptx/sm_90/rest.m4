m4_divert(-1)
// Of many rows, the first kernel writes only as much of x as the product needs at once, and the product writes the rest
// while it multiplies. That is for every warp of the writers, which are blocks that one wave of tiles leaves idle, and
// for a spare producer warp in each block of the widest tile. Narrower tiles have no issue slots to give.
//
// x is cut into slabs, each a band of rows by SLAB_STEPS steps, numbered along K within each band: the order in which
// they are needed. A warp draws a ticket for 8 rows of a slab, writes them, and adds 1 to the slab's count. The first
// kernel clears those. Since tickets are drawn, no block waits for one that has not started, but for the writers,
// which come first in the grid.

m4_define(`REST_AT', `arguments + PRODUCT_REST + $1')

m4_define(`DRAW_TICKET', `
  mov.b32 drawn, 0;
  @leader atom.relaxed.gpu.global.add.u32 drawn, [counts], 1;')

// The four lanes of a row take turns at its lines.
m4_define(`PREFETCH_VALUES', `{
  .reg .b32 shift, at, end;
  .reg .b64 line;
  HAS_BITS(is, .param, REST_AT(REST_READS_FP4), -1)
  selp.b32 shift, 2, 0, is;
  mul.lo.u32 end, end_step, STEP_COLUMNS;
  min.u32 end, end, k;
  and.b32 at, lane, 3;
  shl.b32 at, at, shift;
  add.u32 at, at, first_step;
  mul.lo.u32 at, at, STEP_COLUMNS;
  FOR(`I', SLAB_STEPS / 4, `
  setp.lt.and.u32 is, at, end, has_row;
  shr.u32 values_left, at, shift;
  mad.wide.u32 line, values_left, 2, data;
  @is prefetch.global.L2 [line];
  add.u32 at, at, 4 * STEP_COLUMNS;')
  }')

// Sets `source', and first_row within it. Groups make one band, each from a multiple of 8 rows on.
m4_define(`FIND_GROUP', `{
  .reg .b32 later;
  ld.param.u32 later, [REST_AT(REST_FURTHER_COUNT)];
  mov.u64 source, arguments;
  add.u64 source, source, PRODUCT_REST + REST_SOURCE;
next_source:
  .pragma "nounroll";
  ld.param.v2.u32 {m, k}, [source + SOURCE_M];
  setp.ge.u32 is, first_row, m;
  setp.ne.and.u32 is, later, 0, is;
  @!is bra.uni found;
  sub.u32 first_row, first_row, m;
  and.b32 first_row, first_row, -PREPARE_ROWS;
  add.u64 source, source, SOURCE_BYTES;
  sub.u32 later, later, 1;
  bra.uni next_source;
found:
  }')

m4_define(`REST_WARP', `{
  DEF(`STEPS', REST_STEPS)
  .reg .pred more, has_row, present<STEPS>;
  .reg .b32 entry, m, k, first_row, row, first_step, column, columns_left, values_left, image, matrix_row<2>;
  .reg .b32 code<EVAL(2 * STEPS)>, scale<STEPS>, ordered<EVAL(8 * STEPS)>;
  .reg .b32 ticket, drawn, tickets, slab, written, end_step, band, band_octets, band_slabs, first_slab, inverse<2>;
  .reg .b64 source, data, counts, count;
  ld.param.u32 tickets, [arguments + PRODUCT_REST_TICKETS];
  setp.eq.u32 is, tickets, 0;
  @is bra.uni all_written;
  ld.param.u64 counts, [REST_AT(REST_COUNTS)];
  ld.param.u32 first_slab, [REST_AT(REST_FIRST_SLAB)];
  ld.param.v4.u32 {band_octets, inverse0, band_slabs, inverse1}, [REST_AT(REST_BAND_OCTETS)];
  mov.b32 entry, 0;
  mov.b32 written, -1;
  mov.b32 image, base;
  IF(SPARE_WRITES, `ld.param.u32 ticket, [REST_AT(REST_IMAGES_AT)];
  @!is_writer add.u32 image, image, ticket;
  @!is_writer mov.b32 warp, 0;')
  POINT_AT_IMAGE(image, matrix_row)
  AWAIT_PREDECESSOR
  DRAW_TICKET
next_ticket:
  shfl.sync.idx.b32 ticket, drawn, 0, 31, ALL_LANES;
  setp.lt.u32 more, ticket, tickets;
  TAKE_MULTIPLES(slab, ticket, band_octets, inverse0)
  add.u32 first_step, slab, first_slab;
  TAKE_MULTIPLES(band, first_step, band_slabs, inverse1)
  mul.lo.u32 first_step, first_step, SLAB_STEPS;
  add.u32 end_step, first_step, SLAB_STEPS;
  mad.lo.u32 first_row, band, band_octets, ticket;
  mul.lo.u32 first_row, first_row, PREPARE_ROWS;
  FIND_GROUP
  FIND_COLUMNS_LEFT
  setp.lt.u32 is, first_row, m;
  selp.b32 columns_left, columns_left, 0, is;
  FIND_VALUES(more)
  PREFETCH_VALUES
  // A release would wait for loads, but not for a prefetch.
  setp.ne.and.s32 is, written, -1, leader;
  mad.wide.s32 count, written, 4, counts;
  @is red.release.gpu.global.add.u32 [count + SLAB_COUNTS_AT], 1;
  @!more bra.uni all_written;
  mov.b32 written, slab;
  DRAW_TICKET
next_steps:
  FIND_PRESENT
  IF(MODE != MODE_NV_BF16, `HAS_BITS(is, .param, REST_AT(REST_READS_FP4), -1)
  @!is bra.uni sixteen_bits;
  READ_FP4(code, scale, data, row, column)
  PLACE_FP4(matrix_row, code, scale)
  bra.uni write;
sixteen_bits:')
  READ_PAIRS(ordered, data, column)
  PLACE_PAIRS(matrix_row, ordered)
write:
  WRITE_IMAGE(image, first_row, first_step, columns_left)
  bar.warp.sync ALL_LANES;
  add.u32 first_step, first_step, STEPS;
  add.u32 column, column, STEPS * STEP_COLUMNS;
  sub.s32 columns_left, columns_left, STEPS * STEP_COLUMNS;
  setp.lt.u32 is, first_step, end_step;
  @is bra.uni next_steps;
  bra.uni next_ticket;
all_written:
  }')

// The token warp counts in steps, from the first slab that the first kernel leaves.
m4_define(`START_FOLLOWING', `
  .reg .b32 steps_written, steps_taken;
  HAS_BITS(is, .param, arguments + PRODUCT_REST_TICKETS, -1)
  selp.b32 steps_written, 0, 0x7FFFFFFF, is;')

// A tile that lies in two bands goes by the later.
m4_define(`FIND_FIRST_SLAB', `{
  .reg .b32 octet, band, band_octets, band_slabs, first_slab, inverse<2>;
  mov.b32 steps_taken, 0;
  setp.eq.u32 is, steps_written, 0x7FFFFFFF;
  @is bra.uni found;
  ld.param.u32 first_slab, [REST_AT(REST_FIRST_SLAB)];
  ld.param.v4.u32 {band_octets, inverse0, band_slabs, inverse1}, [REST_AT(REST_BAND_OCTETS)];
  sub.u32 octet, keep_end, 1;
  DIVIDE(octet, octet, PREPARE_ROWS)
  TAKE_MULTIPLES(band, octet, band_octets, inverse0)
  mul.lo.u32 band, band, band_slabs;
  sub.s32 band, band, first_slab;
  mul.lo.s32 steps_taken, band, SLAB_STEPS;
found:
  }')

// Each lane looks at one of the next 32 slabs.
m4_define(`AWAIT_SLAB', `{
  .reg .b32 slab, octets, band_octets, unfinished;
  .reg .b64 count;
look:
  setp.lt.s32 is, steps_taken, steps_written;
  @is bra.uni there;
  ld.param.u64 count, [REST_AT(REST_COUNTS)];
  ld.param.u32 band_octets, [REST_AT(REST_BAND_OCTETS)];
  DIVIDE(slab, steps_written, SLAB_STEPS)
  add.u32 slab, slab, lane;
  mad.wide.u32 count, slab, 4, count;
  ld.acquire.gpu.global.u32 octets, [count + SLAB_COUNTS_AT];
  setp.ne.u32 is, octets, band_octets;
  vote.sync.ballot.b32 unfinished, is, ALL_LANES;
  brev.b32 unfinished, unfinished;
  clz.b32 unfinished, unfinished;
  mad.lo.u32 steps_written, unfinished, SLAB_STEPS, steps_written;
  bar.warp.sync ALL_LANES;
  fence.proxy.async.global;
  bra.uni look;
there:
  add.s32 steps_taken, steps_taken, BATCH;
  }')
m4_divert(0)m4_dnl
