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

m4_include(`ptx/common/round.m4')
m4_include(`ptx/few_rows/paired.m4')
m4_include(`ptx/few_rows/multiply.m4')

m4_define(`POINT_AT_WEIGHTS', `
  .reg .b64 code_at<2>, scale_at<2>;
  {
  .reg .b32 block, row, offset;
  mad.lo.u32 block, slice, 4, t;
  min.u32 block, block, last_block;
  min.u32 row, position, last_position;
  ARGUMENT(number, PAIRED_CODE_STRIDE)
  shl.b32 offset, block, 4;
  mad.lo.u32 offset, row, number, offset;
  FOR(`SIDE', 2, `POINT(REG(code_at, SIDE), PAIRED_CODES + 8 * SIDE, offset)')
  ARGUMENT(number, PAIRED_SCALE_STRIDE)
  shl.b32 offset, block, IS_NV;
  mad.lo.u32 offset, row, number, offset;
  FOR(`SIDE', 2, `POINT(REG(scale_at, SIDE), PAIRED_SCALES + 8 * SIDE, offset)')
  }')

// Loads return in order, and the tokens, which are nearer and need work, go first. Meanwhile L2 fetches the weights: a
// request for each 128 bytes, since every line that a warp names costs the SM some cycles.
m4_define(`PREFETCH_WEIGHTS', `{
  .reg .pred second;
  bar.warp.sync ALL_LANES;  // keeps these behind the loads of tokens
  and.b32 number, thread, 1;
  setp.ne.u32 second, number, 0;
  and.b32 number, thread, 64 + 2;
  setp.eq.u32 is, number, 0;
  selp.b64 wide, code_at1, code_at0, second;
  @is prefetch.global.L2 [wide];
  setp.lt.u32 is, thread, 64;
  selp.b64 wide, scale_at1, scale_at0, second;
  @is prefetch.global.L2 [wide];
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
  .reg .b32 token, offset;
  .reg .b64 from;
  and.b32 offset, thread, 15;
  mad.lo.u32 offset, slice, 16, offset;
  mad.lo.u32 number, last_block, 4, 3;
  setp.le.u32 within_k, offset, number;
  min.u32 offset, offset, number;
  shl.b32 offset, offset, 4;
  FOR(`READ', READS, `
  bfe.u32 token, thread, 4, 2;
  add.u32 token, token, first_token;
  add.u32 token, token, EVAL(4 * READ);
  min.u32 token, token, last_token;
  ARGUMENT(number, PAIRED_A_STRIDE)
  mad.lo.u32 token, token, number, offset;
  POINT(from, PAIRED_A, token)
  ld.global.v4.b32 REGS(loaded, 4 * READ, 4), [from];')
  }')

// The weights are read only now, since ptxas would have the tokens wait for any load that is under way.
m4_define(`PLACE_TOKENS', `{
  .reg .pred quantizes;
  .reg .b32 to, carry, value<EVAL(4 * READS)>;
  HAS(quantizes, PAIRED_QUANTIZE)
  ARGUMENT(carry, PAIRED_CARRY)
  bfe.u32 to, thread, 2, 2;
  lop3.b32 to, to, thread, 2, 0x78;  // a ^ (b & c)
  mad.lo.u32 to, t, 4, to;
  mad.lo.u32 to, to, 16, own_slice;
  bfe.u32 number, thread, 4, 2;
  mad.lo.u32 to, number, DIRECT_TOKEN_PITCH, to;
  mad.lo.u32 number, g, DIRECT_TOKEN_PITCH, own_slice;
  mad.lo.u32 token_at0, t, 16, number;
  xor.b32 token_at1, token_at0, 32;
  FOR(`READ', READS, `REORDER(value, 4 * READ, loaded, 4 * READ)')
  IF(IS_NV, `', `
  @!quantizes bra.uni AS_THEY_ARE;
  ROUND_TO_MXFP4(value, READS, 4, carry)
AS_THEY_ARE:')
  READ_WEIGHTS
  @within_k bra CLEARED;
  FOR(`AT', 4 * READS, `
  mov.b32 REG(value, AT), 0;')
CLEARED:
  FOR(`READ', READS, `
  st.shared.v4.b32 [to + EVAL(4 * READ * DIRECT_TOKEN_PITCH)], REGS(value, 4 * READ, 4);')
  bar.sync 0;
  }')

m4_define(`FETCH_OPERAND', `
  ld.shared.v4.b32 REGS(operand, 0, 4), [REG(token_at, WORD / 2) + EVAL(8 * TILE * DIRECT_TOKEN_PITCH + 64 * WORD)];')

m4_define(`TURN_OPERANDS', `
  setp.eq.u32 is, turn, 1;
  @is xor.b32 token_at0, token_at0, 32;
  add.u32 token_at0, token_at0, 64;')

// The global scales, and the biases of the lane's position.
m4_define(`LOAD_FACTORS', `
  LOAD_MULTIPLIERS
  FOR(`SIDE', 2, `POINT_AT_BIAS(position, kept0)
  LOAD_REAL(REG(bias, SIDE), wide, number, is)')')

// All that a warp needs besides the sums to store its parcel. It comes while the operands are on their way.
m4_define(`POINT_AT_RESULTS', `
  .reg .pred kept<2>, unusual, is_f16;
  .reg .b32 token, multiplier<2>, bias<2>;
  .reg .b64 result_at<2>;
  setp.ge.u32 is, slice, TOKEN_TILES;
  @is bra.uni FACTORS_KNOWN;
  mad.lo.u32 token, slice, 4, t;
  mad.lo.u32 token, token, 2, first_token;
  setp.le.u32 is, position, last_position;
  setp.le.and.u32 kept0, token, last_token, is;
  setp.lt.and.u32 kept1, token, last_token, is;
  ARGUMENT(number, PAIRED_C_POSITION_BYTES)
  mul.lo.u32 bias0, position, number;
  ARGUMENT(number, PAIRED_C_STRIDE)
  mad.lo.u32 bias0, token, number, bias0;
  add.u32 bias1, bias0, number;
  FOR(`E', 2, `POINT(REG(result_at, E), PAIRED_C, REG(bias, E))
  mov.b32 REG(bias, E), 0;')
  ld.param.v2.f32 {multiplier0, multiplier1}, [arguments + PAIRED_MULTIPLIERS];
  HAS(unusual, PAIRED_GATED | PAIRED_F32)
  HAS(is_f16, PAIRED_F16)
  HAS(is, PAIRED_LOAD_FACTORS)
  @!is bra.uni FACTORS_KNOWN;
  LOAD_FACTORS
FACTORS_KNOWN:')

// The slices are an even number; one past K adds zeros.
m4_define(`ADD_SLICES', `{
  .reg .b32 at, left, part<16>;
  and.b32 number, thread, 63;
  mad.lo.u32 at, number, 16, own_slice;
  FOR(`TILE', TOKEN_TILES, `
  st.shared.v4.f32 [at + EVAL(SUMS_AT + 2 * TILE * PARCEL_BYTES)], REGS(sum, 4 * TILE, 4);')
  mov.u32 at, shared_memory;
  mad.lo.u32 at, thread, 16, at;
  ARGUMENT(left, PAIRED_SLICES)
  setp.ge.u32 is, slice, TOKEN_TILES;
  FOR(`AT', 4, `
  mov.b32 REG(total, AT), 0;')
  bar.sync 0;
  @is ret;
NEXT_SLICES:
  .pragma "nounroll";
  setp.gt.s32 is, left, 2;
  FOR(`PART', 4, `IF(PART >= 2, `FOR(`AT', 4, `
  mov.b32 REG(part, 4 * PART + AT), 0;')')
  IF(PART >= 2, `@is ')ld.shared.v4.f32 REGS(part, 4 * PART, 4), [at + EVAL(SUMS_AT + PART * SLICE_BYTES)];')
  add.u32 at, at, 4 * SLICE_BYTES;
  sub.s32 left, left, 4;
  setp.gt.s32 is, left, 0;
  FOR(`AT', 4, `
  add.rn.f32 REG(part, AT), REG(part, AT), REG(part, AT + 4);
  add.rn.f32 REG(part, AT + 8), REG(part, AT + 8), REG(part, AT + 12);
  add.rn.f32 REG(part, AT), REG(part, AT), REG(part, AT + 8);
  add.rn.f32 REG(total, AT), REG(total, AT), REG(part, AT);')
  @is bra.uni NEXT_SLICES;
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
.visible .entry $1(.param .align 16 .b8 arguments[PAIRED_SIZE])
.maxnreg DIRECT_REGISTERS
{
  .reg .pred is;
  .reg .b32 thread, slice, g, t, position, last_position, last_block, first_token, last_token, own_slice, number;
  .reg .b32 codes<8>, bytes<2>, token_at<2>, loaded<EVAL(4 * READS)>;
  .reg .f32 sum<EVAL(4 * TOKEN_TILES)>, total<4>;
  .reg .b64 wide;
  mov.u32 thread, %tid.x;
  shr.u32 slice, thread, 6;
  bfe.u32 g, thread, 2, 3;
  and.b32 t, thread, 3;
  bfe.u32 position, thread, 2, 4;
  mov.u32 number, %ctaid.x;
  mad.lo.u32 position, number, DIRECT_POSITIONS, position;
  mov.u32 first_token, %ctaid.y;
  mul.lo.u32 first_token, first_token, $3;
  mov.u32 own_slice, shared_memory;
  mad.lo.u32 own_slice, slice, SLICE_BYTES, own_slice;
  ARGUMENT(last_position, PAIRED_LAST_POSITION)
  ARGUMENT(last_block, PAIRED_LAST_BLOCK)
  ARGUMENT(last_token, PAIRED_LAST_TOKEN)
  POINT_AT_WEIGHTS
  IF(SM >= 90, `griddepcontrol.wait;')
  READ_TOKENS
  PREFETCH_WEIGHTS
  IF(SM >= 90, `griddepcontrol.launch_dependents;')
  POINT_AT_RESULTS
  PLACE_TOKENS
  FOR(`AT', 4 * TOKEN_TILES, `
  mov.b32 REG(sum, AT), 0;')
  MULTIPLY
  ADD_SLICES
  STORE_TOKENS(2, `ret;')
}')

DIRECT_KERNELS(`KERNEL')
