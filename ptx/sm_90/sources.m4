m4_divert(-1)
// What is read of `source': for each of a warp's STEPS steps, a lane's 16 values, or zeros where present<step> is false.

// FIND_VALUES(whether any are wanted): from the warp's first_row and column, sets the lane's row and column, and
// `data' to the address of the row.
m4_define(`FIND_VALUES', `
  shr.u32 row, lane, 2;
  add.u32 row, row, first_row;
  bfi.b32 column, lane, column, 4, 2;
  setp.lt.and.u32 has_row, row, m, $1;
  GATHER(row, has_row, .param, source + SOURCE_INPUT)
  INPUT_ROW(data, .param, source + SOURCE_INPUT, entry, row)')

m4_define(`FIND_PRESENT', `
  sub.s32 values_left, k, column;
  FOR(`I', STEPS, `
  setp.gt.and.s32 REG(present, I), values_left, STEP_COLUMNS * I, has_row;')')

// READ_FP4(two words for each step, a scale byte for each, address of the row, row of a, column)
m4_define(`READ_FP4', `{
  .reg .pred shuffled;
  .reg .b32 layout, block, byte;
  .reg .b64 from, row_scales, pitch;
  m4_pushdef(`A', `source + SOURCE_INPUT + INPUT_A')
  shr.u32 byte, $5, 1;
  mad.wide.u32 from, byte, 1, $3;
  CLEAR($1, 0, 2 * STEPS)
  CLEAR($2, 0, STEPS)
  FOR(`I', STEPS, `
  @REG(present, I) ld.global.v2.b32 REGS($1, 2 * I, 2), [from + I * STEP_COLUMNS / 2];')
  shr.u32 block, $5, BLOCK_SHIFT;
  ld.param.u8 layout, [A + VIEW_SCALE_LAYOUT];
  setp.ne.u32 shuffled, layout, LAYOUT_LINEAR;
  @shuffled bra.uni in_tiles;
  ld.param.b64 from, [A + VIEW_SCALES];
  ADD_STRIDES(from, entry, .param, A + VIEW_SCALE_ENTRY_STRIDE)
  ADD_STRIDES(from, $4, .param, A + VIEW_SCALE_PITCH)
  mad.wide.u32 from, block, 1, from;
  FOR(`I', STEPS, `
  @REG(present, I) ld.global.u8 REG($2, I), [from + EVAL(I * STEP_COLUMNS >> BLOCK_SHIFT)];')
  bra.uni fetched;
in_tiles:
  VIEW_ROW(row_scales, .param, A, entry, $4, SCALES)
  FOR(`I', STEPS, `
  mov.b64 from, row_scales;
  LAYOUT_ADD_SCALE_COLUMN(from, block, layout)
  add.u32 block, block, STEP_COLUMNS >> BLOCK_SHIFT;
  @REG(present, I) ld.global.u8 REG($2, I), [from];')
fetched:
  m4_popdef(`A')}')

// READ_PAIRS(eight pairs for each step, address of the row, column): in the order of the expansion.
m4_define(`READ_PAIRS', `{
  .reg .b32 stored<EVAL(8 * STEPS)>;
  .reg .b64 from;
  mad.wide.u32 from, $3, 2, $2;
  CLEAR(stored, 0, 8 * STEPS)
  FOR(`I', 2 * STEPS, `
  @REG(present, I / 2) ld.global.v4.b32 REGS(stored, 4 * I, 4), [from + EVAL(I / 2 * STEP_BYTES + I % 2 * 16)];')
  FOR(`I', 2 * STEPS, `REORDER($1, 4 * I, stored, 4 * I)')
  }')
m4_divert(0)m4_dnl
