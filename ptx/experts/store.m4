m4_divert(-1)
// From a consumer's sums to c. A patch is 16 tokens, of which a thread has 2t, 2t + 1, 2t + 8 and 2t + 9. Each warp
// stores its own sums straight from its registers, so the others multiply meanwhile.

m4_define(`PATCH_TOKEN', `(($1) / 2 * 8 + ($1) % 2)')

m4_define(`TAKE_PATCH', `FOR(`V', 8, `
  mov.b32 REG(value, V), REG(sum, 8 * ($1) + V % 4 / 2 * 4 + V / 4 * 2 + V % 2);')')

// EACH_PATCH(`what to do with patch P', label to go to after the last that has tokens)
m4_define(`EACH_PATCH', `FOR(`P', PATCHES, `$1
  IF(P + 1 < PATCHES, `setp.le.u32 is, tokens, 16 * P + 16;
  @is') bra.uni $2;')')

// Each warp of a piece leaves its sums in the workspace. The last to do so adds them all, in the order of K, and goes
// on; none waits for another. The slots of a tile's pieces are neighbours. A count ends as 0, ready for another product.
m4_define(`JOIN_PIECES', `{
  .reg .b32 number, share, own, bytes, arrived;
  .reg .b64 slot, count;
  .reg .f32 part<8>;
  ld.shared.u32 number, [tile + SHARED_TILES + TILE_NUMBER];
  ld.shared.v2.u32 {share, own}, [tile + SHARED_TILES + TILE_FIRST_SHARE];
  RELEASE_TILE
  WIDE_ARGUMENT(count, WIDE_COUNTS)
  mad.lo.u32 arrived, number, 4 * GROUPS, warp;
  mad.wide.u32 count, arrived, 4, count;
  WIDE_ARGUMENT(slot, WIDE_SLOTS)
  ARGUMENT(bytes, WIDE_WARP_SLOT_BYTES)
  mad.wide.u32 slot, arrived, bytes, slot;
  mov.u32 number, %laneid;
  mad.wide.u32 slot, number, 16, slot;
  mul.lo.u32 bytes, bytes, 4 * GROUPS;
  mad.wide.u32 slot, own, bytes, slot;
  sub.s32 share, share, own;
  FOR(`O', MOST_TOKENS / 8, `
  st.global.v4.f32 [slot + 512 * O], REGS(sum, 4 * O, 4);
  setp.le.u32 is, tokens, 8 * O + 8;
  @is bra.uni left;')
left:
  mad.wide.s32 slot, share, bytes, slot;
  bar.warp.sync ALL_LANES;
  mov.b32 arrived, 0;
  @leader atom.acq_rel.gpu.global.add.u32 arrived, [count], 1;
  UNIFORM(arrived)
  add.u32 arrived, arrived, 1;
  setp.ne.u32 is, arrived, pieces;
  @is bra.uni $1;
  @leader st.global.u32 [count], 0;
  bar.warp.sync ALL_LANES;
  CLEAR(sum, 0, MOST_TOKENS / 2)
next_piece:
  .pragma "nounroll";
  EACH_PATCH(`
  ld.global.cg.v4.f32 REGS(part, 0, 4), [slot + 1024 * P];
  CLEAR(part, 4, 4)
  setp.gt.u32 is, tokens, 16 * P + 8;
  @is ld.global.cg.v4.f32 REGS(part, 4, 4), [slot + 1024 * P + 512];
  FOR(`V', 8, `
  add.rn.f32 REG(sum, 8 * P + V), REG(sum, 8 * P + V), REG(part, V);')', added)
added:
  mad.wide.u32 slot, bytes, 1, slot;
  sub.u32 pieces, pieces, 1;
  setp.ne.u32 is, pieces, 0;
  @is bra.uni next_piece;
  }')

m4_define(`OWN_COLUMNS', `
  mov.b32 $1, column;
  mov.b32 $2, columns_left;')
m4_define(`OWN_ROWS', `
  add.u32 $1, first_row, token;
  mov.b32 $2, token;
  mov.b32 $3, tokens;')

// ARRANGED_PLACE(place, column): where experts_arrange would put it. From the lowest, the column's bits are qq h ww tt.
m4_define(`ARRANGED_PLACE', `{
  .reg .b32 field;
  FOR(`F', 5, `
  bfe.u32 field, $2, m4_substr(`25304', F, 1), m4_substr(`12121', F, 1);
  bfi.b32 $1, field, $1, m4_substr(`01346', F, 1), m4_substr(`12121', F, 1);')
  }')

// STORE_ROWS(patch, `the store of row R at `to' if `is''): moves `to' on to the next patch.
m4_define(`STORE_ROWS', `FOR(`R', 4, `
  setp.gt.s32 is, rows_left, EVAL(16 * ($1) + PATCH_TOKEN(R));
  $2
  mad.wide.u32 to, IF(R % 2, seven_strides, stride), 1, to;')')

// STORE_TILE(label to go on at). The usual cases are unrolled: c of the operands' type, and no more than a plain gate.
m4_define(`STORE_TILE', `{
  .reg .pred gated, is_f16, is_f32, wanted;
  .reg .b16 half;
  .reg .b32 first_row, pieces, token, column, place, columns_left, rows_left, stride, seven_strides, options, pair, value<8>;
  .reg .b64 to, address, policy;
  ld.shared.v4.u32 {tokens, pieces, first_position, expert}, [tile + SHARED_TILES + TILE_TOKENS];
  ld.shared.v2.u32 {first_row, pieces}, [tile + SHARED_TILES + TILE_FIRST_ROW];
  setp.ne.u32 is, pieces, 1;
  @is bra.uni in_pieces;
  RELEASE_TILE
whole:
  OPEN_FINISH(.param, arguments + WIDE_FINISH, expert, 4, `PATCH_TOKEN(ROW)', 1, PAIRED_SIDES, `OWN_COLUMNS', `OWN_ROWS')
  IF(PRODUCT, `mov.pred gated, 0;', `FINISH_HAS(gated, FINISH_GATED)')
  shr.u32 column, own_row, 7;
  add.u32 column, column, first_position;
  @!gated shl.b32 column, column, 1;
  ARGUMENT(columns_left, WIDE_N)
  sub.s32 columns_left, columns_left, column;
  LOAD_FACTORS(`', 0)
  mov.u32 token, %laneid;
  and.b32 token, token, 3;
  shl.b32 token, token, 1;
  sub.s32 rows_left, tokens, token;
  ARGUMENT(stride, WIDE_STORED_N)
  setp.lt.u32 is, column, stride;
  selp.b32 rows_left, rows_left, 0, is;
  ARGUMENT(stride, WIDE_FINISH + FINISH_C + REALS_STRIDE)
  WIDE_ARGUMENT(to, WIDE_FINISH + FINISH_C + REALS_DATA)
  mul.lo.u32 seven_strides, stride, 7;
  add.u32 pair, first_row, token;
  mad.wide.u32 to, pair, stride, to;
  mov.b32 place, column;
  IF(PRODUCT, `', `IS_LAYER(is)
  @!is bra.uni placed;
  ARRANGED_PLACE(place, column)
placed:')
  mad.wide.u32 to, place, 2, to;
  ARGUMENT(options, WIDE_STORES_PLAINLY)
  setp.num.f32 is, finish_multiplier0, finish_multiplier1;
  setp.ne.and.u32 is, options, 0, is;
  vote.sync.all.pred is, is, ALL_LANES;
  @!is bra.uni any_case;
  HAS_BITS(is, .param, arguments + WIDE_KEEPS_C, 1)
  createpolicy.fractional.L2::evict_normal.b64 policy;
  createpolicy.fractional.L2::evict_last.b64 address;
  selp.b64 policy, address, policy, is;
  @gated bra.uni plain_gate;
  EACH_PATCH(`TAKE_PATCH(P)
  SCALE(value)
  STORE_ROWS(P, `cvt.rn.HALF2.f32 pair, REG(value, 4 + R), REG(value, R);
  @is st.global.L2::cache_hint.b32 [to], pair, policy;')', $1)
plain_gate:
  EACH_PATCH(`TAKE_PATCH(P)
  SCALE(value)
  SWIGLU(value, 4, .param, arguments + WIDE_FINISH)
  STORE_ROWS(P, `cvt.rn.HALF.f32 half, REG(value, R);
  @is st.global.L2::cache_hint.b16 [to], half, policy;')', $1)

any_case:
  FINISH_HAS(is_f16, FINISH_F16)
  FINISH_HAS(is_f32, FINISH_F32)
  @is_f32 mad.wide.u32 to, column, 2, to;
  mov.b32 width, 0;
next_patch:
patches: .branchtargets FOR(`P', PATCHES, `IF(P, `, ')REG(patch, P)');
  brx.idx.uni width, patches;
  FOR(`P', PATCHES, `
REG(patch, P):
  TAKE_PATCH(P)
  bra.uni taken;')
taken:
  FINISH_FULLY(value, two_columns, one_column)
two_columns:
  selp.b32 pair, 4, 2, is_f32;
  STORE_ROWS(0, `setp.gt.and.s32 wanted, columns_left, 1, is;
  mad.wide.u32 address, pair, 1, to;
  STORE_REAL(address, REG(value, 4 + R), is_f16, is_f32, wanted)')
  mad.wide.s32 to, stride, -16, to;
one_column:
  STORE_ROWS(0, `STORE_REAL(to, REG(value, R), is_f16, is_f32, is)')
  add.u32 token, token, 16;
  sub.s32 rows_left, rows_left, 16;
  add.u32 width, width, 1;
  shl.b32 pair, width, 4;
  setp.lt.u32 is, pair, tokens;
  @is bra.uni next_patch;
  bra.uni $1;

in_pieces:
  JOIN_PIECES($1)
  bra.uni whole;
  }')
m4_divert(0)m4_dnl
