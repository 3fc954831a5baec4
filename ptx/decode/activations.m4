m4_divert(-1)
// Activations, from global memory to operands in the ring. A thread owns one chunk of 8 values in each step, for every
// (2 * groups)th token; a warp is always within one token. The thread copies the chunk, and later rewrites it in place:
// quantised or expanded if need be, and in the order of K that SPREAD gives the weights.
// An FP4 chunk arrives as three words: its codes, the aligned word that holds its scale, and the shift to that byte.

m4_define(`TOKEN_BYTES', 256) // in one slice

// CHUNK_POSITION(offset in a stage, slice, token, chunk below 16): two tokens read four chunks each without conflict.
m4_define(`CHUNK_POSITION', `{
  .reg .b32 swizzle, at;
  shr.u32 swizzle, $4, 3;
  and.b32 at, $3, 1;
  mad.lo.u32 swizzle, at, 2, swizzle;
  xor.b32 swizzle, swizzle, $4;
  mad.lo.u32 swizzle, $3, 16, swizzle;
  ARGUMENT(at, ARG_TOKENS_AT)
  mad.lo.u32 $1, swizzle, 16, at;
  ARGUMENT(at, ARG_TOKEN_ROWS)
  mul.lo.u32 at, at, TOKEN_BYTES;
  mad.lo.u32 $1, $2, at, $1;
  }')

// Lane i keeps in `lane_row' the row of a for the i-th token of its warp, or -1 for a row of zeros.
m4_define(`DECLARE_ACTIVATIONS', `
  .reg .pred by_lookup;
  .reg .b32 input, chunk_to, chunk_end, chunk_step, chunk_k, activations_left, lane_row;
  .reg .b64 chunk_from;')

m4_define(`POINT_AT_ACTIVATIONS', `{
  .reg .pred gathers, is_fp4, present;
  .reg .b32 token, chunk, shift, number, own_slice;
  .reg .b64 wide, stride, row_index;
  ARGUMENT(input, ARG_INPUT)
  add.u32 shift, slice_shift, 4;
  DIVIDE(token, chunk, thread, shift)
  shl.b32 chunk_k, chunk, 3;
  DIVIDE(own_slice, number, chunk, 4)
  CHUNK_POSITION(chunk_to, own_slice, token, number)
  sub.s32 number, tokens, token;
  mad.lo.s32 chunk_end, number, TOKEN_BYTES, chunk_to;
  mul.lo.u32 chunk_step, groups, 2 * TOKEN_BYTES;
  mov.b32 activations_left, k_left;

  WIDE_ARGUMENT(chunk_from, ARG_A)
  WIDE_ARGUMENT(stride, ARG_A_BATCH_STRIDE)
  cvt.u64.u32 wide, entry;
  mad.lo.u64 chunk_from, wide, stride, chunk_from;
  setp.eq.u32 is_fp4, input, INPUT_FP4;
  shr.u32 number, first_k, 3;
  add.u32 chunk, chunk, number;
  selp.b32 number, 4, 16, is_fp4;
  mad.wide.u32 chunk_from, chunk, number, chunk_from;
  WIDE_ARGUMENT(row_index, ARG_ROW_INDEX)
  setp.ne.u64 gathers, row_index, 0;
  or.pred by_lookup, gathers, is_fp4;
  add.u32 lane_row, first_row, token;
  ARGUMENT(number, ARG_A_STRIDE)
  @!by_lookup mad.wide.u32 chunk_from, lane_row, number, chunk_from;
  @!by_lookup bra.uni POINTED;
  shl.b32 number, groups, 1;
  mad.lo.u32 token, lane, number, token;
  add.u32 lane_row, first_row, token;
  setp.lt.and.u32 present, token, tokens, gathers;
  mad.wide.u32 wide, lane_row, 4, row_index;
  @present ld.global.u32 lane_row, [wide];
  ARGUMENT(number, ARG_A_ROWS)
  setp.lt.u32 present, lane_row, number;
  selp.b32 lane_row, lane_row, -1, present;
POINTED:
  }')

m4_define(`REQUEST_FP4_CHUNK', `{
  .reg .b32 layout, block, within;
  .reg .b64 pitch, wide;
  cp.async.ca.shared.global [to], [from], 4, absent;
  ARGUMENT(layout, ARG_A_SCALE_LAYOUT)
  WIDE_ARGUMENT(pitch, ARG_A_SCALE_PITCH)
  LAYOUT_SCALE_ROW(from, row, layout, pitch)
  ARGUMENT(block, ARG_K_SHARE)
  ARGUMENT(within, ARG_K)
  add.u32 block, block, first_k;
  min.u32 block, block, within;
  sub.u32 block, block, activations_left;
  add.u32 block, block, chunk_k;
  shr.u32 block, block, BLOCK_SHIFT;
  LAYOUT_ADD_SCALE_COLUMN(from, block, layout)
  WIDE_ARGUMENT(pitch, ARG_A_SCALE_BATCH_STRIDE)
  cvt.u64.u32 wide, entry;
  mad.lo.u64 from, wide, pitch, from;
  WIDE_ARGUMENT(wide, ARG_A_SCALES)
  add.u64 from, from, wide;
  cvt.u32.u64 within, from;
  and.b32 within, within, 3;
  and.b64 from, from, ~3;
  shl.b32 block, within, 3;
  st.shared.b32 [to + 8], block;
  add.u32 within, within, 1;
  selp.b32 within, 0, within, absent;
  cp.async.ca.shared.global [to + 4], [from], 4, within;
  }')

// The activations of the next step, if there is one, into write_stage.
m4_define(`REQUEST_ACTIVATIONS', `{
  .reg .pred idle, past_end, absent, is_fp4, again;
  .reg .b32 to, end, stride, round, row;
  .reg .b64 from;
  setp.le.s32 idle, activations_left, 0;
  setp.le.or.s32 idle, chunk_end, chunk_to, idle;
  @idle bra.uni REQUESTED;
  setp.le.s32 past_end, activations_left, chunk_k;
  add.u32 to, write_stage, chunk_to;
  add.u32 end, write_stage, chunk_end;
  ARGUMENT(stride, ARG_A_STRIDE)
  @by_lookup bra.uni LOOK_UP;
  mov.b64 from, chunk_from;
  shl.b32 round, groups, 1;
IN_ORDER:
  .pragma "nounroll";
  cp.async.cg.shared.global [to], [from], 16, past_end;
  mad.wide.u32 from, round, stride, from;
  add.u32 to, to, chunk_step;
  setp.lt.u32 again, to, end;
  @again bra.uni IN_ORDER;
  mad.wide.u32 chunk_from, step_k, 2, chunk_from;
  bra.uni ADVANCE;
LOOK_UP:
  setp.eq.u32 is_fp4, input, INPUT_FP4;
  mov.b32 round, 0;
NEXT_ROW:
  .pragma "nounroll";
  shfl.sync.idx.b32 row, lane_row, round, 31, ALL_LANES;
  setp.lt.or.s32 absent, row, 0, past_end;
  mad.wide.u32 from, row, stride, chunk_from;
  IF(IS_BF16, `@!is_fp4 bra.uni SIXTEEN_BITS;
  REQUEST_FP4_CHUNK
  bra.uni ROW_DONE;
SIXTEEN_BITS:')
  cp.async.cg.shared.global [to], [from], 16, absent;
ROW_DONE:
  add.u32 round, round, 1;
  add.u32 to, to, chunk_step;
  setp.lt.u32 again, to, end;
  @again bra.uni NEXT_ROW;
  selp.b32 round, SLICE_K / 2, SLICE_K * 2, is_fp4;
  mad.wide.u32 chunk_from, slices, round, chunk_from;
ADVANCE:
  sub.s32 activations_left, activations_left, step_k;
REQUESTED:
  }')

// STORE_CHUNK(address, first): raw<first>... in the order of SPREAD.
m4_define(`STORE_CHUNK', `
  REORDER(pair, 0, raw, $2)
  st.shared.v4.b32 [$1], REGS(pair, 0, 4);')

// SHARE_PEAK(peak): over the lanes of a block.
m4_define(`SHARE_PEAK', `
  FOR(`ROUND', BLOCK_SHIFT - 3, `
  shfl.sync.bfly.b32 other, $1, EVAL(1 << ROUND), 31, ALL_LANES;
  max.NaN.f32 $1, $1, other;')')

// IN_TWOS(LABEL, `work on raw<0>... and raw<4>...'): a last odd chunk is done twice over.
m4_define(`IN_TWOS', `
$1:
  .pragma "nounroll";
  add.u32 second, at, chunk_step;
  setp.lt.u32 again, second, end;
  selp.b32 second, second, at, again;
  ld.shared.v4.b32 REGS(raw, 0, 4), [at];
  ld.shared.v4.b32 REGS(raw, 4, 4), [second];
  $2
  STORE_CHUNK(at, 0)
  STORE_CHUNK(second, 4)
  add.u32 at, second, chunk_step;
  setp.lt.u32 again, at, end;
  @again bra.uni $1;')

// Each chunk becomes codes and a scale byte, if it is not that already, and is expanded like the weights.
m4_define(`THROUGH_CODES', `{
  .reg .pred is_bf16, usable;
  .reg .b32 codes, byte, value<8>, peak, other, scale, divisor<3>, inverse;
NEXT_CHUNK:
  .pragma "nounroll";
  setp.eq.u32 again, input, INPUT_FP4;
  @!again bra.uni QUANTIZE;
  ld.shared.v2.b32 {codes, byte}, [at];
  ld.shared.b32 other, [at + 8];
  bfe.u32 byte, byte, other, 8;
  bra.uni CODED;
QUANTIZE:
  ld.shared.v4.b32 REGS(raw, 0, 4), [at];
  ARGUMENT(other, ARG_A_TYPE)
  setp.eq.u32 is_bf16, other, TYPE_BF16;
  FOR(`AT', 4, `
  QUANTIZE_WIDEN(REG(value, 2 * AT), REG(value, 2 * AT + 1), REG(raw, AT), is_bf16)')
  mov.b32 peak, 0;
  QUANTIZE_PEAK(peak, value, 0, 8)
  SHARE_PEAK(peak)
  IF(IS_NV, `QUANTIZE_NV_SCALE(byte, scale, divisor, usable, peak, a_global)
  QUANTIZE_NV_CODES(codes, value, 0, divisor, usable)', `QUANTIZE_MX_SCALE(byte, inverse, usable, peak, carry)
  QUANTIZE_MX_CODES(codes, value, 0, inverse, usable)')
CODED:
  IF(IS_NV, `NV_FACTORS(scale, other, byte)', `MX_SCALE(scale, byte)')
  EXPAND(pair, 0, codes, scale, !IS_NV)
  st.shared.v4.b32 [at], REGS(pair, 0, 4);
  add.u32 at, at, chunk_step;
  setp.lt.u32 again, at, end;
  @again bra.uni NEXT_CHUNK;
  }')

// Turns the chunks of this thread in read_stage into operands, and waits for its share of the weights.
m4_define(`PREPARE_ACTIVATIONS', `{
  .reg .pred idle, again, chosen;
  .reg .b32 at, second, end, carry, raw<8>, pair<4>;
  IF(NATIVE, `', `
  setp.le.s32 idle, chunk_end, chunk_to;
  @idle bra.uni PREPARED;
  add.u32 at, read_stage, chunk_to;
  add.u32 end, read_stage, chunk_end;
  AWAIT_COPIES(1)
  IF(IS_BF16, `
  setp.eq.u32 chosen, input, INPUT_PLAIN;
  @chosen bra.uni AS_THEY_ARE;
  IF(IS_NV, `', `
  ARGUMENT(second, ARG_RULE)
  QUANTIZE_MX_CARRY(carry, second)
  setp.eq.u32 chosen, input, INPUT_QUANTIZE_FAST;
  @!chosen bra.uni GENERAL;
  IN_TWOS(ROUND_PAIRS, `ROUND_TO_MXFP4(0, 4, `SHARE_PEAK(peak)') ROUND_TO_MXFP4(4, 4, `SHARE_PEAK(peak)')')
  bra.uni PREPARED;
GENERAL:')
  THROUGH_CODES
  bra.uni PREPARED;')
  IN_TWOS(AS_THEY_ARE, `')
PREPARED:')
  AWAIT_COPIES(0)
  }')
m4_divert(0)m4_dnl
