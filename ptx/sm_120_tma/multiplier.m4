// The multipliers, eight warps. Tokens are the instruction's A operand, so that a thread's sums lie along rows of c.
//
// Warp w has 16 of each 32 tokens, from 16 * (w % 2): their scales lie side by side in a tile. It has two groups of 16 weight
// rows, which are neighbours, or the same rows of both products. A group is two of the instruction's tiles, and row n of
// tile j is the group's row 4 * (n / 2) + 2 * (j ^ n / 4) + n % 2. Lane 4g + t thus sums columns 4t to 4t + 3, and ldmatrix
// meets no bank conflict.
DEF(`GROUP_CODES', IF(PRODUCTS == 2, WEIGHT_BYTES, 16 * ROW_BYTES))
DEF(`GROUP_SCALES', IF(PRODUCTS == 2, PANEL_BYTES, 16 * 16))

// SUM_AT(token tile, 2 * group + j)
m4_define(`SUM_AT', `EVAL(4 * (4 * ($1) + ($2)))')

// GROUP_ROW(row, n, j)
m4_define(`GROUP_ROW', `{
  .reg .b32 bits;
  shr.u32 bits, $2, 2;
  xor.b32 bits, bits, $3;
  and.b32 $1, $2, 1;
  mad.lo.u32 $1, bits, 2, $1;
  and.b32 bits, $2, 6;
  mad.lo.u32 $1, bits, 2, $1;
  add.u32 $1, $1, warp_column;
  }')

// SWIZZLED(offset, row, chunk)
m4_define(`SWIZZLED', `
  and.b32 $1, $2, 7;
  xor.b32 $1, $1, $3;
  shl.b32 $1, $1, 4;
  mad.lo.u32 $1, $2, ROW_BYTES, $1;')

// MULTIPLY(format, `what to do to the word of scales SCALE_WORD')
m4_define(`MULTIPLY', `m4_define(`FORMAT', $1)
  FOR(`I', 8, `m4_define(`SCALE_WORD', REG(scales, I))
  $2')
  FOR(`I', 4, `FOR(`J', 4, `
  SCALED_MMA(SUM_AT(I, J), token_codes, 4 * I, weight_codes, 2 * J, REG(scales, I), REG(scales, 4 + J))')')')

// A thread finishes two patches in turn, of four columns: a group each, or under a gate half of the tokens each.
DEF(`PATCH_ROWS', 8 / PRODUCTS)
m4_define(`ROW_FAR', `EVAL(32 * (($1) / 2) + 8 * (($1) % 2))')

// TAKE_PATCH(registers, patch): as the finish has its values.
m4_define(`TAKE_PATCH', `FOR(`LINE', 4 * PRODUCTS, `FOR(`R', PATCH_ROWS, `
  DEF(`OF_TILE', R / 2 + IF(PRODUCTS == 2, 2 * $2, 0))
  DEF(`OF_PAIR', IF(PRODUCTS == 2, LINE / 2, 2 * $2 + LINE / 2))
  DEF(`WITHIN', 2 * (R % 2) + LINE % 2)
  selp.b32 REG($1, LINE * PATCH_ROWS + R), REG(sum, SUM_AT(OF_TILE, OF_PAIR ^ 1) + WITHIN),
      REG(sum, SUM_AT(OF_TILE, OF_PAIR) + WITHIN), crossed;')')')

m4_define(`OWN_COLUMNS', `
  mov.b32 $1, column;
  mov.b32 $2, columns_left;')

m4_define(`OWN_TOKENS', `
  add.u32 $1, token, own_token;
  mov.b32 $2, own_token;
  mov.b32 $3, tokens;')
{
  .reg .pred last, crossed, plain, gated, is_f16, is_f32, aligned;
  .reg .b64 problem, address, row_stride, bits;
  .reg .b32 stage, parity, barriers, base, k_left, in_step, warp_column, own_token, columns_left, row, n, j, other;
  .reg .b32 token_codes_at, weight_codes_at, token_scales_at, weight_scales_at, at, turn, skew;
  .reg .b32 token_codes<16>, weight_codes<8>, scales<8>, sum<64>, value<32>, waiting<32>;
  OPEN_FINISH(`', problem + PROBLEM_FINISH, entry, PATCH_ROWS, `ROW_FAR(ROW)', 4, IF(PRODUCTS == 2, TWO_SIDES, ONE_SIDE),
    `OWN_COLUMNS', `OWN_TOKENS')
  mov.u32 stage, 0;
  mov.u32 parity, 0;
  griddepcontrol.wait;
  griddepcontrol.launch_dependents;

next_tile:
  TAKE_RECORD(all_stored)
  ld.shared.u32 k_left, [record + FACTS_K];

  shr.u32 warp_column, warp, 1;
  mul.lo.u32 warp_column, warp_column, EVAL(TILE_COLUMNS / 4);
  and.b32 own_token, warp, 1;
  shl.b32 own_token, own_token, 4;
  and.b32 row, lane, 15;
  add.u32 row, row, own_token;
  shr.u32 j, lane, 4;
  SWIZZLED(token_codes_at, row, j)
  and.b32 n, lane, 7;
  GROUP_ROW(row, n, j)
  bfe.u32 other, lane, 3, 1;
  SWIZZLED(weight_codes_at, row, other)
  shr.u32 n, lane, 2;
  add.u32 own_token, own_token, n;
  and.b32 other, lane, 1;
  mad.lo.u32 row, other, 8, own_token;
  shl.b32 token_scales_at, row, 4;
  // A tile may start halfway down a panel that was copied whole.
  GROUP_ROW(row, n, 0)
  and.b32 other, column, EVAL(PANEL_ROWS - 1);
  setp.eq.u32 test, staged_panels, staged_token_panels;
  @test add.u32 row, row, other;
  LAYOUT_SCALE_ROW(bits, row, LAYOUT_TILED, 0)
  cvt.u32.u64 weight_scales_at, bits;
  CLEAR(sum, 0, 64)

next_step:
  mad.lo.u32 barriers, stage, 8, control;
  mad.lo.u32 base, stage, STAGE_BYTES, stages;
  mov.u32 in_step, 0;
  WAIT(barriers + STAGE_FULL, parity)
  bar.warp.sync -1;
next_depth:
  .pragma "nounroll";
  shr.u32 turn, in_step, 1;
  xor.b32 at, token_codes_at, turn;
  add.u32 at, at, base;
  FOR(`I', 4, `
  ldmatrix.sync.aligned.m8n8.x4.shared.b16 REGS(token_codes, 4 * I, 4), [at + EVAL(STAGE_TOKENS + 32 * I * ROW_BYTES)];')
  xor.b32 at, weight_codes_at, turn;
  add.u32 at, at, base;
  FOR(`G', 2, `
  ldmatrix.sync.aligned.m8n8.x4.shared.b16 REGS(weight_codes, 4 * G, 4), [at + EVAL(G * GROUP_CODES)];')
  shr.u32 turn, in_step, block_shift;
  shr.u32 other, turn, 2;
  mad.lo.u32 other, other, SCALE_TILE_BYTES, base;
  add.u32 at, other, token_scales_at;
  ld.shared.v4.u32 REGS(scales, 0, 4), [at + STAGE_TOKEN_SCALES];
  FOR(`J', 2, `
  xor.b32 at, weight_scales_at, EVAL(2 * 16 * J);
  add.u32 at, at, other;
  FOR(`G', 2, `
  ld.shared.u32 REG(scales, 4 + 2 * G + J), [at + EVAL(STAGE_WEIGHT_SCALES + G * GROUP_SCALES)];')')
  add.u32 in_step, in_step, MMA_K;
  sub.s32 k_left, k_left, MMA_K;
  setp.eq.u32 last, in_step, STEP_K;
  setp.le.or.s32 last, k_left, 0, last;
  @!last bra.uni stage_kept;
  WARP_ARRIVE(barriers + STAGE_FREE)
stage_kept:
  @!nvfp4 bra.uni as_mxfp4;
  MULTIPLY(nvfp4, `and.b32 SCALE_WORD, SCALE_WORD, 0x7F7F7F7F;')
  bra.uni multiplied;
as_mxfp4:
  // A word serves two instructions.
  and.b32 skew, turn, 2;
  shl.b32 skew, skew, 3;
  MULTIPLY(mxfp4, `shr.u32 SCALE_WORD, SCALE_WORD, skew;')
multiplied:
  @!last bra.uni next_depth;
  NEXT_STAGE(stage, parity, STAGES)
  setp.gt.s32 test, k_left, 0;
  @test bra.uni next_step;

  // The record is kept until here, since it takes fewer registers than what it holds.
  ld.shared.v4.u32 {token, tokens, column, entry}, [record + RECORD_TOKEN];
  ld.shared.u32 columns_left, [record + RECORD_COLUMN_END];
  ld.shared.u64 problem, [record + RECORD_PROBLEM];
  WARP_ARRIVE(record_barriers + RECORD_FREE)
  and.b32 other, lane, 3;
  setp.ge.u32 crossed, other, 2;
  mad.lo.u32 column, other, 4, column;
  add.u32 column, column, warp_column;
  sub.s32 columns_left, columns_left, column;
  TAKE_PATCH(value, 0)
  TAKE_PATCH(waiting, 1)
  mov.u32 turn, 0;
next_patch:
  .pragma "nounroll";
  LOAD_FACTORS(`', 0)
  FINISH_KIND(plain, gated, is_f16, is_f32)
  IF(PRODUCTS == 1, `@plain bra.uni plainly;')
  FINISH_FULLY(value, finished, finished)
  IF(PRODUCTS == 1, `
plainly:
  SCALE(value)')
finished:
  add.u32 row, token, own_token;
  POINT_AT_REAL(address, FINISH_C, row, column)
  ld.u64 row_stride, [problem + PROBLEM_FINISH + FINISH_C + REALS_STRIDE];
  selp.b64 bits, 15, 7, is_f32;
  {
  .reg .b64 both;
  or.b64 both, address, row_stride;
  and.b64 bits, bits, both;
  }
  setp.eq.u64 aligned, bits, 0;
  setp.ge.and.s32 aligned, columns_left, 4, aligned;
  sub.s32 other, tokens, own_token;
  FOR(`R', PATCH_ROWS, `
  setp.le.s32 test, other, ROW_FAR(R);
  @test bra patch_stored;
  STORE_QUAD(address, value, R, PATCH_ROWS, columns_left, aligned, is_f16, is_f32)
  mad.lo.u64 address, row_stride, EVAL(ROW_FAR(R + 1) - ROW_FAR(R)), address;')
patch_stored:
  bar.warp.sync -1;
  COPY(value, 0, waiting, 0, 32)
  IF(PRODUCTS == 2, `add.u32 own_token, own_token, EVAL(WIDTH / 2);', `add.u32 column, column, 16;
  sub.s32 columns_left, columns_left, 16;')
  xor.b32 turn, turn, 1;
  setp.ne.u32 test, turn, 0;
  @test bra.uni next_patch;
  bra.uni next_tile;
all_stored:
}
