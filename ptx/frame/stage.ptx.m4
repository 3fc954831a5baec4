// stage_PROBLEMS: the input of every product whose main loop cannot read the activations as they are. It gathers,
// norms and quantises rows, and writes them as FP4, in 16 bits or, from sm_100, as MXFP8. fp4_stage_args is the
// contract; `to' is aligned.
//
// Tiling. A block takes a row, and a thread every (threads)th unit of it. It passes over the row up to three times: for
// the squares of a norm, for the peak of a derived scale, and to write. Later passes find the row in L1, and the code
// in the instruction cache. A long row may have several blocks, which each write a part of it.
// Grid: (row and part, batch entries in turn, problem).
//
// Shared memory: a float for each warp. Barrier 0 orders it, after each pass but the last.
m4_include(`ptx/frame/frame.m4')
m4_divert(-1)
DEF(`SQUARES_PASS', 0)
DEF(`PEAK_PASS', 1)
DEF(`WRITE_PASS', 2)
m4_define(`FROM', `stage + STAGING_INPUT + INPUT_A')

m4_define(`RELEASE_IF', `IF(SM >= 90, `{
  .reg .pred now;
  .reg .b32 release;
  ld.param.u8 release, [stage + STAGING_RELEASE];
  setp.eq.u32 now, release, $1;
  @now griddepcontrol.launch_dependents;
  }')')

// OVER_BLOCK(add.rn or max, value): of numbers that are not negative, in every thread, in a fixed order.
m4_define(`OVER_BLOCK', `{
  .reg .pred present;
  .reg .b32 at, other, warps;
  FOR(`ROUND', 2, `FOR(`BIT', IF(ROUND, LOG2(STAGE_MOST_THREADS / 32), 5), `
  shfl.sync.bfly.b32 other, $2, EVAL(1 << BIT), 31, ALL_LANES;
  $1.f32 $2, $2, other;')
  IF(ROUND, `', `
  mov.u32 at, of_warps;
  shr.u32 other, thread, 5;
  mad.lo.u32 other, other, 4, at;
  setp.eq.u32 present, lane, 0;
  @present st.shared.f32 [other], $2;
  bar.sync 0;
  shr.u32 warps, threads, 5;
  and.b32 other, lane, STAGE_MOST_THREADS / 32 - 1;
  setp.lt.u32 present, other, warps;
  mad.lo.u32 at, other, 4, at;
  mov.b32 $2, 0;
  @present ld.shared.f32 $2, [at];
  bar.sync 0;')')
  }')

// EXPERT_OF(expert, row, offsets): the last that starts at or before the row, found among 32 and then among 32 more.
m4_define(`EXPERT_OF', `{
  .reg .b32 experts, index, start, before;
  ld.param.b32 experts, [stage + STAGING_EXPERTS];
  mov.b32 $1, 0;
  FOR(`ROUND', 2, `
  mad.lo.u32 index, lane, IF(ROUND, 1, 32), $1;
  CLAMPED_OFFSET(start, $3, index, experts, rows)
  LANES_UP_TO(before, start, $2)
  max.u32 before, before, 1;
  sub.u32 before, before, 1;
  mad.lo.u32 $1, before, IF(ROUND, 1, 32), $1;')
  sub.u32 experts, experts, 1;
  min.u32 $1, $1, experts;
  }')

// Sets `global' to the NVFP4 scale that the row is given, or else to 1, and `derives' if that one is unusable.
m4_define(`FIND_GLOBAL', `{
  .reg .pred dense;
  .reg .b32 global_entry;
  .reg .b64 offsets;
  mov.b32 global, ONE;
  @!to_nvfp4 bra.uni FOUND;
  mov.b32 global_entry, entry;
  ld.param.b64 offsets, [stage + STAGING_OFFSETS];
  setp.eq.u64 dense, offsets, 0;
  @dense bra.uni KNOWN;
  EXPERT_OF(global_entry, row, offsets)
KNOWN:
  LOAD_GLOBAL(global, .param, stage + STAGING_INPUT + INPUT_GLOBAL, global_entry)
FOUND:
  setp.ltu.f32 derives, global, 0f00800000;
  setp.eq.or.f32 derives, global, 0f7F800000, derives;
  }')

m4_define(`FIND_INVERSE_RMS', `{
  .reg .pred fits;
  .reg .b32 count, epsilon;
  OVER_BLOCK(add.rn, squares)
  setp.neu.f32 fits, squares, 0f7F800000;
  @fits bra.uni SUMMED;
  OVER_BLOCK(add.rn, small_squares)
SUMMED:
  ld.param.f32 epsilon, [stage + STAGING_EPSILON];
  shl.b32 count, units, 4;
  INVERSE_RMS(inverse_rms, squares, small_squares, count, epsilon)
  }')

// EXPAND_UNIT(weight type, operand type): the unit's codes, as their true values.
m4_define(`EXPAND_UNIT', `SET_OPERANDS($1, $2) {
  .reg .b32 factor<2>;
  ANY_FACTORS(factor0, factor1, byte, byte)
  FOR(`WORD', 2, `EXPAND_IN_ORDER(pair, 4 * WORD, 1, REG(word, WORD), factor0, !IS_NV)')
  IF(IS_NV, `FOR(`AT', 8, `TIMES(REG(pair, AT), REG(pair, AT), IF(IS_BF16, 0x43004300, 0x58005800))')')
  }')

// Reads the unit, as bf16.
m4_define(`EXPAND_FP8_UNIT', `SET_OPERANDS(TYPE_MXFP8, TYPE_BF16) {
  .reg .pred scaled;
  .reg .b32 factor<2>, stored<4>;
  mad.wide.u32 address, unit, 16, from;
  READ_WORDS(stored, 4, address, 8, present)
  VIEW_ROW(address, .param, FROM, entry, source, SCALES, block)
  setp.eq.and.u32 scaled, from_type, TYPE_MXFP8, present;
  mov.b32 byte, MX_ONE;
  @scaled ld.global.u8 byte, [address];
  MX_SCALES(factor0, factor1, byte, byte)
  FOR(`WORD', 4, `EXPAND_FP8(pair, 2 * WORD, 1, REG(stored, WORD), factor0)')
  }')

m4_define(`WRITE_MULTIPLIER', `{
  .reg .pred wanted, given;
  .reg .b32 multiplier, index;
  .reg .b64 to, from;
  ld.param.b64 to, [stage + STAGING_MULTIPLIERS];
  setp.ne.and.u64 wanted, to, 0, has_row;
  setp.eq.and.u32 wanted, thread, 0, wanted;
  setp.eq.and.u32 wanted, own_first, 0, wanted;
  @!wanted bra WRITTEN;
  ld.param.b64 from, [stage + STAGING_A_MULTIPLIERS + REALS_DATA];
  setp.ne.and.u64 given, from, 0, has_source;
  ADD_STRIDES(from, entry, .param, stage + STAGING_A_MULTIPLIERS + REALS_ENTRY_STRIDE)
  ADD_STRIDES(from, source, .param, stage + STAGING_A_MULTIPLIERS + REALS_STRIDE)
  mov.b32 multiplier, ONE;
  @given ld.global.f32 multiplier, [from];
  mul.rn.f32 multiplier, multiplier, global;
  mad.lo.u32 index, entry, rows, row;
  mad.wide.u32 to, index, 4, to;
  st.global.f32 [to], multiplier;
WRITTEN:
  }')

m4_define(`KERNEL', `
.visible .entry stage_$1(.param .align 16 .b8 arguments[EVAL($1 * STAGING_BYTES)])
.maxntid STAGE_MOST_THREADS
{
  .shared .align 4 .b8 of_warps[EVAL(STAGE_MOST_THREADS / 8)];
  .reg .pred is, from_fp4, from_fp8, is_f16, is_f32, norm_is_f16, norm_is_f32, normed, to_nvfp4, derives;
  .reg .pred has_row, has_source, inside, present;
  .reg .b32 thread, threads, lane, row, source, entry, entries, rows, units, padded_rows, padded_units;
  .reg .b32 from_type, to_type, rule, format, unit_shift, carry, pass, first_unit, unit, block, size, problem, grid_entries, line_units, in_block, own_first, own_units, end_unit;
  .reg .b32 global, inverse_rms, squares, small_squares, peak, value<16>, weight<16>, word<2>, byte, pair<8>;
  .reg .b64 stage, from, norm, address;
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  and.b32 lane, thread, 31;
  mov.u32 entry, %ctaid.y;
  mov.u32 problem, IF($1 == 1, 0, %ctaid.z);
  mov.u64 stage, arguments;
  mad.wide.u32 stage, problem, STAGING_BYTES, stage;
  RELEASE_IF(RELEASE_AT_ONCE)
  ld.param.v4.u32 {rows, units, padded_rows, padded_units}, [stage + STAGING_ROWS];
  ld.param.u8 size, [stage + STAGING_PART_SHIFT];
  mov.u32 block, %ctaid.x;
  SPLIT_BITS(row, own_first, block, size)
  sub.u32 own_units, padded_units, 1;
  shr.u32 own_units, own_units, size;
  or.b32 own_units, own_units, 31;
  add.u32 own_units, own_units, 1;
  mul.lo.u32 own_first, own_first, own_units;
  REAL_TYPE(is_f16, is_f32, .param, FROM + VIEW_TYPE)
  REAL_TYPE(norm_is_f16, norm_is_f32, .param, stage + STAGING_NORM_TYPE)
  ld.param.u8 from_type, [FROM + VIEW_TYPE];
  ld.param.u8 to_type, [stage + STAGING_TO + VIEW_TYPE];
  ld.param.u32 rule, [stage + STAGING_INPUT + INPUT_RULE];
  setp.le.u32 from_fp4, from_type, TYPE_MXFP4;
  setp.ge.u32 from_fp8, from_type, TYPE_FP8;
  setp.eq.u32 to_nvfp4, rule, QUANTIZE_NVFP4;
  selp.b32 format, TYPE_NVFP4, TYPE_MXFP4, to_nvfp4;
  selp.b32 format, from_type, format, from_fp4;
  sub.u32 unit_shift, format, TYPE_NVFP4;  // log2 of the units in a block
  ld.param.b64 norm, [stage + STAGING_NORM];
  setp.ne.u64 normed, norm, 0;
  // The weights of a norm come from far, and L2 stays coherent with whatever may still write them.
  selp.b32 line_units, 2, 4, norm_is_f32;
  mul.lo.u32 unit, thread, line_units;
  mad.wide.u32 address, thread, 128, norm;
  setp.lt.and.u32 is, unit, units, normed;
  @is prefetch.global.L2 [address];
  AWAIT_PREDECESSOR
  RELEASE_IF(RELEASE_IN_TURN)
  setp.ge.u32 is, row, padded_rows;
  @is ret;
  setp.lt.u32 has_row, row, rows;
  mov.b32 source, row;
  mov.pred has_source, has_row;
  GATHER(source, has_source, .param, stage + STAGING_INPUT)
NEXT_ENTRY:
  INPUT_ROW(from, .param, stage + STAGING_INPUT, entry, source)
  FIND_GLOBAL
  mov.b32 squares, 0;
  mov.b32 small_squares, 0;
  mov.b32 peak, 0;
  mov.b32 inverse_rms, ONE;
  selp.b32 pass, PEAK_PASS, WRITE_PASS, derives;
  selp.b32 pass, SQUARES_PASS, pass, normed;
NEXT_PASS:
  sub.u32 first_unit, thread, lane;
  mov.b32 end_unit, padded_units;
  setp.eq.u32 is, pass, WRITE_PASS;
  add.u32 size, own_first, own_units;
  @is add.u32 first_unit, first_unit, own_first;
  @is min.u32 end_unit, end_unit, size;
  setp.ge.u32 is, first_unit, end_unit;
  @is bra.uni PASS_DONE;
NEXT_UNITS:
  .pragma "nounroll";
  add.u32 unit, first_unit, lane;
  setp.lt.and.u32 inside, unit, units, has_row;
  and.pred present, inside, has_source;
  SPLIT_BITS(block, in_block, unit, unit_shift)
  @from_fp4 bra.uni READ_FP4;
  @from_fp8 bra.uni READ_FP8;
  FETCH_UNIT(value, from, unit, is_f32, present)
  CLEAR(weight, 0, 16)
  sub.u32 size, first_unit, own_first;
  setp.lt.or.u32 is, size, own_units, derives;
  and.pred is, is, normed;
  @!is bra.uni FETCHED;
  FETCH_UNIT(weight, norm, unit, norm_is_f32, present)
FETCHED:
  WIDEN_UNIT(value, is_f16, is_f32)
  setp.ne.u32 is, pass, SQUARES_PASS;
  @is bra.uni SQUARED;
  FOR(`AT', 16, `ADD_SQUARE(squares, small_squares, REG(value, AT))')
UNITS_DONE:
  add.u32 first_unit, first_unit, threads;
  setp.lt.u32 is, first_unit, end_unit;
  @is bra.uni NEXT_UNITS;
PASS_DONE:
  setp.ne.u32 is, pass, SQUARES_PASS;
  @is bra.uni LATER_PASS_DONE;
  FIND_INVERSE_RMS
  selp.b32 pass, PEAK_PASS, WRITE_PASS, derives;
  bra.uni NEXT_PASS;
SQUARED:
  @!normed bra.uni NORMED;
  WIDEN_UNIT(weight, norm_is_f16, norm_is_f32)
  FOR(`AT', 16, `
  @present mul.rn.f32 REG(value, AT), REG(value, AT), inverse_rms;
  mul.rn.f32 REG(value, AT), REG(value, AT), REG(weight, AT);')
NORMED:
  IF(SM >= 100, `setp.eq.u32 is, to_type, TYPE_MXFP8;
  @is bra.uni TO_MXFP8;')
  setp.ne.u32 is, rule, QUANTIZE_NONE;
  @is bra.uni QUANTIZE;
  setp.eq.u32 is, to_type, TYPE_F16;
  FOR(`AT', 8, `ROUND_PAIR(REG(pair, AT), REG(value, 2 * AT), REG(value, 2 * AT + 1), is)')
WRITE_PAIRS:
  POINT_AT_UNIT(address, 32)
  @inside st.global.v4.b32 [address], REGS(pair, 0, 4);
  @inside st.global.v4.b32 [address + 16], REGS(pair, 4, 4);
  bra.uni UNITS_DONE;
LATER_PASS_DONE:
  setp.eq.u32 is, pass, PEAK_PASS;
  @is bra.uni DERIVE;
  WRITE_MULTIPLIER
  mov.u32 grid_entries, %nctaid.y;
  add.u32 entry, entry, grid_entries;
  ld.param.u32 entries, [stage + STAGING_ENTRIES];
  setp.lt.u32 is, entry, entries;
  @is bra.uni NEXT_ENTRY;
  ret;
DERIVE:
  OVER_BLOCK(max, peak)
  div.rn.f32 global, peak, 0f45280000;  // 6 * 448
  max.f32 global, global, 0f00800000;
  mov.b32 pass, WRITE_PASS;
  bra.uni NEXT_PASS;
QUANTIZE:
  @!to_nvfp4 bra.uni TO_MXFP4;
  setp.eq.u32 is, pass, WRITE_PASS;
  @is bra.uni TO_NVFP4;
  FOR(`AT', 16, `
  abs.f32 size, REG(value, AT);
  setp.lt.f32 is, size, 0f7F800000;
  @is max.f32 peak, peak, size;')
  bra.uni UNITS_DONE;
TO_NVFP4:
  QUANTIZE_UNIT(NV, word, byte, value, global)
  bra.uni HAVE_CODES;
TO_MXFP4:
  ld.param.u32 carry, [stage + STAGING_INPUT + INPUT_CARRY];
  QUANTIZE_UNIT(MX, word, byte, value, carry)
  bra.uni HAVE_CODES;
READ_FP8:
  EXPAND_FP8_UNIT
  IF(SM >= 100, `
  setp.ne.u32 is, to_type, TYPE_MXFP8;
  @is bra.uni WRITE_PAIRS;
  FOR(`AT', 8, `
  shl.b32 REG(value, 2 * AT), REG(pair, AT), 16;
  and.b32 REG(value, 2 * AT + 1), REG(pair, AT), 0xFFFF0000;')
TO_MXFP8:
  ROUND_UNIT_TO_MXFP8(pair, byte, value)
  POINT_AT_UNIT(address, 16)
  @inside st.global.v4.b32 [address], REGS(pair, 0, 4);
  bra.uni WRITE_SCALE;', `
  bra.uni WRITE_PAIRS;')
READ_FP4:
  mad.wide.u32 address, unit, 8, from;
  READ_WORDS(word, 2, address, 8, present)
  VIEW_ROW(address, .param, FROM, entry, source, SCALES, block)
  mov.b32 byte, 0;
  @present ld.global.u8 byte, [address];
HAVE_CODES:
  setp.le.u32 is, to_type, TYPE_MXFP4;
  @is bra.uni WRITE_FP4;
  setp.eq.u32 is, format, TYPE_NVFP4;
  @is bra.uni EXPAND_NVFP4;
  EXPAND_UNIT(TYPE_MXFP4, TYPE_BF16)
  bra.uni WRITE_PAIRS;
EXPAND_NVFP4:
  setp.eq.u32 is, to_type, TYPE_F16;
  @is bra.uni EXPAND_TO_F16;
  EXPAND_UNIT(TYPE_NVFP4, TYPE_BF16)
  bra.uni WRITE_PAIRS;
EXPAND_TO_F16:
  EXPAND_UNIT(TYPE_NVFP4, TYPE_F16)
  bra.uni WRITE_PAIRS;
WRITE_FP4:
  POINT_AT_UNIT(address, 8)
  @inside st.global.v2.b32 [address], {word0, word1};
WRITE_SCALE:
  setp.eq.u32 is, in_block, 0;
  setp.lt.and.u32 is, unit, padded_units, is;
  VIEW_ROW(address, .param, stage + STAGING_TO, entry, row, SCALES, block)
  selp.b32 byte, byte, 0, inside;
  @is st.global.u8 [address], byte;
  bra.uni UNITS_DONE;
}')

// POINT_AT_UNIT(address, bytes of a unit): in `to'.
m4_define(`POINT_AT_UNIT', `
  ld.param.b64 $1, [stage + STAGING_TO + VIEW_DATA];
  ADD_STRIDES($1, entry, .param, stage + STAGING_TO + VIEW_ENTRY_STRIDE)
  ADD_STRIDES($1, row, .param, stage + STAGING_TO + VIEW_PITCH)
  mad.wide.u32 $1, unit, $2, $1;')
m4_divert(0)m4_dnl
STAGE_KERNELS(`KERNEL')
