m4_divert(-1)
// A consumer warpgroup. For each slice a thread has 32 neighbouring codes of both sides of one position, and makes two
// batches of four wgmmas. The width of a wgmma is part of its opcode, so each width has a loop of its own. The other
// warpgroups keep the tensor cores busy while one expands, so only narrow loops spend registers on two batches at once.

// EXPAND_BATCH(batch). A fragment's registers are side 0, side 1, and both again for the next eight columns.
m4_define(`EXPAND_BATCH', `{
  FOR(`WORD', 2, `FOR(`S', 2, `
  EXPAND(fragment, 16 * $1 + 2 * WORD + S, 4, REG(code, 4 * S + 2 * $1 + WORD), REG(factor, 2 * S + IS_NV * $1), 0, S)')')
  IF(IS_NV, `', `
  @!large bra.uni expanded;
  FOR(`S', 2, `MX_EXCESS(factor1, REG(scale, S))
  FOR(`I', 8, `TIMES(REG(fragment, 16 * $1 + 2 * I + S), REG(fragment, 16 * $1 + 2 * I + S), factor1)')')
expanded:')
  }')

// MULTIPLY_BATCH(width, batch). The descriptor says: 128-byte swizzle, and OCTET_BYTES from 8 tokens to the next.
m4_define(`MULTIPLY_BATCH', `{
  .reg .b32 low;
  .reg .b64 descriptor<4>;
  FOR(`J', 4, `
  add.u32 low, first_descriptor, EVAL(64 * $2 + 2 * J);
  mov.b64 REG(descriptor, J), {low, layout};')
  wgmma.fence.sync.aligned;
  FOR(`J', 4, `
  wgmma.mma_async.sync.aligned.m64n`'EVAL($1)k16.f32.HALF.HALF REGS(sum, 0, ($1) / 2),
    REGS(fragment, 16 * $2 + 4 * J, 4), REG(descriptor, J), IF($2 + J, 1, accumulating), 1, 1, 0;')
  wgmma.commit_group.sync.aligned;
  }')

m4_define(`TAKE_SLICE', `
  PLACE(slice, slice_count, SLICE_RING)
  AWAIT(slice + SLICE_FULL, slice_count, SLICE_RING)
  add.u32 slice_count, slice_count, SLICE_BYTES;')

m4_define(`RELEASE_SLICE', `
  @leader mbarrier.arrive.shared::cta.b64 _, [slice + SLICE_EMPTY];
  setp.ne.u32 is, slice_count, end_count;')

// MAIN_LOOP(width). The sums of wider tiles are left unset, which frees their registers.
m4_define(`MAIN_LOOP', `{
  .reg .pred large;
  .reg .b32 codes, scales, first_descriptor, layout, at, code<8>, scale<2>, factor<4>, fragment<32>, unset;
  FOR(`I', ($1) / 2, `
  mov.b32 REG(sum, I), unset;')
next_slice:
  .pragma "nounroll";
  TAKE_SLICE
  ld.shared.v4.b32 {codes, scales, first_descriptor, layout}, [slice + SLICE_CODES];
  xor.b32 codes, codes, own_chunk;
  add.u32 codes, codes, own_row;
  FOR(`S', 2, `
  add.u32 at, scales, REG(own_scales, IF(IS_NV, 0, S));
  ld.shared.IF(IS_NV, u16, u8) REG(scale, S), [at + S * POSITIONS * 16];')
  FOR(`S', 2, `
  ld.shared.v4.b32 REGS(code, 4 * S, 4), [codes + S * POSITIONS * 128];')
  IF(IS_NV, `FOR(`S', 2, `NV_FACTORS(REG(factor, 2 * S), REG(factor, 2 * S + 1), REG(scale, S))')', `
  max.u32 at, scale0, scale1;
  setp.gt.u32 large, at, MX_SMALL;
  vote.sync.any.pred large, large, ALL_LANES;
  FOR(`S', 2, `
  min.u32 at, REG(scale, S), MX_SMALL;
  MX_SMALL_FACTOR(REG(factor, 2 * S), at)')')
  FOR(`BATCH', 2, `
  EXPAND_BATCH(BATCH)
  MULTIPLY_BATCH($1, BATCH)
  IF(!BATCH && ($1) / 2 + 64 > CONSUMER_REGISTERS, `wgmma.wait_group.sync.aligned 0;
  // Never taken. It keeps ptxas from expanding ahead, for which it has no registers.
  setp.eq.u32 is, first_descriptor, 0;
  @is bra.uni finished;')')
  wgmma.wait_group.sync.aligned 0;
  setp.eq.u32 accumulating, 0, 0;
  RELEASE_SLICE
  @is bra.uni next_slice;
  FOR(`I', (MOST_TOKENS - ($1)) / 2, `
  mov.b32 REG(sum, ($1) / 2 + I), unset;')
  }')

// Adds how far each side's scales start past an aligned address.
m4_define(`FIND_MX_SCALES', `{
  .reg .b32 skew, field;
  FOR(`S', 2, `
  ARGUMENT(skew, SCALE_PLANE + PLANE_ORIGINS + 8 * S)
  ARGUMENT(field, SCALE_PLANE + PLANE_ENTRY_STRIDES + 8 * S)
  mad.lo.u32 skew, expert, field, skew;
  ARGUMENT(field, SCALE_PLANE + PLANE_PITCH)
  shr.u32 REG(own_scales, S), own_row, 7;
  mad.lo.u32 skew, REG(own_scales, S), field, skew;
  and.b32 skew, skew, 7;
  mad.lo.u32 REG(own_scales, S), REG(own_scales, S), 16, skew;
  mov.u32 field, %tid.x;
  and.b32 field, field, 3;
  add.u32 REG(own_scales, S), REG(own_scales, S), field;')
  }')

// FIND_OWN_POSITION(position). Neighbouring quads are four positions apart, so that they meet other banks. Where c is
// arranged, a warp takes those positions that are neighbours there, and its stores touch fewer sectors.
m4_define(`FIND_OWN_POSITION', `{
  .reg .b32 pair, part;
  shr.u32 pair, lane, 3;
  mad.lo.u32 $1, warp, 8, pair;
  ARGUMENT(part, WIDE_ARRANGES)
  setp.eq.u32 is, part, 0;
  @is bra.uni placed;
  shr.u32 part, warp, 2;
  IF(POSITIONS == SLICE_COLUMNS, `and.b32 $1, warp, 3;
  mad.lo.u32 $1, pair, 32, $1;
  mad.lo.u32 $1, part, 8, $1;', `shl.b32 $1, part, 5;
  FOR(`F', 4, `
  bfe.u32 part, IF(F % 2, warp, pair), EVAL(F / 2), 1;
  mad.lo.u32 $1, part, EVAL(1 << (F + F / 2)), $1;')')
placed:
  and.b32 part, lane, 4;
  add.u32 $1, $1, part;
  }')

m4_define(`FIND_OWN_CODES', `
  FIND_OWN_POSITION(own_row)
  and.b32 own_chunk, own_row, 7;
  and.b32 width, lane, 3;
  xor.b32 own_chunk, own_chunk, width;
  shl.b32 own_chunk, own_chunk, 4;
  IF(IS_NV, `mad.lo.u32 own_scales0, own_row, 8, width;
  shl.b32 own_scales0, own_scales0, 1;')
  shl.b32 own_row, own_row, 7;')

m4_define(`CONSUMER', `{
  .reg .pred accumulating;
  .reg .b32 tile, tile_count, tokens, slices, first_position, expert;
  .reg .b32 slice, slice_count, end_count, own_chunk, own_row, own_scales<2>, width;
  .reg .f32 sum<EVAL(MOST_TOKENS / 2)>;
  mov.b32 tile_count, 0;
  mov.b32 slice_count, 0;
  IN_PRODUCT(0, `FIND_OWN_CODES')
next_tile:
  TAKE_TILE(last_tile)
  mad.lo.u32 end_count, slices, SLICE_BYTES, slice_count;
  and.b32 width, warp, ~3;
  mad.lo.u32 first_position, width, 8, first_position;
  IN_OWN_PRODUCT(`ARGUMENT(width, WIDE_STORED_POSITIONS)')
  setp.ge.u32 is, first_position, width;
  @is bra.uni idle;
  IF(IS_NV, `', `IN_OWN_PRODUCT(`FIND_MX_SCALES')')
  setp.ne.u32 accumulating, 0, 0;
  sub.u32 width, tokens, 1;
  shr.u32 width, width, 3;
widths: .branchtargets FOR(`W', MOST_TOKENS / 8, `IF(W, `, ')REG(width_, 8 * W + 8)');
  brx.idx.uni width, widths;
  FOR(`W', MOST_TOKENS / 8, `
REG(width_, 8 * W + 8):
  MAIN_LOOP(8 * W + 8)
  bra.uni multiplied;')
multiplied:
  IN_OWN_PRODUCT(`STORE_TILE(stored)')
stored:
  bar.warp.sync ALL_LANES;
  bra.uni next_tile;
idle:
  RELEASE_TILE
pass:
  TAKE_SLICE
  RELEASE_SLICE
  @is bra.uni pass;
  bra.uni next_tile;
last_tile:
  NEXT_PRODUCT(finished)
  IN_PRODUCT(1, `FIND_OWN_CODES')
  setp.eq.u32 is, warp, 0;
  @is bra.uni mark;
  bar.arrive 1, 128 * GROUPS;
  bar.warp.sync ALL_LANES;
  bra.uni next_tile;
mark:
  bar.sync 1, 128 * GROUPS;
  LEAVE_MARK(-1)
  bar.warp.sync ALL_LANES;
  bra.uni next_tile;
finished:
  }')
m4_divert(0)m4_dnl
