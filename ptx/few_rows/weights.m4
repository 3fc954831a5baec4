m4_divert(-1)
// A lane's codes and scales, in any layout: each is a sum of strides over the bits of the row and of the chunk.
// Rows past N repeat the last row. What lies past K is zero, so that no padding is read.

// ADD_ROWS(address, count, address of a 32-bit stride among the arguments)
m4_define(`ADD_ROWS', `{
  .reg .b32 stride;
  ld.param.b32 stride, [$3];
  mad.wide.u32 $1, $2, stride, $1;
  }')

m4_define(`CLEAR_WEIGHTS', `CLEAR(next_codes, 0, 16) CLEAR(next_bytes, 0, 4)')

m4_define(`POINT_AT_WEIGHTS', `
  .reg .b32 next_codes<16>, next_bytes<4>, code_step, scale_step;
  .reg .b64 code_from<4>, scale_from<4>;
  {
  .reg .b32 count, stride, last_row, row;
  .reg .b64 own, code_base, scale_base;
  POINT_AT_OWN_WEIGHTS(own, is_up)
  min.u32 row, first_column, last_column;
  and.b32 row, row, -GROUP_ROWS;
  sub.u32 last_row, last_column, row;

  ld.param.b64 code_base, [own + WEIGHTS_CODES];
  ADD_STRIDES(code_base, entry, .param, own + WEIGHTS_CODE_BATCH_STRIDE)
  shr.u32 count, row, 4;
  ADD_ROWS(code_base, count, own + WEIGHTS_CODE_STRIDE_16)
  ARGUMENT(stride, ARG_CODE_CHUNK_STRIDE)
  mad.wide.u32 code_base, chunk, stride, code_base;
  mul.lo.u32 code_step, stride, 4;
  shl.b32 code_step, code_step, slice_shift;

  ld.param.b64 scale_base, [own + WEIGHTS_SCALES];
  ADD_STRIDES(scale_base, entry, .param, own + WEIGHTS_SCALE_BATCH_STRIDE)
  shr.u32 count, row, 7;
  ADD_ROWS(scale_base, count, own + WEIGHTS_SCALE_STRIDE_128)
  bfe.u32 count, row, 5, 2;
  ADD_ROWS(scale_base, count, own + WEIGHTS_SCALE_STRIDE_32)
  FOR(`BIT', 4, `
  bfe.u32 count, chunk, BIT, IF(BIT < 3, 1, 29);
  ARGUMENT(stride, ARG_SCALE_CHUNK_STRIDES + 4 * BIT)
  mad.wide.u32 scale_base, count, stride, scale_base;')
  shr.u32 scale_step, slices, 1;
  mul.lo.u32 scale_step, scale_step, stride;

  FOR(`ROW', 4, `
  add.u32 row, g, EVAL(8 * ROW);
  min.u32 row, row, last_row;
  mov.b64 REG(code_from, ROW), code_base;
  mov.b64 REG(scale_from, ROW), scale_base;
  FOR(`HIGH', 2, `
  bfe.u32 count, row, EVAL(4 * HIGH), 4;
  ADD_ROWS(REG(code_from, ROW), count, own + IF(HIGH, WEIGHTS_CODE_STRIDE_16, WEIGHTS_CODE_STRIDE_1))
  ADD_ROWS(REG(scale_from, ROW), count, own + IF(HIGH, WEIGHTS_SCALE_STRIDE_16, WEIGHTS_SCALE_STRIDE_1))')')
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
