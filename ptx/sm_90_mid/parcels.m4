m4_divert(-1)
// How the parts of K add up their sums, in passes of 16 tokens.
//
// A team's passes are numbered warp by warp, and number q is finished by part q % parts. The others send it parcels,
// which lie as [team][q / parts][sender, counted on from the owner][8 tokens][lane] of 16 bytes.
// With 2 or 4 parts, the sum does not depend on the owner.

// MEET(MEETS_ when, arrive.relaxed or wait): the cluster's barrier, after which there is room for parcels.
m4_define(`MEET', `
  IS_SET(is, $1)
  @is barrier.cluster.$2.aligned;')

DEF(`ROUTE_BYTES', 8)
m4_define(`PASSES', `EVAL(MOST_TOKENS / PASS_TOKENS)')

// The warp's row of routes: for each pass, where its parcel goes and the inbox there, or zeros. Then comes a bit for
// each pass that the warp owns, and where its own parcels start.
m4_define(`POINT_AT_ROUTES', `
  .reg .b32 own, routes;
  shl.b32 own, warp, team_shift;
  add.u32 own, own, team;
  mad.lo.u32 routes, own, EVAL((PASSES + 2) * ROUTE_BYTES), base;
  ASSERT(SHARED_ROUTES + 4 * GROUPS * (PASSES + 2) * ROUTE_BYTES <= SHARED_FIRSTS, `the routes fit')')

m4_define(`FIND_END_TOKEN', `{
  .reg .b32 tile_end;
  ARGUMENT(end_token, MID_M)
  add.u32 tile_end, first_token, tokens;
  min.u32 end_token, end_token, tile_end;
  }')

// COUNT_PASSES(those that hold any token)
m4_define(`COUNT_PASSES', `
  FIND_END_TOKEN
  sub.u32 $1, end_token, first_token;
  DIVIDE_UP($1, $1, PASS_TOKENS)')

// While the first operands are on their way, lane p works out the route of pass p.
m4_define(`PLAN_ROUTES', `{
  .reg .pred exists, owns, sends;
  .reg .b32 end_token, passes, owner, owner_rank, owner_team, per_parts, slot, slot_bytes, sender, to, inbox, at, owned;
  POINT_AT_ROUTES
  COUNT_PASSES(passes)
  setp.lt.u32 exists, lane, passes;
  mad.lo.u32 owner, warp, passes, lane;
  ARGUMENT(per_parts, MID_PER_PARTS)
  TAKE_MULTIPLES(slot, owner, parts, per_parts)
  SPLIT_BITS(owner_rank, owner_team, owner, team_shift)
  shl.b32 sender, rank, team_shift;
  add.u32 sender, sender, team;
  sub.s32 sender, sender, owner;
  setp.eq.and.s32 owns|sends, sender, 0, exists;
  setp.lt.s32 is, sender, 0;
  @is add.s32 sender, sender, parts;
  mad.lo.s32 slot_bytes, parts, PARCEL_BYTES, -PARCEL_BYTES;
  ARGUMENT(to, MID_PARCELS_AT)
  add.u32 to, to, base;
  mad.lo.u32 to, slot, slot_bytes, to;
  ARGUMENT(at, MID_TEAM_PARCEL_BYTES)
  mad.lo.u32 to, owner_team, at, to;
  sub.u32 inbox, own, team;
  add.u32 inbox, inbox, owner_team;
  mad.lo.u32 inbox, inbox, 8, base;
  add.u32 inbox, inbox, SHARED_INBOXES;
  vote.sync.ballot.b32 owned, owns, ALL_LANES;
  popc.b32 at, owned;
  mul.lo.u32 slot_bytes, slot_bytes, at;
  setp.lt.and.u32 owns, lane, parts, owns;
  @owns mbarrier.arrive.expect_tx.shared::cta.b64 _, [inbox], slot_bytes;
  @owns st.shared.v2.b32 [routes + EVAL(SHARED_ROUTES + PASSES * ROUTE_BYTES)], {owned, to};
  setp.eq.and.u32 is, owned, 0, leader;
  @is st.shared.v2.b32 [routes + EVAL(SHARED_ROUTES + PASSES * ROUTE_BYTES)], {owned, owned};
  mad.lo.u32 to, sender, PARCEL_BYTES, to;
  sub.u32 to, to, PARCEL_BYTES;
  mapa.shared::cluster.u32 to, to, owner_rank;
  mapa.shared::cluster.u32 inbox, inbox, owner_rank;
  selp.b32 inbox, inbox, 0, sends;
  mad.lo.u32 at, lane, ROUTE_BYTES, routes;
  setp.lt.u32 is, lane, PASSES;
  @is st.shared.v2.b32 [at + SHARED_ROUTES], {to, inbox};
  bar.warp.sync ALL_LANES;
  }')

// Sets a bit of `owned' for each pass that this warp finishes, and points at what it is sent for them.
m4_define(`SEND_PARCELS', `{
  .reg .b32 route<4>, offset;
  POINT_AT_ROUTES
  IS_SET(is, MID_MEETS_LAST)
  @!is bra.uni has_room;
  barrier.cluster.arrive.relaxed.aligned;
  barrier.cluster.wait.aligned;
has_room:
  shl.b32 offset, lane, 4;
  FOR(`P', PASSES, `DEF(`TO', P % 2 * 2)
  IF(P % 2, `', `IF(P, `setp.le.u32 is, tokens, EVAL(P * PASS_TOKENS);
  @is bra.uni sent;')
  ld.shared.v4.b32 REGS(route, 0, 4), [routes + EVAL(SHARED_ROUTES + P * ROUTE_BYTES)];')
  setp.ne.u32 is, REG(route, TO + 1), 0;
  add.u32 REG(route, TO), REG(route, TO), offset;
  FOR(`EIGHT', 2, `
  @is st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [REG(route, TO) + EVAL(EIGHT * PARCEL_BYTES / 2)],
    REGS(sum, 8 * P + 4 * EIGHT, 4), [REG(route, TO + 1)];')')
sent:
  ld.shared.v2.b32 {owned, parcels}, [routes + EVAL(SHARED_ROUTES + PASSES * ROUTE_BYTES)];
  mad.lo.u32 inbox, own, 8, base;
  add.u32 parcels, parcels, offset;
  setp.eq.u32 is, owned, 0;
  @is ret;
  }')

// EACH_OWN_PASS(`what to do with pass P, if `owned' has its bit')
m4_define(`EACH_OWN_PASS', `{
  FOR(`P', PASSES, `{
  .reg .b32 own_bit;
  IF(P && P % 2 == 0, `setp.lt.u32 is, owned, EVAL(1 << P);
  @is bra.uni all_passed;')
  and.b32 own_bit, owned, EVAL(1 << P);
  setp.eq.u32 is, own_bit, 0;
  @is bra.uni passed;
  $1
passed:
  }')
all_passed:
  }')

m4_define(`ADD_PARCELS', `
  WAIT(inbox + SHARED_INBOXES, 0)
  @has_four bra.uni of_four;
  EACH_OWN_PASS(`ADD_IN_TURN(sum, 8 * P, 8, .shared, parcels, PARCEL_BYTES / 2, PARCEL_BYTES, senders)')
  bra.uni summed;
of_four:
  EACH_OWN_PASS(`ADD_FOLDED(sum, 8 * P, 8, parcels, PARCEL_BYTES / 2, PARCEL_BYTES)')')
m4_divert(0)m4_dnl
