m4_divert(-1)
// A consumer's epilogue, in passes of 32 tokens. Sum 4j + 2 * side + e of a pass belongs to token 8j + 2t + e, which is
// row 2j + e of the finish's patch. The eight positions of a warp fill a sector of c, so nothing has to turn about.
//
// With K split, the passes of all warps are dealt out in rounds to the blocks. The others send a pass's sums to its
// owner, as [round][sender, not counting the owner][8 tokens][lane] of 16 bytes.

DEF(`PARCEL_BYTES', PASS_BYTES / 4)

m4_define(`OWN_COLUMN', `{
  .reg .b32 in_tile;
  add.u32 $1, first_position, position;
  mul.lo.u32 $1, $1, rows_apart;
  ARGUMENT($2, GEMM_N)
  sub.s32 $2, $2, $1;
  sub.s32 in_tile, positions, position;
  mul.lo.s32 in_tile, in_tile, rows_apart;
  min.s32 $2, $2, in_tile;
  }')

m4_define(`OWN_TOKENS', `
  mad.lo.u32 $1, t, 2, first_token;
  mov.b32 $2, $1;
  mov.b32 $3, end_token;')

// Sets `pass' to the warp's first own one, and `partials' to what was sent of it. A warp with none leaves.
m4_define(`GATHER_SPLIT', `{
  .reg .pred owned;
  .reg .b32 owner, round, round_at, round_bytes, slot, bytes;
  mul.lo.u32 owner, warp, passes;
  ARGUMENT(slot, GEMM_PER_SPLIT)
  TAKE_MULTIPLES(round, owner, split, slot)
  mul.lo.u32 round_bytes, senders, PASS_BYTES;
  ARGUMENT(round_at, GEMM_ROOM_AT)
  add.u32 round_at, round_at, base;
  mad.lo.u32 round_at, lane, 16, round_at;
  mad.lo.u32 round_at, round, round_bytes, round_at;
  mov.b32 partials, round_at;
  sub.s32 pass, part, owner;
  setp.lt.s32 is, pass, 0;
  @is add.s32 pass, pass, split;
  @is add.u32 partials, partials, round_bytes;
  mad.lo.u32 inbox, warp, 8, base;
  add.u32 inbox, inbox, SHARED_INBOXES;
  mov.b32 bytes, 0;
  MEET
  setp.ge.u32 is, position, positions;
  @is ret;
  FOR(`P', MOST_PASSES, `
  setp.le.u32 is, passes, P;
  @is bra.uni sent;
  setp.eq.u32 owned, owner, part;
  @owned add.u32 bytes, bytes, round_bytes;
  @owned bra.uni REG(dealt, P);
  setp.gt.u32 is, part, owner;
  mov.b32 slot, part;
  @is sub.u32 slot, slot, 1;
  mad.lo.u32 slot, slot, PASS_BYTES, round_at;
  SEND(sum, 16 * P, 16, slot, PARCEL_BYTES, inbox, owner)
REG(dealt, P):
  setp.eq.u32 is, owner, senders;
  add.u32 owner, owner, 1;
  @is mov.b32 owner, 0;
  @is add.u32 round_at, round_at, round_bytes;')
sent:
  setp.eq.u32 is, bytes, 0;
  @is ret;
  setp.eq.u32 is, lane, 0;
  @is mbarrier.arrive.expect_tx.shared::cta.b64 _, [inbox], bytes;
  mad.lo.u32 first_token, pass, PASS_TOKENS, first_token;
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

// IN_LINES(sums, first): a pass's, as the values of the finish.
m4_define(`IN_LINES', `FOR(`V', 16, `COPY(value, V / 2 % 2 * 8 + V / 4 * 2 + V % 2, $1, $2 + V, 1)')')

// EACH_TOKEN(`what to do at `to' for row E of the patch, if `kept'')
m4_define(`EACH_TOKEN', `FOR(`E', 8, `DEF(`FAR', E / 2 * 8 + E % 2)
  setp.gt.s32 kept, tokens_left, FAR;
  mad.wide.u32 to, c_pitch, FAR, c;
  $1')')

m4_define(`EPILOGUE', `{
  .reg .pred plain, gated, is_f16, is_f32, is_split, in_pairs, has_second, kept;
  .reg .b32 pass, passes, partials, senders, inbox, dealt_tokens, from, taken<16>, value<16>;
  .reg .b32 column, columns, token, tokens_left, c_pitch, value_bytes, both;
  .reg .b64 c, to;
  DIVIDE_UP(passes, tokens, PASS_TOKENS)
  sub.u32 senders, split, 1;
  setp.ne.u32 is_split, senders, 0;
  mov.b32 partials, 0;
  mov.b32 inbox, 0;
  mov.b32 pass, 0;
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
  IF(!IS_TALL, `and.pred is, plain, has_tray;
  @!is bra.uni directly;
  FILL_TRAYS(done)')
directly:
  mul.lo.u32 dealt_tokens, split, PASS_TOKENS;
next_pass:
  .pragma "nounroll";
  TAKE_PASS
  @!is_split bra.uni summed;
  WAIT(inbox, 0)
  ADD_IN_TURN(taken, 0, 16, .shared, partials, PARCEL_BYTES, PASS_BYTES, senders)
summed:
  IN_LINES(taken, 0)
  @!plain bra.uni not_plain;
  SCALE(value)
finished:
  @!in_pairs bra.uni singly;
  EACH_TOKEN(`ROUND_PAIR(both, REG(value, E), REG(value, 8 + E), is_f16)
  @kept st.global.b32 [to], both;')
stored:
  mad.wide.u32 c, c_pitch, dealt_tokens, c;
  add.u32 first_token, first_token, dealt_tokens;
  sub.s32 tokens_left, tokens_left, dealt_tokens;
  add.u32 pass, pass, split;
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
