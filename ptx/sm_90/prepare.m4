m4_divert(-1)
// sm90_prepare*: the first kernel of a call. It reads the activations (sources.m4) and writes them as x (image.m4).
// It is no stage kernel of the frame, since x has an order of its own and the product starts beside it.
//
// Grid: (columns, rows / 8, batch entry or group). A warp takes STEPS steps of 8 rows, and lane 4g + t the same 16
// columns of row g as product thread t. The last rows of blocks are helpers: with MoE one lists the segments
// (segments.m4), and otherwise they start the weights on their way (prefetch.m4).
//
// Of many rows, the first kernel writes only those that the product needs first. sm90_prepare_rest, one small block for
// each SM, then loops over the others while the product runs beside it. It does not quantise.
//
// Shared memory: 1024 bytes for each step of each warp, and 8 for each thread if it quantises. No warp waits for another.

// WARM_ARGUMENTS(a register): each warp starts with another 64 bytes of the arguments, so that their cache misses
// overlap. The value is added to the register, times a zero that ptxas cannot see.
m4_define(`WARM_ARGUMENTS', `{
  .reg .b32 value, zero;
  .reg .b64 line;
  mov.u64 line, arguments;
  mad.wide.u32 line, warp, 64, line;
  ld.param.u32 value, [line];
  shr.u32 zero, thread, LOG2(PREPARE_THREADS);
  mad.lo.u32 $1, value, zero, $1;
  }')

// The product reads weights at once. So unless they are constant, it may start only when all earlier work has ended.
m4_define(`TAKE_TURN', `
  AWAIT_PREDECESSOR
  RELEASE_SUCCESSOR')

m4_define(`HELP', `IF(STEPS == ROUTED_PREPARE_STEPS, `{
  .reg .b32 block;
  .reg .b64 offsets;
  WIDE_ARGUMENT(offsets, PREPARE_OFFSETS)
  setp.eq.u64 is, offsets, 0;
  @is bra.uni prefetch_weights;
  TAKE_TURN
  mov.u32 block, %ctaid.x;
  setp.ne.u32 is, block, 0;
  @is ret;
  LIST_SEGMENTS(offsets, m)
  ret;
  }')
prefetch_weights:
  setp.gt.and.u32 is, read, READ_16_BIT, !constant;  // these would be copies
  @!is bra.uni ask;
  TAKE_TURN
ask:
  PREFETCH_WEIGHTS
  @!constant AWAIT_PREDECESSOR')

m4_define(`PREPARE_KERNEL', `
DEF(`STEPS', $2)
DEF(`IS_REST', $4)
.visible .entry sm90_prepare$1(.param .align 16 .b8 arguments[EVAL(PREPARE_SOURCES + IF(IS_REST, 1, MOST_PROBLEMS) * SOURCE_BYTES)])
.maxnreg $3
{
  .reg .pred is, constant, has_row, present<STEPS>;
  .reg .b32 thread, lane, warp, group, entry, m, k, first_row, row, first_step, column, columns_left, values_left, read;
  .reg .b32 converting_rows, row_blocks, corner, carry, image, matrix_row<2>;
  .reg .b32 code<EVAL(2 * STEPS)>, scale<STEPS>, ordered<EVAL(8 * STEPS)>;
  .reg .b64 source, data;

  IS_SET(constant, PREPARE_CONSTANT_WEIGHTS)
  IF(IS_REST, `', `@constant') RELEASE_SUCCESSOR
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  mov.u32 first_step, %ctaid.x;
  mad.lo.u32 first_step, first_step, PREPARE_THREADS / 32, warp;
  mul.lo.u32 first_step, first_step, STEPS;
  mov.u32 first_row, %ctaid.y;
  IF(IS_REST, `', `WARM_ARGUMENTS(first_row)')
  mov.u32 entry, IF(IS_REST, 0, %ctaid.z);
  ld.param.u8 group, [arguments + PREPARE_GROUPED];
  mul.lo.u32 group, group, entry;
  sub.u32 entry, entry, group;
  mov.u64 source, arguments;
  add.u64 source, source, PREPARE_SOURCES;
  mad.wide.u32 source, group, SOURCE_BYTES, source;
  ld.param.v2.u32 {m, k}, [source + SOURCE_M];
  ARGUMENT(read, PREPARE_READ)
  ARGUMENT(converting_rows, PREPARE_CONVERTING_ROWS)
  IF(IS_REST, `add.u32 first_row, first_row, converting_rows;', `setp.ge.u32 is, first_row, converting_rows;
  @is bra.uni help;
  TAKE_TURN')
  mul.lo.u32 first_row, first_row, PREPARE_ROWS;
  IF(!IS_REST && STEPS <= MOST_16_BIT_STEPS, `setp.le.u32 is, read, READ_16_BIT;
  @is bra.uni next_rows;
  PREFETCH_WEIGHTS')
next_rows:
  mul.lo.u32 column, first_step, STEP_COLUMNS;
  add.u32 columns_left, k, 2 * STEP_COLUMNS - 1;
  and.b32 columns_left, columns_left, -2 * STEP_COLUMNS;
  sub.s32 columns_left, columns_left, column;
  setp.ge.u32 is, first_row, m;
  setp.le.or.s32 is, columns_left, 0, is;
  IF(IS_REST, `@is ret;', `@is bra.uni written;')
  shr.u32 row, lane, 2;
  add.u32 row, row, first_row;
  bfi.b32 column, lane, column, 4, 2;
  setp.lt.u32 has_row, row, m;
  GATHER(row, has_row, .param, source + SOURCE_INPUT)
  INPUT_ROW(data, .param, source + SOURCE_INPUT, entry, row)
  sub.s32 values_left, k, column;
  FOR(`I', STEPS, `
  setp.gt.and.s32 REG(present, I), values_left, STEP_COLUMNS * I, has_row;')
  POINT_AT_IMAGE(image, matrix_row)
  setp.ne.u32 is, read, READ_NVFP4;
  @is bra.uni not_nvfp4;
  SET_MODE(MODE_NV_F16)
  READ_FP4(code, scale, data, row, column)
  PLACE_FP4(matrix_row, code, scale)
write:
  WRITE_IMAGE(image, first_row, first_step, columns_left)
  IF(IS_REST, `mov.u32 row_blocks, %nctaid.y;
  mad.lo.u32 first_row, row_blocks, PREPARE_ROWS, first_row;
  bar.warp.sync ALL_LANES;
  bra.uni next_rows;', `or.b32 corner, first_row, first_step;
  setp.eq.u32 is, corner, 0;
  CLEAR_COUNT(is)
written:
  cp.async.wait_all;
  ret;')

not_nvfp4:
  SET_MODE(MODE_MX_BF16)
  IF(STEPS <= MOST_16_BIT_STEPS, `
  setp.eq.u32 is, read, READ_MXFP4;
  @is bra.uni mxfp4;
  READ_PAIRS(ordered, data, column)
  IF(IS_REST, `', `setp.eq.u32 is, read, READ_16_BIT;
  @is bra.uni rounded;
  ld.param.u32 carry, [source + SOURCE_INPUT + INPUT_PAIR_CARRY];
  ROUND_TO_MXFP4(ordered, STEPS, 8, carry)
rounded:')
  FOR(`I', STEPS, `FOR(`J', 2, `PLACE_WORD(matrix_row, I, J, ordered, 8 * I + 4 * J)')')
  bra.uni write;')
mxfp4:
  READ_FP4(code, scale, data, row, column)
  PLACE_FP4(matrix_row, code, scale)
  bra.uni write;
  IF(IS_REST, `', `
help:
  HELP
  cp.async.wait_all;
  ret;')
}
')
m4_divert(0)m4_dnl
