// The stream kernels, for sm_90 and later: the decode kernels' commonest products, with the copies taken off the warps
// that multiply. block.m4 gives the tiling.
//
// Contract. K is a multiple of 32; layouts are linear; codes and activations, which have 16 bits, are aligned to 16 bytes.
//
// A stage, filled by the four warps of loaders.m4:
//   codes        [pair of slices][weight row][128 bytes], in the 128-byte swizzle of a tensor map
//   activations  [token][the values of a step, and TOKEN_PADDING]
//   scales       [weight row][a granule for each pair of slices, and an odd number in all]
//
// Who waits on what. Barrier 0 publishes the mbarriers. For each stage, the loaders wait for `free', on which every worker
// warp arrives, and the workers for `weights' and, if they quantise, first for `tokens'. finish.m4 orders the sums.

m4_include(`ptx/decode/block.m4')
m4_include(`ptx/decode/loaders.m4')

// The mbarriers of a stage, from `barrier'.
m4_define(`WEIGHTS_BARRIER', 0)
m4_define(`FREE_BARRIER', 8)
m4_define(`TOKENS_BARRIER', `IF(QUANTIZES, 16, 0)')
m4_define(`STAGE_BARRIER_BYTES', 24)
ASSERT(STAGE_BARRIER_BYTES * STREAM_MAX_STAGES == STREAM_BARRIER_BYTES, `the barriers fit')

// AWAIT(which barrier, parity)
m4_define(`AWAIT', `{
  .reg .pred passed;
AGAIN:
  mbarrier.try_wait.parity.shared.b64 passed, [barrier + $1], $2;
  @!passed bra AGAIN;
  }')

// NEXT_STEP(label): moves `stage', `barrier' and `phase' on, and repeats while any of K is left.
m4_define(`NEXT_STEP', `{
  .reg .pred wraps, more;
  add.u32 stage, stage, stage_bytes;
  add.u32 barrier, barrier, STAGE_BARRIER_BYTES;
  setp.eq.u32 wraps, barrier, barriers_end;
  @wraps mov.b32 stage, ring;
  @wraps mov.b32 barrier, barriers;
  @wraps xor.b32 phase, phase, 1;
  sub.s32 k_left, k_left, step_k;
  setp.gt.s32 more, k_left, 0;
  @more bra.uni $1;
  }')

// Lane 4g + t reads chunk t of the rows own_row + 8i in two halves, and for t > 1 the second half first. With the even
// rows in the lanes below 16, neither those reads nor the matching ones of the tokens meet in a bank.
m4_define(`POINT_AT_OPERANDS', `
  .reg .b32 own_row, slice_k, scale_order, code_at<2>, scale_at<4>, token_at<EVAL(2 * TOKEN_TILES)>;
  {
  .reg .pred exchanged;
  .reg .b32 g, t, half, odd, row, chunk, number, pitch, start, stride, last_token;
  .reg .b64 own_weights, wide;
  DIVIDE(g, t, lane, 2)
  shr.u32 half, t, 1;
  setp.ne.u32 exchanged, half, 0;
  selp.b32 scale_order, NV_EXCHANGED, NV_IN_ORDER, exchanged;
  DIVIDE(odd, own_row, g, 2)
  mad.lo.u32 own_row, own_row, 2, odd;
  mul.lo.u32 slice_k, slice, SLICE_K;
  mad.lo.u32 chunk, slice, 4, t;

  shr.u32 row, slice, 1;
  mad.lo.u32 row, row, groups, group;
  mad.lo.u32 row, row, GROUP_ROWS, own_row;
  lop3.b32 number, chunk, 7, own_row, 0x6A;
  mad.lo.u32 number, row, 8, number;
  mad.lo.u32 number, number, 2, half;
  shl.b32 code_at0, number, 3;
  xor.b32 code_at1, code_at0, 8;

  POINT_AT_OWN_WEIGHTS(is_up)
  ld.param.u32 start, [own_weights + WEIGHTS_SCALES];
  ld.param.u32 stride, [own_weights + WEIGHTS_SCALE_BATCH_STRIDE];
  mad.lo.u32 start, weight_entry, stride, start;
  ld.param.u32 stride, [own_weights + WEIGHTS_SCALE_STRIDE_1];
  add.u32 row, first_column, own_row;
  mad.lo.u32 start, row, stride, start;
  SCALE_PITCH(pitch)
  mad.lo.u32 row, group, GROUP_ROWS, own_row;
  ARGUMENT(number, ARG_SCALES_AT)
  mad.lo.u32 number, chunk, GRANULE / 8, number;
  mad.lo.u32 number, row, pitch, number;
  // Rows eight apart start at the same place within a granule.
  and.b32 start, start, GRANULE - 1;
  add.u32 number, number, start;
  FOR(`ROW', 4, `
  mad.lo.u32 REG(scale_at, ROW), pitch, EVAL(8 * ROW), number;')

  // Absent tokens repeat the last one.
  sub.u32 last_token, tokens, 1;
  mad.lo.u32 pitch, step_k, 2, TOKEN_PADDING;
  ARGUMENT(start, ARG_TOKENS_AT)
  mad.lo.u32 start, chunk, 64, start;
  FOR(`TILE', TOKEN_TILES, `
  add.u32 number, g, EVAL(8 * TILE);
  min.u32 number, number, last_token;
  mad.lo.u32 number, number, pitch, start;
  mad.lo.u32 REG(token_at, 2 * TILE), half, 32, number;
  mad.lo.s32 REG(token_at, 2 * TILE + 1), half, -32, number;')
  }')

// READ_TOKENS(register, first): the raw values of TILE that meet WORD.
m4_define(`READ_TOKENS', `
  add.u32 at, stage, REG(token_at, 2 * TILE + WORD / 2);
  ld.shared.v4.b32 REGS($1, $2, 4), [at + EVAL(16 * WORD)];')

m4_define(`FETCH_OPERAND', `IF(QUANTIZES, `
  FOR(`AT', 4, `
  mov.b32 REG(operand, AT), REG(rounded, 16 * TILE + 4 * WORD + AT);')', `
  READ_TOKENS(raw, 0)
  REORDER(operand, 0, raw, 0)')')

// A lane holds whole blocks, and rounds them while the weights are still on their way.
m4_define(`QUANTIZE_TOKENS', `
  AWAIT(TOKENS_BARRIER, phase)
  FOR(`TILE', TOKEN_TILES, `
  FOR(`WORD', 4, `READ_TOKENS(raw, 4 * WORD)')
  ROUND_TO_MXFP4(0, 16, `')
  FOR(`WORD', 4, `REORDER(rounded, 16 * TILE + 4 * WORD, raw, 4 * WORD)')')')

m4_define(`WORK', `{
  .reg .pred idle;
  .reg .b32 at, carry, bytes<4>, codes<16>, raw<16>, rounded<EVAL(16 * TOKEN_TILES)>;
  IF(QUANTIZES, `ARGUMENT(at, ARG_RULE)
  QUANTIZE_MX_CARRY(carry, at)')
STEP:
  .pragma "nounroll";
  setp.le.s32 idle, k_left, slice_k;
  @idle bra.uni WORKED;
  IF(QUANTIZES, `QUANTIZE_TOKENS')
  AWAIT(WEIGHTS_BARRIER, phase)
  FOR(`ROW', 4, `
  add.u32 at, stage, REG(scale_at, ROW);
  ld.shared.IF(IS_NV, u16, u8) REG(bytes, ROW), [at];')
  FOR(`SIDE', 2, `
  add.u32 at, stage, REG(code_at, SIDE);
  FOR(`ROW', 4, `
  ld.shared.v2.b32 REGS(codes, 4 * ROW + 2 * SIDE, 2), [at + EVAL(1024 * ROW)];')')
  MULTIPLY(scale_order)
  bar.warp.sync ALL_LANES;
  @leader mbarrier.arrive.shared.b64 _, [barrier + FREE_BARRIER];
  NEXT_STEP(STEP)
WORKED:
  }')

// KERNEL(name, weight type, operand type, tokens, registers, whether it quantises)
m4_define(`KERNEL', `
SET_TYPES($2, $3, $4)
DEF(`QUANTIZES', $6)
.visible .entry $1(.param .align 64 .b8 arguments[STREAM_SIZE])
.maxnreg $5
{
  .reg .pred leader, loads;
  .reg .b32 stages, stage, stage_bytes, barrier, barriers, barriers_end, phase, threads;
  .reg .b64 maps;
  .reg .f32 sum<EVAL(8 * TOKEN_TILES)>;
  PREFETCH_MAPS
  LOCATE(STREAM_LOADERS)
  ARGUMENT(stages, ARG_STAGES)
  ARGUMENT(stage_bytes, ARG_STAGE_BYTES)
  ARGUMENT(barriers, ARG_INBOX_AT)
  add.u32 barriers, barriers, ring;
  sub.u32 barriers, barriers, BARRIER_BYTES + STREAM_BARRIER_BYTES;
  mad.lo.u32 barriers_end, stages, STAGE_BARRIER_BYTES, barriers;
  mov.b32 stage, ring;
  mov.b32 barrier, barriers;
  mov.u32 threads, %ntid.x;
  setp.eq.u32 leader, lane, 0;
  setp.lt.s32 loads, thread, 0;
  @!loads bra.uni WORKER;
  LOAD
  ret;
WORKER:
  bar.sync 0, threads;
  OPEN_INBOX
  POINT_AT_OPERANDS
  griddepcontrol.wait;
  griddepcontrol.launch_dependents;
  LOAD_FACTORS
  FOR(`AT', 8 * TOKEN_TILES, `
  mov.b32 REG(sum, AT), 0;')
  mov.b32 phase, 0;
  WORK
  FINISH
  ret;
}')

STREAM_KERNELS(`KERNEL')
