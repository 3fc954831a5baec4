m4_divert(-1)
// sm90_prepare_*: the first kernel of a call. It writes the activations, whatever they are, as x: 16-bit values in the
// order and swizzle that wgmma reads, so that a stage of the product is one bulk copy.
//
// x is [K / 64][rows, padded to 8 in each batch entry][8 chunks of 16 bytes], zero where there is no input. Chunk c of
// row r lies at c ^ (r % 8). A product thread t expands weights 16t to 16t + 15 of each 64, as words w = 0, 1 of pairs
// q = 0..3 (see expand.m4), so chunk 4w + q holds that pair for t = 0..3.
//
// Grid: (K / 256, rows, batch entry or group). A warp takes 256 columns of a row, a lane eight of them. With MoE the
// first row of blocks lists the segments instead. No thread waits for another.

// For each of a thread's rows I: source_row<I>, and whether there is anything to read.
m4_define(`FIND_SOURCE_ROWS', `
  FOR(`I', ROWS, `
  add.u32 REG(source_row, I), row, 8 * I;
  setp.lt.and.u32 REG(present, I), REG(source_row, I), m, in_columns;')
  ld.param.u64 row_index, [arguments + PREPARE_ROW_INDEX];
  setp.eq.u64 is, row_index, 0;
  @is bra.uni rows_found;
  ld.param.u32 a_rows, [arguments + PREPARE_A_ROWS];
  FOR(`I', ROWS, `
  mad.wide.u32 address, REG(source_row, I), 4, row_index;
  @REG(present, I) ld.global.u32 REG(source_row, I), [address];')
  FOR(`I', ROWS, `
  setp.lt.and.u32 REG(present, I), REG(source_row, I), a_rows, REG(present, I);')
rows_found:')

m4_define(`ADDRESS_OF_ROW', `
  cvt.u64.u32 address, REG(source_row, I);
  mad.lo.u64 address, address, pitch, data;')

// READ_FP4(log2 of the block length): code<I> and scale<I>.
m4_define(`READ_FP4', `{
  .reg .b32 layout, block;
  .reg .b64 scales, scale_pitch, scale_batch;
  ld.param.u32 layout, [arguments + PREPARE_SCALE_LAYOUT];
  ld.param.u64 scales, [source + SOURCE_SCALES];
  ld.param.u64 scale_pitch, [source + SOURCE_SCALE_PITCH];
  ld.param.u64 scale_batch, [source + SOURCE_SCALE_BATCH];
  mad.lo.u64 scales, wide_entry, scale_batch, scales;
  shr.u32 block, column, $1;
  LAYOUT_ADD_SCALE_COLUMN(scales, block, layout)
  mad.wide.u32 data, word, 4, data;
  FOR(`I', ROWS, `
  mov.b32 REG(code, I), 0;
  mov.b32 REG(scale, I), 0;
  ADDRESS_OF_ROW
  @REG(present, I) ld.global.u32 REG(code, I), [address];
  LAYOUT_SCALE_ROW(address, REG(source_row, I), layout, scale_pitch)
  add.u64 address, address, scales;
  @REG(present, I) ld.global.u8 REG(scale, I), [address];')
  }')

// QUANTIZE_ROWS(NV or MX, lanes that share a block): raw<4I...> to code<I> and scale<I>.
m4_define(`QUANTIZE_ROWS', `FOR(`I', ROWS, `{
  .reg .pred usable;
  .reg .b32 value<8>, peak, other, step, divisor<3>;
  FOR(`J', 4, `QUANTIZE_WIDEN(REG(value, 2 * J), REG(value, 2 * J + 1), REG(raw, 4 * I + J), is_bf16)')
  mov.b32 peak, 0;
  QUANTIZE_PEAK(peak, value, 0, 8)
  FOR(`J', $2 / 2, `
  shfl.sync.bfly.b32 other, peak, EVAL(1 << J), 31, 0xFFFFFFFF;
  max.NaN.f32 peak, peak, other;')
  m4_ifelse($1, NV, `
  QUANTIZE_NV_SCALE(REG(scale, I), step, divisor, usable, peak, global)
  QUANTIZE_NV_CODES(REG(code, I), value, 0, divisor, usable)', `
  QUANTIZE_MX_SCALE(REG(scale, I), step, usable, peak, carry)
  QUANTIZE_MX_CODES(REG(code, I), value, 0, step, usable)')
  }')')

m4_define(`EXPAND_ROWS', `FOR(`I', ROWS, `
  EXPAND_SCALES($1, factor, spare_factor, REG(scale, I), REG(scale, I))
  EXPAND_WORD($1, pair, 4 * I, 1, REG(code, I), factor)')')

// SWAP_ACROSS(first, second, lane bit, predicate of that bit): one step of a 4 x 4 transposition over lanes.
m4_define(`SWAP_ACROSS', `
  selp.b32 passed, $1, $2, $4;
  shfl.sync.bfly.b32 passed, passed, $3, 31, 0xFFFFFFFF;
  selp.b32 $1, passed, $1, $4;
  selp.b32 $2, $2, passed, $4;')

m4_define(`WRITE_ROWS', `{
  .reg .pred odd_quad, high_quad, in_steps, wanted;
  .reg .b32 passed, chunk, field, step, padded_m, x_rows;
  .reg .b64 x;
  and.b32 field, lane, 2;
  setp.ne.u32 odd_quad, field, 0;
  and.b32 field, lane, 4;
  setp.ne.u32 high_quad, field, 0;
  bfe.u32 chunk, lane, 1, 2;
  bfi.b32 chunk, lane, chunk, 2, 1;
  xor.b32 chunk, chunk, warp;
  shr.u32 step, word, 3;
  mul.lo.u32 field, step, STEP_COLUMNS;
  setp.lt.u32 in_steps, field, k;
  add.u32 padded_m, m, 7;
  and.b32 padded_m, padded_m, ~7;
  ld.param.u64 x, [source + SOURCE_X];
  ld.param.u32 x_rows, [source + SOURCE_X_ROWS];
  mad.lo.u32 field, entry, padded_m, row;
  cvt.u64.u32 address, field;
  mad.wide.u32 address, step, x_rows, address;
  mad.lo.u64 address, address, STEP_BYTES, x;
  mad.wide.u32 address, chunk, 16, address;
  FOR(`I', ROWS, `
  FOR(`J', 2, `SWAP_ACROSS(REG(pair, 4 * I + 2 * J), REG(pair, 4 * I + 2 * J + 1), 2, odd_quad)')
  FOR(`J', 2, `SWAP_ACROSS(REG(pair, 4 * I + J), REG(pair, 4 * I + J + 2), 4, high_quad)')
  add.u32 field, row, 8 * I;
  setp.lt.and.u32 wanted, field, padded_m, in_steps;
  @wanted st.global.v4.b32 [address + 8 * I * STEP_BYTES], REGS(pair, 4 * I, 4);')
  }')

// The first block of each group puts the group's problem where the product kernel will look for it.
m4_define(`COPY_PROBLEM', `{
  .reg .b32 offset;
  .reg .b64 from, piece;
  or.b32 offset, block_x, block_y;
  setp.eq.u32 is, offset, 0;
  setp.lt.and.u32 is, thread, PROBLEM_BYTES / 8, is;
  @!is bra copied;
  mul.lo.u32 offset, group, PROBLEM_BYTES;
  mad.lo.u32 offset, thread, 8, offset;
  mov.u64 from, arguments;
  mad.wide.u32 from, offset, 1, from;
  ld.param.u64 piece, [from + PREPARE_SOURCES + GROUPS_PER_LAUNCH * SOURCE_BYTES];
  ld.param.u64 address, [arguments + PREPARE_TABLE];
  mad.wide.u32 address, offset, 1, address;
  st.global.u64 [address], piece;
copied:
  }')

m4_define(`PREPARE_KERNEL', `
DEF(`ROWS', $2)
DEF(`COPIES_PROBLEMS', $3 > INLINE_PROBLEMS)
.visible .entry sm90_prepare_$1(
  .param .align 8 .b8 arguments[EVAL(PREPARE_SOURCES + $3 * (SOURCE_BYTES + COPIES_PROBLEMS * PROBLEM_BYTES))])
.maxntid PREPARE_THREADS
.minnctapersm IF(ROWS == 1, 8, 4)
{
  .reg .pred is, is_bf16, in_columns, present<ROWS>;
  .reg .b32 thread, lane, warp, block_x, block_y, group, entry, m, k, row, word, column, read, a_rows, global, carry;
  .reg .b32 source_row<ROWS>, code<ROWS>, scale<ROWS>, raw<EVAL(4 * ROWS)>, pair<EVAL(4 * ROWS)>, factor, spare_factor;
  .reg .b64 source, data, pitch, batch, wide_entry, address, row_index, offsets;

  griddepcontrol.launch_dependents;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  mov.u32 block_x, %ctaid.x;
  mov.u32 block_y, %ctaid.y;
  mov.u32 entry, %ctaid.z;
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
  griddepcontrol.wait;

  IF(COPIES_PROBLEMS, `COPY_PROBLEM', `
  ld.param.u64 offsets, [arguments + PREPARE_OFFSETS];
  setp.eq.u64 is, offsets, 0;
  @is bra.uni convert;
  setp.ne.u32 is, block_y, 0;
  sub.u32 block_y, block_y, 1;
  @is bra.uni convert;
  setp.ne.u32 is, block_x, 0;
  @is ret;
  LIST_SEGMENTS
  ret;')

convert:
  mul.lo.u32 row, block_y, 8 * ROWS;
  setp.ge.u32 is, row, m;
  @is ret;
  add.u32 row, row, warp;
  mad.lo.u32 word, block_x, 32, lane;
  shl.b32 column, word, 3;
  setp.lt.u32 in_columns, column, k;
  FIND_SOURCE_ROWS
  setp.ge.u32 is, read, READ_16_BIT;
  @is bra.uni read_16_bit;
  setp.eq.u32 is, read, READ_MXFP4;
  @is bra.uni read_mxfp4;
  READ_FP4(4)
  bra.uni expand_nvfp4;
read_mxfp4:
  READ_FP4(5)
  bra.uni expand_mxfp4;

read_16_bit:
  mad.wide.u32 data, word, 16, data;
  FOR(`I', ROWS, `
  FOR(`J', 4, `
  mov.b32 REG(raw, 4 * I + J), 0;')
  ADDRESS_OF_ROW
  @REG(present, I) ld.global.v4.b32 REGS(raw, 4 * I, 4), [address];')
  setp.ne.u32 is, read, READ_16_BIT;
  @is bra.uni quantize;
  FOR(`I', ROWS, `FOR(`J', 4, `
  prmt.b32 REG(pair, 4 * I + J), REG(raw, 4 * I + J / 2), REG(raw, 4 * I + J / 2 + 2), IF(J % 2, 0x7632, 0x5410);')')
  bra.uni write;

quantize:
  ld.param.u32 carry, [arguments + PREPARE_IS_BF16];
  setp.ne.u32 is_bf16, carry, 0;
  setp.eq.u32 is, read, READ_AND_QUANTIZE_MX;
  @is bra.uni quantize_mxfp4;
  ld.param.u64 address, [source + SOURCE_GLOBAL_AT];
  setp.ne.u64 is, address, 0;
  mov.b32 factor, 0f3F800000;
  @is ld.global.f32 factor, [address];
  ld.param.f32 global, [source + SOURCE_GLOBAL];
  mul.rn.f32 global, global, factor;
  QUANTIZE_ROWS(NV, 2)
  // Padding stays zero even under a global scale that makes every block NaN.
  FOR(`I', ROWS, `
  selp.b32 REG(scale, I), REG(scale, I), 0, REG(present, I);')
expand_nvfp4:
  EXPAND_ROWS(MODE_NV_F16)
  bra.uni write;
quantize_mxfp4:
  ld.param.u32 read, [arguments + PREPARE_RULE];
  QUANTIZE_MX_CARRY(carry, read)
  QUANTIZE_ROWS(MX, 4)
expand_mxfp4:
  EXPAND_ROWS(MODE_MX_BF16)

write:
  WRITE_ROWS
  ret;
}
')
m4_divert(0)m4_dnl
