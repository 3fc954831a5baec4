m4_divert(-1)
// A lane's codes and scales, in any layout: each is a sum of strides over the bits of the row and of the chunk.
// Rows past N repeat the last row. What lies past K is zero, so that no padding is read.

// OWN_WEIGHTS(type, register, FIELD): of b or b2, whichever this group reads.
m4_define(`OWN_WEIGHTS', `ld.param.$1 $2, [own_weights + $3];')

// ADD_STRIDES(address, count, FIELD of the weights)
m4_define(`ADD_STRIDES', `
  OWN_WEIGHTS(b32, stride, $3)
  mad.wide.u32 $1, $2, stride, $1;')

// ROW_ADDRESS(address, of the group, FIELD for rows within 16, FIELD for 16 rows)
m4_define(`ROW_ADDRESS', `
  OWN_WEIGHTS(b32, stride, $3)
  mul.lo.u32 number, low_row, stride;
  OWN_WEIGHTS(b32, stride, $4)
  mad.lo.u32 number, high_row, stride, number;
  mad.wide.u32 $1, number, 1, $2;')

m4_define(`CLEAR_WEIGHTS', `
  FOR(`AT', 16, `
  mov.b32 REG(next_codes, AT), 0;')
  FOR(`AT', 4, `
  mov.b32 REG(next_bytes, AT), 0;')')

m4_define(`POINT_AT_WEIGHTS', `
  .reg .b32 next_codes<16>, next_bytes<4>, code_step, scale_step;
  .reg .b64 code_from<4>, scale_from<4>;
  {
  .reg .b32 number, stride, column_part, last_row, row, low_row, high_row;
  .reg .b64 own_weights, wide, wide_entry, code_base, scale_base;
  POINT_AT_OWN_WEIGHTS(is_up)
  cvt.u64.u32 wide_entry, weight_entry;
  min.u32 row, first_column, last_column;
  and.b32 row, row, -GROUP_ROWS;
  sub.u32 last_row, last_column, row;

  OWN_WEIGHTS(b64, code_base, WEIGHTS_CODES)
  OWN_WEIGHTS(b64, wide, WEIGHTS_CODE_BATCH_STRIDE)
  mad.lo.u64 code_base, wide_entry, wide, code_base;
  shr.u32 number, row, 4;
  ADD_STRIDES(code_base, number, WEIGHTS_CODE_STRIDE_16)
  ARGUMENT(stride, ARG_CODE_CHUNK_STRIDE)
  mad.wide.u32 code_base, chunk, stride, code_base;
  mul.lo.u32 code_step, stride, 4;
  shl.b32 code_step, code_step, slice_shift;

  OWN_WEIGHTS(b64, scale_base, WEIGHTS_SCALES)
  OWN_WEIGHTS(b64, wide, WEIGHTS_SCALE_BATCH_STRIDE)
  mad.lo.u64 scale_base, wide_entry, wide, scale_base;
  shr.u32 number, row, 7;
  ADD_STRIDES(scale_base, number, WEIGHTS_SCALE_STRIDE_128)
  bfe.u32 number, row, 5, 2;
  ADD_STRIDES(scale_base, number, WEIGHTS_SCALE_STRIDE_32)
  mov.b32 column_part, 0;
  FOR(`BIT', 4, `
  bfe.u32 number, chunk, BIT, IF(BIT < 3, 1, 29);
  ARGUMENT(stride, ARG_SCALE_CHUNK_STRIDES + 4 * BIT)
  mad.lo.u32 column_part, number, stride, column_part;')
  mad.wide.u32 scale_base, column_part, 1, scale_base;
  shr.u32 scale_step, slices, 1;
  mul.lo.u32 scale_step, scale_step, stride;

  FOR(`ROW', 4, `
  add.u32 row, g, EVAL(8 * ROW);
  min.u32 row, row, last_row;
  and.b32 low_row, row, 15;
  shr.u32 high_row, row, 4;
  ROW_ADDRESS(REG(code_from, ROW), code_base, WEIGHTS_CODE_STRIDE_1, WEIGHTS_CODE_STRIDE_16)
  ROW_ADDRESS(REG(scale_from, ROW), scale_base, WEIGHTS_SCALE_STRIDE_1, WEIGHTS_SCALE_STRIDE_16)')
  CLEAR_WEIGHTS
  }')

m4_define(`ADVANCE_WEIGHTS', `FOR(`ROW', 4, `
  mad.wide.u32 REG(code_from, ROW), code_step, 1, REG(code_from, ROW);
  mad.wide.u32 REG(scale_from, ROW), scale_step, 1, REG(scale_from, ROW);')')

m4_define(`READ_WEIGHTS', `
  FOR(`ROW', 4, `
  @within_k ld.global.L1::no_allocate.L2::128B.v4.b32 REGS(next_codes, 4 * ROW, 4), [REG(code_from, ROW)];')
  FOR(`ROW', 4, `
  @within_k ld.global.L2::128B.IF(IS_NV, u16, u8) REG(next_bytes, ROW), [REG(scale_from, ROW)];')')
m4_divert(0)m4_dnl
