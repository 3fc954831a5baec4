m4_divert(-1)
// A consumer's epilogue, in passes of 16 tokens. Sum 4j + 2 * side + e of a pass belongs to token 8j + 2t + e, which is
// row 2j + e of the finish's patch. The eight positions of a warp fill a sector of c, so nothing has to turn about.

m4_define(`OWN_COLUMN', `{
  .reg .b32 own_apart;
  OWN_POSITION($1)
  add.u32 $1, $1, first_position;
  ARGUMENT(own_apart, MID_ROWS_APART)
  mul.lo.u32 $1, $1, own_apart;
  ARGUMENT($2, MID_N)
  sub.s32 $2, $2, $1;
  }')

m4_define(`OWN_TOKENS', `
  mov.u32 $1, %tid.x;
  and.b32 $1, $1, 3;
  mad.lo.u32 $1, $1, 2, first_token;
  mad.lo.u32 $1, pass, PASS_TOKENS, $1;
  mov.b32 $2, $1;
  mov.b32 $3, end_token;')

// TAKE_VALUES(pass): in the order of the finish's patch.
m4_define(`TAKE_VALUES', `FOR(`V', 8, `COPY(value, V / 2 % 2 * 4 + V / 4 * 2 + V % 2, sum, 8 * $1 + V, 1)')')

// Registers cannot be indexed, so a jump table brings the pass.
m4_define(`TAKE_PASS', `{
table: .branchtargets FOR(`P', PASSES, `IF(P, `, ')REG(number, P)');
  brx.idx.uni pass, table;
  FOR(`P', PASSES, `
REG(number, P):
  TAKE_VALUES(P)
  bra.uni brought;')
brought:
  }')

// EACH_TOKEN(passes from that of `c', `what to do at `to' for row E of the patch, if `kept'')
m4_define(`EACH_TOKEN', `mad.wide.u32 pass_at, c_pitch, EVAL($1 * PASS_TOKENS), c;
  FOR(`E', 4, `DEF(`FAR', $1 * PASS_TOKENS + E / 2 * 8 + E % 2)
  setp.gt.s32 kept, tokens_left, FAR;
  mad.wide.u32 to, c_pitch, EVAL(FAR % PASS_TOKENS), pass_at;
  $2')')

// The usual finishes are written out for each pass, since a loop's branches would take most of their time. The
// widest kernels lack the room for the gated one.
m4_define(`STORE_PLAINLY', `EACH_OWN_PASS(`
  TAKE_VALUES(P)
  SCALE(value)
  EACH_TOKEN(P, `cvt.rn.HALF2.f32 both, REG(value, 4 + E), REG(value, E);
  @kept st.global.b32 [to], both;')')')

m4_define(`STORE_GATED', `EACH_OWN_PASS(`
  TAKE_VALUES(P)
  SCALE(value)
  SWIGLU(value, 4, .param, arguments + MID_FINISH)
  EACH_TOKEN(P, `cvt.rn.HALF.f32 single, REG(value, E);
  @kept st.global.b16 [to], single;')')')

m4_define(`STORE_ANYHOW', `
  FINISH_KIND(plain, gated, is_f16, is_f32)
  IS_SET(in_pairs, MID_STORES_PAIRS)
  setp.gt.and.s32 has_second, columns, 1, !gated;
  mov.b32 pass, 0;
next_pass:
  .pragma "nounroll";
  brev.b32 step, owned;
  clz.b32 step, step;
  shr.u32 owned, owned, step;
  sub.u32 owned, owned, 1;
  add.u32 pass, pass, step;
  mul.lo.u32 step, step, PASS_TOKENS;
  mad.wide.u32 c, c_pitch, step, c;
  sub.s32 tokens_left, tokens_left, step;
  TAKE_PASS
  @!plain bra.uni not_plain;
  SCALE(value)
finished:
  @!in_pairs bra.uni singly;
  EACH_TOKEN(0, `ROUND_PAIR(both, REG(value, E), REG(value, 4 + E), is_f16)
  @kept st.global.b32 [to], both;')
stored:
  setp.ne.u32 is, owned, 0;
  @is bra.uni next_pass;
  bra.uni done;
singly:
  EACH_TOKEN(0, `STORE_REAL(to, REG(value, E), is_f16, is_f32, kept)')
  @gated bra.uni stored;
  selp.b32 step, 4, 2, is_f32;
  EACH_TOKEN(0, `mad.wide.u32 to, step, 1, to;
  and.pred kept, kept, has_second;
  STORE_REAL(to, REG(value, 4 + E), is_f16, is_f32, kept)')
  bra.uni stored;
not_plain:
  FINISH_FULLY(value, finished, singly)')

m4_define(`EPILOGUE', `{
  .reg .pred usual, has_four, plain, gated, is_f16, is_f32, in_pairs, has_second, kept;
  .reg .b16 single;
  .reg .b32 pass, owned, parcels, inbox, senders, value<8>;
  .reg .b32 column, columns, token, end_token, tokens_left, c_pitch, both, step;
  .reg .b64 c, pass_at, to;
  @is_split bra.uni in_parts;
  COUNT_PASSES(owned)
  bmsk.clamp.b32 owned, 0, owned;
  mov.b32 parcels, 0;
  mov.b32 inbox, 0;
  bra.uni parted;
in_parts:
  SEND_PARCELS
parted:
  FIND_END_TOKEN
  mov.b32 pass, 0;
  OWN_COLUMN(column, columns)
  OWN_TOKENS(token, step, tokens_left)
  sub.s32 tokens_left, tokens_left, token;
  setp.gt.s32 is, columns, 0;
  selp.b32 tokens_left, tokens_left, 0, is;
  POINT_AT_REAL(c, FINISH_C, token, column)
  ARGUMENT(c_pitch, MID_FINISH + FINISH_C + REALS_STRIDE)
  IS_SET(usual, MID_HAS_USUAL_FINISH)
  setp.num.and.f32 usual, finish_multiplier0, finish_multiplier1, usual;
  FINISH_HAS(gated, FINISH_GATED)
  sub.u32 senders, parts, 1;
  setp.eq.u32 has_four, parts, 4;
  @!is_split bra.uni summed;
  ADD_PARCELS
summed:
  @!usual bra.uni unusual;
  @gated bra.uni with_gate;
  STORE_PLAINLY
  bra.uni done;
with_gate:
  IF(MOST_TOKENS <= FINE_TOKENS, `STORE_GATED
  bra.uni done;')
unusual:
  STORE_ANYHOW
done:
  bar.warp.sync ALL_LANES;
  }')
m4_divert(0)m4_dnl
