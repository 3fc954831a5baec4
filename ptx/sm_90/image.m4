m4_divert(-1)
// x: the activations as 16-bit values in the order and swizzle that wgmma reads, so that a token stage is one bulk copy.
//
// It is [steps of 64 columns, in pairs][rows, padded to 8 in each batch entry][8 chunks of 16 bytes], with zeros where
// there is no input. Chunk c of row r lies at c ^ (r % 8). A product thread t expands weights 16t to 16t + 15 of a step,
// as words w = 0, 1 of pairs q = 0..3 (see SPREAD), so chunk 4w + q holds that pair for t = 0..3.
// A warp makes an image of its 8 rows of each step in shared memory, where stmatrix does the reordering.

// POINT_AT_IMAGE(the first warp's image, which becomes its own; two addresses for stmatrix):
// lane 8q + r gives row r of matrix q.
m4_define(`POINT_AT_IMAGE', `{
  .reg .b32 row, chunk;
  mad.lo.u32 $1, warp, 1024 * STEPS, $1;
  and.b32 row, lane, 7;
  shr.u32 chunk, lane, 3;
  xor.b32 chunk, chunk, row;
  mad.lo.u32 chunk, row, 8, chunk;
  mad.lo.u32 $2`'0, chunk, 16, $1;
  xor.b32 $2`'1, $2`'0, 64;
  }')

// PLACE_WORD(the two addresses, step, word, pairs, first)
m4_define(`PLACE_WORD', `
  stmatrix.sync.aligned.m8n8.x4.shared.b16 [REG($1, $3) + 1024 * $2], REGS($4, $5, 4);')

m4_define(`PLACE_PAIRS', `FOR(`I', STEPS, `FOR(`J', 2, `PLACE_WORD($1, I, J, $2, 8 * I + 4 * J)')')')

// PLACE_FP4(the two addresses, codes, scale bytes)
m4_define(`PLACE_FP4', `{
  .reg .b32 pair<4>, factor<2>;
  FOR(`I', STEPS, `
  IF(I % 2 == 0, `ANY_FACTORS(factor0, factor1, REG($3, I), REG($3, MIN(I + 1, STEPS - 1)))')
  FOR(`J', 2, `EXPAND(pair, 0, 1, REG($2, 2 * I + J), REG(factor, I % 2), !IS_NV, 0)
  PLACE_WORD($1, I, J, pair, 0)')')
  }')

// Sets the column of first_step, and how many x has from there on.
m4_define(`FIND_COLUMNS_LEFT', `
  mul.lo.u32 column, first_step, STEP_COLUMNS;
  add.u32 columns_left, k, 2 * STEP_COLUMNS - 1;
  and.b32 columns_left, columns_left, -2 * STEP_COLUMNS;
  sub.s32 columns_left, columns_left, column;')

// WRITE_IMAGE(image, first row, first step, the columns that x has from there on)
m4_define(`WRITE_IMAGE', `{
  .reg .pred within;
  .reg .b32 x_rows, x_row, at, pair<4>;
  .reg .b64 x, offset;
  ld.param.u64 x, [source + SOURCE_X];
  ld.param.u32 x_rows, [source + SOURCE_X_ROWS];
  add.u32 x_row, m, PREPARE_ROWS - 1;
  and.b32 x_row, x_row, -PREPARE_ROWS;
  mad.lo.u32 x_row, entry, x_row, $2;
  cvt.u64.u32 offset, x_row;
  mad.wide.u32 offset, $3, x_rows, offset;
  mad.lo.u64 x, offset, STEP_BYTES, x;
  mad.wide.u32 x, lane, 16, x;
  mad.lo.u32 at, lane, 16, $1;
  bar.warp.sync ALL_LANES;
  FOR(`I', STEPS, `
  setp.gt.s32 within, $4, STEP_COLUMNS * I;
  FOR(`J', 2, `
  ld.shared.v4.b32 REGS(pair, 0, 4), [at + 1024 * I + 512 * J];
  @within st.global.v4.b32 [x + 512 * J], REGS(pair, 0, 4);')
  mad.wide.u32 x, x_rows, STEP_BYTES, x;')
  }')
m4_divert(0)m4_dnl
