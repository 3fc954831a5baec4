m4_divert(-1)
// RMSNorm of bf16 tokens in a resident block. A warp multiplies its slots by the norm's weights, which is the one
// rounding, and waits for no other. The finish divides the totals by the root mean square.
//
// The first block of a cluster gathers the squares, as [slice of the cluster][slot], after an mbarrier.

// SQUARES_OF(address, slice)
m4_define(`SQUARES_OF', `
  ADD_ROWS($1, 1, RESIDENT_SQUARES_AT, shared_base)
  mad.lo.u32 $1, $2, RESIDENT_SQUARES_BYTES, $1;')

// A slot's squares lie on a diagonal, which lane 4g + g / 2 has: of the even words in the mma's upper half, and of the
// odd words in its lower.
m4_define(`NORM_SLOT', `{
  .reg .b32 sums<8>, weighted<4>;
  CLEAR(sums, 0, 8)
  FOR(`WORD', 32, `DEF(`OWN', 32 * TILE + WORD)
  mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 REGS(sums, WORD % 2 * 4, 4), REGS(loaded, OWN / 2 * 2, 2),
    REGS(loaded, OWN, 1), REGS(sums, WORD % 2 * 4, 4);
  TIMES(REG(weighted, WORD % 4), REG(loaded, OWN), REG(norm_weight, WORD))
  IF(WORD % 4 == 3, `REORDER(operand, OWN - 3, weighted, 0)')')
  FOR(`AT', 2, `
  add.rn.f32 REG(sums, AT), REG(sums, AT), REG(sums, 6 + AT);')
  selp.b32 REG(squares, TILE), sums1, sums0, odd;
  }')

m4_define(`NORM_TOKENS', `{
  .reg .pred odd, is;
  .reg .b32 norm_weight<32>, squares<2>, at, barrier;
  START_READING(`READ_SLOT(norm_weight, 0, 0, RESIDENT_NORM)')
  and.b32 at, g, 1;
  setp.ne.u32 odd, at, 0;
  mov.b32 squares1, 0;
  FOR(`TILE', 2, `IF(TILE, `@!all_tiles bra.uni ONE_TILE;
  setp.eq.u32 is, token_mask, RESIDENT_SLOTS - 1;
  @is bra.uni SAME_CHUNK;
  READ_SLOT(norm_weight, 0, 1, RESIDENT_NORM)
SAME_CHUNK:')
  NORM_SLOT')
  bra.uni NORMED;
ONE_TILE:
  CLEAR(operand, 32, 32)
NORMED:
  shr.u32 at, g, 1;
  setp.eq.u32 is, at, t;
  SQUARES_OF(at, k_slice)
  mad.lo.u32 at, g, 4, at;
  IF(SM >= 90, `@!clustered bra.uni ALONE;
  SQUARES_OF(barrier, 0)
  sub.u32 barrier, barrier, RESIDENT_BARRIER_BYTES;
  mapa.shared::cluster.u32 at, at, 0;
  mapa.shared::cluster.u32 barrier, barrier, 0;
  FOR(`TILE', 2, `
  @is st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [at + 32 * TILE], REG(squares, TILE), [barrier];')
  bra.uni SHARED;
ALONE:')
  FOR(`TILE', 2, `
  @is st.shared.f32 [at + 32 * TILE], REG(squares, TILE);')
SHARED:
  }')

// The weights come from far, and L2 stays coherent with whatever may still write them.
m4_define(`PREFETCH_NORM', `{
  .reg .pred is;
  .reg .b32 first;
  .reg .b64 from;
  @!norms bra.uni ASKED;
  shl.b32 first, thread, 6;
  setp.lt.u32 is, first, k;
  shl.b32 first, first, 1;
  POINT(from, RESIDENT_NORM, first)
  @is prefetch.global.L2 [from];
ASKED:
  }')

// Where the squares overflow, the thread goes through its token's row again.
m4_define(`ADD_SMALL_SQUARES', `{
  .reg .b32 column, offset, word, value<2>;
  .reg .b64 from;
  mov.b32 column, 0;
NEXT_PAIR:
  .pragma "nounroll";
  shl.b32 offset, column, 1;
  ADD_ROWS(offset, lane, PAIRED_A_STRIDE, offset)
  POINT(from, PAIRED_A, offset)
  ld.global.b32 word, [from];
  N_WIDEN(value, word)
  FOR(`AT', 2, `ADD_SQUARE(squares, small_squares, REG(value, AT))')
  add.u32 column, column, 2;
  setp.lt.u32 is, column, k;
  @is bra NEXT_PAIR;
  }')

// After the first step's barrier, in the first block's last warp. Lanes l and 16 + l add up slot l, and then the chunks
// of each token are joined. The results take the place of the first squares, and the next barrier publishes them.
m4_define(`FIND_INVERSE_RMS', `{
  .reg .pred is;
  .reg .b32 left, at, squares, small_squares, part<8>, other, inverse_rms;
  .reg .pred has_token;
  mov.pred found_late, finds_rms;
  mov.pred finds_rms, 0;
  @!found_late bra.uni FOUND;
  mad.lo.u32 other, rank, -RESIDENT_MOST_SLICES, slice;
  add.u32 other, other, 1;
  setp.ne.u32 is, other, slices;
  @is bra.uni FOUND;
  SQUARES_OF(at, 0)
  IF(SM >= 90, `@!clustered bra.uni ALONE;
  sub.u32 other, at, RESIDENT_BARRIER_BYTES;
  WAIT(other, 0)
ALONE:')
  mad.lo.u32 at, lane, 4, at;
  mov.u32 left, %nctaid.x;
  shr.u32 other, lane, 4;
  mul.lo.u32 left, left, slices;
  sub.s32 left, left, other;
  mov.b32 squares, 0;
NEXT_SLICES:
  .pragma "nounroll";
  CLEAR(part, 0, 8)
  FOR(`AT', 8, `
  setp.gt.s32 is, left, 2 * AT;
  @is ld.shared.f32 REG(part, AT), [at + 2 * AT * RESIDENT_SQUARES_BYTES];')
  FOR(`AT', 8, `
  add.rn.f32 squares, squares, REG(part, AT);')
  add.u32 at, at, 16 * RESIDENT_SQUARES_BYTES;
  sub.s32 left, left, 16;
  setp.gt.s32 is, left, 0;
  @is bra NEXT_SLICES;
  FOR(`BIT', 5, `
  shfl.sync.bfly.b32 other, squares, EVAL(1 << BIT), 31, ALL_LANES;
  setp.le.u32 is, token_shift, BIT;
  @is add.rn.f32 squares, squares, other;')
  setp.lt.u32 has_token, lane, tokens;
  mov.b32 small_squares, 0;
  setp.eq.and.f32 is, squares, 0f7F800000, has_token;
  @!is bra FITS;
  ADD_SMALL_SQUARES
FITS:
  bar.warp.sync ALL_LANES;
  ARGUMENT(other, RESIDENT_EPSILON)
  INVERSE_RMS(inverse_rms, squares, small_squares, k, other)
  SQUARES_OF(at, 0)
  mad.lo.u32 at, lane, 4, at;
  @has_token st.shared.f32 [at], inverse_rms;
FOUND:
  }')

// SUM_ALONE(position): the thread's totals once more, of its token's row as normed.
m4_define(`SUM_ALONE', `{
  .reg .pred is;
  .reg .b32 own_k, offset, word, scale<2>, factor<2>, weight<4>, pair<2>, value<2>, gain<2>;
  .reg .b64 from;
  CLEAR(total, 0, 2)
  mov.b32 own_k, 0;
NEXT_PAIR:
  .pragma "nounroll";
  shl.b32 offset, own_k, 1;
  POINT(from, RESIDENT_NORM, offset)
  ld.global.b32 word, [from];
  N_WIDEN(gain, word)
  ADD_ROWS(offset, own_slot, PAIRED_A_STRIDE, offset)
  POINT(from, PAIRED_A, offset)
  ld.global.b32 word, [from];
  N_WIDEN(value, word)
  FOR(`AT', 2, `
  mul.rn.f32 REG(value, AT), REG(value, AT), inverse_rms;
  mul.rn.f32 REG(value, AT), REG(value, AT), REG(gain, AT);
  shr.u32 offset, own_k, BLOCK_SHIFT;
  ADD_ROWS(offset, $1, PAIRED_SCALE_STRIDE, offset)
  POINT(from, PAIRED_SCALES + 8 * AT, offset)
  ld.global.u8 REG(scale, AT), [from];')
  ANY_FACTORS(factor0, factor1, scale0, scale1)
  FOR(`SIDE', 2, `
  shr.u32 offset, own_k, 1;
  ADD_ROWS(offset, $1, PAIRED_CODE_STRIDE, offset)
  POINT(from, PAIRED_CODES + 8 * SIDE, offset)
  ld.global.u8 word, [from];
  EXPAND_IN_ORDER(weight, 0, 1, word, REG(factor, SIDE), !IS_NV)
  N_WIDEN(pair, weight0)
  FOR(`AT', 2, `
  fma.rn.f32 REG(total, SIDE), REG(value, AT), REG(pair, AT), REG(total, SIDE);')')
  add.u32 own_k, own_k, 2;
  setp.lt.u32 is, own_k, k;
  @is bra NEXT_PAIR;
  }')

// DIVIDE_TOTALS(position). A total that left float32's range, but that the division may bring back, is found anew.
m4_define(`DIVIDE_TOTALS', `{
  .reg .pred shrinks, grows, lost, is;
  .reg .b32 size, at, inverse_rms;
  @!norms bra.uni DIVIDED;
  SQUARES_OF(at, 0)
  mad.lo.u32 at, own_slot, 4, at;
  ld.shared.f32 inverse_rms, [at];
  setp.lt.f32 shrinks, inverse_rms, ONE;
  setp.gt.and.f32 shrinks, inverse_rms, 0f00000000, shrinks;
  setp.gt.f32 grows, inverse_rms, 0f49800000;  // 2^20, which a row of zeros reaches under no usual epsilon
  mov.pred lost, 0;
  FOR(`SIDE', 2, `
  abs.f32 size, REG(total, SIDE);
  setp.geu.and.f32 is, size, 0f7F800000, shrinks;
  or.pred lost, lost, is;
  setp.lt.and.f32 is, size, 0f0D800000, grows;  // 2^-100
  or.pred lost, lost, is;
  mul.rn.f32 REG(total, SIDE), REG(total, SIDE), inverse_rms;')
  @!lost bra DIVIDED;
  SUM_ALONE($1)
DIVIDED:
  }')
m4_divert(0)m4_dnl
