// The portable family: every product on every NVIDIA GPU from sm_80, on mma.sync m16n8k16.
//
// ptx/tiled/kernel.m4 gives the tiling, the memory map and who waits on what. Tokens reach shared memory as
// 16-bit values, and weights as codes, which each warp expands in its registers.
//
// A warp takes DEPTH slices of a stage. It expands a slice's weights, and then multiplies them by one run of token tiles
// after another, until the block's tokens end. Branches skip the rest: an mma that is predicated off takes as long as any.
//
// A sum allows any order of k that both sides share. Of a slice's 64 values, lane 4g + t takes the 16 from 16t: 8 bytes
// and one scale of weight rows g and g + 8, and 32 bytes of token g. Each quarter of those feeds one instruction. FP8 and
// 16-bit weights take 16 and 32 bytes instead.
//
// The extra shared memory is a table from a scale byte to its multiplier, so the loop is the same for both formats. An
// MXFP4 scale over MX_SMALL, which is rare, has that scale's factor negated, and the sign asks for a second step.
m4_include(`ptx/tiled/kernel.m4')
m4_divert(-1)
DEF(`READS_AHEAD', 0)
DEF(`RING_PITCH', RING_BYTES + 16)
DEF(`EXTRA_BYTES', 256 * 4)
DEF(`A_SWIZZLE_SHIFT', 0)
DEF(`A_SWIZZLE_MASK', 1)
DEF(`A_SCALED', 0)
m4_define(`BOTH_SIGNS', 0x80008000)

m4_define(`FILL_MULTIPLIERS', `{
  .reg .b32 byte, pair, other, to;
  .reg .pred unfinished, large;
  mov.b32 byte, thread;
next_byte:
  .pragma "nounroll";
  IF(B_BITS == 8, `MX_SCALES(pair, other, byte, byte)', `NV_FACTORS(pair, other, byte)')
  IF(TAKES_MXFP4, `min.u32 other, byte, MX_SMALL;
  MX_SMALL_FACTOR(other, other)
  setp.gt.u32 large, byte, MX_SMALL;
  @large xor.b32 other, other, BOTH_SIGNS;
  selp.b32 pair, other, pair, is_mx;')
  mad.lo.u32 to, byte, 4, base;
  st.shared.b32 [to + EXTRA_AT], pair;
  add.u32 byte, byte, THREADS;
  setp.lt.u32 unfinished, byte, 256;
  @unfinished bra next_byte;
  }')

m4_define(`SET_UP_FRAGMENTS', `
  DEF(`RUNS', TOKEN_TILES / RUN_TILES)
  DEF(`OWN_ROWS', 2 * ROW_TILES)
  DEF(`ROW_WORDS', B_BITS / 2)
  ASSERT(THREADS <= 256 && RUNS * RUN_TILES == TOKEN_TILES, `the threads and the token tiles divide evenly')
  .reg .b32 token_offset<2>, code_offset, scale_offset;
  .reg .b32 codes<EVAL(ROW_WORDS * OWN_ROWS)>, multiplier<EVAL(DEPTH * OWN_ROWS)>;
  .reg .b32 weights<EVAL(8 * OWN_ROWS)>, tokens<EVAL(2 * 8 * RUN_TILES)>;
  {
  .reg .b32 row, chunk, sixteen;
  mad.lo.u32 sixteen, slice, EVAL(4 * DEPTH), in_quad;
  FOR(`HALF', 2, `
  mad.lo.u32 chunk, sixteen, 2, HALF;
  STAGED_CHUNK(A, token_offset`'HALF, quad, chunk)')
  add.u32 row, warp_row, quad;
  IF(B_BITS > 4, `mul.lo.u32 chunk, sixteen, EVAL(B_BITS / 8);
  STAGED_CHUNK(B, code_offset, row, chunk)', `shr.u32 chunk, sixteen, 1;
  STAGED_CHUNK(B, code_offset, row, chunk)
  and.b32 chunk, sixteen, 1;
  mad.lo.u32 code_offset, chunk, 8, code_offset;')
  shl.b32 scale_offset, sixteen, 4;
  shr.u32 scale_offset, scale_offset, block_shift;
  mad.lo.u32 scale_offset, row, RING_PITCH, scale_offset;
  add.u32 scale_offset, scale_offset, base;
  }
  IF(B_SCALED, `FILL_MULTIPLIERS')')

// READ_CODES(slice of the warp), for each of the thread's weight rows.
m4_define(`READ_CODES', `{
  .reg .b32 codes_at, second_at;
  xor.b32 codes_at, code_offset, EVAL(PORTABLE_SLICE_K / 2 * ($1));
  add.u32 codes_at, codes_at, stage_at;
  IF(B_BITS == 16, `xor.b32 second_at, codes_at, 16;')
  FOR(`OWN', OWN_ROWS, `FOR(`PIECE', CEIL_DIV(ROW_WORDS, 4), `
  ld.shared.v`'MIN(ROW_WORDS, 4).b32 REGS(codes, ROW_WORDS * OWN + 4 * PIECE, MIN(ROW_WORDS, 4)),
      [IF(PIECE, second_at, codes_at) + EVAL(8 * OWN * B_ROW_BYTES)];')')
  }')

// READ_SCALE(byte, slice of the warp, own row)
m4_define(`READ_SCALE', `{
  .reg .b32 scale_at;
  shr.u32 scale_at, EVAL(PORTABLE_SLICE_K * ($2)), block_shift;
  add.u32 scale_at, scale_at, stage_scale;
  add.u32 scale_at, scale_at, scale_offset;
  IF(B_BITS == 8, `mov.b32 $1, MX_ONE;
  @is_mx') ld.shared.u8 $1, [scale_at + EVAL(RING_OF(B) + 8 * ($3) * RING_PITCH)];
  }')

m4_define(`READ_MULTIPLIERS', `FOR(`NTH', DEPTH * OWN_ROWS, `{
  .reg .b32 byte;
  READ_SCALE(byte, NTH / OWN_ROWS, NTH % OWN_ROWS)
  mad.lo.u32 byte, byte, 4, base;
  ld.shared.b32 multiplier`'NTH, [byte + EXTRA_AT];
  }')')

// PAIR_OF(own row, number): the place among `weights' of one of a row's eight pairs. An instruction takes four neighbours.
m4_define(`PAIR_OF', `EVAL(($1) / 2 * 16 + ($1) % 2 + 2 * ($2))')

// WIDEN_ROW(slice of the warp, own row)
m4_define(`WIDEN_ROW', `FOR(`WORD', ROW_WORDS, `
  DEF(`FIRST_PAIR', PAIR_OF($2, 8 / ROW_WORDS * WORD))
  m4_define(`CODES_OF_ROW', REG(codes, ROW_WORDS * ($2) + WORD))
  IF(B_BITS == 4, `EXPAND_IN_ORDER(weights, FIRST_PAIR, 2, CODES_OF_ROW, REG(multiplier, ($1) * OWN_ROWS + ($2)), 0)')
  IF(B_BITS == 8, `EXPAND_FP8(weights, FIRST_PAIR, 2, CODES_OF_ROW, REG(multiplier, $2))')
  IF(B_BITS == 16, `mov.b32 REG(weights, FIRST_PAIR), CODES_OF_ROW;')')')

// APPLY_EXCESS(slice of the warp): the second step.
m4_define(`APPLY_EXCESS', `{
  .reg .b32 byte, excess;
  @!has_excess bra.uni applied;
  FOR(`OWN', OWN_ROWS, `
  READ_SCALE(byte, $1, OWN)
  MX_EXCESS(excess, byte)
  lop3.b32 excess, excess, REG(multiplier, ($1) * OWN_ROWS + OWN), BOTH_SIGNS, 0xF8;  // with the sign of the first step
  FOR(`NTH', 8, `TIMES(REG(weights, PAIR_OF(OWN, NTH)), REG(weights, PAIR_OF(OWN, NTH)), excess)')')
applied:
  }')

// TOKEN_REGISTER(run, tile of it): the first of eight. Runs alternate between two sets.
m4_define(`TOKEN_REGISTER', `EVAL(8 * (($1) % 2 * RUN_TILES + ($2)))')

// READ_TOKENS(slice of the warp, run): volatile, or ptxas moves it past the branch to just before its use.
m4_define(`READ_TOKENS', `FOR(`SECOND', 2, `{
  .reg .b32 tokens_at;
  add.u32 tokens_at, stage_at, token_offset`'SECOND;
  FOR(`TILE', RUN_TILES, `
  ld.volatile.shared.v4.b32 REGS(tokens, TOKEN_REGISTER($2, TILE) + 4 * SECOND, 4),
      [tokens_at + EVAL(($1) * 2 * PORTABLE_SLICE_K + (($2) * RUN_TILES + TILE) * 8 * A_ROW_BYTES)];')
  }')')

// MULTIPLY_ROWS(quarter, token tile, two B registers)
m4_define(`MULTIPLY_ROWS', `FOR(`ROW_TILE', ROW_TILES, `
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 SUMS(ROW_TILE, $2),
      REGS(weights, PAIR_OF(2 * ROW_TILE, 2 * ($1)), 4), {$3, $4}, SUMS(ROW_TILE, $2);')')

// SPLIT_PAIR(high, low, f16 pair): two bf16 pairs whose sum is exactly that. Infinity has no low part.
m4_define(`SPLIT_PAIR', `{
  .reg .b16 split_half<2>;
  .reg .b32 split_high<2>, split_low<2>;
  .reg .pred split_inexact;
  mov.b32 {split_half0, split_half1}, $3;
  FOR(`PART', 2, `
  cvt.f32.f16 split_low`'PART, split_half`'PART;
  and.b32 split_high`'PART, split_low`'PART, 0xffff0000;
  setp.neu.f32 split_inexact, split_low`'PART, split_high`'PART;
  sub.rn.f32 split_low`'PART, split_low`'PART, split_high`'PART;
  selp.b32 split_low`'PART, split_low`'PART, 0, split_inexact;')
  prmt.b32 $1, split_high0, split_high1, 0x7632;
  prmt.b32 $2, split_low0, split_low1, 0x7632;
  }')

// MULTIPLY_RUN(run)
m4_define(`MULTIPLY_RUN', `FOR(`QUARTER', 4, `FOR(`TILE', RUN_TILES, `
  DEF(`TOKEN_TILE', ($1) * RUN_TILES + TILE)
  DEF(`FIRST_TOKEN', TOKEN_REGISTER($1, TILE) + 2 * QUARTER)
  IF(SPLITS, `{
  .reg .b32 high<2>, low<2>;
  SPLIT_PAIR(high0, low0, REG(tokens, FIRST_TOKEN))
  SPLIT_PAIR(high1, low1, REG(tokens, FIRST_TOKEN + 1))
  MULTIPLY_ROWS(QUARTER, TOKEN_TILE, low0, low1)
  MULTIPLY_ROWS(QUARTER, TOKEN_TILE, high0, high1)
  }', `MULTIPLY_ROWS(QUARTER, TOKEN_TILE, REG(tokens, FIRST_TOKEN), REG(tokens, FIRST_TOKEN + 1))')')')')

// MULTIPLY_RUNS(slice of the warp). A tile is seldom chosen for under a quarter of its tokens, so those have no branches.
m4_define(`MULTIPLY_RUNS', `{
  .reg .pred ended;
  FOR(`RUN', RUNS, `
  IF(RUN > 0 && 4 * RUN >= RUNS, `setp.le.u32 ended, token_count, EVAL(8 * RUN_TILES * RUN);
  @ended bra.uni runs_done;')
  IF(RUN + 1 < RUNS, `READ_TOKENS($1, RUN + 1)')
  MULTIPLY_RUN(RUN)')
runs_done:
  }')

m4_define(`MULTIPLY_STAGE', `{
  .reg .pred has_excess, in_f16;
  .reg .b32 signs;
  IF(B_SCALED, `READ_MULTIPLIERS')
  READ_CODES(0)
  IF(TAKES_MXFP4, `mov.b32 signs, 0;
  FOR(`NTH', DEPTH * OWN_ROWS, `
  or.b32 signs, signs, multiplier`'NTH;')
  setp.lt.s32 has_excess, signs, 0;
  vote.sync.any.pred has_excess, has_excess, ALL_LANES;')
  FOR(`DEEP', DEPTH, `
  READ_TOKENS(DEEP, 0)
  IF(DEEP == 0, `SPREAD_COPIES(0, 1)')
  FOR(`OWN', OWN_ROWS, `WIDEN_ROW(DEEP, OWN)')
  IF(TAKES_MXFP4, `APPLY_EXCESS(DEEP)')
  IF(DEEP + 1 < DEPTH, `READ_CODES(DEEP + 1)')
  IF(B_BITS < 16, `MULTIPLY_RUNS(DEEP)', `setp.eq.u32 in_f16, format, TYPE_F16;
  @in_f16 bra.uni as_f16;
  MULTIPLY_RUNS(DEEP)
  bra.uni slice_done;
as_f16:
  SET_OPERANDS(TYPE_F16, TYPE_F16) MULTIPLY_RUNS(DEEP)
slice_done:')')
  }')

m4_define(`PRODUCT_KERNEL', `
  SET_OPERANDS(TYPE_NVFP4, m4_ifelse($1, f16, TYPE_F16, TYPE_BF16))
  DEF(`SPLITS', m4_index($1, split) >= 0)
  DEF(`B_SCALED', m4_index($1, plain) < 0)
  DEF(`DEPTH', $10)
  DEF(`RUN_TILES', $11 / 8)
  DEF(`STAGE_K', PORTABLE_SLICE_K * DEPTH * $6)
  DEF(`A_ROW_BYTES', 2 * STAGE_K)
  DEF(`B_ROW_BYTES', IF(B_SCALED, IF(m4_index($1, fp8_) < 0, STAGE_K / 2, STAGE_K), 2 * STAGE_K))
  DEF(`B_SWIZZLE_SHIFT', IF(STAGE_K == 256, -1, 0))
  DEF(`B_SWIZZLE_MASK', IF(B_SCALED, STAGE_K / 32 - 2, 1))
  TILE_SHAPE($2, $3, $4, $5, $6, $7, $8)
  DEF(`TAKES_MXFP4', IS_BF16 && B_BITS == 4)
  ASSERT($4 == 1 && (DEPTH == 1 || B_BITS == 4), `a warp takes every token, and one slice of wider weights')
  TILE_KERNEL(portable_$1_$2x$3, $9)')
m4_divert(0)m4_dnl
PORTABLE_KERNELS(`PRODUCT_KERNEL')
REDUCE_KERNEL(portable_reduce)
