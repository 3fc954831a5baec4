// The wide kernels: few tokens by weights of 8 or 16 bits, for GEMM, batches and experts. They serve every target. Such
// weights need little arithmetic for their bytes, so both operands go straight to registers, and L1 keeps the tokens.
//
// Contract. A row of weights is a whole number of steps. Layouts are linear, and all rows of values aligned to 16 bytes.
// Tokens are bf16, or f16 unless the weights are MXFP8. A kernel has a loop for each pair of types, around one finish.
//
// Tiling. A position has two sides: neighbouring rows of b, or one each of b and b2. A block takes up to TOKENS tokens
// and as many positions; absent positions repeat the last, and absent tokens are zero. A step is 64 bytes of each weight
// row, of which lane 4g + t has 16 of position g. The warps take runs of DEPTH steps in turn, and refill a step's
// registers as soon as they are used.
//   grid x: tile of tokens, through the experts;  y: tile of positions;  z: batch entry
//
// Shared memory: the sums, as [warp][parcel][lane] of 16 bytes. A parcel is 8 positions by 8 tokens. Any rows that the
// block norms follow, which is why such a kernel reads tokens by generic addresses.
//
// Who waits on what. All wait for the preceding kernel, after asking for their first weights unless they have to find
// an expert. With 16 tokens they ask only L2: loads return in order, and the tokens would hold up the refills.
// Barrier 0 publishes the sums. Warp p adds up the parcels number p, in the order of the warps.

m4_include(`ptx/frame/frame.m4')

m4_define(`FIND_TOKENS', `
  .reg .b32 tile, experts, m;
  .reg .b64 offsets;
  mov.u32 tile, %ctaid.x;
  mov.u32 entry, %ctaid.z;
  mov.b32 first_token, 0;
  ARGUMENT(m, WIDE_M)
  mov.b32 end_token, m;
  WIDE_ARGUMENT(offsets, WIDE_OFFSETS)
  setp.ne.u64 is, offsets, 0;
  @is bra.uni ROUTED;
FOUND:
  mad.lo.u32 first_token, tile, TOKENS, first_token;')

// It stands at the end, out of the way of a small dense product.
m4_define(`FIND_ROUTED_TOKENS', `
ROUTED:
  ARGUMENT(experts, WIDE_EXPERTS)
  AWAIT_PREDECESSOR
  FIND_EXPERT(entry, first_token, end_token, tile, offsets, experts, m, TOKENS)
  bra.uni FOUND;')

// Line 2 * octet + side is one of the lane's weight rows. A lane reads only the scales of side t % 2, and its neighbour
// those of the other.
m4_define(`POINT_AT_WEIGHTS', `{
  .reg .pred odd;
  .reg .b32 last_position, last_row, row, block;
  .reg .b64 scales;
  and.b32 row, t, 1;
  setp.ne.u32 odd, row, 0;
  sub.u32 last_position, positions, 1;
  sub.u32 last_row, n, 1;
  shr.u32 block, t, 1;
  mad.lo.u32 block, warp, EVAL(2 * DEPTH), block;
  FOR(`LINE', LINES, `DEF(`OWN_VIEW', WIDE_SIDES + LINE % 2 * VIEW_BYTES)
  add.u32 row, g, EVAL(LINE / 2 * 8);
  min.u32 row, row, last_position;
  add.u32 row, row, first_position;
  IF(LINE % 2, `add.u32 row, row, 1;')
  mad.lo.u32 row, row, rows_apart, EVAL(-(LINE % 2));
  min.u32 row, row, last_row;
  WIDE_ARGUMENT(weights_at`'LINE, OWN_VIEW + VIEW_DATA)
  ADD_STRIDES(weights_at`'LINE, entry, .param, arguments + OWN_VIEW + VIEW_ENTRY_STRIDE)
  ADD_STRIDES(weights_at`'LINE, row, .param, arguments + OWN_VIEW + VIEW_PITCH)
  mad.wide.u32 weights_at`'LINE, piece, 16, weights_at`'LINE;
  IF(BITS == 8, `WIDE_ARGUMENT(scales, OWN_VIEW + VIEW_SCALES)
  ADD_STRIDES(scales, entry, .param, arguments + OWN_VIEW + VIEW_SCALE_ENTRY_STRIDE)
  ADD_STRIDES(scales, row, .param, arguments + OWN_VIEW + VIEW_SCALE_PITCH)
  IF(LINE % 2, `@odd') mad.wide.u32 REG(scales_at, LINE / 2), block, 1, scales;')')
  }')

m4_define(`POINT_AT_TOKENS', `FOR(`OCTET', OCTETS, `{
  .reg .b32 token;
  add.u32 token, first_token, g;
  add.u32 token, token, EVAL(8 * OCTET);
  setp.lt.u32 present`'OCTET, token, end_token;
  GATHER(token, present`'OCTET, .param, arguments + WIDE_INPUT)
  INPUT_ROW(tokens_at`'OCTET, .param, arguments + WIDE_INPUT, entry, token)
  IF(CAN_NORM, `cvta.global.u64 tokens_at`'OCTET, tokens_at`'OCTET;')
  }')')

// Of a product with one octet of bf16 tokens.
m4_define(`NORM_TOKENS', `{
  .reg .b32 base, normed, row_bytes;
  .reg .b64 first;
  OPEN_NORM(WIDE_NORM, NORM_ROW_VECTORS, norms)
  AWAIT_PREDECESSOR
  FETCH_ROWS_TO_NORM(WIDE_INPUT)
  mov.u32 base, shared_memory;
  NORM_TO_SHARED(normed, base)
  cvt.u64.u32 first, normed;
  cvta.shared.u64 first, first;
  ARGUMENT(row_bytes, WIDE_NORM + NORM_K)
  shl.b32 row_bytes, row_bytes, 1;
  setp.lt.u32 present0, g, end_token;
  mad.wide.u32 tokens_at0, g, row_bytes, first;
  }')

// READ_WEIGHTS(step of the run, whether there may be scales) and READ_TOKENS(step): unless it lies past the `unread' steps.
m4_define(`READ_WEIGHTS', `
  setp.gt.s32 is, unread, $1;
  FOR(`LINE', LINES, `
  @is ld.global.L1::no_allocate.L2::128B.v4.b32 REGS(stored, 4 * (LINES * $1 + LINE), 4),
      [weights_at`'LINE + EVAL($1 * WIDE_STEP_BYTES)];')
  IF($2, `and.pred is, is, scaled;
  FOR(`OCTET', OCTETS, `
  @is ld.global.u8 REG(byte, OCTETS * $1 + OCTET), [scales_at`'OCTET + EVAL(2 * $1)];')')')

// Lane t asks L2 for steps 2t and 2t + 1.
m4_define(`PREFETCH_RUN', `{
  .reg .b32 step, steps;
  .reg .b64 line;
  shl.b32 step, t, 1;
  min.s32 steps, unread, DEPTH;
  setp.lt.s32 is, step, steps;
  FOR(`LINE', LINES, `
  mad.wide.u32 line, t, EVAL(2 * WIDE_STEP_BYTES - 16), weights_at`'LINE;
  @is prefetch.global.L2 [line];')
  }')

m4_define(`READ_TOKENS', `FOR(`OCTET', OCTETS, `
  setp.gt.and.s32 is, unread, $1, present`'OCTET;
  FOR(`PART', TOKEN_WORDS / 4, `
  @is ld`'IF(!CAN_NORM, .global).v4.b32 REGS(tokens, TOKEN_WORDS * (OCTETS * $1 + OCTET) + 4 * PART, 4),
      [tokens_at`'OCTET + EVAL(16 * ($1 * TOKEN_WORDS + PART))];')')')

m4_define(`WITHIN_FOURS', `0x1C1F')
m4_define(`MULTIPLY_STEP', `FOR(`ROW_OCTET', OCTETS, `{
  .reg .b32 factor<2>, operand<4>;
  DEF(`FIRST_LINE', LINES * $1 + 2 * ROW_OCTET)
  IF(IS_SCALED, `FOR(`SIDE', 2, `
  IF(SIDE, `or.b32 factor1, t, 1;', `and.b32 factor0, t, 2;')
  shfl.sync.idx.b32 REG(factor, SIDE), REG(byte, OCTETS * $1 + ROW_OCTET), REG(factor, SIDE), WITHIN_FOURS, ALL_LANES;')
  MX_SCALES(factor0, factor1, factor0, factor1)')
  FOR(`PART', TOKEN_WORDS / 2, `FOR(`SIDE', 2, `IF(BITS == 8,
  `EXPAND_FP8(operand, SIDE, 2, REG(stored, 4 * (FIRST_LINE + SIDE) + PART), IF(IS_SCALED, `REG(factor, SIDE)'))',
  `FOR(`WORD', 2, `COPY(operand, SIDE + 2 * WORD, stored, 4 * (FIRST_LINE + SIDE) + 2 * PART + WORD, 1)')')')
  FOR(`OCTET', OCTETS, `DEF(`FIRST_SUM', 4 * (OCTETS * ROW_OCTET + OCTET))
  mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 REGS(sum, FIRST_SUM, 4), REGS(operand, 0, 4),
      REGS(tokens, TOKEN_WORDS * (OCTETS * $1 + OCTET) + 2 * PART, 2), REGS(sum, FIRST_SUM, 4);')')
  }')')

// MULTIPLY_RUNS(weight type, operand type)
m4_define(`MULTIPLY_RUNS', `SET_OPERANDS($1, $2) DEF(`IS_SCALED', $1 == TYPE_MXFP8) {
NEXT_RUN:
  .pragma "nounroll";
  mov.b32 left, unread;
  sub.s32 unread, unread, stride;
  FOR(`LINE', LINES, `
  mad.wide.u32 weights_at`'LINE, stride, WIDE_STEP_BYTES, weights_at`'LINE;')
  FOR(`OCTET', OCTETS, `
  IF(IS_SCALED, `mad.wide.u32 scales_at`'OCTET, stride, 2, scales_at`'OCTET;')
  mad.wide.u32 tokens_at`'OCTET, stride, EVAL(16 * TOKEN_WORDS), tokens_at`'OCTET;')
  FOR(`STEP', DEPTH, `
  setp.le.s32 is, left, STEP;
  @is bra.uni MULTIPLIED;
  MULTIPLY_STEP(STEP)
  READ_TOKENS(STEP)
  READ_WEIGHTS(STEP, IS_SCALED)')
  bra.uni NEXT_RUN;
  }')

m4_define(`MULTIPLY', `{
  .reg .b32 operand_type;
  ld.param.u8 operand_type, [arguments + WIDE_INPUT + INPUT_A + VIEW_TYPE];
  setp.eq.and.u32 is, operand_type, TYPE_BF16, !scaled;
  @is bra.uni IN_BF16;
  IF(BITS == 8, `@!scaled bra.uni IN_F16;
  MULTIPLY_RUNS(TYPE_MXFP8, TYPE_BF16)')
IN_F16:
  MULTIPLY_RUNS(IF(BITS == 8, TYPE_FP8, TYPE_F16), TYPE_F16)
IN_BF16:
  MULTIPLY_RUNS(IF(BITS == 8, TYPE_FP8, TYPE_BF16), TYPE_BF16)
MULTIPLIED:
  }')

// A lane of the first warps finishes two tokens of one position.
m4_define(`OWN_COLUMN', `{
  .reg .pred owned;
  shr.u32 $1, warp, EVAL(OCTETS - 1);
  mad.lo.u32 $1, $1, 8, g;
  setp.lt.u32 owned, $1, positions;
  add.u32 $1, $1, first_position;
  mul.lo.u32 $1, $1, rows_apart;
  sub.s32 $2, n, $1;
  selp.b32 $2, $2, 0, owned;
  }')

m4_define(`OWN_TOKENS', `
  and.b32 $1, warp, EVAL(OCTETS - 1);
  mad.lo.u32 $1, $1, 4, t;
  mad.lo.u32 $1, $1, 2, first_token;
  mov.b32 $2, $1;
  mov.b32 $3, end_token;')

m4_define(`ADD_WARPS', `{
  .reg .b32 first, at;
  mov.u32 first, shared_memory;
  mad.lo.u32 first, thread, 16, first;
  mad.lo.u32 at, warp, EVAL((PARCELS - 1) * WIDE_PARCEL_BYTES), first;
  FOR(`PARCEL', PARCELS, `
  st.shared.v4.f32 [at + EVAL(PARCEL * WIDE_PARCEL_BYTES)], REGS(sum, 4 * PARCEL, 4);')
  bar.sync 0;
  @idles ret;
  SUM_AT_ONCE(total, 0, 4, first, EVAL(PARCELS * WIDE_PARCEL_BYTES), warps, PARCELS, WIDE_MOST_WARPS)
  }')

m4_define(`STORE_PARCEL', `{
  .reg .pred plain, gated, is_f16, is_f32;
  .reg .b32 column, columns, token, kept, kept_count, value_bytes;
  .reg .b64 to, beside;
  FINISH_KIND(plain, gated, is_f16, is_f32)
  OWN_COLUMN(column, columns)
  min.s32 columns, columns, rows_apart;
  OWN_TOKENS(token, kept, kept_count)
  POINT_AT_REAL(to, FINISH_C, token, column)
  selp.b32 value_bytes, 4, 2, is_f32;
  @!plain bra.uni NOT_PLAIN;
  SCALE(total)
FINISHED:
  FOR(`E', 2, `FOR(`SIDE', 2, `
  setp.lt.u32 is, kept, kept_count;
  setp.gt.and.s32 is, columns, SIDE, is;
  mad.wide.u32 beside, value_bytes, SIDE, to;
  STORE_REAL(beside, REG(total, 2 * SIDE + E), is_f16, is_f32, is)')
  add.u32 kept, kept, 1;
  ADD_STRIDES(to, 1, .param, arguments + WIDE_FINISH + FINISH_C + REALS_STRIDE)')
  ret;
NOT_PLAIN:
  FINISH_FULLY(total, FINISHED, FINISHED)
  }')

.extern .shared .align 1024 .b8 shared_memory[];

// KERNEL(name, bits of a weight, tokens, steps in flight). One with registers to spare fetches the terms of
// its finish ahead.
m4_define(`KERNEL', `
DEF(`BITS', $2)
DEF(`TOKEN_WORDS', 64 / BITS)
DEF(`TOKENS', $3)
DEF(`DEPTH', $4)
DEF(`OCTETS', TOKENS / 8)
DEF(`LINES', 2 * OCTETS)
DEF(`PARCELS', OCTETS * OCTETS)
DEF(`CAN_NORM', TOKENS == 8 && BITS == 16)
DEF(`TOKENS_FIRST', TOKENS == 16 && SM >= 90)
DEF(`FETCHES_AHEAD', TOKENS == 8 || BITS == 16)
.visible .entry $1(.param .align 16 .b8 arguments[WIDE_BYTES])
.maxnreg WIDE_REGISTERS
{
  .reg .pred is, idles, scaled, norms, present<OCTETS>;
  .reg .b32 thread, warp, warps, g, t, piece, entry, first_token, end_token, first_position, positions, rows_apart, n;
  .reg .b32 unread, left, stride, stored<EVAL(4 * LINES * DEPTH)>, byte<EVAL(OCTETS * DEPTH)>;
  .reg .b32 tokens<EVAL(TOKEN_WORDS * OCTETS * DEPTH)>;
  .reg .b64 weights_at<LINES>, scales_at<OCTETS>, tokens_at<OCTETS>;
  .reg .f32 sum<EVAL(4 * PARCELS)>, total<4>;
  mov.u32 thread, %tid.x;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
  mov.u32 warps, %ntid.x;
  shr.u32 warps, warps, 5;
  bfe.u32 g, thread, 2, 3;
  and.b32 t, thread, 3;
  mad.lo.u32 piece, warp, EVAL(4 * DEPTH), t;
  mul.lo.u32 stride, warps, DEPTH;
  ARGUMENT(positions, WIDE_POSITIONS)
  ld.param.u8 rows_apart, [arguments + WIDE_ROWS_APART];
  ARGUMENT(n, WIDE_N)
  ARGUMENT(unread, WIDE_STEPS)
  mad.lo.s32 unread, warp, -DEPTH, unread;
  mov.u32 first_position, %ctaid.y;
  mul.lo.u32 first_position, first_position, positions;
  ld.param.u8 left, [arguments + WIDE_SIDES + VIEW_TYPE];
  setp.eq.u32 scaled, left, TYPE_MXFP8;
  FIND_TOKENS
  POINT_AT_WEIGHTS
  IF(TOKENS_FIRST, `PREFETCH_RUN', `IS_SET(is, WIDE_CONSTANT_WEIGHTS)
  AWAIT_WEIGHTS(is, `PREFETCH_RUN')
  FOR(`STEP', DEPTH, `READ_WEIGHTS(STEP, BITS == 8)')')
  IF(CAN_NORM, `IS_SET(norms, WIDE_NORMS)
  @norms bra.uni NORM_FIRST;')
  IF(!TOKENS_FIRST, `AWAIT_PREDECESSOR')
  POINT_AT_TOKENS
HAVE_TOKENS:
  FOR(`OCTET', OCTETS, `
  mad.wide.u32 tokens_at`'OCTET, piece, EVAL(4 * TOKEN_WORDS), tokens_at`'OCTET;')
  CLEAR(tokens, 0, TOKEN_WORDS * OCTETS * DEPTH)
  CLEAR(sum, 0, 4 * PARCELS)
  IF(TOKENS_FIRST, `AWAIT_PREDECESSOR')
  FOR(`STEP', DEPTH, `READ_TOKENS(STEP) IF(TOKENS_FIRST, `READ_WEIGHTS(STEP, BITS == 8)')')
  RELEASE_SUCCESSOR
  setp.ge.u32 idles, warp, PARCELS;
  OPEN_FINISH(.param, arguments + WIDE_FINISH, entry, 2, `ROW', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  IF(FETCHES_AHEAD, `LOAD_OWN_FACTORS')
  MULTIPLY
  IF(!FETCHES_AHEAD, `LOAD_OWN_FACTORS')
  ADD_WARPS
  STORE_PARCEL
  FIND_ROUTED_TOKENS
  IF(CAN_NORM, `
NORM_FIRST:
  NORM_TOKENS
  bra.uni HAVE_TOKENS;')
}')

m4_define(`LOAD_OWN_FACTORS', `
  @idles bra.uni LOADED;
  LOAD_FACTORS(`', 1)
LOADED:')

WIDE_KERNELS(`KERNEL')
