m4_divert(-1)
// A warp attends for 8 HALVES rows, each a query of one token and head, over chunks of 16 keys. The keys and values go
// from the cache straight into the fragments of mma.m16n8k16, a chunk ahead; a lane reads 16 bytes at a time, which only
// permutes the dimensions. Each row keeps its largest score so far (`top', in powers of two), the sum of its weights
// (`total', shared out over four lanes) and its weighted values (`mix').

m4_define(`LOG2_E', `0f3FB8AA3B')
m4_define(`MINUS_INFINITY', `0fFF800000')
m4_define(`NO_SCORE', `0fFF000000')  // finite, so that a row which has seen no key yet makes no NaN
m4_define(`MMA', `mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32')

// ACROSS_LANES(operation, value, how many neighbouring lanes)
m4_define(`ACROSS_LANES', `{
  .reg .b32 across;
  FOR(`ACROSS', LOG2($3), `
  shfl.sync.bfly.b32 across, $2, EVAL(1 << ACROSS), 31, ALL_LANES;
  $1 $2, $2, across;')
  }')

// WEIGHT_OF(result, score, top)
m4_define(`WEIGHT_OF', `
  sub.rn.f32 $1, $2, $3;
  ex2.approx.ftz.f32 $1, $1;')

m4_define(`SOFTMAX_REGISTERS', `
  .reg .pred has_row<2>;
  .reg .b32 quad, member, kv_head, group, window, key, last_key, key_step, scale;
  .reg .b32 row_position<2>, row_vector<2>, top<2>, total<2>;
  .reg .b32 q<EVAL(HEAD / 4)>, k<EVAL(HEAD / 4)>, v<EVAL(HEAD / 4)>, mix<EVAL(HEAD / 2)>;
  .reg .b64 keys, values;')

// OPEN_ROWS(first row, whether this warp adds the sinks). Rows past the last repeat it. Sets the range of keys.
m4_define(`OPEN_ROWS', `{
  .reg .pred has_sink;
  .reg .b32 row, last_row, row_token;
  shr.u32 quad, lane, 2;
  and.b32 member, lane, 3;
  mov.u32 kv_head, %ctaid.y;
  ARGUMENT(group, ATTEND_GROUP)
  ARGUMENT(window, ATTEND_WINDOW)
  ARGUMENT(scale, ATTEND_SCALE)
  mul.rn.f32 scale, scale, LOG2_E;
  ARGUMENT(last_row, ATTEND_COUNT)
  mad.lo.u32 last_row, last_row, group, -1;
  FOR(`HALF', HALVES, `
  add.u32 row, $1, quad;
  add.u32 row, row, EVAL(8 * HALF);
  setp.le.u32 REG(has_row, HALF), row, last_row;
  min.u32 row, row, last_row;
  IF(HALVES == 1, `mov.b32 row_token, 0;', `TAKE_MULTIPLES(row_token, row, group)')
  add.u32 REG(row_position, HALF), position, row_token;
  mad.lo.u32 row, kv_head, group, row;
  mad.lo.u32 REG(row_vector, HALF), row_token, heads, row;
  WIDE_ARGUMENT(address, ATTEND_SINKS)
  setp.ne.and.u64 has_sink, address, 0, $2;
  mad.wide.u32 address, row, 4, address;
  mov.b32 REG(top, HALF), NO_SCORE;
  @has_sink ld.global.f32 REG(top, HALF), [address];
  @has_sink mul.rn.f32 REG(top, HALF), REG(top, HALF), LOG2_E;
  // The sink weighs 1: a quarter in each lane.
  selp.b32 REG(total, HALF), 0f3E800000, 0f00000000, has_sink;')
  shfl.sync.idx.b32 key, row_position0, 0, 31, ALL_LANES;
  shfl.sync.idx.b32 last_key, REG(row_position, HALVES - 1), 31, 31, ALL_LANES;
  sub.s32 key, key, window;
  add.s32 key, key, 1;
  max.s32 key, key, 0;
  WIDE_ARGUMENT(keys, ATTEND_CACHE)
  mul.lo.u32 number, kv_head, capacity;
  mad.wide.u32 keys, number, 2 * HEAD, keys;
  mul.lo.u32 number, kv_heads, capacity;
  mad.wide.u32 values, number, 2 * HEAD, keys;
  }')

// LOAD_KEYS(first key) and LOAD_VALUES, if `more'. Keys past the last repeat it, and get no weight.
m4_define(`LOAD_KEYS', `FOR(`TILE', 2, `
  add.u32 number, $1, quad;
  add.u32 number, number, EVAL(8 * TILE);
  min.u32 number, number, last_key;
  mad.wide.u32 address, number, 2 * HEAD, keys;
  FOR(`J', HEAD / 32, `
  @more ld.global.v4.b32 REGS(k, TILE * HEAD / 8 + 4 * J, 4), [address + EVAL(64 * J)];')')')
m4_define(`LOAD_VALUES', `FOR(`U', 4, `
  mad.lo.u32 number, member, 2, $1;
  add.u32 number, number, EVAL(U % 2 + U / 2 * 8);
  min.u32 number, number, last_key;
  mad.wide.u32 address, number, 2 * HEAD, values;
  FOR(`J', HEAD / 64, `
  @more ld.global.v4.b32 REGS(v, U * HEAD / 16 + 4 * J, 4), [address + EVAL(128 * J)];')')')

// WEIGH_SCORES(half): from a row's four scores in this lane to two packed pairs of weights.
m4_define(`WEIGH_SCORES', `{
  .reg .b32 new_top, fading, distance;
  sub.u32 distance, REG(row_position, $1), key;
  mad.lo.s32 distance, member, -2, distance;
  mov.b32 new_top, REG(top, $1);
  FOR(`U', 4, `DEF(`AT', U / 2 * 4 + 2 * $1 + U % 2)
  sub.u32 number, distance, EVAL(U % 2 + U / 2 * 8);
  setp.lt.u32 is, number, window;  // a later key wraps round
  mul.rn.f32 REG(score, AT), REG(score, AT), scale;
  selp.b32 REG(score, AT), REG(score, AT), MINUS_INFINITY, is;
  max.f32 new_top, new_top, REG(score, AT);')
  ACROSS_LANES(max.f32, new_top, 4)
  WEIGHT_OF(fading, REG(top, $1), new_top)
  mov.b32 REG(top, $1), new_top;
  mul.rn.f32 REG(total, $1), REG(total, $1), fading;
  FOR(`U', 4, `DEF(`AT', U / 2 * 4 + 2 * $1 + U % 2)
  WEIGHT_OF(REG(score, AT), REG(score, AT), new_top)
  add.rn.f32 REG(total, $1), REG(total, $1), REG(score, AT);')
  FOR(`TILE', 2, `
  cvt.rn.bf16x2.f32 REG(weights, 2 * TILE + $1), REG(score, 4 * TILE + 2 * $1 + 1), REG(score, 4 * TILE + 2 * $1);')
  FOR(`I', HEAD / 4, `DEF(`AT', I / 2 * 4 + 2 * $1 + I % 2)
  mul.rn.f32 REG(mix, AT), REG(mix, AT), fading;')
  }')

// Takes the chunks from `key' on, `key_step' apart. Afterwards each lane has the whole of its rows' totals.
m4_define(`WALK_KEYS', `{
  .reg .pred more;
  .reg .b32 next_key, score<8>, weights<4>, paired<2>;
  CLEAR(mix, 0, HEAD / 2)
  CLEAR(q, 0, HEAD / 4)
  CLEAR(weights, 0, 4)
  setp.le.u32 more, key, last_key;
  @!more bra.uni walked;
  FOR(`HALF', HALVES, `
  WIDE_ARGUMENT(address, ATTEND_QUERIES)
  mad.wide.u32 address, REG(row_vector, HALF), 2 * HEAD, address;
  mad.wide.u32 address, member, 16, address;
  FOR(`J', HEAD / 32, `
  ld.global.v4.b32 REGS(q, HALF * HEAD / 8 + 4 * J, 4), [address + EVAL(64 * J)];')')
  mad.wide.u32 keys, member, 16, keys;
  mad.wide.u32 values, quad, 16, values;
  LOAD_KEYS(key)
  LOAD_VALUES(key)
next_chunk:
  add.u32 next_key, key, key_step;
  setp.le.u32 more, next_key, last_key;
  CLEAR(score, 0, 8)
  FOR(`I', HEAD / 16, `FOR(`TILE', 2, `
  MMA REGS(score, 4 * TILE, 4), {REG(q, 2 * I), REG(q, HEAD / 8 + 2 * I), REG(q, 2 * I + 1), REG(q, HEAD / 8 + 2 * I + 1)},
    REGS(k, TILE * HEAD / 8 + 2 * I, 2), REGS(score, 4 * TILE, 4);')')
  LOAD_KEYS(next_key)
  FOR(`HALF', HALVES, `WEIGH_SCORES(HALF)')
  FOR(`I', HEAD / 8, `FOR(`TILE', 2, `
  prmt.b32 REG(paired, TILE), REG(v, 2 * TILE * HEAD / 16 + I / 2), REG(v, (2 * TILE + 1) * HEAD / 16 + I / 2),
    IF(I % 2, 0x7632, 0x5410);')
  MMA REGS(mix, 4 * I, 4), REGS(weights, 0, 4), {paired0, paired1}, REGS(mix, 4 * I, 4);')
  LOAD_VALUES(next_key)
  mov.b32 key, next_key;
  @more bra.uni next_chunk;
walked:
  FOR(`HALF', HALVES, `ACROSS_LANES(add.rn.f32, REG(total, HALF), 4)')
  }')

// MIXED(half, i): the register of dimension i / 16 * 64 + 16 member + i % 16, for i below HEAD / 4.
m4_define(`MIXED', `REG(mix, 4 * (($2) / 16 * 8 + ($2) % 8) + 2 * ($1) + ($2) / 8 % 2)')

// A part is one row's mix, top and total over some of the keys. A warp merges parts, PER_LANE dimensions to a lane.
m4_define(`OPEN_MERGE', `
  .reg .b32 merged<PER_LANE>, merged_top, merged_total;
  CLEAR(merged, 0, PER_LANE)
  mov.b32 merged_top, NO_SCORE;
  mov.b32 merged_total, 0;')

// MERGE_PARTS(space, address of the first, the same for this lane's dimensions): WARPS of them, one after another.
m4_define(`MERGE_PARTS', `{
  .reg .b32 part_top<WARPS>, part_total<WARPS>, part<EVAL(WARPS * PER_LANE)>, new_top, weight;
  mov.b32 new_top, merged_top;
  FOR(`P', WARPS, `
  ld$1.v2.b32 {REG(part_top, P), REG(part_total, P)}, [$2 + EVAL(P * PART_BYTES + 4 * HEAD)];
  ld$1.v`'PER_LANE.b32 REGS(part, P * PER_LANE, PER_LANE), [$3 + EVAL(P * PART_BYTES)];
  max.f32 new_top, new_top, REG(part_top, P);')
  WEIGHT_OF(weight, merged_top, new_top)
  mov.b32 merged_top, new_top;
  mul.rn.f32 merged_total, merged_total, weight;
  FOR(`I', PER_LANE, `
  mul.rn.f32 REG(merged, I), REG(merged, I), weight;')
  FOR(`P', WARPS, `
  WEIGHT_OF(weight, REG(part_top, P), new_top)
  fma.rn.f32 merged_total, REG(part_total, P), weight, merged_total;
  FOR(`I', PER_LANE, `
  fma.rn.f32 REG(merged, I), REG(part, P * PER_LANE + I), weight, REG(merged, I);')')
  }')

// STORE_MERGED(head)
m4_define(`STORE_MERGED', `
  rcp.approx.f32 merged_total, merged_total;
  WIDE_ARGUMENT(address, ATTEND_MIXED)
  mad.wide.u32 address, $1, 2 * HEAD, address;
  mad.wide.u32 address, lane, 2 * PER_LANE, address;
  FOR(`I', PER_LANE, `
  mul.rn.f32 REG(merged, I), REG(merged, I), merged_total;')
  FOR(`I', PER_LANE / 2, `
  cvt.rn.bf16x2.f32 number, REG(merged, 2 * I + 1), REG(merged, 2 * I);
  st.global.b32 [address + EVAL(4 * I)], number;')')
m4_divert(0)m4_dnl
