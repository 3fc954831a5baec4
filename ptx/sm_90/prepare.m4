m4_divert(-1)
// sm90_prepare*: the first kernel of a call. It reads the activations (sources.m4) and writes them as x (image.m4).
// It is no stage kernel of the frame, since x has an order of its own and the product starts beside it.
//
// Grid: (blocks). A warp takes STEPS steps of 8 rows, and lane 4g + t the same 16 columns of row g as product thread t.
// The warps may cover only the first rows and columns, and leave the others to the product (rest.m4). They also start
// the weights on their way (prefetch.m4), and some do only that. With MoE, the first block lists the segments (segments.m4).
//
// A warp rehearses with no rows while it would wait for the kernel before, which fetches its code and arguments.
//
// Shared memory: 1024 bytes for each step of each warp. No warp waits for another.

// Blocks start wherever the kernel before first leaves room, and an SM that got nine would write for twice as long as the
// others. An SM has 64 barriers, so naming the last of a block's 16 keeps it to four blocks. No warp has this number.
m4_define(`SPREAD_BLOCKS', `
  setp.eq.u32 is, number, -1;
  @is bar.sync 15;')

// For the product's assistants, or its rest. Each source's first warp does it.
m4_define(`CLEAR_COUNTS', `{
  .reg .b32 at, bytes;
  .reg .b64 counts, address;
  WIDE_ARGUMENT(counts, PREPARE_COUNTS)
  ARGUMENT(bytes, PREPARE_COUNT_BYTES)
  mul.lo.u32 at, lane, 16;
next_counts:
  .pragma "nounroll";
  setp.lt.u32 is, at, bytes;
  mad.wide.u32 address, at, 1, counts;
  @is st.global.v4.u32 [address], {0, 0, 0, 0};
  add.u32 at, at, 32 * 16;
  setp.lt.u32 is, at, bytes;
  @is bra next_counts;
  }')

m4_define(`LIST_IF_ROUTED', `{
  .reg .b64 offsets;
  WIDE_ARGUMENT(offsets, PREPARE_OFFSETS)
  setp.ne.u64 is, offsets, 0;
  setp.lt.and.u32 is, number, PREPARE_THREADS / 32, is;
  @!is bra.uni converts;
  AWAIT_PREDECESSOR
  LIST_SEGMENTS(offsets, m)
  ret;
converts:
  }')

// Sets the warp's source, and its place there. `number' becomes that among the source's `warps'.
m4_define(`FIND_SOURCE', `{
  .reg .b32 index, end<4>, warp_begin, chunks, per_chunks, octets, per_octets, entries;
  mov.b32 index, 0;
  IS_SET(is, PREPARE_GROUPED)
  @!is bra.uni found;
  // A search through the sources themselves would meet a cache miss in each.
  FOR(`I', MOST_PROBLEMS / 4, `
  ld.param.v4.u32 REGS(end, 0, 4), [arguments + PREPARE_WARP_ENDS + 16 * I];
  FOR(`J', 4, `
  setp.ge.u32 is, number, REG(end, J);
  @is add.u32 index, index, 1;')')
found:
  mov.u64 source, arguments;
  add.u64 source, source, PREPARE_SOURCES;
  mad.wide.u32 source, index, SOURCE_BYTES, source;
  ld.param.v4.u32 {warp_begin, warps, chunks, per_chunks}, [source + SOURCE_WARP_BEGIN];
  ld.param.v2.u32 {m, k}, [source + SOURCE_M];
  IF(STEPS == ROUTED_PREPARE_STEPS, `LIST_IF_ROUTED')
  ld.param.v2.u32 {octets, per_octets}, [source + SOURCE_OCTETS];
  ld.param.u32 entries, [source + SOURCE_ENTRIES];
  sub.u32 number, number, warp_begin;
  mov.b32 first_step, number;
  TAKE_MULTIPLES(first_row, first_step, chunks, per_chunks)
  TAKE_MULTIPLES(entry, first_row, octets, per_octets)
  mul.lo.u32 first_step, first_step, STEPS;
  mul.lo.u32 first_row, first_row, PREPARE_ROWS;
  setp.ge.u32 is, entry, entries;
  @is mov.b32 first_row, m;
  }')

m4_define(`PREPARE_KERNEL', `
DEF(`STEPS', $1)
.visible .entry sm90_prepare$1(.param .align 16 .b8 arguments[EVAL(PREPARE_SOURCES + MOST_PROBLEMS * SOURCE_BYTES)])
.maxnreg PREPARE_REGISTERS
{
  .reg .pred is, rehearses, has_row, present<STEPS>;
  .reg .b32 thread, lane, warp, entry, m, k, first_row, row, first_step, column, columns_left, values_left, read;
  .reg .b32 number, warps, carry, image, matrix_row<2>;
  .reg .b32 code<EVAL(2 * STEPS)>, scale<STEPS>, ordered<EVAL(8 * STEPS)>;
  .reg .b64 source, data;

  RELEASE_SUCCESSOR
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  mov.u32 number, %ctaid.x;
  mad.lo.u32 number, number, PREPARE_THREADS / 32, warp;
  FIND_SOURCE
  ARGUMENT(read, PREPARE_READ)
  PREFETCH_WEIGHTS
  setp.ne.u32 rehearses, warps, 0;  // true, but ptxas must not make a copy of the code for it
  @rehearses bra.uni next_rows;
take_turn:
  AWAIT_PREDECESSOR
  setp.ne.u32 rehearses, 0, 0;
next_rows:
  FIND_COLUMNS_LEFT
  setp.ge.u32 is, first_row, m;
  @is bra.uni written;
  selp.b32 columns_left, 0, columns_left, rehearses;
  FIND_VALUES(!rehearses)
  FIND_PRESENT
  mov.u32 image, shared;
  POINT_AT_IMAGE(image, matrix_row)
  setp.ne.u32 is, read, READ_NVFP4;
  @is bra.uni not_nvfp4;
  SET_MODE(MODE_NV_F16)
  READ_FP4(code, scale, data, row, column)
  PLACE_FP4(matrix_row, code, scale)
write:
  WRITE_IMAGE(image, first_row, first_step, columns_left)
  setp.eq.and.u32 is, number, 0, !rehearses;
  @!is bra.uni written;
  CLEAR_COUNTS
written:
  bar.warp.sync ALL_LANES;
  @rehearses bra.uni take_turn;
  IF(STEPS <= MOST_16_BIT_STEPS, `SPREAD_BLOCKS')  // more steps are for grids that fill every SM
  ret;

not_nvfp4:
  SET_MODE(MODE_MX_BF16)
  IF(STEPS <= MOST_16_BIT_STEPS, `
  setp.eq.u32 is, read, READ_MXFP4;
  @is bra.uni mxfp4;
  READ_PAIRS(ordered, data, column)
  setp.eq.u32 is, read, READ_16_BIT;
  @is bra.uni rounded;
  ld.param.u32 carry, [source + SOURCE_INPUT + INPUT_PAIR_CARRY];
  ROUND_TO_MXFP4(ordered, STEPS, 8, carry)
rounded:
  PLACE_PAIRS(matrix_row, ordered)
  bra.uni write;')
mxfp4:
  READ_FP4(code, scale, data, row, column)
  PLACE_FP4(matrix_row, code, scale)
  bra.uni write;
}
')
m4_divert(0)m4_dnl
