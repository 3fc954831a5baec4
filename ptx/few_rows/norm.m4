m4_divert(-1)
// RMSNorm of bf16 tokens, as the resident and tma_ring kernels apply it. A warp multiplies its tokens by the norm's
// weights, the gains, which is the one rounding. The finish divides the totals by the root mean square.
//
// For what leaves float32's range, a thread goes through a row again. There the kernel has `k', and defines
// POINT_AT_GAIN(address, offset), POINT_AT_TOKEN(address, token, offset) and
// POINT_AT_WEIGHT(address, whether at its scale, side, position, offset).

// SQUARE_WORD(eight sums, words, number). A token's squares lie on a diagonal: of the even words in the mma's upper
// half, and of the odd words in its lower.
m4_define(`SQUARE_WORD', `
  mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 REGS($1, ($3) % 2 * 4, 4), REGS($2, ($3) / 2 * 2, 2),
    REGS($2, $3, 1), REGS($1, ($3) % 2 * 4, 4);')

// OWN_SQUARES(result, those sums, whether g is odd): token g's, in lane 4g + g / 2.
m4_define(`OWN_SQUARES', `FOR(`AT', 2, `
  add.rn.f32 REG($2, AT), REG($2, AT), REG($2, 6 + AT);')
  selp.b32 $1, REG($2, 1), REG($2, 0), $3;')

// FIND_ROOT(inverse root mean square, squares, token, whether it exists, field of epsilon)
m4_define(`FIND_ROOT', `{
  .reg .pred goes_through;
  .reg .b32 small_squares, column, offset, word, value<2>;
  .reg .b64 from;
  mov.b32 small_squares, 0;
  setp.eq.and.f32 goes_through, $2, 0f7F800000, $4;
  @!goes_through bra FITS;
  mov.b32 column, 0;
NEXT_PAIR:
  .pragma "nounroll";
  shl.b32 offset, column, 1;
  POINT_AT_TOKEN(from, $3, offset)
  ld.global.b32 word, [from];
  N_WIDEN(value, word)
  FOR(`AT', 2, `ADD_SQUARE($2, small_squares, REG(value, AT))')
  add.u32 column, column, 2;
  setp.lt.u32 goes_through, column, k;
  @goes_through bra NEXT_PAIR;
FITS:
  bar.warp.sync ALL_LANES;
  ARGUMENT(word, $5)
  INVERSE_RMS($1, $2, small_squares, k, word)
  }')

m4_define(`LEAST_SAFE_TOTAL', `0f0D800000') // 2^-100

// DIVIDE_SIDES(total, total, inverse root mean square, lost): sets `lost' too if one has left float32's range, and the
// division may bring it back.
m4_define(`DIVIDE_SIDES', `{
  .reg .pred shrinks, grows, is;
  .reg .b32 size;
  setp.lt.f32 shrinks, $3, ONE;
  setp.gt.and.f32 shrinks, $3, 0f00000000, shrinks;
  setp.gt.f32 grows, $3, 0f49800000;  // 2^20, which a row of zeros reaches under no usual epsilon
  FOR(`SIDE', 2, `
  abs.f32 size, IF(SIDE, $2, $1);
  setp.geu.and.f32 is, size, 0f7F800000, shrinks;
  or.pred $4, $4, is;
  setp.lt.and.f32 is, size, LEAST_SAFE_TOTAL, grows;
  or.pred $4, $4, is;
  mul.rn.f32 IF(SIDE, $2, $1), IF(SIDE, $2, $1), $3;')
  }')

// SUM_ALONE(total, total, inverse root mean square, token, position): once more, of the row as normed.
m4_define(`SUM_ALONE', `{
  .reg .pred is;
  .reg .b32 own_k, offset, word, scale<2>, factor<2>, weight<4>, pair<2>, normed<2>, gain<2>;
  .reg .b64 from;
  mov.b32 $1, 0;
  mov.b32 $2, 0;
  mov.b32 own_k, 0;
NEXT_PAIR:
  .pragma "nounroll";
  shl.b32 offset, own_k, 1;
  POINT_AT_GAIN(from, offset)
  ld.global.b32 word, [from];
  N_WIDEN(gain, word)
  POINT_AT_TOKEN(from, $4, offset)
  ld.global.b32 word, [from];
  N_WIDEN(normed, word)
  FOR(`AT', 2, `
  mul.rn.f32 REG(normed, AT), REG(normed, AT), $3;
  mul.rn.f32 REG(normed, AT), REG(normed, AT), REG(gain, AT);
  shr.u32 offset, own_k, BLOCK_SHIFT;
  POINT_AT_WEIGHT(from, 1, AT, $5, offset)
  ld.global.u8 REG(scale, AT), [from];')
  ANY_FACTORS(factor0, factor1, scale0, scale1)
  FOR(`SIDE', 2, `
  shr.u32 offset, own_k, 1;
  POINT_AT_WEIGHT(from, 0, SIDE, $5, offset)
  ld.global.u8 word, [from];
  EXPAND_IN_ORDER(weight, 0, 1, word, REG(factor, SIDE), !IS_NV)
  N_WIDEN(pair, weight0)
  FOR(`AT', 2, `
  fma.rn.f32 IF(SIDE, $2, $1), REG(normed, AT), REG(pair, AT), IF(SIDE, $2, $1);')')
  add.u32 own_k, own_k, 2;
  setp.lt.u32 is, own_k, k;
  @is bra NEXT_PAIR;
  }')
m4_divert(0)m4_dnl
