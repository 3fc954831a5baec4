// The portable family: every product on every NVIDIA GPU from sm_80, on mma.sync m16n8k16.
//
// ptx/tiled/kernel.m4 gives the tiling, the memory map and who waits on what. Tokens reach shared memory as
// 16-bit values, and weights as codes, which each warp expands in its registers.
//
// A sum allows any order of k that both sides share. Of a slice's 64 values, lane 4g + t takes the 16 from 16t: 8 bytes
// and one scale of weight rows g and g + 8, and 32 bytes of token g. Each half of those feeds two instructions. While
// one half is multiplied, the next one's weights are expanded. FP8 and 16-bit weights take 16 and 32 bytes instead.
//
// The extra shared memory is a table from a scale byte to its multiplier, so the loop is the same for both formats.
m4_include(`ptx/tiled/kernel.m4')
m4_divert(-1)
DEF(`EXTRA_BYTES', 256 * 4)
DEF(`A_SWIZZLE_SHIFT', 0)
DEF(`A_SWIZZLE_MASK', 1)
DEF(`A_SCALED', 0)
DEF(`B_SWIZZLE_SHIFT', 0)

m4_define(`FILL_MULTIPLIERS', `{
  .reg .b32 byte, pair, other, to;
  .reg .pred unfinished;
  mov.b32 byte, thread;
next_byte:
  .pragma "nounroll";
  IF(B_BITS == 8, `MX_SCALES(pair, other, byte, byte)', `NV_FACTORS(pair, other, byte)
  IF(IS_BF16, `TIMES(pair, pair, 0x00800080)  // 2^-126, since bf16 takes two steps for both formats
  MX_SCALES(other, other, byte, byte)
  selp.b32 pair, other, pair, is_mx;')')
  mad.lo.u32 to, byte, 4, base;
  st.shared.b32 [to + EXTRA_AT], pair;
  add.u32 byte, byte, THREADS;
  setp.lt.u32 unfinished, byte, 256;
  @unfinished bra next_byte;
  }')

// A batch is the token tiles whose fragments are read together, one batch ahead of their use.
m4_define(`SET_UP_FRAGMENTS', `
  DEF(`BATCH_TILES', MIN(TOKEN_TILES, 2))
  DEF(`BATCHES', TOKEN_TILES / BATCH_TILES)
  DEF(`OWN_ROWS', 2 * ROW_TILES)
  ASSERT(THREADS <= 256 && BATCHES * BATCH_TILES == TOKEN_TILES, `the threads and the token tiles divide evenly')
  .reg .b32 token_offset<2>, code_offset, scale_offset;
  DEF(`ROW_WORDS', B_BITS / 2)
  .reg .b32 codes<EVAL(ROW_WORDS * OWN_ROWS)>, multiplier<OWN_ROWS>;
  .reg .b32 weights<EVAL(2 * 4 * OWN_ROWS)>, tokens<EVAL(2 * 4 * BATCH_TILES)>;
  {
  .reg .b32 row, chunk, sixteen;
  add.u32 row, warp_token, quad;
  mad.lo.u32 sixteen, slice, 4, in_quad;
  FOR(`HALF', 2, `
  mad.lo.u32 chunk, sixteen, 2, HALF;
  STAGED_CHUNK(A, token_offset`'HALF, row, chunk)')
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

// The next stage's codes and multipliers, for each of the thread's weight rows.
m4_define(`READ_CODES', `{
  .reg .b32 codes_at, second_at, scales_at, byte;
  add.u32 codes_at, next_at, code_offset;
  IF(B_BITS == 16, `xor.b32 second_at, codes_at, 16;')
  add.u32 scales_at, next_scale, scale_offset;
  FOR(`OWN', OWN_ROWS, `
  FOR(`PIECE', CEIL_DIV(ROW_WORDS, 4), `
  ld.shared.v`'MIN(ROW_WORDS, 4).b32 REGS(codes, ROW_WORDS * OWN + 4 * PIECE, MIN(ROW_WORDS, 4)),
      [IF(PIECE, second_at, codes_at) + EVAL(8 * OWN * B_ROW_BYTES)];')
  IF(B_SCALED, `IF(B_BITS == 8, `mov.b32 byte, MX_ONE;
  @is_mx') ld.shared.u8 byte, [scales_at + EVAL(RING_OF(B) + 8 * OWN * RING_PITCH)];
  mad.lo.u32 byte, byte, 4, base;
  ld.shared.b32 multiplier`'OWN, [byte + EXTRA_AT];')')
  }')

// WEIGHTS(half, row tile, step): the index of the first of an instruction's four A registers.
m4_define(`WEIGHTS', `EVAL(4 * ((($1) * ROW_TILES + ($2)) * 2 + ($3)))')

// WIDEN_ROW(half, own row)
m4_define(`WIDEN_ROW', `
  DEF(`FIRST_PAIR', WEIGHTS($1, ($2) / 2, 0) + ($2) % 2)
  DEF(`FIRST_WORD', ROW_WORDS * (2 * ($2) + ($1)) / 2)
  IF(B_BITS == 4, `EXPAND_IN_ORDER(weights, FIRST_PAIR, 2, REG(codes, FIRST_WORD), REG(multiplier, $2), IS_BF16)')
  IF(B_BITS == 8, `FOR(`WORD', 2, `
  EXPAND_FP8(weights, FIRST_PAIR + 4 * WORD, 2, REG(codes, FIRST_WORD + WORD), REG(multiplier, $2))')')
  IF(B_BITS == 16, `FOR(`WORD', 4, `COPY(weights, FIRST_PAIR + 2 * WORD, codes, FIRST_WORD + WORD, 1)')')')

// TOKEN_REGISTER(turn, tile of the batch): turns count the batches of both halves, and alternate between two sets.
m4_define(`TOKEN_REGISTER', `EVAL(4 * (($1) % 2 * BATCH_TILES + ($2)))')

// READ_TOKENS(stage address, turn)
m4_define(`READ_TOKENS', `{
  .reg .b32 tokens_at;
  add.u32 tokens_at, $1, REG(token_offset, ($2) / BATCHES);
  FOR(`TILE', BATCH_TILES, `
  ld.shared.v4.b32 REGS(tokens, TOKEN_REGISTER($2, TILE), 4),
      [tokens_at + EVAL((($2) % BATCHES * BATCH_TILES + TILE) * 8 * A_ROW_BYTES)];')
  }')

// MULTIPLY_ROWS(half, step, token tile, two B registers)
m4_define(`MULTIPLY_ROWS', `FOR(`ROW_TILE', ROW_TILES, `
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 SUMS(ROW_TILE, $3),
      REGS(weights, WEIGHTS($1, ROW_TILE, $2), 4), {$4, $5}, SUMS(ROW_TILE, $3);')')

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

// MULTIPLY_BATCH(turn)
m4_define(`MULTIPLY_BATCH', `FOR(`STEP', 2, `FOR(`TILE', BATCH_TILES, `
  DEF(`TOKEN_TILE', ($1) % BATCHES * BATCH_TILES + TILE)
  DEF(`FIRST_TOKEN', TOKEN_REGISTER($1, TILE) + 2 * STEP)
  IF(SPLITS, `{
  .reg .b32 high<2>, low<2>;
  SPLIT_PAIR(high0, low0, REG(tokens, FIRST_TOKEN))
  SPLIT_PAIR(high1, low1, REG(tokens, FIRST_TOKEN + 1))
  MULTIPLY_ROWS(($1) / BATCHES, STEP, TOKEN_TILE, low0, low1)
  MULTIPLY_ROWS(($1) / BATCHES, STEP, TOKEN_TILE, high0, high1)
  }', `MULTIPLY_ROWS(($1) / BATCHES, STEP, TOKEN_TILE, REG(tokens, FIRST_TOKEN), REG(tokens, FIRST_TOKEN + 1))')')')')

m4_define(`FIRST_FRAGMENTS', `
  READ_CODES
  READ_TOKENS(next_at, 0)
  FOR(`OWN', OWN_ROWS, `WIDEN_ROW(0, OWN)')')

// Copies in a burst stall every warp, so they are spread out. The last ones also hold READ_CODES in place, since ptxas
// moves no read past a copy. Where none is left, ptxas reads ahead on sm_110 until it spills, unless a barrier stops it.
m4_define(`TAKE_TURNS', `FOR(`TURN', 2 * BATCHES, `
  IF(TURN + 1 < 2 * BATCHES, `READ_TOKENS(stage_at, TURN + 1)', `READ_TOKENS(next_at, 0)')
  FOR(`OWN', OWN_ROWS, `IF(OWN * BATCHES / OWN_ROWS == TURN % BATCHES, `WIDEN_ROW(1 - TURN / BATCHES, OWN)')')
  IF(TURN == BATCHES - 1, `READ_CODES')
  IF(TURN <= BATCHES, `SPREAD_COPIES(TURN, BATCHES + 1)', `IF(SM == 110, `bar.warp.sync ALL_LANES;')')
  MULTIPLY_BATCH(TURN)')')

m4_define(`MULTIPLY_STAGE', `IF(B_BITS < 16, `TAKE_TURNS', `{
  .reg .pred in_f16;
  setp.eq.u32 in_f16, format, TYPE_F16;
  @in_f16 bra.uni as_f16;
  SET_OPERANDS(TYPE_BF16, TYPE_BF16) TAKE_TURNS
  bra.uni turns_taken;
as_f16:
  SET_OPERANDS(TYPE_F16, TYPE_F16) TAKE_TURNS
turns_taken:
  }')')

m4_define(`PRODUCT_KERNEL', `
  SET_OPERANDS(TYPE_NVFP4, m4_ifelse($1, f16, TYPE_F16, TYPE_BF16))
  DEF(`SPLITS', m4_index($1, split) >= 0)
  DEF(`B_SCALED', m4_index($1, plain) < 0)
  DEF(`STAGE_K', PORTABLE_SLICE_K * $6)
  DEF(`A_ROW_BYTES', 2 * STAGE_K)
  DEF(`B_ROW_BYTES', IF(B_SCALED, IF(m4_index($1, fp8_) < 0, STAGE_K / 2, STAGE_K), 2 * STAGE_K))
  DEF(`B_SWIZZLE_MASK', IF($6 == 2, 2, !B_SCALED))
  TILE_SHAPE($2, $3, $4, $5, $6, $7, $8)
  TILE_KERNEL(portable_$1_$2x$3, $9)')
m4_divert(0)m4_dnl
PORTABLE_KERNELS(`PRODUCT_KERNEL')
REDUCE_KERNEL(portable_reduce)
