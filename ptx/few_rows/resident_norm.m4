m4_divert(-1)
// norm.m4 in a resident block, whose warps square and weigh their slots as they arrive.
//
// The first block of a cluster gathers the squares, as [slice of the cluster][slot], after an mbarrier.

m4_include(`ptx/few_rows/norm.m4')
m4_divert(-1)

m4_define(`POINT_AT_GAIN', `POINT($1, RESIDENT_NORM, $2)')

// POINT_AT_ROW(address, field of a pointer, row, field of its stride, offset)
m4_define(`POINT_AT_ROW', `{
  .reg .b32 row_offset;
  ADD_ROWS(row_offset, $3, $4, $5)
  POINT($1, $2, row_offset)
  }')
m4_define(`POINT_AT_TOKEN', `POINT_AT_ROW($1, PAIRED_A, $2, PAIRED_A_STRIDE, $3)')
m4_define(`POINT_AT_WEIGHT', `POINT_AT_ROW($1, IF($2, PAIRED_SCALES, PAIRED_CODES) + 8 * $3, $4,
  IF($2, PAIRED_SCALE_STRIDE, PAIRED_CODE_STRIDE), $5)')

// SQUARES_OF(address, slice)
m4_define(`SQUARES_OF', `
  ADD_ROWS($1, 1, RESIDENT_SQUARES_AT, shared_base)
  mad.lo.u32 $1, $2, RESIDENT_SQUARES_BYTES, $1;')

m4_define(`NORM_SLOT', `{
  .reg .b32 sums<8>, weighted<4>;
  CLEAR(sums, 0, 8)
  FOR(`WORD', 32, `DEF(`OWN', 32 * TILE + WORD)
  SQUARE_WORD(sums, loaded, OWN)
  TIMES(REG(weighted, WORD % 4), REG(loaded, OWN), REG(norm_weight, WORD))
  IF(WORD % 4 == 3, `REORDER(operand, OWN - 3, weighted, 0)')')
  OWN_SQUARES(REG(squares, TILE), sums, odd)
  }')

m4_define(`NORM_TOKENS', `{
  .reg .pred odd, is;
  .reg .b32 norm_weight<32>, squares<2>, at, barrier;
  ASK_FOR_TOKENS(`READ_SLOT(norm_weight, 0, 0, RESIDENT_NORM) READ_SLOTS')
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
  WIDE_ARGUMENT(from, RESIDENT_NORM)
  setp.eq.u64 is, from, 0;
  @is bra.uni ASKED;
  shl.b32 first, thread, 6;
  setp.lt.u32 is, first, k;
  shl.b32 first, first, 1;
  POINT(from, RESIDENT_NORM, first)
  @is prefetch.global.L2 [from];
ASKED:
  }')

// After the first step's barrier, in the first block's last warp. Lanes l and 16 + l add up slot l, and then the chunks
// of each token are joined. The results take the place of the first squares, and the next barrier publishes them.
m4_define(`FIND_INVERSE_RMS', `{
  .reg .pred is;
  .reg .b32 left, at, squares, part<8>, other, inverse_rms;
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
  FOR(`BIT', 5, `IF(BIT, `setp.gt.u32 is, token_shift, 4 - BIT;
  @is bra.uni JOINED;')
  shfl.sync.bfly.b32 other, squares, EVAL(16 >> BIT), 31, ALL_LANES;
  add.rn.f32 squares, squares, other;')
JOINED:
  setp.lt.u32 has_token, lane, tokens;
  FIND_ROOT(inverse_rms, squares, lane, has_token, RESIDENT_EPSILON)
  SQUARES_OF(at, 0)
  mad.lo.u32 at, lane, 4, at;
  @has_token st.shared.f32 [at], inverse_rms;
FOUND:
  }')

// DIVIDE_TOTALS(position). The next step waits for these threads, so the usual totals skip the tests.
m4_define(`DIVIDE_TOTALS', `{
  .reg .pred lost;
  .reg .b32 at, inverse_rms, size;
  @!norms bra.uni DIVIDED;
  SQUARES_OF(at, 0)
  mad.lo.u32 at, own_slot, 4, at;
  ld.shared.f32 inverse_rms, [at];
  mov.pred lost, 0;
  FOR(`SIDE', 2, `
  abs.f32 size, REG(total, SIDE);
  setp.lt.or.f32 lost, size, LEAST_SAFE_TOTAL, lost;
  setp.geu.or.f32 lost, size, 0f7F800000, lost;')
  FOR(`SIDE', 2, `
  @!lost mul.rn.f32 REG(total, SIDE), REG(total, SIDE), inverse_rms;')
  @!lost bra DIVIDED;
  mov.pred lost, 0;
  DIVIDE_SIDES(total0, total1, inverse_rms, lost)
  @!lost bra DIVIDED;
  SUM_ALONE(total0, total1, inverse_rms, own_slot, $1)
DIVIDED:
  }')
m4_divert(0)m4_dnl
