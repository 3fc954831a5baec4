m4_divert(-1)
// From global memory to the stages and the scale ring, for any layout and alignment.
//
// The tile has two sides, A (tokens) and B (weight rows; gate rows, then up rows). For side S the kernel defines
//   S_FIRST, S_COUNT   its rows in the row table
//   S_ROW_BYTES, S_AT  the bytes of a row in a stage, and where its rows start there
//   S_SWIZZLE_SHIFT, S_SWIZZLE_MASK   chunk c of row r is stored as chunk c ^ (r >> shift & mask); a shift may be negative
//   S_SCALED           whether it has scales
// A stage of whole, aligned chunks of 16 bytes is copied directly, from addresses kept in registers. Any other goes in
// pieces of 8 bytes, from the addresses in the row table. What lies past K is stored as zero. No copy
// names a byte outside its operand, even one that it would not read.

// SIDE(S, NAME): the constant S_NAME.
m4_define(`SIDE', `m4_indir(`$1_$2')')

// LIST_ROWS: fills the row table with each row's data and scale addresses at first_k. Rows past the edge repeat the last
// row, and their results are dropped. A row that row_index puts out of range gets null addresses and sets `holes`.
m4_define(`LIST_ROWS', `{
  .reg .b32 index, view, row, last, a_rows, byte, block, to;
  .reg .b64 data, scales, row_index;
  .reg .pred weight, up, present, hole, more;
  setp.ne.u32 holes, thread, thread;
  mov.b32 index, thread;
  IF(THREADS > TOKENS + ROWS, `setp.lt.u32 more, index, EVAL(TOKENS + ROWS);
  @!more bra listed;')
next_row:
  .pragma "nounroll";
  setp.ge.u32 weight, index, TOKENS;
  setp.ge.and.u32 up, index, EVAL(TOKENS + ROWS / 2), gated;
  selp.b32 view, PROBLEM_B, PROBLEM_A, weight;
  selp.b32 view, PROBLEM_B2, view, up;
  add.u32 view, view, problem;
  add.u32 row, index, first_token;
  @weight add.u32 row, index, first_column;
  @weight sub.u32 row, row, TOKENS;
  @up sub.u32 row, row, EVAL(ROWS / 2);
  mov.b32 last, end_token;
  @weight ld.shared.u32 last, [problem + PROBLEM_N];
  sub.u32 last, last, 1;
  min.u32 row, row, last;

  WIDE_ARGUMENT(row_index, TILE_ARGS_ROW_INDEX)
  ld.shared.u32 a_rows, [problem + PROBLEM_A_ROWS];
  not.pred present, weight;
  GATHER_BY(row, present, row_index, a_rows)
  or.pred hole, present, weight;
  not.pred hole, hole;
  or.pred holes, holes, hole;

  DIVIDE(block, first_k, STAGE_K)
  selp.b32 byte, B_ROW_BYTES, A_ROW_BYTES, weight;
  mul.lo.u32 byte, byte, block;
  shr.u32 block, first_k, block_shift;
  VIEW_ROW(data, .shared, view, entry, row, CODES, byte)
  VIEW_ROW(scales, .shared, view, entry, row, SCALES, block)
  selp.b64 data, 0, data, hole;
  selp.b64 scales, 0, scales, hole;
  mad.lo.u32 to, index, 16, base;
  st.shared.v2.u64 [to + ROW_TABLE_AT], {data, scales};
  add.u32 index, index, THREADS;
  setp.lt.u32 more, index, EVAL(TOKENS + ROWS);
  @more bra next_row;
listed:
  bar.red.or.pred holes, 0, holes;
  // The vote shows ptxas that branches on this are uniform.
  vote.sync.any.pred holes, holes, 0xffffffff;
  }')

// STAGED_CHUNK(S, offset, row, chunk): where a chunk lies in a stage.
m4_define(`STAGED_CHUNK', `
  IF(SIDE($1, SWIZZLE_SHIFT) < 0, `shl.b32 $2, $3, EVAL(0 - (SIDE($1, SWIZZLE_SHIFT)));', `shr.u32 $2, $3, SIDE($1, SWIZZLE_SHIFT);')
  and.b32 $2, $2, SIDE($1, SWIZZLE_MASK);
  xor.b32 $2, $2, $4;
  shl.b32 $2, $2, 4;
  mad.lo.u32 $2, $3, SIDE($1, ROW_BYTES), $2;
  add.u32 $2, $2, SIDE($1, AT);')

m4_define(`SWIZZLE_PERIOD', `EVAL(2 << LOG2(SIDE($1, SWIZZLE_MASK)) + SIDE($1, SWIZZLE_SHIFT))') // in rows
m4_define(`CHUNKS', `EVAL(SIDE($1, ROW_BYTES) / 16)')
m4_define(`COPIES', `EVAL(SIDE($1, COUNT) * CHUNKS($1) / THREADS)')

// SET_UP_SIDE(S): sets `row` and `chunk` to the thread's first, S_to to its place in a stage, `at` to its entry of the
// row table, and S_direct_stages to the number of stages that are copied directly.
m4_define(`SET_UP_SIDE', `
  ASSERT(COPIES($1) * THREADS == SIDE($1, COUNT) * CHUNKS($1), `every thread copies as many chunks')
  ASSERT(THREADS / CHUNKS($1) % SWIZZLE_PERIOD($1) == 0, `the chunks of a thread share their swizzle')
  DIVIDE(row, thread, CHUNKS($1))
  REMAINDER(chunk, thread, CHUNKS($1))
  STAGED_CHUNK($1, $1_to, row, chunk)
  mad.lo.u32 at, row, 16, base;
  ld.shared.u8 alignment, [problem + PROBLEM_$1 + VIEW_ALIGNMENT];
  setp.eq.and.u32 aligned, alignment, 16, !holes;
  DIVIDE($1_direct_stages, k, STAGE_K)
  selp.b32 $1_direct_stages, $1_direct_stages, 0, aligned;')

// ROW_OF_COPY(S, copy): the offset from `at` of that copy's entry of the row table.
m4_define(`ROW_OF_COPY', `EVAL(ROW_TABLE_AT + 16 * (SIDE($1, FIRST) + $2 * THREADS / CHUNKS($1)))')

// SET_UP_COPIES: declares and sets the registers of the direct copies. Tokens have most of them, so each keeps only a
// count of chunks from the start of its matrix.
m4_define(`SET_UP_COPIES', `
  .reg .b64 A_start, B_from<COPIES(B)>;
  .reg .b32 A_chunk<COPIES(A)>, A_to, B_to, A_chunk_stride, B_chunk_stride, A_direct_stages, B_direct_stages;
  .reg .b32 tokens_below, A_sixteen;
  .reg .pred A_direct, B_direct;
  {
  .reg .b32 row, chunk, at, alignment, layout;
  .reg .b64 distance;
  .reg .pred aligned, shuffled;
  SET_UP_SIDE(A)
  mov.b32 A_chunk_stride, 16;
  mov.b32 A_sixteen, alignment;  // where copies are direct; with a constant, ptxas takes two instructions for one
  sub.u32 tokens_below, end_token, first_token;
  sub.s32 tokens_below, tokens_below, row;
  ld.shared.u64 A_start, [problem + PROBLEM_A + VIEW_DATA];
  ADD_STRIDES(A_start, entry, .shared, problem + PROBLEM_A + VIEW_ENTRY_STRIDE)
  FOR(`NTH', COPIES(A), `
  ld.shared.u64 distance, [at + ROW_OF_COPY(A, NTH)];
  sub.u64 distance, distance, A_start;
  shr.u64 distance, distance, 4;
  cvt.u32.u64 A_chunk`'NTH, distance;
  add.u32 A_chunk`'NTH, A_chunk`'NTH, chunk;')
  SET_UP_SIDE(B)
  ld.shared.u8 layout, [problem + PROBLEM_B + VIEW_DATA_LAYOUT];
  setp.eq.u32 shuffled, layout, LAYOUT_AITER;
  selp.b32 B_chunk_stride, 256, 16, shuffled;
  FOR(`NTH', COPIES(B), `
  ld.shared.u64 B_from`'NTH, [at + ROW_OF_COPY(B, NTH)];
  mad.wide.u32 B_from`'NTH, chunk, B_chunk_stride, B_from`'NTH;')
  }')

// COPY_CHUNK(index): one of the thread's direct copies for stage `loading`, the weights' first.
m4_define(`COPY_COUNT', `EVAL(COPIES(A) + COPIES(B))')
m4_define(`COPY_CHUNK', `IF($1 < COPIES(B), `COPY_WEIGHTS(EVAL($1))', `COPY_TOKENS(EVAL($1 - COPIES(B)))')')

// The L2 hint turns a row's short reads into whole lines of DRAM traffic.
m4_define(`COPY_WEIGHTS', `{
  .reg .b32 copy_to, copy_step;
  .reg .b64 copy_from;
  add.u32 copy_to, loading_at, B_to;
  mul.lo.u32 copy_step, B_chunk_stride, CHUNKS(B);
  mad.wide.u32 copy_from, loading, copy_step, B_from$1;
  @B_direct cp.async.cg.shared.global.L2::128B [copy_to + EVAL($1 * 16 * THREADS)], [copy_from], 16;
  }')

// Tokens past the edge become zeros, since many reads of one line queue up in L2.
m4_define(`COPY_TOKENS', `{
  .reg .b32 copy_to, copy_chunk;
  .reg .b64 copy_from;
  .reg .pred past_edge;
  add.u32 copy_to, loading_at, A_to;
  mad.lo.u32 copy_chunk, loading, CHUNKS(A), A_chunk$1;
  mad.wide.u32 copy_from, copy_chunk, A_sixteen, A_start;
  setp.le.s32 past_edge, tokens_below, EVAL($1 * THREADS / CHUNKS(A));
  @A_direct cp.async.cg.shared.global.L2::128B [copy_to + EVAL($1 * 16 * THREADS)], [copy_from], 16, past_edge;
  }')

// SPREAD_COPIES(part, parts): that share of the direct copies, for placing them between multiplications.
m4_define(`SPREAD_COPIES', `FOR(`SPREAD', COPY_COUNT, `IF(SPREAD * ($2) / COPY_COUNT == ($1), `COPY_CHUNK(SPREAD)')')')

// CUT_SHORT(S, label to go on at): where K ends inside stage `loading` but between two aligned chunks, the threads whose
// chunks exist still copy them directly, and the others store zeros.
m4_define(`CUT_SHORT', `{
  DEF(`CHUNK_K', STAGE_K / CHUNKS($1))
  .reg .b32 bits, first, to;
  .reg .pred otherwise;
  ld.shared.u8 bits, [problem + PROBLEM_$1 + VIEW_ALIGNMENT];
  setp.ne.or.u32 otherwise, bits, 16, holes;
  REMAINDER(bits, k, CHUNK_K)
  setp.ne.or.u32 otherwise, bits, 0, otherwise;
  @otherwise bra.uni in_pieces;
  REMAINDER(first, worker, CHUNKS($1))
  mul.lo.u32 first, first, CHUNK_K;
  mad.lo.u32 first, loading, STAGE_K, first;
  setp.lt.u32 $1_direct, first, k;
  add.u32 to, loading_at, $1_to;
  FOR(`NTH', COPIES($1), `
  @!$1_direct st.shared.v4.b32 [to + EVAL(NTH * 16 * THREADS)], {0, 0, 0, 0};')
  bra.uni $2;
in_pieces:
  }')

// COPY_PIECES(S): the side's rows of stage `loading`, unless they are copied directly.
m4_define(`COPY_PIECES', `{
  DEF(`PIECES', SIDE($1, ROW_BYTES) / 8)
  .reg .b32 row, piece, chunk, half, left, first, at, to, alignment, word<2>;
  .reg .b64 offset, from;
  .reg .pred within, present, aligned, whole, more;
  @$1_direct bra.uni copied;
  CUT_SHORT($1, copied)
  DIVIDE(row, worker, PIECES)
  REMAINDER(piece, worker, PIECES)
  shr.u32 chunk, piece, 1;
  and.b32 half, piece, 1;
  mad.lo.s32 left, loading, EVAL(-STAGE_K), k;
  mul.lo.u32 first, piece, EVAL(STAGE_K / PIECES);
  setp.lt.u32 within, first, left;
  mad.lo.u32 first, loading, CHUNKS($1), chunk;
  mul.wide.u32 offset, first, $1_chunk_stride;
  mad.wide.u32 offset, half, 8, offset;
  ld.shared.u8 alignment, [problem + PROBLEM_$1 + VIEW_ALIGNMENT];
  setp.ge.u32 aligned, alignment, 8;
next_piece:
  .pragma "nounroll";
  mad.lo.u32 at, row, 16, base;
  ld.shared.u64 from, [at + EVAL(ROW_TABLE_AT + 16 * SIDE($1, FIRST))];
  setp.ne.and.u64 present, from, 0, within;
  add.u64 from, from, offset;
  STAGED_CHUNK($1, to, row, chunk)
  mad.lo.u32 to, half, 8, to;
  add.u32 to, to, loading_at;
  and.pred whole, aligned, present;
  @!whole bra by_bytes;
  cp.async.ca.shared.global.L2::128B [to], [from], 8;
  bra piece_done;
by_bytes:
  READ_WORDS(word, 2, from, 8, present)
  st.shared.v2.b32 [to], {word0, word1};
piece_done:
  add.u32 row, row, EVAL(THREADS / PIECES);
  setp.lt.u32 more, row, SIDE($1, COUNT);
  @more bra.uni next_piece;
copied:
  }')

// Scales arrive a panel at a time: 32 of each row, enough for several stages. A row's ring holds two panels, and its
// pitch puts consecutive rows in different banks. A family that has room for a pitch of whole vectors gets faster copies.
DEF(`PANEL_BYTES', 32)
DEF(`RING_BYTES', 2 * PANEL_BYTES)
DEF(`RING_PITCH', RING_BYTES + 4)

// RING_OF(S): where the side's first row has its ring.
m4_define(`RING_OF', `EVAL(RING_AT + (SIDE($1, FIRST) - IF(A_SCALED, 0, TOKENS)) * RING_PITCH)')

// COPY_PANEL_IN_VECTORS(label to go on at): the weights' panel, where the block's scales are whole, aligned vectors.
m4_define(`COPY_PANEL_IN_VECTORS', `{
  .reg .b32 row, column, count, at, to, layout, alignment, bits;
  .reg .b64 from;
  .reg .pred otherwise, wanted;
  ld.shared.u8 layout, [problem + PROBLEM_B + VIEW_SCALE_LAYOUT];
  ld.shared.u8 alignment, [problem + PROBLEM_B + VIEW_SCALE_ALIGNMENT];
  or.b32 bits, first_k, k;
  shr.u32 bits, bits, block_shift;
  lop3.b32 bits, bits, alignment, 15, 0xA8;  // (a | b) & c
  setp.ne.u32 otherwise, bits, 0;
  setp.ne.or.u32 otherwise, layout, LAYOUT_LINEAR, otherwise;
  @otherwise bra.uni not_in_vectors;
  SPLIT_BITS(row, column, worker, 1)
  mad.lo.u32 column, column, 16, loading_scale;
  shr.u32 count, k, block_shift;
  setp.lt.u32 wanted, column, count;
  IF(THREADS > 2 * ROWS, `setp.lt.and.u32 wanted, row, ROWS, wanted;')
  mad.lo.u32 at, row, 16, base;
  and.b32 to, column, EVAL(RING_BYTES - 1);
  mad.lo.u32 to, row, RING_PITCH, to;
  add.u32 to, to, base;
  FOR(`TRIP', CEIL_DIV(2 * ROWS, THREADS), `
  @wanted ld.shared.u64 from, [at + EVAL(ROW_TABLE_AT + 16 * (B_FIRST + TRIP * THREADS / 2) + 8)];
  mad.wide.u32 from, column, 1, from;
  @wanted cp.async.cg.shared.global.L2::128B [to + EVAL(RING_OF(B) + TRIP * THREADS / 2 * RING_PITCH)], [from], 16;')
  bra.uni $1;
not_in_vectors:
  }')

// COPY_PANEL(S): the panel that starts at scale `loading_scale`. A thread takes one word of several rows: by cp.async
// where that word is whole and aligned in memory, else byte by byte with a few rows in flight.
m4_define(`COPY_PANEL', `IF(SIDE($1, SCALED), `{
  DEF(`PANEL_ROWS', THREADS / (PANEL_BYTES / 4))
  DEF(`PANEL_TRIPS', SIDE($1, COUNT) / PANEL_ROWS)
  DEF(`IN_FLIGHT', IF(PANEL_TRIPS % 4 == 0, 4, IF(PANEL_TRIPS % 2 == 0, 2, 1)))
  ASSERT(PANEL_TRIPS * PANEL_ROWS == SIDE($1, COUNT), `every thread copies as many scales')
  .reg .b32 row, word, column, count, size, step, at, to, layout, alignment, trips, byte<EVAL(4 * IN_FLIGHT)>;
  .reg .b64 offset, from;
  .reg .pred unread, in_words, shuffled, present, more;
  shr.u32 row, worker, 3;
  and.b32 word, worker, 7;
  mad.lo.u32 column, word, 4, loading_scale;
  mul.lo.u32 count, stage_count, stage_scales;
  setp.ge.u32 unread, column, count;
  @unread bra panel_done;
  shr.u32 count, k, block_shift;
  sub.s32 count, count, column;
  max.s32 count, count, 0;
  min.s32 count, count, 4;
  ld.shared.u8 layout, [problem + PROBLEM_$1 + VIEW_SCALE_LAYOUT];
  mov.b64 offset, 0;
  LAYOUT_ADD_SCALE_COLUMN(offset, column, layout)
  setp.eq.u32 shuffled, layout, LAYOUT_AITER;
  selp.b32 step, 64, 1, shuffled;
  mad.lo.u32 at, row, 16, base;
  and.b32 to, column, EVAL(RING_BYTES - 1);
  mad.lo.u32 to, row, RING_PITCH, to;
  add.u32 to, to, base;
  ld.shared.u8 alignment, [problem + PROBLEM_$1 + VIEW_SCALE_ALIGNMENT];
  setp.ge.and.u32 in_words, alignment, 4, !holes;
  setp.eq.and.u32 in_words, count, 4, in_words;
  mov.b32 trips, EVAL(PANEL_TRIPS / IN_FLIGHT);
next_rows:
  .pragma "nounroll";
  @!in_words bra by_bytes;
  FOR(`TRIP', IN_FLIGHT, `
  PANEL_SOURCE($1, TRIP)
  cp.async.ca.shared.global.L2::128B [to + EVAL(RING_OF($1) + TRIP * PANEL_ROWS * RING_PITCH)], [from], 4;')
  bra rows_done;
by_bytes:
  FOR(`TRIP', IN_FLIGHT, `
  PANEL_SOURCE($1, TRIP)
  FOR(`BYTE', 4, `
  setp.gt.u32 present, size, BYTE;
  mov.b32 REG(byte, 4 * TRIP + BYTE), 0;
  @present ld.global.L2::128B.u8 REG(byte, 4 * TRIP + BYTE), [from];
  mad.wide.u32 from, step, 1, from;')')
  FOR(`TRIP', IN_FLIGHT, `
  FOR(`BYTE', 3, `
  mad.lo.u32 REG(byte, 4 * TRIP), REG(byte, 4 * TRIP + BYTE + 1), EVAL(256 << 8 * BYTE), REG(byte, 4 * TRIP);')
  st.shared.b32 [to + EVAL(RING_OF($1) + TRIP * PANEL_ROWS * RING_PITCH)], REG(byte, 4 * TRIP);')
rows_done:
  add.u32 at, at, EVAL(IN_FLIGHT * PANEL_ROWS * 16);
  add.u32 to, to, EVAL(IN_FLIGHT * PANEL_ROWS * RING_PITCH);
  sub.u32 trips, trips, 1;
  setp.ne.u32 more, trips, 0;
  @more bra next_rows;
panel_done:
  }')')

// PANEL_SOURCE(S, trip): sets `from` and `size` for one row. Only a token can be a hole.
m4_define(`PANEL_SOURCE', `
  ld.shared.u64 from, [at + EVAL(ROW_TABLE_AT + 16 * (SIDE($1, FIRST) + $2 * PANEL_ROWS) + 8)];
  m4_ifelse($1, A, `setp.ne.u64 present, from, 0;
  selp.b32 size, count, 0, present;', `mov.b32 size, count;')
  add.u64 from, from, offset;')

// PLAN_COPIES(predicate): sets A_direct and B_direct for stage `loading`, and whether direct copies are all it needs.
m4_define(`PLAN_COPIES', `{
  .reg .b32 in_panel;
  setp.lt.u32 A_direct, loading, A_direct_stages;
  setp.lt.u32 B_direct, loading, B_direct_stages;
  mul.lo.u32 in_panel, loading, stage_scales;
  and.b32 in_panel, in_panel, EVAL(PANEL_BYTES - 1);
  setp.ne.and.u32 $1, in_panel, 0, A_direct;
  and.pred $1, $1, B_direct;
  }')

// COPY_IRREGULAR: whatever stage `loading` needs besides its direct copies.
m4_define(`COPY_IRREGULAR', `{
  .reg .b32 loading_scale, in_panel, worker;
  .reg .pred needless;
  setp.ge.u32 needless, loading, stage_count;
  @needless bra.uni irregular_done;
  // The thread number, in a form that ptxas cannot lift out of the loop, where its products would hold registers.
  shr.u32 worker, loading, 31;
  add.u32 worker, worker, thread;
  COPY_PIECES(B)
  COPY_PIECES(A)
  mul.lo.u32 loading_scale, loading, stage_scales;
  and.b32 in_panel, loading_scale, EVAL(PANEL_BYTES - 1);
  setp.ne.u32 needless, in_panel, 0;
  IF(B_BITS == 8, `or.pred needless, needless, !is_mx;  // plain FP8 has no scales')
  @needless bra.uni irregular_done;
  COPY_PANEL(A)
  IF(B_SCALED && RING_PITCH % 16 == 0, `COPY_PANEL_IN_VECTORS(irregular_done)')
  COPY_PANEL(B)
irregular_done:
  }')
m4_divert(0)m4_dnl
