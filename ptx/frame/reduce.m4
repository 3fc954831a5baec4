m4_divert(-1)
// Reduce: partial sums of other warps and blocks, always added in the same order.
// A part is `count' sums: a pair, or vectors of four that lie a `pitch' apart.

// OPEN_INBOX(address of an mbarrier, the bytes that will come, wanted). A fence.mbarrier_init and the cluster's
// barrier must follow before any SEND; the owner then WAITs for parity 0.
m4_define(`OPEN_INBOX', `
  @$3 mbarrier.init.shared::cta.b64 [$1], 1;
  @$3 mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [$1], $2;')

// SEND(sums, first, count, address, pitch, its inbox's mbarrier, owner's rank, optionally how many sums exist)
m4_define(`SEND', `{
  .reg .b32 send_to, send_barrier;
  mapa.shared::cluster.u32 send_to, $4, $7;
  mapa.shared::cluster.u32 send_barrier, $6, $7;
  FOR(`SEND_AT', CEIL_DIV($3, 4), `
  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v`'MIN($3, 4).b32 [send_to + EVAL(SEND_AT * ($5))],
    REGS($1, m4_ifelse($8, `', `($2) + 4 * SEND_AT', `MIN(($2) + 4 * SEND_AT, ($8) - 4)'), MIN($3, 4)), [send_barrier];')
  }')

// ADD_PART(totals, first, count, space, address, pitch)
m4_define(`ADD_PART', `FOR(`PART_VECTOR', CEIL_DIV($3, 4), `{
  .reg .f32 part_sum<4>;
  ld$4.v`'MIN($3, 4).f32 REGS(part_sum, 0, MIN($3, 4)), [$5 + EVAL(PART_VECTOR * ($6))];
  FOR(`PART_AT', MIN($3, 4), `DEF(`PART_TOTAL', ($2) + 4 * PART_VECTOR + PART_AT)
  add.rn.f32 REG($1, PART_TOTAL), REG($1, PART_TOTAL), REG(part_sum, PART_AT);')
  }')')

// ADD_IN_TURN(as ADD_PART, then: from one part to the next, parts): one or more. The address moves past them.
m4_define(`ADD_IN_TURN', `{
  .reg .pred turn_more;
  .reg .b32 turn_left;
  mov.b32 turn_left, $8;
turn_next:
  .pragma "nounroll";
  ADD_PART($1, $2, $3, $4, $5, $6)
  add.u32 $5, $5, $7;
  sub.u32 turn_left, turn_left, 1;
  setp.ne.u32 turn_more, turn_left, 0;
  @turn_more bra.uni turn_next;
  }')

// ADD_FOLDED(totals, first, count, shared address, pitch, from one part to the next): the three parts that follow the
// totals in a circle of four, with opposite ones first. The result does not depend on where the circle is entered.
m4_define(`ADD_FOLDED', `{
  .reg .f32 fold_sum<EVAL($3)>;
  FOR(`FOLD_AT', ($3) / 4, `
  ld.shared.v4.f32 REGS(fold_sum, 4 * FOLD_AT, 4), [$4 + EVAL(FOLD_AT * ($5))];')
  ADD_PART($1, $2, $3, .shared, $4 + EVAL($6), $5)
  ADD_PART(fold_sum, 0, $3, .shared, $4 + EVAL(2 * ($6)), $5)
  FOR(`FOLD_AT', $3, `
  add.rn.f32 REG($1, ($2) + FOLD_AT), REG($1, ($2) + FOLD_AT), REG(fold_sum, FOLD_AT);')
  add.u32 $4, $4, EVAL(3 * ($6));
  }')

// ADD_FROM_MEMORY(totals, first of four, global address, from one part to the next, parts): in turn, a few in flight.
DEF(`PARTS_IN_FLIGHT', 8)
m4_define(`ADD_FROM_MEMORY', `{
  .reg .pred memory_more;
  .reg .b32 memory_left, memory_sum<EVAL(4 * PARTS_IN_FLIGHT)>;
  .reg .b64 memory_at;
  mov.b32 memory_left, $5;
  mov.b64 memory_at, $3;
memory_next:
  .pragma "nounroll";
  CLEAR(memory_sum, 0, 4 * PARTS_IN_FLIGHT)
  FOR(`MEMORY_PART', PARTS_IN_FLIGHT, `
  setp.gt.s32 memory_more, memory_left, MEMORY_PART;
  @memory_more ld.global.v4.f32 REGS(memory_sum, 4 * MEMORY_PART, 4), [memory_at];
  mad.wide.u32 memory_at, $4, 1, memory_at;')
  FOR(`MEMORY_AT', 4 * PARTS_IN_FLIGHT, `
  add.rn.f32 REG($1, $2 + MEMORY_AT % 4), REG($1, $2 + MEMORY_AT % 4), REG(memory_sum, MEMORY_AT);')
  sub.s32 memory_left, memory_left, PARTS_IN_FLIGHT;
  setp.gt.s32 memory_more, memory_left, 0;
  @memory_more bra.uni memory_next;
  }')

// SUM_AT_ONCE(totals, first, 2 or 4 of them, shared address, from one part to the next, parts, fewest, most): with no
// loop, as a tree. `most' is a power of two.
m4_define(`SUM_AT_ONCE', `{
  .reg .pred once_present;
  .reg .b32 once_from, once_sum<EVAL($3 * $8)>;
  FOR(`ONCE_PART', $8, `
  mad.lo.u32 once_from, $5, ONCE_PART, $4;
  IF(ONCE_PART >= $7, `CLEAR(once_sum, $3 * ONCE_PART, $3)
  setp.gt.u32 once_present, $6, ONCE_PART;
  @once_present') ld.shared.v$3.f32 REGS(once_sum, $3 * ONCE_PART, $3), [once_from];')
  // Each sum is left where one that has been used was.
  FOR(`ONCE_AT', $3, `FOR(`ONCE_PART', $8 - 1, `
  add.rn.f32 REG(once_sum, $3 * ONCE_PART + ONCE_AT), REG(once_sum, $3 * (2 * ONCE_PART % $8) + ONCE_AT),
    REG(once_sum, $3 * ((2 * ONCE_PART + 1) % $8) + ONCE_AT);')')
  COPY($1, $2, once_sum, $3 * ($8 - 2), $3)
  }')
m4_divert(0)m4_dnl
