m4_divert(-1)
// A consumer's epilogue, in passes of 32 tokens. Sum 4j + 2 * side + e of a pass belongs to token 8j + 2t + e, which is
// row 2j + e of the finish's patch. The eight positions of a warp fill a sector of c, so nothing has to turn about.
//
// With K split, warp w is finished by block w % split. The others send it their sums, over its stages, as
// [w / split][sender, not counting the owner][8 tokens][lane] of 16 bytes, and leave.

DEF(`PARCEL_BYTES', 512)

m4_define(`OWN_COLUMN', `
  add.u32 $1, first_position, position;
  mul.lo.u32 $1, $1, rows_apart;
  ARGUMENT($2, GEMM_N)
  sub.s32 $2, $2, $1;')

m4_define(`OWN_TOKENS', `
  mad.lo.u32 $1, t, 2, first_token;
  mov.b32 $2, $1;
  mov.b32 $3, end_token;')

m4_define(`GATHER_SPLIT', `{
  .reg .b32 owner, round, slot, inbox, bytes;
  mov.b32 owner, warp;
  TAKE_MULTIPLES(round, owner, split)
  mul.lo.u32 sender_bytes, passes, EVAL(4 * PARCEL_BYTES);
  mul.lo.u32 bytes, sender_bytes, senders;
  mad.lo.u32 partials, lane, 16, base;
  mad.lo.u32 partials, round, bytes, partials;
  add.u32 partials, partials, SHARED_STAGES;
  mad.lo.u32 inbox, warp, 8, base;
  add.u32 inbox, inbox, SHARED_INBOXES;
  barrier.cluster.arrive.relaxed.aligned;
  barrier.cluster.wait.aligned;
  setp.eq.u32 is, owner, rank;
  @is bra.uni owns;
  setp.gt.u32 is, rank, owner;
  mov.b32 slot, rank;
  @is sub.u32 slot, slot, 1;
  mad.lo.u32 partials, slot, sender_bytes, partials;
  FOR(`P', MOST_PASSES, `
  setp.le.u32 is, passes, P;
  @is ret;
  SEND(sum, 16 * P, 16, partials, PARCEL_BYTES, inbox, owner)
  add.u32 partials, partials, EVAL(4 * PARCEL_BYTES);')
  ret;
owns:
  setp.eq.u32 is, lane, 0;
  @is mbarrier.arrive.expect_tx.shared::cta.b64 _, [inbox], bytes;
  WAIT(inbox, 0)
  }')

// Registers cannot be indexed, so a jump table brings the pass.
m4_define(`TAKE_PASS', `{
table: .branchtargets FOR(`P', MOST_PASSES, `IF(P, `, ')REG(number, P)');
  brx.idx.uni pass, table;
  FOR(`P', MOST_PASSES, `
REG(number, P):
  COPY(taken, 0, sum, 16 * P, 16)
  bra.uni brought;')
brought:
  }')

// EACH_TOKEN(`what to do at `to' for row E of the patch, if `kept'')
m4_define(`EACH_TOKEN', `FOR(`E', 8, `DEF(`FAR', E / 2 * 8 + E % 2)
  setp.gt.s32 kept, tokens_left, FAR;
  mad.wide.u32 to, c_pitch, FAR, c;
  $1')')

m4_define(`EPILOGUE', `{
  .reg .pred plain, gated, is_f16, is_f32, is_split, in_pairs, has_second, kept;
  .reg .b32 pass, passes, partials, senders, sender_bytes, from, taken<16>, value<16>;
  .reg .b32 column, columns, token, tokens_left, c_pitch, value_bytes, both;
  .reg .b64 c, to;
  DIVIDE_UP(passes, tokens, PASS_TOKENS)
  sub.u32 senders, split, 1;
  setp.ne.u32 is_split, senders, 0;
  mov.b32 partials, 0;
  mov.b32 sender_bytes, 0;
  @!is_split bra.uni gathered;
  GATHER_SPLIT
gathered:
  FINISH_KIND(plain, gated, is_f16, is_f32)
  HAS_BITS(in_pairs, .param, arguments + GEMM_STORES_PAIRS, -1)
  selp.b32 value_bytes, 4, 2, is_f32;
  OWN_COLUMN(column, columns)
  setp.gt.and.s32 has_second, columns, 1, !gated;
  OWN_TOKENS(token, from, tokens_left)
  sub.s32 tokens_left, tokens_left, token;
  setp.gt.s32 is, columns, 0;
  selp.b32 tokens_left, tokens_left, 0, is;
  POINT_AT_REAL(c, FINISH_C, token, column)
  ARGUMENT(c_pitch, GEMM_FINISH + FINISH_C + REALS_STRIDE)
  mov.b32 pass, 0;
next_pass:
  .pragma "nounroll";
  TAKE_PASS
  @!is_split bra.uni summed;
  mad.lo.u32 from, pass, EVAL(4 * PARCEL_BYTES), partials;
  ADD_IN_TURN(taken, 0, 16, .shared, from, PARCEL_BYTES, sender_bytes, senders)
summed:
  FOR(`V', 16, `COPY(value, V / 2 % 2 * 8 + V / 4 * 2 + V % 2, taken, V, 1)')
  @!plain bra.uni not_plain;
  SCALE(value)
finished:
  @!in_pairs bra.uni singly;
  EACH_TOKEN(`ROUND_PAIR(both, REG(value, E), REG(value, 8 + E), is_f16)
  @kept st.global.b32 [to], both;')
stored:
  mad.wide.u32 c, c_pitch, PASS_TOKENS, c;
  add.u32 first_token, first_token, PASS_TOKENS;
  sub.s32 tokens_left, tokens_left, PASS_TOKENS;
  add.u32 pass, pass, 1;
  setp.lt.u32 is, pass, passes;
  @is bra.uni next_pass;
  bra.uni done;
singly:
  EACH_TOKEN(`STORE_REAL(to, REG(value, E), is_f16, is_f32, kept)')
  @gated bra.uni stored;
  EACH_TOKEN(`mad.wide.u32 to, value_bytes, 1, to;
  and.pred kept, kept, has_second;
  STORE_REAL(to, REG(value, 8 + E), is_f16, is_f32, kept)')
  bra.uni stored;
not_plain:
  FINISH_FULLY(value, finished, singly)
done:
  bar.warp.sync ALL_LANES;
  }')
m4_divert(0)m4_dnl
