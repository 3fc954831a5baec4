m4_divert(-1)
// Weights become 8-bit floats by look-up: an entry of the table holds a block's eight magnitudes, and prmt picks among
// them. Each row has a factor for each stage of 256 columns, which brings the stage's sums back to size.
//
//   MXFP4   entry d is E5M2(code * 2^(13 - d)), for a block whose scale is 2^d below the stage's largest, and
//           entry 256 + s the factor of a stage whose largest scale byte is s
//   NVFP4   entry s is E4M3(code * scale / 6), for scale byte s; entry 256 + s is that of 128 times the scale, and
//           serves stages whose scales are all below 2

m4_define(`TABLE_AT', `EVAL(TOKENS_AT - TABLE_BYTES)')
DEF(`NV_LARGE_BITS', 0x40404040)
DEF(`NV_BOOSTED_AT', 256 * 8)
DEF(`MX_FACTORS_AT', 256 * 8)

// STORE_ENTRY(offset, what a code is multiplied by, `and then by')
m4_define(`STORE_ENTRY', `{
  .reg .b32 size<8>, word<2>;
  .reg .b16 pair<4>;
  FOR(`I', 8, `
  mul.rn.f32 REG(size, I), $2, EVAL(IF(I < 2, I, (2 + I % 2) << I / 2 - 1)).0;
  mul.rn.f32 REG(size, I), REG(size, I), $3;')
  FOR(`I', 4, `
  cvt.rn.satfinite.IF(IS_NV, e4m3x2, e5m2x2).f32 REG(pair, I), REG(size, 2 * I + 1), REG(size, 2 * I);')
  mov.b32 word0, {pair0, pair1};
  mov.b32 word1, {pair2, pair3};
  st.shared.v2.b32 [entry + TABLE_AT + $1], {word0, word1};
  }')

// Each of the 256 consumers makes the entry of its number. Codes count in halves here.
m4_define(`FILL_TABLE', `{
  ASSERT(GROUPS == 2, `a consumer for each entry')
  .reg .b32 entry, unit;
  mad.lo.u32 entry, thread, 8, base;
  IF(IS_NV, `.reg .b16 byte, half, unused;
  cvt.u16.u32 byte, thread;
  and.b16 byte, byte, 0x7F;
  cvt.rn.f16x2.e4m3x2 unit, byte;
  mov.b32 {half, unused}, unit;
  cvt.f32.f16 unit, half;
  STORE_ENTRY(0, unit, 0f3DAAAAAB)  // 1 / 12
  STORE_ENTRY(NV_BOOSTED_AT, unit, 0f412AAAAB)  // 128 / 12', `
  min.u32 unit, thread, 64;
  sub.u32 unit, 127 + 13, unit;
  shl.b32 unit, unit, 23;
  STORE_ENTRY(0, unit, 0f3F000000)
  .reg .f32 not_finite;
  shl.b32 unit, thread, 23;
  max.u32 unit, unit, 0x00400000;  // byte 0 is subnormal
  sub.rn.f32 not_finite, unit, unit;  // byte 255 is NaN
  fma.rn.f32 unit, unit, 0f`'m4_eval(127 - 13 - LOG2(EIGHT_MX_UNSCALE) << 23, 16), not_finite;
  st.shared.f32 [entry + TABLE_AT + MX_FACTORS_AT], unit;')
  }')

// Both set table<side>, from which FETCH_ENTRY counts, and next_factor<side>. A row's scales are spread over four lanes.
m4_define(`CHOOSE_NV_TABLES', `FOR(`S', 2, `{
  .reg .b32 large;
  and.b32 large, REG(scale, S), NV_LARGE_BITS;
  setp.ne.u32 is, large, 0;
  vote.sync.ballot.b32 large, is, ALL_LANES;
  and.b32 large, large, row_lanes;
  setp.ne.u32 is, large, 0;
  selp.b32 REG(table, S), 0, NV_BOOSTED_AT, is;
  add.u32 REG(table, S), REG(table, S), base;
  selp.b32 REG(next_factor, S), 0f40C00000, 0f3D400000, is;  // 6, or 6 / 128
  }')')

m4_define(`CHOOSE_MX_TABLES', `{
  .reg .b32 peak<2>, both, other;
  FOR(`S', 2, `
  max.u32 REG(peak, S), REG(scale, 2 * S), REG(scale, 2 * S + 1);')
  mad.lo.u32 both, peak1, 0x10000, peak0;
  FOR(`I', 2, `
  shfl.sync.bfly.b32 other, both, EVAL(1 << I), 31, ALL_LANES;
  max.u16x2 both, both, other;')
  FOR(`S', 2, `
  dp2a.lo.u32.u32 REG(table, S), both, EVAL(8 << 8 * S), base;
  ld.shared.f32 REG(next_factor, S), [REG(table, S) + TABLE_AT + MX_FACTORS_AT];')
  }')

// FETCH_ENTRY(the first of two words of `entry', side, which of the lane's scales)
m4_define(`FETCH_ENTRY', `
  IF(IS_NV, `dp4a.u32.u32 REG(entry, $1), REG(scale, $2), EVAL(8 << 8 * ($3)), REG(table, $2);',
    `mad.lo.s32 REG(entry, $1), REG(scale, 2 * $2 + $3), -8, REG(table, $2);')
  ld.shared.v2.b32 REGS(entry, $1, 2), [REG(entry, $1) + TABLE_AT];')

// LOOK_UP(values 0 to 3, values 4 to 7, eight codes, an entry's two words) leaves the values negated: a prmt picks 0
// from `ones' for a code with its sign set, and else 1, which becomes the sign. Shifts and logic would share prmt's
// half-rate pipe, so the multiplier takes upper halves and adds the signs.
m4_define(`LOOK_UP', `{
  .reg .b32 sizes<2>, upper, signs;
  and.b32 sizes0, $3, 0x77777777;
  dp2a.lo.u32.u32 sizes1, sizes0, 0x100, 0;
  dp2a.lo.u32.u32 upper, $3, 0x100, 0;
  FOR(`HALF_WORD', 2, `
  prmt.b32 REG(sizes, HALF_WORD), $4, $5, REG(sizes, HALF_WORD);
  prmt.b32 signs, ones, ones, IF(HALF_WORD, upper, $3);
  mad.lo.u32 IF(HALF_WORD, $2, $1), signs, sign_bit, REG(sizes, HALF_WORD);')
  }')
m4_divert(0)m4_dnl
