// The direct kernels: products with few tokens and a short K, whose time is the latency of one pass through the code.
// Each lane asks for all its operands at once, and there is no loop over K. They serve every target.
//
// Contract: that of paired.m4, with K up to 1024. Activations are bf16, quantised on the way if wanted.
//
// Tiling. A block takes 16 positions and TOKENS tokens; absent ones repeat the last. Warp 2 * slice + half takes a slice
// of 128 values of K. It brings half the tokens to shared memory, and multiplies half the positions by all tokens.
// Lane 4g + t has block t of position g.
//   grid x: tile of positions;  y: tile of tokens
//
// Shared memory: for each slice, its tokens as [token][word][block ^ (word & 2)] of 16 bytes, and then its sums as
// [tile of 8 tokens][half][lane]. One warp's sums for a tile are a parcel.
//
// Who waits on what. All wait for the preceding kernel. Barrier 0 publishes the tokens, and then
// the sums. Warp p adds up the slices' parcels number p, in order.

m4_include(`ptx/few_rows/paired.m4')
m4_include(`ptx/few_rows/multiply.m4')

m4_define(`POINT_AT_WEIGHTS', `
  .reg .b64 code_at<2>, scale_at<2>;
  {
  .reg .b32 block, row, offset;
  mad.lo.u32 block, slice, 4, t;
  min.u32 block, block, last_block;
  min.u32 row, position, last_position;
  shl.b32 offset, block, 4;
  ADD_ROWS(offset, row, PAIRED_CODE_STRIDE, offset)
  FOR(`SIDE', 2, `POINT(REG(code_at, SIDE), PAIRED_CODES + 8 * SIDE, offset)')
  shl.b32 offset, block, IS_NV;
  ADD_ROWS(offset, row, PAIRED_SCALE_STRIDE, offset)
  FOR(`SIDE', 2, `POINT(REG(scale_at, SIDE), PAIRED_SCALES + 8 * SIDE, offset)')
  }')

// L2 fetches the weights while the preceding kernel ends: a request for each 128 bytes, since every line that a warp
// names costs the SM some cycles.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .pred second, asks;
  .reg .b32 bits;
  .reg .b64 line;
  and.b32 bits, thread, 1;
  setp.ne.u32 second, bits, 0;
  and.b32 bits, thread, 64 + 2;
  setp.eq.u32 asks, bits, 0;
  selp.b64 line, code_at1, code_at0, second;
  @asks prefetch.global.L2 [line];
  setp.lt.u32 asks, thread, 64;
  selp.b64 line, scale_at1, scale_at0, second;
  @asks prefetch.global.L2 [line];
  }')

m4_define(`READ_WEIGHTS', `
  FOR(`SIDE', 2, `
  ld.global.L1::no_allocate.v4.b32 REGS(codes, 4 * SIDE, 4), [REG(code_at, SIDE)];')
  FOR(`SIDE', 2, `
  ld.global.IF(IS_NV, u16, u8) REG(bytes, SIDE), [REG(scale_at, SIDE)];')')

// Sixteen lanes read a token's slice, and so a warp and its partner four tokens at a time.
m4_define(`READ_TOKENS', `
  .reg .pred within_k;
  {
  .reg .b32 token, offset, last_piece;
  .reg .b64 from;
  and.b32 offset, thread, 15;
  mad.lo.u32 offset, slice, 16, offset;
  mad.lo.u32 last_piece, last_block, 4, 3;
  setp.le.u32 within_k, offset, last_piece;
  min.u32 offset, offset, last_piece;
  shl.b32 offset, offset, 4;
  FOR(`READ', READS, `
  bfe.u32 token, thread, 4, 2;
  add.u32 token, token, first_token;
  add.u32 token, token, EVAL(4 * READ);
  min.u32 token, token, last_token;
  ADD_ROWS(token, token, PAIRED_A_STRIDE, offset)
  POINT(from, PAIRED_A, token)
  ld.global.v4.b32 REGS(loaded, 4 * READ, 4), [from];')
  }')

// The weights are read only now, since ptxas would have the tokens wait for any load that is under way.
m4_define(`PLACE_TOKENS', `{
  .reg .pred quantizes;
  .reg .b32 to, token, carry, value<EVAL(4 * READS)>;
  HAS_BITS(quantizes, .param, arguments + PAIRED_INPUT + INPUT_RULE, -1)
  ARGUMENT(carry, PAIRED_INPUT + INPUT_PAIR_CARRY)
  bfe.u32 to, thread, 2, 2;
  lop3.b32 to, to, thread, 2, 0x78;  // a ^ (b & c)
  mad.lo.u32 to, t, 4, to;
  mad.lo.u32 to, to, 16, own_slice;
  bfe.u32 token, thread, 4, 2;
  mad.lo.u32 to, token, DIRECT_TOKEN_PITCH, to;
  mad.lo.u32 token_at0, g, DIRECT_TOKEN_PITCH, own_slice;
  mad.lo.u32 token_at0, t, 16, token_at0;
  xor.b32 token_at1, token_at0, 32;
  FOR(`READ', READS, `REORDER(value, 4 * READ, loaded, 4 * READ)')
  IF(IS_NV, `', `
  @!quantizes bra.uni AS_THEY_ARE;
  ROUND_TO_MXFP4(value, READS, 4, carry)
AS_THEY_ARE:')
  READ_WEIGHTS
  @within_k bra CLEARED;
  CLEAR(value, 0, 4 * READS)
CLEARED:
  FOR(`READ', READS, `
  st.shared.v4.b32 [to + EVAL(4 * READ * DIRECT_TOKEN_PITCH)], REGS(value, 4 * READ, 4);')
  bar.sync 0;
  }')

m4_define(`FETCH_OPERAND', `
  ld.shared.v4.b32 REGS($1, 0, 4), [REG(token_at, $3 / 2) + EVAL(8 * $2 * DIRECT_TOKEN_PITCH + 64 * $3)];')

m4_define(`TURN_OPERANDS', `{
  .reg .pred flips;
  setp.eq.u32 flips, $1, 1;
  @flips xor.b32 token_at0, token_at0, 32;
  add.u32 token_at0, token_at0, 64;
  }')

// A lane of the first warps finishes two tokens of its position.
m4_define(`OWN_COLUMN', `
  COLUMN_OF($1, position)
  selp.b32 $2, 2, 0, kept0;')

m4_define(`OWN_TOKENS', `
  mov.b32 $1, own_token;
  mov.b32 $2, own_token;
  add.u32 $3, last_token, 1;')

// All that a warp needs besides the sums to store its parcel. It comes while the operands are on their way.
m4_define(`POINT_AT_RESULTS', `
  .reg .pred idles, kept<2>;
  .reg .b32 own_token, own_column;
  .reg .b64 result_at<2>;
  OPEN_FINISH(.param, arguments + PAIRED_FINISH, 0, 2, `ROW', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  setp.ge.u32 idles, slice, TOKEN_TILES;
  @idles bra.uni POINTED;
  mad.lo.u32 own_token, slice, 4, t;
  mad.lo.u32 own_token, own_token, 2, first_token;
  setp.le.u32 kept0, position, last_position;
  setp.lt.and.u32 kept1, own_token, last_token, kept0;
  setp.le.and.u32 kept0, own_token, last_token, kept0;
  COLUMN_OF(own_column, position)
  POINT_AT_REAL(result_at0, FINISH_C, own_token, own_column)
  WIDE_ARGUMENT(result_at1, PAIRED_FINISH + FINISH_C + REALS_STRIDE)
  add.u64 result_at1, result_at1, result_at0;
  LOAD_FACTORS(`', 1)
POINTED:')

// The slices are an even number; one past K adds zeros.
m4_define(`ADD_SLICES', `{
  .reg .b32 at, slices;
  and.b32 at, thread, 63;
  mad.lo.u32 at, at, 16, own_slice;
  FOR(`TILE', TOKEN_TILES, `
  st.shared.v4.f32 [at + EVAL(SUMS_AT + 2 * TILE * PARCEL_BYTES)], REGS(sum, 4 * TILE, 4);')
  mov.u32 at, shared_memory;
  mad.lo.u32 at, thread, 16, at;
  add.u32 at, at, SUMS_AT;
  mov.u32 slices, %ntid.x;
  shr.u32 slices, slices, 6;
  bar.sync 0;
  @idles ret;
  SUM_AT_ONCE(total, 0, 4, at, SLICE_BYTES, slices, 2, DIRECT_MOST_SLICES)
  }')

.extern .shared .align 1024 .b8 shared_memory[];

// KERNEL(name, weight type, tokens)
m4_define(`KERNEL', `
SET_OPERANDS($2, TYPE_BF16)
DEF(`ROW_OCTETS', 2)
DEF(`TOKEN_TILES', $3 / 8)
DEF(`READS', $3 / 4)
DEF(`SUMS_AT', $3 * DIRECT_TOKEN_PITCH)
DEF(`SLICE_BYTES', SUMS_AT + 2 * TOKEN_TILES * PARCEL_BYTES)
.visible .entry $1(.param .align 16 .b8 arguments[PAIRED_BYTES])
.maxnreg DIRECT_REGISTERS
{
  .reg .b32 thread, slice, g, t, position, last_position, last_block, first_token, last_token, own_slice, tile;
  .reg .b32 codes<8>, bytes<2>, token_at<2>, loaded<EVAL(4 * READS)>;
  .reg .f32 sum<EVAL(4 * TOKEN_TILES)>, total<4>;
  mov.u32 thread, %tid.x;
  shr.u32 slice, thread, 6;
  bfe.u32 g, thread, 2, 3;
  and.b32 t, thread, 3;
  bfe.u32 position, thread, 2, 4;
  mov.u32 tile, %ctaid.x;
  mad.lo.u32 position, tile, DIRECT_POSITIONS, position;
  mov.u32 first_token, %ctaid.y;
  mul.lo.u32 first_token, first_token, $3;
  mov.u32 own_slice, shared_memory;
  mad.lo.u32 own_slice, slice, SLICE_BYTES, own_slice;
  ARGUMENT(last_position, PAIRED_LAST_POSITION)
  ld.param.u16 last_block, [arguments + PAIRED_LAST_BLOCK];
  ARGUMENT(last_token, PAIRED_INPUT + INPUT_ROWS)
  sub.u32 last_token, last_token, 1;
  POINT_AT_WEIGHTS
  PREFETCH_WEIGHTS
  AWAIT_PREDECESSOR
  READ_TOKENS
  RELEASE_SUCCESSOR
  POINT_AT_RESULTS
  PLACE_TOKENS
  CLEAR(sum, 0, 4 * TOKEN_TILES)
  MULTIPLY
  ADD_SLICES
  STORE_TOKENS(total, 2, result_at, kept, `ret;')
}')

DIRECT_KERNELS(`KERNEL')
