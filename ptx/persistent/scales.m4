// The scale warps: bring scales of any layout and alignment into tiles of the 128x4 layout, with zeros past K.
//
// A warp serves one panel, and takes turns at it with others, so that several steps' loads are in flight. Lane l holds
// rows l, l + 32, l + 64 and l + 96, whose words lie side by side in a tile. Rows past the end repeat the last one.

// IF_PRESENT guards an instruction on word W, since MXFP4 has only the first half of a step's words, and
// beside MXFP8 only the first.
m4_define(`IF_PRESENT', `IF(W >= STEP_WORDS / 2, @nvfp4, `IF(W, @!mxfp8)')')
m4_define(`ROW_WORDS', `{FOR(`W', $1, `IF(W, `, ')REG(word, 4 * W + Q)')}')
m4_define(`EACH_WORD', `FOR(`W', STEP_WORDS, `FOR(`Q', 4, `$1')')')
{
  .reg .pred of_tokens, wanted, in_step, exists;
  .reg .b64 origin, pitch, entry_stride, wide, row_start<4>, at<4>, along, address;
  .reg .b32 panel, turn, turns, operand, layout, access, place, stage, parity, barriers, to;
  .reg .b32 step, end_step, step_blocks, blocks, block, first_row, end_row, row, word<EVAL(4 * STEP_WORDS)>, part, other;

  sub.u32 other, warp, FIXED_WARPS;
  div.u32 turn, other, staged_panels;
  rem.u32 panel, other, staged_panels;
  ld.param.u32 turns, [arguments + JOB_SCALE_TURNS];
  setp.lt.u32 of_tokens, panel, staged_token_panels;
  sub.u32 other, panel, staged_token_panels;
  add.u32 operand, other, 1;
  selp.u32 operand, 0, operand, of_tokens;
  add.u32 place, other, TOKEN_PANELS;
  selp.u32 place, panel, place, of_tokens;
  mad.lo.u32 place, place, PANEL_BYTES, stages;
  mad.lo.u32 place, lane, 16, place;
  ld.param.u32 layout, [arguments + JOB_WEIGHT_SCALE_LAYOUT];
  @of_tokens ld.param.u32 layout, [arguments + JOB_TOKEN_SCALE_LAYOUT];
  shr.u32 step_blocks, step_k, block_shift;
  mov.u32 stage, 0;
  mov.u32 parity, 1;
  griddepcontrol.wait;

next_tile:
  TAKE_RECORD(all_staged)
  ld.shared.v2.u32 {step, end_step}, [record + RECORD_FIRST_STEP];
  ld.shared.u32 end_row, [record + FACTS_N];
  ld.shared.u32 blocks, [record + FACTS_K];
  mad.lo.u32 other, operand, OPERAND_BYTES, record;
  ld.shared.v2.u64 {origin, pitch}, [other + OPERAND(0, SCALES)];
  ld.shared.u64 entry_stride, [other + OPERAND(0, SCALE_ENTRY_STRIDE)];
  ld.shared.u16 access, [other + OPERAND(0, ACCESS)];
  WARP_ARRIVE(record_barriers + RECORD_FREE)

  shr.u32 blocks, blocks, block_shift;
  mad.lo.u32 first_row, panel, PANEL_ROWS, token;
  selp.u32 first_row, first_row, column, of_tokens;
  @of_tokens add.u32 end_row, token, tokens;
  setp.lt.u32 wanted, first_row, end_row;
  sub.u32 end_row, end_row, 1;
  add.u32 first_row, first_row, lane;
  cvt.u64.u32 wide, entry;
  mad.lo.u64 origin, wide, entry_stride, origin;
  FOR(`Q', 4, `
  add.u32 row, first_row, EVAL(32 * Q);
  min.u32 row, row, end_row;
  LAYOUT_SCALE_ROW(wide, row, layout, pitch)
  add.u64 REG(row_start, Q), origin, wide;')

next_step:
  setp.ne.u32 test, turn, 0;
  @test bra.uni step_passed;
  mov.u32 turn, turns;
  mad.lo.u32 barriers, stage, 8, control;
  mad.lo.u32 to, stage, STAGE_BYTES, place;
  mul.lo.u32 block, step, step_blocks;
  add.u32 other, block, step_blocks;
  setp.le.and.u32 test, other, blocks, wanted;
  setp.ne.and.u32 test, access, ACCESS_BYTE, test;
  @!test bra.uni by_bytes;

  setp.eq.u32 test, layout, LAYOUT_TILED;
  selp.u32 other, SCALE_TILE_BYTES, 4, test;
  shr.u32 part, block, 2;
  FOR(`Q', 4, `
  mad.wide.u32 REG(at, Q), part, other, REG(row_start, Q);')
  setp.eq.u32 test, access, ACCESS_WORD;
  @test bra.uni by_words;
  setp.eq.u32 test, access, ACCESS_PAIR;
  @test bra.uni by_pairs;
  FOR(`Q', 4, `
  @nvfp4 ld.global.L2::128B.v4.u32 ROW_WORDS(4), [REG(at, Q)];
  @!nvfp4 ld.global.L2::128B.v2.u32 ROW_WORDS(2), [REG(at, Q)];')
  bra.uni loaded;
by_words:
  EACH_WORD(`
  mad.wide.u32 address, other, W, REG(at, Q);
  IF_PRESENT ld.global.L2::128B.u32 REG(word, 4 * W + Q), [address];')
  bra.uni loaded;
by_pairs:
  EACH_WORD(`
  IF_PRESENT ld.global.L2::128B.u16 REG(word, 4 * W + Q), [REG(at, Q) + EVAL(4 * W)];
  IF_PRESENT ld.global.u16 part, [REG(at, Q) + EVAL(4 * W + 2)];
  IF_PRESENT prmt.b32 REG(word, 4 * W + Q), REG(word, 4 * W + Q), part, 0x5410;')
loaded:
  WAIT(barriers + STAGE_FREE, parity)
  CLEAR_SIGNS(word, 4 * STEP_WORDS)
  FOR(`W', STEP_WORDS, `
  IF_PRESENT st.shared.v4.u32 [to + EVAL(STAGE_TOKEN_SCALES + W * SCALE_TILE_BYTES)], REGS(word, 4 * W, 4);')
  bra.uni stored;

  // For odd addresses, AITER's shuffle and the step in which K ends. A byte past K is never read.
by_bytes:
  WAIT(barriers + STAGE_FREE, parity)
  @!wanted bra.uni stored;
next_word:
  FOR(`Q', 4, `
  mov.u32 REG(word, Q), 0;')
  FOR(`B', 4, `
  setp.lt.u32 exists, block, blocks;
  mov.u64 along, 0;
  LAYOUT_ADD_SCALE_COLUMN(along, block, layout)
  FOR(`Q', 4, `
  add.u64 address, REG(row_start, Q), along;
  mov.u32 part, 0;
  @exists ld.global.u8 part, [address];
  mad.lo.u32 REG(word, Q), part, EVAL(1 << 8 * B), REG(word, Q);')
  add.u32 block, block, 1;')
  CLEAR_SIGNS(word, 4)
  st.shared.v4.u32 [to + STAGE_TOKEN_SCALES], REGS(word, 0, 4);
  add.u32 to, to, SCALE_TILE_BYTES;
  sub.u32 other, step_blocks, 1;
  and.b32 other, other, block;
  setp.ne.u32 in_step, other, 0;
  setp.lt.and.u32 test, block, blocks, in_step;
  @test bra.uni next_word;

stored:
  fence.proxy.async.shared::cta;
  WARP_ARRIVE(barriers + STAGE_FULL)
step_passed:
  sub.u32 turn, turn, 1;
  NEXT_STAGE(stage, parity, STAGES)
  add.u32 step, step, 1;
  setp.lt.u32 test, step, end_step;
  @test bra.uni next_step;
  bra.uni next_tile;
all_staged:
}
