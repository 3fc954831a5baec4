m4_divert(-1)
// Quantises the bf16 tokens of up to 8 slots to NVFP4, in a resident block on sm_90. A slot's values lie in four lanes
// of each warp, which would leave most lanes idle. So the warp copies its slice of them to its desk in shared memory,
// where each half of the warp takes a slot, and each lane a unit of 16 values. Like the stage kernel, it passes over them
// for the squares of a norm, again if those overflow, for the peak of a derived scale, and to write the operands.
//
// A desk is [slot, and then each chunk of a norm's gains][unit][word]. The passes but the last leave a float for each
// slot in the warp's second set of sums, and barrier 0 publishes them; so they cannot span a cluster.

DEF(`WORD_PITCH', 16)
DEF(`SQUARES_PASS', 0)
DEF(`SMALL_SQUARES_PASS', 1)
DEF(`PEAK_PASS', 2)
DEF(`WRITE_PASS', 3)

m4_define(`COPY_TO_DESK', `{
  .reg .pred absent, of_gains, again;
  .reg .b32 row, rows, chunk, token, own_k, offset, to, bytes;
  .reg .b64 from, gain_from;
  ARGUMENT(rows, RESIDENT_DESK_ROWS)
  ARGUMENT(desk, RESIDENT_DESKS_AT)
  add.u32 desk, desk, shared_base;
  mul.lo.u32 bytes, rows, RESIDENT_ROW_BYTES;
  mad.lo.u32 desk, slice, bytes, desk;
  mad.lo.u32 to, lane, 16, desk;
  mov.b32 row, 0;
NEXT_ROW:
  .pragma "nounroll";
  SPLIT_BITS(chunk, token, row, token_shift)
  setp.ge.u32 of_gains, row, used_slots;
  @of_gains sub.u32 chunk, row, used_slots;
  mad.lo.u32 own_k, k_slice, 32, lane;
  shl.b32 own_k, own_k, 3;
  mad.lo.u32 own_k, chunk, chunk_k, own_k;
  shl.b32 offset, own_k, 1;
  POINT_AT_GAIN(gain_from, offset)
  POINT_AT_TOKEN(from, token, offset)
  selp.b64 from, gain_from, from, of_gains;
  setp.ge.and.u32 absent, token, tokens, !of_gains;
  setp.ge.or.u32 absent, own_k, k, absent;
  cp.async.ca.shared.global [to], [from], 16, absent;
  add.u32 to, to, RESIDENT_ROW_BYTES;
  add.u32 row, row, 1;
  setp.lt.u32 again, row, rows;
  @again bra.uni NEXT_ROW;
  cp.async.commit_group;
  }')

// READ_UNIT(values, address of the word that comes first): the other word follows.
m4_define(`READ_UNIT', `{
  .reg .b32 other_at, stored<8>;
  mad.lo.s32 other_at, first_word, -2 * WORD_PITCH, $2;
  ld.shared.v4.b32 REGS(stored, 0, 4), [$2];
  ld.shared.v4.b32 REGS(stored, 4, 4), [other_at + WORD_PITCH];
  FOR(`AT', 8, `
  shl.b32 REG($1, 2 * AT), REG(stored, AT), 16;
  and.b32 REG($1, 2 * AT + 1), REG(stored, AT), 0xFFFF0000;')
  }')

// JOIN(another): adds it to `found', or in the pass for the peak keeps the larger.
m4_define(`JOIN', `
  @of_peak max.f32 found, found, $1;
  @!of_peak add.rn.f32 found, found, $1;')

m4_define(`JOIN_LANES', `
  shfl.sync.bfly.b32 other, found, $1, 31, ALL_LANES;
  JOIN(other)')

// FINDINGS_OF(address, slice, slot): of this pass.
m4_define(`FINDINGS_OF', `
  mad.lo.u32 $1, pass, 8, $3;
  mad.lo.u32 $1, $1, 4, shared_base;
  mad.lo.u32 $1, $2, SLICE_BYTES, $1;
  add.u32 $1, $1, SUMS_AT + SUMS_BYTES;')

// Leaves lane l with what the block has found of the token of slot l % 8, if that is in use.
m4_define(`JOIN_FINDINGS', `{
  .reg .pred is, has_slot;
  .reg .b32 first, own, part<4>;
  SPLIT_BITS(first, own, lane, 3)
  setp.lt.u32 has_slot, own, used_slots;
  FINDINGS_OF(at, first, own)
  sub.s32 first, slices, first;
  CLEAR(part, 0, 4)
  bar.sync 0;
  FOR(`PART', RESIDENT_MOST_SLICES / 4, `
  setp.gt.and.s32 is, first, 4 * PART, has_slot;
  @is ld.shared.f32 REG(part, PART), [at + EVAL(4 * PART * SLICE_BYTES)];')
  mov.b32 found, part0;
  FOR(`PART', 3, `JOIN(REG(part, PART + 1))')
  JOIN_LANES(16)
  JOIN_LANES(8)
  shl.b32 first, 1, token_shift;
  setp.eq.u32 is, first, used_slots;
  @is bra.uni JOINED;
  FOR(`BIT', 3, `IF(BIT, `setp.gt.u32 is, token_shift, 2 - BIT;
  @is bra.uni JOINED;')
  JOIN_LANES(EVAL(4 >> BIT))')
JOINED:
  }')

// The halves of the warp share a last slot that is alone, a word to each.
m4_define(`WRITE_UNIT', `{
  .reg .pred q_usable;
  .reg .b32 q_peak, q_other, q_scale, q_divisor<3>, own_global, byte, codes, factor<2>, pair<4>;
  shfl.sync.idx.b32 own_global, global, slot, 31, ALL_LANES;
  QUANTIZE_PEAK(NV, value)
  QUANTIZE_NV_SCALE(byte, q_scale, q_divisor, q_usable, q_peak, own_global)
  ANY_FACTORS(factor0, factor1, byte, byte)
  bar.warp.sync ALL_LANES;
  FOR(`WORD', 2, `IF(WORD, `@alone bra.uni WRITTEN;')
  QUANTIZE_NV_CODES(codes, value, 8 * WORD, q_divisor, q_usable)
  EXPAND(pair, 0, 1, codes, factor0, 0, 0)
  st.shared.v4.b32 [at + WORD * WORD_PITCH], REGS(pair, 0, 4);')
WRITTEN:
  }')

// A lane has `inverse_rms' and `global' for the token of slot `lane' % 8. The block leaves the latter for the finish.
// An infinite value may be the peak, since it makes NaN of all that its row gives under any scale.
m4_define(`QUANTIZE_TO_NVFP4', `{
  .reg .pred is, alone, derives, of_peak, has_gains;
  .reg .b32 desk, pass, first_slot, slot, first_word, unit_at, at, global, inverse_rms, squares, found, other;
  .reg .b32 value<16>, gain<16>;
  ASK_FOR_TOKENS(`COPY_TO_DESK
  FETCH_GLOBAL(global, .param, arguments + PAIRED_INPUT + INPUT_GLOBAL, 0)')
  FETCH
  COMPLETE_GLOBAL(global, .param, arguments + PAIRED_INPUT + INPUT_GLOBAL, global)
  setp.ltu.f32 derives, global, 0f00800000;
  setp.eq.or.f32 derives, global, 0f7F800000, derives;
  vote.sync.any.pred derives, derives, ALL_LANES;
  ARGUMENT(at, RESIDENT_DESK_ROWS)
  setp.gt.u32 has_gains, at, used_slots;
  selp.b32 pass, PEAK_PASS, WRITE_PASS, derives;
  selp.b32 pass, SQUARES_PASS, pass, has_gains;
  mov.b32 inverse_rms, ONE;
  mov.b32 squares, 0;
  cp.async.wait_group 2;
  bar.warp.sync ALL_LANES;
NEXT_PASS:
  setp.eq.u32 of_peak, pass, PEAK_PASS;
  mov.b32 first_slot, 0;
NEXT_SLOTS:
  .pragma "nounroll";
  add.u32 slot, first_slot, 1;
  setp.eq.u32 alone, slot, used_slots;
  SPLIT_BITS(other, unit_at, lane, 4)
  selp.b32 first_word, other, 0, alone;
  selp.b32 slot, 0, other, alone;
  add.u32 slot, slot, first_slot;
  mad.lo.u32 unit_at, unit_at, 2 * WORD_PITCH, desk;
  mad.lo.u32 unit_at, first_word, WORD_PITCH, unit_at;
  mad.lo.u32 at, slot, RESIDENT_ROW_BYTES, unit_at;
  READ_UNIT(value, at)
  mov.b32 found, 0;
  setp.ge.u32 is, pass, PEAK_PASS;
  @is bra.uni SQUARED;
  setp.eq.u32 is, pass, SQUARES_PASS;
  @is bra.uni SHRUNK;
  FOR(`AT', 16, `
  mul.rn.f32 REG(value, AT), REG(value, AT), NORM_SHRINK;')
SHRUNK:
  FOR(`AT', 16, `
  fma.rn.f32 found, REG(value, AT), REG(value, AT), found;')
  bra.uni FOUND;
SQUARED:
  @!has_gains bra.uni NORMED;
  shr.u32 other, slot, token_shift;
  add.u32 other, other, used_slots;
  mad.lo.u32 unit_at, other, RESIDENT_ROW_BYTES, unit_at;
  READ_UNIT(gain, unit_at)
  shfl.sync.idx.b32 other, inverse_rms, slot, 31, ALL_LANES;
  FOR(`AT', 16, `
  mul.rn.f32 REG(value, AT), REG(value, AT), other;
  mul.rn.f32 REG(value, AT), REG(value, AT), REG(gain, AT);')
NORMED:
  @of_peak bra.uni FIND_PEAK;
  WRITE_UNIT
  bra.uni SLOTS_DONE;
FIND_PEAK:
  FOR(`AT', 16, `
  abs.f32 other, REG(value, AT);
  max.f32 found, found, other;')
FOUND:
  FOR(`BIT', 4, `JOIN_LANES(EVAL(1 << BIT))')
  SPLIT_BITS(slot, other, lane, 4)
  add.u32 slot, slot, first_slot;
  FINDINGS_OF(at, slice, slot)
  setp.eq.u32 is, other, 0;
  @is st.shared.f32 [at], found;
SLOTS_DONE:
  add.u32 first_slot, first_slot, 2;
  setp.lt.u32 is, first_slot, used_slots;
  @is bra.uni NEXT_SLOTS;
  setp.eq.u32 is, pass, WRITE_PASS;
  @is bra.uni QUANTIZED;
  JOIN_FINDINGS
  @of_peak bra.uni DERIVE;
  setp.eq.u32 is, pass, SQUARES_PASS;
  @is mov.b32 squares, found;
  setp.eq.and.f32 is, found, 0f7F800000, is;
  vote.sync.any.pred is, is, ALL_LANES;
  mov.b32 pass, SMALL_SQUARES_PASS;
  @is bra.uni NEXT_PASS;
  ARGUMENT(other, RESIDENT_EPSILON)
  INVERSE_RMS(inverse_rms, squares, found, k, other)
  selp.b32 pass, PEAK_PASS, WRITE_PASS, derives;
  bra.uni NEXT_PASS;
DERIVE:
  // Zeros stay zeros under any scale, and would send the division down its slow path.
  setp.eq.f32 is, found, 0f00000000;
  selp.b32 found, ONE, found, is;
  div.rn.f32 global, found, 0f45280000;  // 6 * 448
  max.f32 global, global, 0f00800000;
  mov.b32 pass, WRITE_PASS;
  bra.uni NEXT_PASS;
QUANTIZED:
  SQUARES_OF(at, 0)
  mad.lo.u32 at, thread, 4, at;
  setp.lt.u32 is, thread, tokens;
  @is st.shared.f32 [at], global;
  bar.warp.sync ALL_LANES;
  mad.lo.u32 at, g, RESIDENT_ROW_BYTES, desk;
  mad.lo.u32 at, t, 32, at;
  setp.lt.u32 is, g, used_slots;
  CLEAR(operand, 0, 64)
  FOR(`UNIT', 4, `FOR(`WORD', 2, `
  @is ld.shared.v4.b32 REGS(operand, 8 * UNIT + 4 * WORD, 4), [at + EVAL(128 * UNIT + WORD * WORD_PITCH)];')')
  }')

// A scale that only the device knows joins the row's multiplier, which the first series has fetched.
m4_define(`JOIN_ROW_SCALE', `{
  .reg .pred joins;
  .reg .b32 at, global;
  IS_SET(joins, RESIDENT_MAY_DERIVE)
  setp.eq.and.u32 joins, series, 0, joins;
  @!joins bra.uni JOINED;
  SQUARES_OF(at, 0)
  mad.lo.u32 at, own_slot, 4, at;
  ld.shared.f32 global, [at];
  mul.rn.f32 finish_of_row0, finish_of_row0, global;
JOINED:
  }')
m4_divert(0)m4_dnl
