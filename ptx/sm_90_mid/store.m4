m4_divert(-1)
// A consumer's epilogue, in passes of 16 tokens. Sum 4j + 2 * side + e of a pass belongs to token 8j + 2t + e, which is
// row 2j + e of the finish's patch. The eight positions of a warp fill a sector of c, so nothing has to turn about.
//
// With K in parts, a team's passes are numbered warp by warp, and number q is finished by part q % parts. The others
// send it parcels, which lie as [team][q / parts][sender, counted on from the owner][8 tokens][lane] of 16 bytes.
// With 2 or 4 parts, the sum does not depend on the owner.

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

// OFFER_ROOM(eq if the rings are idle by now, else ne): arrives at the cluster's barrier once parcels may come.
m4_define(`OFFER_ROOM', `{
  .reg .b32 room_at;
  ARGUMENT(room_at, MID_PARCELS_AT)
  setp.$1.and.u32 is, room_at, SHARED_TOKENS, is_split;
  @is barrier.cluster.arrive.relaxed.aligned;
  }')

// POINT_AT_INBOX(its barrier, its parcels, team)
m4_define(`POINT_AT_INBOX', `{
  .reg .b32 team_bytes;
  shl.b32 $1, warp, team_shift;
  add.u32 $1, $1, $3;
  mad.lo.u32 $1, $1, 8, base;
  add.u32 $1, $1, SHARED_INBOXES;
  ARGUMENT(team_bytes, MID_TEAM_PARCEL_BYTES)
  mad.lo.u32 $2, $3, team_bytes, slot_at;
  }')

// Leaves `pass' at the first that this warp owns, and `parcels' at what it was sent for that.
m4_define(`EXCHANGE_PARCELS', `{
  .reg .b32 part, owner, owner_rank, owner_team, per_parts, slot_bytes, slot_at, inbox, far_inbox, to, number, owned;
  shl.b32 part, rank, team_shift;
  add.u32 part, part, team;
  ARGUMENT(per_parts, MID_PER_PARTS)
  mul.lo.u32 owner, warp, passes;
  TAKE_MULTIPLES(number, owner, parts, per_parts)
  mul.lo.u32 slot_bytes, senders, PARCEL_BYTES;
  ARGUMENT(slot_at, MID_PARCELS_AT)
  add.u32 slot_at, slot_at, base;
  mad.lo.u32 slot_at, number, slot_bytes, slot_at;
  mov.u32 number, %laneid;
  mad.lo.u32 slot_at, number, 16, slot_at;
  POINT_AT_INBOX(inbox, parcels, team)
  sub.s32 pass, part, owner;
  setp.lt.s32 is, pass, 0;
  @is add.s32 pass, pass, parts;
  @is add.u32 parcels, parcels, slot_bytes;
  add.u32 number, passes, senders;
  sub.u32 number, number, pass;
  TAKE_MULTIPLES(owned, number, parts, per_parts)
  mul.lo.u32 owned, owned, slot_bytes;
  @leader mbarrier.arrive.expect_tx.shared::cta.b64 _, [inbox], owned;
  OFFER_ROOM(eq)
  barrier.cluster.wait.aligned;
  FOR(`P', MOST_TOKENS / PASS_TOKENS, `{
  setp.le.u32 is, passes, P;
  @is bra.uni sent;
  sub.s32 number, part, owner;
  setp.eq.u32 is, number, 0;
  @is bra.uni dealt;
  setp.lt.s32 is, number, 0;
  @is add.s32 number, number, parts;
  SPLIT_BITS(owner_rank, owner_team, owner, team_shift)
  POINT_AT_INBOX(far_inbox, to, owner_team)
  mad.lo.u32 to, number, PARCEL_BYTES, to;
  sub.u32 to, to, PARCEL_BYTES;
  SEND(sum, 8 * P, 8, to, PARCEL_BYTES / 2, far_inbox, owner_rank)
dealt:
  COUNT_ROUND(owner, parts)
  @is add.u32 slot_at, slot_at, slot_bytes;
  }')
sent:
  setp.ge.u32 is, pass, passes;
  @is ret;
  WAIT(inbox, 0)
  }')

// Registers cannot be indexed, so a jump table brings the pass.
m4_define(`TAKE_PASS', `{
table: .branchtargets FOR(`P', MOST_TOKENS / PASS_TOKENS, `IF(P, `, ')REG(number, P)');
  brx.idx.uni pass, table;
  FOR(`P', MOST_TOKENS / PASS_TOKENS, `
REG(number, P):
  COPY(taken, 0, sum, 8 * P, 8)
  bra.uni brought;')
brought:
  }')

// EACH_TOKEN(`what to do at `to' for row E of the patch, if `kept'')
m4_define(`EACH_TOKEN', `FOR(`E', 4, `DEF(`FAR', E / 2 * 8 + E % 2)
  setp.gt.s32 kept, tokens_left, FAR;
  mad.wide.u32 to, c_pitch, FAR, c;
  $1')')

m4_define(`EPILOGUE', `{
  .reg .pred plain, gated, is_f16, is_f32, in_pairs, has_second, kept;
  .reg .b32 pass, passes, parcels, senders, taken<8>, value<8>;
  .reg .b32 column, columns, token, end_token, tokens_left, c_pitch, value_bytes, both, step;
  .reg .b64 c, to;
  ARGUMENT(end_token, MID_M)
  add.u32 passes, first_token, tokens;
  min.u32 end_token, end_token, passes;
  sub.u32 passes, end_token, first_token;
  DIVIDE_UP(passes, passes, PASS_TOKENS)
  sub.u32 senders, parts, 1;
  mov.b32 pass, 0;
  mov.b32 parcels, 0;
  @!is_split bra.uni exchanged;
  EXCHANGE_PARCELS
exchanged:
  FINISH_KIND(plain, gated, is_f16, is_f32)
  IS_SET(in_pairs, MID_STORES_PAIRS)
  selp.b32 value_bytes, 4, 2, is_f32;
  OWN_COLUMN(column, columns)
  setp.gt.and.s32 has_second, columns, 1, !gated;
  OWN_TOKENS(token, step, tokens_left)
  sub.s32 tokens_left, tokens_left, token;
  setp.gt.s32 is, columns, 0;
  selp.b32 tokens_left, tokens_left, 0, is;
  POINT_AT_REAL(c, FINISH_C, token, column)
  ARGUMENT(c_pitch, MID_FINISH + FINISH_C + REALS_STRIDE)
  mul.lo.u32 step, parts, PASS_TOKENS;
next_pass:
  .pragma "nounroll";
  TAKE_PASS
  @!is_split bra.uni summed;
  setp.ne.u32 is, parts, 4;
  @is bra.uni in_turn;
  ADD_FOLDED(taken, 0, 8, parcels, PARCEL_BYTES / 2, PARCEL_BYTES)
  bra.uni summed;
in_turn:
  ADD_IN_TURN(taken, 0, 8, .shared, parcels, PARCEL_BYTES / 2, PARCEL_BYTES, senders)
summed:
  FOR(`V', 8, `COPY(value, V / 2 % 2 * 4 + V / 4 * 2 + V % 2, taken, V, 1)')
  @!plain bra.uni not_plain;
  SCALE(value)
finished:
  @!in_pairs bra.uni singly;
  EACH_TOKEN(`ROUND_PAIR(both, REG(value, E), REG(value, 4 + E), is_f16)
  @kept st.global.b32 [to], both;')
stored:
  mad.wide.u32 c, c_pitch, step, c;
  sub.s32 tokens_left, tokens_left, step;
  add.u32 pass, pass, parts;
  setp.lt.u32 is, pass, passes;
  @is bra.uni next_pass;
  bra.uni done;
singly:
  EACH_TOKEN(`STORE_REAL(to, REG(value, E), is_f16, is_f32, kept)')
  @gated bra.uni stored;
  EACH_TOKEN(`mad.wide.u32 to, value_bytes, 1, to;
  and.pred kept, kept, has_second;
  STORE_REAL(to, REG(value, 4 + E), is_f16, is_f32, kept)')
  bra.uni stored;
not_plain:
  FINISH_FULLY(value, finished, singly)
done:
  bar.warp.sync ALL_LANES;
  }')
m4_divert(0)m4_dnl
