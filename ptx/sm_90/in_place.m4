m4_divert(-1)
// The in_place kernels read 16-bit rows where they lie, by a tensor map, and so need no first kernel. The weights must
// then be expanded in the order of memory, where lane t of a row has byte t of every word. That takes a third more
// instructions, which only wide tiles have the time for. Each lane still makes one factor for each side, and shares it.
//
// They take one unbatched GEMM. Its rows are aligned to 16 bytes, and `maps' describes them for each of its problems.

// For the token warp: COPY_ROWS(who, `multicast', `to whom').
m4_define(`COPY_ROWS', `
  @$1 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes$2 [to + TOKENS_AT],
    [map, {column, first_row}], [barrier + SHARED_TOKENS_FULL]$3;')

m4_define(`FIND_OWN_BYTES', `
  .reg .b32 own_bytes;
  and.b32 thread_codes, thread_codes, -32;
  and.b32 own_bytes, thread, 3;
  mad.lo.u32 own_bytes, own_bytes, 0x11, 0x40;')

// FETCH_IN_ORDER(address, guard): code<16 * buffer + 8 * side> and the next seven are the row's words of the step.
m4_define(`FETCH_IN_ORDER', `FOR(`S', 2, `FOR(`H', 2, `
  $2 ld.shared.v4.b32 REGS(code, 16 * STEP + 8 * S + 4 * H, 4), [$1 + EVAL(S * 32 * 128 + 16 * H)];')')')

// SHARE_FACTORS(`what to do with the factors of wgmma J'): on entry those of the lane, in factor<side>.
m4_define(`SHARE_FACTORS', `{
  .reg .b32 own, both;
  prmt.b32 own, factor0, factor1, 0x5410;
  FOR(`J', 4, `IF(IS_NV || J % 2 == 0, `
  shfl.sync.idx.b32 both, own, J, 0x1C03, ALL_LANES;
  DOUBLE_HALVES(factor0, factor1, both)')
  $1')
  }')

// EXPAND_OWN_BYTES(first fragment, first of two words, factor). A prmt spreads the sign of each code above it.
m4_define(`EXPAND_OWN_BYTES', `{
  .reg .b32 odds, evens, pair;
  prmt.b32 odds, REG(code, $2), REG(code, $2 + 1), own_bytes;
  shl.b32 evens, odds, 4;
  FOR(`I', 2, `
  prmt.b32 pair, evens, odds, EVAL(0xC480 + 0x1111 * I);
  shl.b32 pair, pair, IF(IS_BF16, 2, 5);
  and.b32 pair, pair, CODE_BITS;
  TIMES(REG(fragment, $1 + 2 * I), pair, $3)')
  }')

m4_define(`EXPAND_BATCH_IN_ORDER', `{
  IF(IS_NV, `ANY_FACTORS(factor0, factor1, REG(scale, 2 * $1), REG(scale, 2 * $1 + 1))', `FOR(`S', 2, `
  min.u32 REG(factor, S), REG(scale, 2 * $1 + S), MX_SMALL;
  MX_SMALL_FACTOR(REG(factor, S), REG(factor, S))')')
  SHARE_FACTORS(`FOR(`S', 2, `EXPAND_OWN_BYTES(16 * $1 + 4 * J + S, 16 * $1 + 8 * S + 2 * J, REG(factor, S))')')
  IF(!IS_NV, `
  max.u32 factor0, REG(scale, 2 * $1), REG(scale, 2 * $1 + 1);
  setp.gt.u32 is, factor0, MX_SMALL;
  vote.sync.any.pred is, is, ALL_LANES;
  @!is bra.uni expanded;
  FOR(`S', 2, `MX_EXCESS(REG(factor, S), REG(scale, 2 * $1 + S))')
  SHARE_FACTORS(`FOR(`I', 4, `
  mul.rn.bf16x2 REG(fragment, 16 * $1 + 4 * J + I), REG(fragment, 16 * $1 + 4 * J + I), REG(factor, I % 2);')')
expanded:')
  }')
m4_divert(0)m4_dnl
