// The epilogue, eight warps: from sums in tensor memory to stored results.
//
// Warps w and w + 4 reach lanes 32w to 32w + 31 and take alternate chunks of tokens. A thread keeps one column of the
// result, so it needs one bias. Where 16-bit rows are aligned, lanes then trade values until each has a vector of a row.
DEF(`CHUNKS', WIDTH / CHUNK)
DEF(`QUAD_BYTES', TILE_COLUMNS * 16) // partial sums lie by fours of tokens, a column after another

m4_define(`LOAD_SUMS', `mad.lo.u32 other, chunk, CHUNK, sums;
  FOR(`P', PRODUCTS, `
  tcgen05.ld.sync.aligned.32x32b.REG(x, CHUNK).b32 REGS(sum, P * CHUNK, CHUNK), [other + EVAL(P * SPAN)];')
  tcgen05.wait::ld.sync.aligned;')

// EACH_QUAD(`body'): SUM_AT is the first of four sums, and PARTIAL_AT their offset from the chunk's partial sums.
m4_define(`EACH_QUAD', `FOR(`P', PRODUCTS, `FOR(`Q', CHUNK / 4,
  `DEF(`SUM_AT', P * CHUNK + 4 * Q)DEF(`PARTIAL_AT', (P * WIDTH / 4 + Q) * QUAD_BYTES)$1')')')

// RELEASE_AFTER(chunks, barrier): arrives if this is the warp's last position among the first `chunks'.
m4_define(`RELEASE_AFTER', `{
    sub.u32 other, EVAL(($1) - 1), position;
    setp.ge.u32 test, other, 2;
    @test bra.uni kept;
    tcgen05.fence::before_thread_sync;
    WARP_ARRIVE($2)
  kept:
  }')

// EACH_ROW(`stores of row I, under test')
m4_define(`EACH_ROW', `FOR(`I', CHUNK, `
  setp.gt.s32 test, rows_left, I;
  $1
  add.u64 address, address, row_stride;')')

// TRANSPOSE: pair<j> holds tokens 2j and 2j + 1 of a lane's column. In each run of CHUNK lanes, lane t is left with token t
// of the run's columns. Each round swaps a bit of the lane's number with that bit of a value's place.
m4_define(`TRANSPOSE', `{
  .reg .pred upper;
  .reg .b32 traded, picks;
  FOR(`ROUND', LOG2(CHUNK), `
  and.b32 picks, lane, EVAL(1 << ROUND);
  setp.ne.u32 upper, picks, 0;
  IF(ROUND == 0, `selp.b32 picks, 0x3276, 0x5410, upper;')
  FOR(`J', CHUNK / 2, `IF(ROUND == 0, `
  shfl.sync.bfly.b32 traded, REG(pair, J), 1, 31, ALL_LANES;
  prmt.b32 REG(pair, J), REG(pair, J), traded, picks;', `DEF(`FAR', 1 << ROUND >> 1)IF(!(J & FAR), `
  selp.b32 traded, REG(pair, J), REG(pair, J + FAR), upper;
  shfl.sync.bfly.b32 traded, traded, EVAL(1 << ROUND), 31, ALL_LANES;
  selp.b32 REG(pair, J), traded, REG(pair, J), upper;
  selp.b32 REG(pair, J + FAR), REG(pair, J + FAR), traded, upper;')')')')
  }')

m4_define(`OWN_COLUMN', `
  mov.b32 $1, column;
  mov.b32 $2, columns_left;')

m4_define(`OWN_TOKENS', `
  mul.lo.u32 $2, chunk, CHUNK;
  add.u32 $1, token, $2;
  mov.b32 $3, tokens;')
{
  .reg .pred in_range, needed, plain, gated, is_f16, is_f32, in_vectors;
  .reg .b16 narrow<2>;
  .reg .b64 problem, result, row_stride, chunk_rows, address, vector;
  .reg .b32 buffer, parity, barriers, lanes, sums, tile_column, half, position, chunk, columns_left, rows_left;
  .reg .b32 other, split, partials, peer, remote, reach, pair<EVAL(CHUNK / 2)>;
  .reg .f32 sum<EVAL(PRODUCTS * CHUNK)>;
  OPEN_FINISH(`', problem + PROBLEM_FINISH, entry, CHUNK, `ROW', 1, IF(PRODUCTS == 2, TWO_SIDES, ONE_SIDE), `OWN_COLUMN', `OWN_TOKENS')

  shr.u32 half, warp, 2;
  and.b32 other, warp, 3;
  mad.lo.u32 tile_column, other, 32, lane;
  mad.lo.u32 lanes, other, EVAL(32 << 16), tmem;
  mov.u32 buffer, 0;
  mov.u32 parity, 0;
  // A successor may start only now: had it taken the tensor memory first, each would wait for the other.
  griddepcontrol.wait;
  griddepcontrol.launch_dependents;

next_tile:
  TAKE_RECORD(all_stored)
  add.u32 column, column, tile_column;
  ld.shared.u32 columns_left, [record + RECORD_COLUMN_END];
  sub.s32 columns_left, columns_left, column;
  setp.gt.s32 in_range, columns_left, 0;
  ld.shared.u64 problem, [record + RECORD_PROBLEM];
  WARP_ARRIVE(record_barriers + RECORD_FREE)
  POINT_AT_REAL(result, FINISH_C, token, column)
  ld.u64 row_stride, [problem + PROBLEM_FINISH + FINISH_C + REALS_STRIDE];
  LOAD_FACTORS(`', 0)
  FINISH_KIND(plain, gated, is_f16, is_f32)

  mad.lo.u32 sums, buffer, SHIFT, lanes;
  mad.lo.u32 barriers, buffer, 8, control;
  WAIT(barriers + SUMS_FULL, parity)
  bar.warp.sync -1;
  tcgen05.fence::after_thread_sync;
  mov.u32 position, half;

  IF(TEAM == TEAM_SPLIT, `
  // The only tile is done, so the stages are idle. Every CTA leaves its sums there, and then adds up a share of the
  // chunks, always in the order of the ranks.
  mad.lo.u32 partials, tile_column, 16, stages;
  mov.u32 chunk, half;
next_partial:
  mul.lo.u32 other, chunk, CHUNK;
  setp.ge.u32 test, other, tokens;
  @test bra.uni partials_stored;
  LOAD_SUMS
  mad.lo.u32 other, chunk, EVAL(CHUNK / 4 * QUAD_BYTES), partials;
  EACH_QUAD(`
  st.shared.v4.f32 [other + PARTIAL_AT], REGS(sum, SUM_AT, 4);')
  add.u32 chunk, chunk, 2;
  bra.uni next_partial;
partials_stored:
  barrier.cluster.arrive;
  barrier.cluster.wait;
  mov.u32 split, %cluster_nctarank;')

next_chunk:
  IF(TEAM == TEAM_SPLIT, `
  mad.lo.u32 chunk, position, split, rank;', `
  mov.u32 chunk, position;')
  IF(OVERLAP, `
  // The first buffer overlaps the second with its end, so it is read backwards.
  setp.eq.u32 test, buffer, 0;
  @test sub.u32 chunk, EVAL(CHUNKS - 1), position;')
  mad.lo.s32 rows_left, chunk, -CHUNK, tokens;
  setp.gt.s32 needed, rows_left, 0;
  @!needed bra.uni sums_loaded;
  IF(TEAM == TEAM_SPLIT, `
  CLEAR(sum, 0, PRODUCTS * CHUNK)
  mad.lo.u32 other, chunk, EVAL(CHUNK / 4 * QUAD_BYTES), partials;
  mov.u32 peer, 0;
next_peer:
  .pragma "nounroll";
  mapa.shared::cluster.u32 remote, other, peer;
  FOR(`P', PRODUCTS, `
  ADD_PART(sum, P * CHUNK, CHUNK, .shared::cluster, remote + EVAL(P * WIDTH / 4 * QUAD_BYTES), QUAD_BYTES)')
  add.u32 peer, peer, 1;
  setp.lt.u32 test, peer, split;
  @test bra.uni next_peer;', `
  LOAD_SUMS')
sums_loaded:
  IF(OVERLAP, `RELEASE_AFTER(OVERLAP / CHUNK, control + OVERLAP_FREE)')
  IF(TEAM != TEAM_SPLIT, `RELEASE_AFTER(CHUNKS, barriers + SUMS_FREE)')
  @!needed bra.uni chunk_done;

  IF(PRODUCTS == 1, `@plain bra.uni plainly;')
  FINISH_FULLY(sum, finished, finished)
  IF(PRODUCTS == 1, `
plainly:
  SCALE(sum)')
finished:
  selp.s32 rows_left, rows_left, 0, in_range;
  mul.wide.u32 chunk_rows, chunk, CHUNK;
  mad.lo.u64 address, chunk_rows, row_stride, result;
  @is_f32 bra.uni store_f32;
  FOR(`J', CHUNK / 2, `ROUND_PAIR(REG(pair, J), REG(sum, 2 * J), REG(sum, 2 * J + 1), is_f16)')
  and.b32 other, lane, EVAL(CHUNK - 1);
  // Whether each run of lanes has one aligned vector of every row, or no column at all.
  mad.wide.s32 vector, other, -2, address;
  or.b64 chunk_rows, vector, row_stride;
  and.b64 chunk_rows, chunk_rows, EVAL(2 * CHUNK - 1);
  add.s32 reach, other, columns_left;
  setp.ge.s32 in_vectors, reach, CHUNK;
  setp.le.or.s32 in_vectors, reach, 0, in_vectors;
  setp.eq.and.u64 in_vectors, chunk_rows, 0, in_vectors;
  vote.sync.all.pred in_vectors, in_vectors, ALL_LANES;
  @!in_vectors bra.uni store_singly;
  TRANSPOSE
  setp.gt.s32 test, rows_left, other;
  cvt.u64.u32 chunk_rows, other;
  mad.lo.u64 address, chunk_rows, row_stride, vector;
  @test st.global.v`'EVAL(CHUNK / 2).b32 [address], REGS(pair, 0, CHUNK / 2);
  bra.uni chunk_done;
store_singly:
  EACH_ROW(`IF(I % 2 == 0, `mov.b32 {narrow0, narrow1}, REG(pair, I / 2);')
  @test st.global.b16 [address], REG(narrow, I % 2);')
  bra.uni chunk_done;
store_f32:
  EACH_ROW(`@test st.global.f32 [address], REG(sum, I);')
chunk_done:
  add.u32 position, position, 2;
  setp.lt.u32 test, position, CHUNKS;
  @test bra.uni next_chunk;

  NEXT_STAGE(buffer, parity, 2)
  bra.uni next_tile;
all_stored:
}
