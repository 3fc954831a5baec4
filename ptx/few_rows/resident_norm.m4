m4_divert(-1)
// RMSNorm of bf16 tokens in a resident block. A warp multiplies its slots by the norm's weights, which is the one
// rounding, and waits for no other. The finish divides the totals by the root mean square.
//
// The first block of a cluster gathers the squares, as [slice of the cluster][slot], after an mbarrier.

// SQUARES_OF(address, slice)
m4_define(`SQUARES_OF', `{
  .reg .b32 base;
  mov.u32 base, shared_memory;
  ARGUMENT($1, RESIDENT_SQUARES_AT)
  add.u32 $1, $1, base;
  mad.lo.u32 $1, $2, RESIDENT_SQUARES_BYTES, $1;
  }')

// A slot's squares lie on a diagonal, which lane 4g + g / 2 has: of the even words in the mma's upper half, and of the
// odd words in its lower.
m4_define(`NORM_SLOT', `{
  .reg .b32 sums<4>;
  CLEAR(sums, 0, 4)
  FOR(`ODD', 2, `IF(ODD, `COPY(sums, 2, sums, 0, 2)')
  FOR(`STEP', 16, `DEF(`FIRST', 32 * TILE + 2 * STEP)
  mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 REGS(sums, 0, 4), REGS(loaded, FIRST, 2),
    REGS(loaded, FIRST + ODD, 1), REGS(sums, 0, 4);')')
  selp.b32 REG(squares, TILE), sums3, sums2, odd;
  FOR(`WORD', 32, `TIMES(REG(loaded, 32 * TILE + WORD), REG(loaded, 32 * TILE + WORD), REG(norm_weight, WORD))')
  }')

m4_define(`NORM_TOKENS', `{
  .reg .pred odd, is;
  .reg .b32 norm_weight<32>, squares<2>, at, barrier;
  START_READING(`READ_SLOT(norm_weight, 0, 0, RESIDENT_NORM)')
  and.b32 at, g, 1;
  setp.ne.u32 odd, at, 0;
  mov.b32 squares1, 0;
  FOR(`TILE', 2, `IF(TILE, `@!two_tiles bra.uni NORMED;
  setp.eq.u32 is, token_mask, RESIDENT_SLOTS - 1;
  @is bra.uni SAME_CHUNK;
  READ_SLOT(norm_weight, 0, 1, RESIDENT_NORM)
SAME_CHUNK:')
  NORM_SLOT')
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
  ADD_ROWS(offset, own_slot, PAIRED_A_STRIDE, offset)
  POINT(from, PAIRED_A, offset)
  ld.global.b32 word, [from];
  N_WIDEN(value, word)
  FOR(`AT', 2, `ADD_SQUARE(squares, small_squares, REG(value, AT))')
  add.u32 column, column, 2;
  setp.lt.u32 is, column, k;
  @is bra NEXT_PAIR;
  }')

// After the first step's barrier. Lanes l and 16 + l add up slot l, and then the chunks of each token are joined.
m4_define(`FIND_INVERSE_RMS', `{
  .reg .pred is;
  .reg .b32 left, at, squares, small_squares, part<8>, other;
  @!norms bra.uni FOUND;
  mov.pred norms, 0;
  mov.u32 other, %ctaid.x;
  setp.eq.and.u32 is, other, 0, adds;
  vote.sync.any.pred is, is, ALL_LANES;
  @!is bra.uni FOUND;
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
  shfl.sync.idx.b32 squares, squares, own_slot, 31, ALL_LANES;
  mov.b32 small_squares, 0;
  setp.eq.and.f32 is, squares, 0f7F800000, adds;
  @!is bra FITS;
  ADD_SMALL_SQUARES
FITS:
  bar.warp.sync ALL_LANES;
  ARGUMENT(other, RESIDENT_EPSILON)
  INVERSE_RMS(inverse_rms, squares, small_squares, k, other)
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
  .reg .f32 size;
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
