m4_divert(-1)
// sm90_prepare*: the first kernel of a call. It writes the activations, whatever they are, as x: 16-bit values in the
// order and swizzle that wgmma reads, so that a token stage of the product is one bulk copy.
//
// x is [steps of 64 columns, in pairs][rows, padded to 8 in each batch entry][8 chunks of 16 bytes], with zeros where
// there is no input.
// Chunk c of row r lies at c ^ (r % 8). A product thread t expands weights 16t to 16t + 15 of a step, as words w = 0, 1
// of pairs q = 0..3 (see expand.m4), so chunk 4w + q holds that pair for t = 0..3.
//
// Grid: (columns, rows / 8, batch entry or group). A warp takes STEPS steps of 8 rows, and lane 4g + t the same 16
// columns of row g as product thread t, so that stmatrix does the reordering. The last rows of blocks are helpers:
// with MoE one lists the segments, and otherwise they start the weights on their way (prefetch.m4).
//
// Of many rows, the first kernel writes only those that the product needs first. sm90_prepare_rest, one small block for
// each SM, then loops over the others while the product runs beside it. It does not quantise.
//
// Shared memory: 1024 bytes for each step of each warp, and 8 for each thread if it quantises. No warp waits for another.

// Sets `data' to the lane's row, and present<I> where step I has anything to read.
m4_define(`FIND_SOURCE_ROW', `{
  .reg .pred in_rows;
  .reg .b32 a_rows;
  .reg .b64 row_index;
  setp.lt.u32 in_rows, row, m;
  ld.param.u64 row_index, [arguments + PREPARE_ROW_INDEX];
  setp.eq.u64 is, row_index, 0;
  @is bra.uni found;
  ld.param.u32 a_rows, [arguments + PREPARE_A_ROWS];
  mad.wide.u32 address, row, 4, row_index;
  @in_rows ld.global.u32 row, [address];
  setp.lt.and.u32 in_rows, row, a_rows, in_rows;
found:
  sub.s32 a_rows, k, column;
  FOR(`I', STEPS, `
  setp.gt.and.s32 REG(present, I), a_rows, STEP_COLUMNS * I, in_rows;')
  cvt.u64.u32 address, row;
  mad.lo.u64 data, address, pitch, data;
  }')

// READ_FP4(log2 of the block length): two words of code<> and one scale<> for each step.
m4_define(`READ_FP4', `{
  .reg .b32 layout, block;
  .reg .b64 scales, scale_pitch, scale_batch;
  shr.u32 block, column, 1;
  mad.wide.u32 data, block, 1, data;
  FOR(`I', STEPS, `
  mov.b32 REG(code, 2 * I), 0;
  mov.b32 REG(code, 2 * I + 1), 0;
  mov.b32 REG(scale, I), 0;
  @REG(present, I) ld.global.v2.b32 REGS(code, 2 * I, 2), [data + I * STEP_COLUMNS / 2];')
  ld.param.u32 layout, [arguments + PREPARE_SCALE_LAYOUT];
  ld.param.u64 scales, [source + SOURCE_SCALES];
  ld.param.u64 scale_pitch, [source + SOURCE_SCALE_PITCH];
  ld.param.u64 scale_batch, [source + SOURCE_SCALE_BATCH];
  mad.lo.u64 scales, wide_entry, scale_batch, scales;
  shr.u32 block, column, $1;
  setp.ne.u32 is, layout, LAYOUT_LINEAR;
  @is bra.uni shuffled;
  mad.lo.u64 scales, address, scale_pitch, scales;
  mad.wide.u32 scales, block, 1, scales;
  FOR(`I', STEPS, `
  @REG(present, I) ld.global.u8 REG(scale, I), [scales + EVAL(I * STEP_COLUMNS >> $1)];')
  bra.uni fetched;
shuffled:
  LAYOUT_SCALE_ROW(address, row, layout, scale_pitch)
  add.u64 scales, scales, address;
  FOR(`I', STEPS, `
  mov.b64 address, scales;
  LAYOUT_ADD_SCALE_COLUMN(address, block, layout)
  add.u32 block, block, STEP_COLUMNS >> $1;
  @REG(present, I) ld.global.u8 REG(scale, I), [address];')
fetched:
  }')

// QUANTIZE_STEPS(NV or MX): raw<> to code<> and scale<>. Two lanes share an MXFP4 block.
m4_define(`QUANTIZE_STEPS', `FOR(`I', STEPS, `{
  .reg .pred usable;
  .reg .b32 value<16>, peak, other, step, divisor<3>;
  FOR(`J', 8, `QUANTIZE_WIDEN(REG(value, 2 * J), REG(value, 2 * J + 1), REG(raw, 8 * I + J), is_bf16)')
  mov.b32 peak, 0;
  QUANTIZE_PEAK(peak, value, 0, 16)
  m4_ifelse($1, NV, `
  QUANTIZE_NV_SCALE(REG(scale, I), step, divisor, usable, peak, global)
  FOR(`J', 2, `QUANTIZE_NV_CODES(REG(code, 2 * I + J), value, 8 * J, divisor, usable)')
  // Padding stays zero even under a global scale that makes every block NaN.
  selp.b32 REG(scale, I), REG(scale, I), 0, REG(present, I);', `
  shfl.sync.bfly.b32 other, peak, 1, 31, 0xFFFFFFFF;
  max.NaN.f32 peak, peak, other;
  QUANTIZE_MX_SCALE(REG(scale, I), step, usable, peak, carry)
  FOR(`J', 2, `QUANTIZE_MX_CODES(REG(code, 2 * I + J), value, 8 * J, step, usable)')')
  }')')

// STAGE_WORD(pairs, first): word J of step I.
m4_define(`STAGE_WORD', `
  stmatrix.sync.aligned.m8n8.x4.shared.b16 [REG(matrix_row, J) + 1024 * I], REGS($1, $2, 4);')

m4_define(`EXPAND_STEPS', `FOR(`I', STEPS, `
  IF(I % 2 == 0, `EXPAND_SCALES($1, factor0, factor1, REG(scale, I), REG(scale, MIN(I + 1, STEPS - 1)))')
  FOR(`J', 2, `
  EXPAND_WORD($1, pair, 0, 1, REG(code, 2 * I + J), REG(factor, I % 2))
  STAGE_WORD(pair, 0)')')')

m4_define(`WRITE_STEPS', `{
  .reg .b32 x_rows, at;
  .reg .b64 x;
  ld.param.u64 x, [source + SOURCE_X];
  ld.param.u32 x_rows, [source + SOURCE_X_ROWS];
  add.u32 at, m, PREPARE_ROWS - 1;
  and.b32 at, at, -PREPARE_ROWS;
  mad.lo.u32 at, entry, at, first_row;
  cvt.u64.u32 address, at;
  mad.wide.u32 address, first_step, x_rows, address;
  mad.lo.u64 x, address, STEP_BYTES, x;
  mad.wide.u32 x, lane, 16, x;
  mad.lo.u32 at, lane, 16, image;
  bar.warp.sync 0xFFFFFFFF;
  FOR(`I', STEPS, `
  setp.gt.s32 is, columns_left, STEP_COLUMNS * I;
  FOR(`J', 2, `
  ld.shared.v4.b32 REGS(pair, 0, 4), [at + 1024 * I + 512 * J];
  @is st.global.v4.b32 [x + 512 * J], REGS(pair, 0, 4);')
  mad.wide.u32 x, x_rows, STEP_BYTES, x;')
  }')

// The count of assist.m4.
m4_define(`CLEAR_COUNT', `
  or.b32 row, first_row, first_step;
  setp.ne.u32 is, row, 0;
  @is ret;
  ld.param.u64 address, [arguments + PREPARE_COUNT];
  setp.ne.u64 is, address, 0;
  @is st.global.u32 [address], 0;')

// ORDER_AND_STAGE(`what to do with ordered<> in between')
m4_define(`ORDER_AND_STAGE', `
  FOR(`I', 8 * STEPS, `
  prmt.b32 REG(ordered, I), REG(raw, I / 4 * 4 + I % 4 / 2), REG(raw, I / 4 * 4 + I % 4 / 2 + 2),
    IF(I % 2, 0x7632, 0x5410);')
  $1
  FOR(`I', STEPS, `FOR(`J', 2, `STAGE_WORD(ordered, 8 * I + 4 * J)')')
  bra.uni write;')

m4_define(`FROM_16_BIT', `
read_16_bit:
  mad.wide.u32 data, column, 2, data;
  FOR(`I', 2 * STEPS, `
  FOR(`J', 4, `
  mov.b32 REG(raw, 4 * I + J), 0;')
  @REG(present, I / 2) ld.global.v4.b32 REGS(raw, 4 * I, 4), [data + EVAL(I / 2 * STEP_BYTES + I % 2 * 16)];')
  IF(IS_REST, `', `setp.ne.u32 is, read, READ_16_BIT;
  @is bra.uni quantize;')
  ORDER_AND_STAGE
  IF(IS_REST, `', `QUANTIZE')')

m4_define(`QUANTIZE', `
quantize:
  setp.ne.u32 is, read, READ_AND_ROUND_MX;
  @is bra.uni by_codes;
  ld.param.u32 read, [arguments + PREPARE_RULE];
  ROUND_CARRY(carry, read)
  ORDER_AND_STAGE(`ROUND_TO_MXFP4(ordered, STEPS, 8, carry)')
by_codes:
  setp.eq.u32 is, read, READ_AND_QUANTIZE_NV;
  @is bra.uni quantize_nvfp4;
  setp.ne.u32 is_bf16, 0, 0;
  ld.param.u32 read, [arguments + PREPARE_RULE];
  QUANTIZE_MX_CARRY(carry, read)
  QUANTIZE_STEPS(MX)
  bra.uni expand_mxfp4;
quantize_nvfp4:
  ld.param.u32 carry, [arguments + PREPARE_IS_BF16];
  setp.ne.u32 is_bf16, carry, 0;
  ld.param.u64 address, [source + SOURCE_GLOBAL_AT];
  setp.ne.u64 is, address, 0;
  mov.b32 factor0, 0f3F800000;
  @is ld.global.f32 factor0, [address];
  ld.param.f32 global, [source + SOURCE_GLOBAL];
  mul.rn.f32 global, global, factor0;
  QUANTIZE_STEPS(NV)
  bra.uni expand_nvfp4;')

m4_define(`HELP', `
nothing_to_write:
  cp.async.wait_all;
  ret;
help:
  IF(STEPS == ROUTED_PREPARE_STEPS, `
  ld.param.u64 offsets, [arguments + PREPARE_OFFSETS];
  setp.eq.u64 is, offsets, 0;
  @is bra.uni prefetch_weights;
  griddepcontrol.wait;
  mov.u32 column, %ctaid.x;
  setp.ne.u32 is, column, 0;
  @is ret;
  LIST_SEGMENTS
  ret;')
prefetch_weights:
  PREFETCH_WEIGHTS
  cp.async.wait_all;
  ret;')

// Each warp starts with another 64 bytes of the arguments, so that their cache misses overlap. The value is added to
// first_row, times a zero that ptxas cannot see.
m4_define(`WARM_ARGUMENTS', `
  mov.u64 source, arguments;
  mad.wide.u32 source, warp, 64, source;
  ld.param.u32 row, [source];
  shr.u32 m, thread, LOG2(PREPARE_THREADS);
  mad.lo.u32 first_row, row, m, first_row;')

m4_define(`PREPARE_KERNEL', `
DEF(`STEPS', $2)
DEF(`IS_REST', $4)
.visible .entry sm90_prepare$1(.param .align 8 .b8 arguments[EVAL(PREPARE_SOURCES + IF(IS_REST, 1, MOST_PROBLEMS) * SOURCE_BYTES)])
.maxnreg $3
{
  .reg .pred is, is_bf16, present<STEPS>;
  .reg .b32 thread, lane, warp, group, entry, m, k, first_row, row, first_step, column, columns_left, read;
  .reg .b32 global, carry, image, matrix_row<2>;
  .reg .b32 code<EVAL(2 * STEPS)>, scale<STEPS>, raw<EVAL(8 * STEPS)>, ordered<EVAL(8 * STEPS)>, pair<4>, factor<2>;
  .reg .b64 source, data, pitch, batch, wide_entry, address, offsets;

  griddepcontrol.launch_dependents;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  mov.u32 first_step, %ctaid.x;
  mad.lo.u32 first_step, first_step, PREPARE_THREADS / 32, warp;
  mul.lo.u32 first_step, first_step, STEPS;
  mov.u32 first_row, %ctaid.y;
  IF(IS_REST, `', `WARM_ARGUMENTS')
  mov.u32 entry, %ctaid.z;
  IF(IS_REST, `mov.b32 entry, 0;')
  ld.param.u32 group, [arguments + PREPARE_GROUPED];
  mul.lo.u32 group, group, entry;
  sub.u32 entry, entry, group;
  cvt.u64.u32 wide_entry, entry;
  mov.u64 source, arguments;
  add.u64 source, source, PREPARE_SOURCES;
  mad.wide.u32 source, group, SOURCE_BYTES, source;
  ld.param.u32 m, [source + SOURCE_M];
  ld.param.u32 k, [source + SOURCE_K];
  ld.param.u64 data, [source + SOURCE_DATA];
  ld.param.u64 pitch, [source + SOURCE_PITCH];
  ld.param.u64 batch, [source + SOURCE_BATCH];
  mad.lo.u64 data, wide_entry, batch, data;
  ld.param.u32 read, [arguments + PREPARE_READ];
  ld.param.u32 row, [arguments + PREPARE_CONVERTING_ROWS];
  IF(IS_REST, `add.u32 first_row, first_row, row;', `setp.ge.u32 is, first_row, row;
  @is bra.uni help;
  griddepcontrol.wait;')
  mul.lo.u32 first_row, first_row, PREPARE_ROWS;
  IF(!IS_REST && STEPS <= MOST_16_BIT_STEPS, `setp.le.u32 is, read, READ_16_BIT;
  @is bra.uni next_rows;
  PREFETCH_WEIGHTS')
next_rows:
  IF(IS_REST, `ld.param.u64 data, [source + SOURCE_DATA];')
  mul.lo.u32 column, first_step, STEP_COLUMNS;
  add.u32 columns_left, k, 2 * STEP_COLUMNS - 1;
  and.b32 columns_left, columns_left, -2 * STEP_COLUMNS;
  sub.s32 columns_left, columns_left, column;
  setp.ge.u32 is, first_row, m;
  setp.le.or.s32 is, columns_left, 0, is;
  IF(IS_REST, `@is ret;', `@is bra.uni nothing_to_write;')
  shr.u32 row, lane, 2;
  add.u32 row, row, first_row;
  bfi.b32 column, lane, column, 4, 2;
  FIND_SOURCE_ROW
  // Lane 8q + r gives the address of row r of matrix q.
  mov.u32 image, shared;
  mad.lo.u32 image, warp, 1024 * STEPS, image;
  and.b32 carry, lane, 7;
  shr.u32 matrix_row0, lane, 3;
  xor.b32 matrix_row0, matrix_row0, carry;
  mad.lo.u32 matrix_row0, carry, 8, matrix_row0;
  mad.lo.u32 matrix_row0, matrix_row0, 16, image;
  xor.b32 matrix_row1, matrix_row0, 64;
  setp.ne.u32 is, read, READ_NVFP4;
  @is bra.uni not_nvfp4;
  READ_FP4(4)
expand_nvfp4:
  EXPAND_STEPS(MODE_NV_F16)
write:
  WRITE_STEPS
  IF(IS_REST, `mov.u32 row, %nctaid.y;
  mad.lo.u32 first_row, row, PREPARE_ROWS, first_row;
  bar.warp.sync 0xFFFFFFFF;
  bra.uni next_rows;', `cp.async.wait_all;
  CLEAR_COUNT
  ret;')

not_nvfp4:
  IF(STEPS <= MOST_16_BIT_STEPS, `
  setp.ne.u32 is, read, READ_MXFP4;
  @is bra.uni read_16_bit;')
  READ_FP4(5)
expand_mxfp4:
  EXPAND_STEPS(MODE_MX_BF16)
  bra.uni write;
  IF(STEPS <= MOST_16_BIT_STEPS, `FROM_16_BIT')

  IF(IS_REST, `', `HELP')
}
')
m4_divert(0)m4_dnl
