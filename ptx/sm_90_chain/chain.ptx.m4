// The chain kernels: a few rows under batch invariance, with the bits that a wgmma family gives them. An mma.sync adds
// as a wgmma does, so a warp takes the same 16 values of K at a time, in the same order, into one running sum.
//
// Contract: that of ptx/few_rows/resident.ptx.m4, with up to 8 tokens or with experts, for any K whose tokens fit.
//
// Tiling. A warp takes a tile of 8 positions, of which the last moves back to be whole, and all the tokens or one row of
// an expert. A step is 256 values of K, and the blocks of a cluster take a run of steps each. With experts the steps go
// from the middle outwards, as in ptx/experts/rings.m4. Grid: (rank, run of tiles, row of an expert).
// With schedulers to spare, a pair of warps takes the steps in turn, so that all but the mma is out of the sums' way. The
// first of a pair has the last step.
//
// Shared memory: for each warp a ring of weights, an inbox, as [mbarrier][other block][lane], and a baton; then the block's share
// of the tokens, as [token][unit][word][lane of a quad].
//
// Who waits on what. All wait for the preceding kernel, with constant weights once they have filled their rings.
// Barrier 0 publishes the tokens. A warp waits for its own copies; at barrier 1 + warp for its partner's sums; and in the
// first block for the other blocks'.

m4_include(`ptx/few_rows/paired.m4')
m4_include(`ptx/few_rows/resident_multiply.m4')
m4_include(`ptx/few_rows/resident_weights.m4')

ASSERT(STAGE_BYTES == CHAIN_WEIGHT_BYTES && PAIRED_CODES == 0 && PAIRED_SCALES == 16, `the planes come first')
m4_define(`PLANE_ORIGIN', `mov.b64 $1, REG(origin, ($2) / 8);')

// To the fragments that fetch weights, K ends where the block's share does.
m4_define(`LOCATE', `
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  SPLIT_BITS(warp, lane, thread, 5)
  UNIFORM(warp)
  SPLIT_BITS(g, t, lane, 2)
  mov.u32 rank, IF(ROUTED, 0, %ctaid.x);
  mov.u32 ranks, IF(ROUTED, 1, %nctaid.x);
  mov.u32 position, %ctaid.y;
  ARGUMENT(at, CHAIN_WARPS)
  setp.lt.u32 has_tile, warp, at;
  mad.lo.u32 position, position, at, warp;
  shr.u32 position, position, IN_PAIRS;
  mul.lo.u32 position, position, RESIDENT_POSITIONS;
  ARGUMENT(last_position, PAIRED_LAST_POSITION)
  setp.le.and.u32 has_tile, position, last_position, has_tile;
  sub.u32 last_whole, last_position, RESIDENT_POSITIONS - 1;
  mov.u32 own_slice, shared_memory;
  ADD_ROWS(tokens_at, 1, CHAIN_TOKENS_AT, own_slice)
  ADD_ROWS(own_slice, warp, CHAIN_WARP_BYTES, own_slice)
  ADD_ROWS(inbox, 1, CHAIN_RING_BYTES, own_slice)
  mad.lo.u32 own_row, g, ROW_PITCH, own_slice;
  ARGUMENT(steps, CHAIN_RANK_STEPS)
  ARGUMENT(at, CHAIN_LONG_RANKS)
  min.u32 k_slice, rank, at;
  mad.lo.u32 k_slice, rank, steps, k_slice;
  setp.lt.u32 is, rank, at;
  @is add.u32 steps, steps, 1;
  ld.param.u16 k, [arguments + PAIRED_LAST_BLOCK];
  mad.lo.u32 k, k, 32, 32;
  add.u32 at, k_slice, steps;
  mul.lo.u32 at, at, RESIDENT_SLICE_K;
  min.u32 k, k, at;
  DIVIDE_UP(steps, k, RESIDENT_SLICE_K)
  sub.u32 steps, steps, k_slice;
  mad.lo.u32 token_pitch, steps, 2 * RESIDENT_SLICE_K, CHAIN_TOKEN_PADDING;
  ARGUMENT(stages, CHAIN_STAGES)
  IF(ROUTED, `mov.b32 tokens, 1;
  mov.b32 lane_span, 32;
  mov.b32 unit_gap, 16;', `ARGUMENT(tokens, PAIRED_INPUT + INPUT_ROWS)
  ARGUMENT(lane_span, CHAIN_LANE_SPAN)
  ARGUMENT(unit_gap, CHAIN_UNIT_GAP)')
  setp.gt.u32 clustered, ranks, 1;')

m4_define(`OPEN_CLUSTER', `{
  .reg .b32 bytes;
  @!clustered bra.uni OPENED;
  setp.eq.and.u32 is, lane, 0, has_tile;
  mad.lo.u32 bytes, ranks, CHAIN_PART_BYTES, -CHAIN_PART_BYTES;
  OPEN_INBOX(inbox, bytes, is)
  fence.mbarrier_init.release.cluster;
  barrier.cluster.arrive.relaxed;
OPENED:
  }')

// The lanes ask L2 for the first four steps of the tile's 16 rows.
m4_define(`PREFETCH_ROWS', `{
  .reg .pred wanted;
  .reg .b32 row, own_k, offset;
  .reg .b64 from;
  min.u32 row, position, last_whole;
  add.u32 row, row, g;
  add.u32 own_k, k_slice, t;
  mul.lo.u32 own_k, own_k, RESIDENT_SLICE_K;
  setp.lt.and.u32 wanted, own_k, k, has_tile;
  FOR(`PLANE', 4, `shr.u32 offset, own_k, IF(PLANE < 2, 1, BLOCK_SHIFT);
  ADD_ROWS(offset, row, IF(PLANE < 2, PAIRED_CODE_STRIDE, PAIRED_SCALE_STRIDE), offset)
  POINT(from, 8 * PLANE, offset)
  @wanted prefetch.global.L2 [from];')
  }')

// NOTE_SLOT(row or -1)
m4_define(`NOTE_SLOT', `{
  .reg .b32 block;
  .reg .b64 slot;
  WIDE_ARGUMENT(slot, CHAIN_SLOTS)
  mov.u32 block, %ctaid.y;
  or.b32 block, block, thread;
  setp.ne.u64 is, slot, 0;
  setp.eq.and.u32 is, block, 0, is;
  mad.wide.u32 slot, first_row, 4, slot;
  @is st.global.b32 [slot], $1;
  }')

// Sets the `entry', the `first_row' of c, and the `source' row of a if that is `present'.
m4_define(`FIND_ROW', `{
  .reg .b32 tile, end_row, experts, m;
  .reg .b64 list;
  mov.u32 tile, %ctaid.z;
  ARGUMENT(experts, CHAIN_EXPERTS)
  WIDE_ARGUMENT(list, CHAIN_CHOICES)
  setp.eq.u64 is, list, 0;
  @is bra.uni SORTED;
  mad.wide.u32 list, tile, 4, list;
  ld.global.b32 entry, [list];
  mov.b32 first_row, tile;
  ARGUMENT(m, CHAIN_ROWS_IN_TOKEN)
  div.u32 source, tile, m;
  setp.lt.u32 is, entry, experts;
  @is bra.uni FOUND;
  AWAIT_PREDECESSOR
  NOTE_SLOT(-1)
  ret;
SORTED:
  WIDE_ARGUMENT(list, CHAIN_OFFSETS)
  ARGUMENT(m, CHAIN_M)
  FIND_EXPERT(entry, first_row, end_row, tile, list, experts, m, 1)
  add.u32 first_row, first_row, tile;
  mov.b32 source, first_row;
  GATHER(source, present, .param, arguments + PAIRED_INPUT)
  selp.b32 source, source, 0, present;
FOUND:
  UNIFORM(entry)
  }')

// EACH_PIECE(`what to do with the 16 values of a row from `own_k', which lie at `to''): those of one lane and unit.
m4_define(`EACH_PIECE', `{
  .reg .b32 piece, pieces, token, own_k, to;
  shl.b32 pieces, steps, 4;
  mov.b32 piece, thread;
  mov.b32 token, 0;
NEXT_PIECE:
  .pragma "nounroll";
  setp.lt.u32 is, piece, pieces;
  @is bra INSIDE;
  sub.u32 piece, piece, pieces;
  add.u32 token, token, 1;
  setp.lt.u32 is, token, tokens;
  @is bra NEXT_PIECE;
  bra DONE;
INSIDE:
  and.b32 own_k, piece, -8;
  mad.lo.u32 own_k, k_slice, RESIDENT_SLICE_K / 16, own_k;
  shl.b32 own_k, own_k, 4;
  mad.lo.u32 own_k, t, lane_span, own_k;
  bfe.u32 to, piece, 2, 1;
  mad.lo.u32 own_k, to, unit_gap, own_k;
  mad.lo.u32 to, piece, 32, tokens_at;
  mad.lo.s32 to, t, -16, to;
  mad.lo.u32 to, token, token_pitch, to;
  $1
  add.u32 piece, piece, threads;
  bra NEXT_PIECE;
DONE:
  bar.warp.sync ALL_LANES;
  }')

m4_define(`COPY_TOKENS', `{
  .reg .b64 from;
  EACH_PIECE(`add.u32 at, source, token;
  INPUT_ROW(from, .param, arguments + PAIRED_INPUT, 0, at)
  mad.wide.u32 from, own_k, 2, from;
  setp.ge.or.u32 is, own_k, k, !present;
  FOR(`WORD', 2, `
  cp.async.ca.shared.global [to + 64 * WORD], [from + 16 * WORD], 16, is;')')
  cp.async.commit_group;
  }')

// Each thread puts what it has copied in the order of the operands.
m4_define(`ARRANGE_TOKENS', `{
  .reg .b32 loaded<8>, pair<8>;
  EACH_PIECE(`FOR(`WORD', 2, `
  ld.shared.v4.b32 REGS(loaded, 4 * WORD, 4), [to + 64 * WORD];')
  FOR(`WORD', 2, `REORDER(pair, 4 * WORD, loaded, 4 * WORD)')
  FOR(`AT', 8, `COPY(loaded, AT, pair, PAIR_OF_UNIT(AT), 1)')
  FOR(`WORD', 2, `
  st.shared.v4.b32 [to + 64 * WORD], REGS(loaded, 4 * WORD, 4);')')
  bar.sync 0;
  }')

// AWAIT_COPIES(how many fewer groups than there are stages may be left)
m4_define(`AWAIT_COPIES', `FOR(`SHIFT', LOG2(CHAIN_MOST_STAGES), `
  setp.eq.u32 is, stages, EVAL(2 << SHIFT);
  @is cp.async.wait_group EVAL((2 << SHIFT) - $1);')')

// STEP_K(where a step starts in the block's share, how many follow it)
m4_define(`STEP_K', `IF(ROUTED, `and.b32 $1, $2, 1;
  setp.eq.u32 is, $1, 0;
  shr.u32 $1, $2, 1;
  @is sub.u32 $1, last_step, $1;', `sub.u32 $1, last_step, $2;')
  mul.lo.u32 $1, $1, RESIDENT_SLICE_K;')

// FETCH_STEP(how many follow it, `how to copy where it `refills''): into `stage', which moves on.
m4_define(`FETCH_STEP', `
  setp.ge.s32 refills, $1, 0;
  STEP_K(fetch_k, $1)
  mul.lo.u32 fetch_stage, stage, STAGE_BYTES;
  $2
  cp.async.commit_group;
  add.u32 stage, stage, 1;
  sub.u32 at, stages, 1;
  and.b32 stage, stage, at;')

m4_define(`FILL_RING', `
  mov.b32 stage, 0;
NEXT_STAGE_TO_FILL:
  .pragma "nounroll";
  shl.b32 unfetched, stage, IN_PAIRS;
  sub.s32 unfetched, following, unfetched;
  FETCH_STEP(unfetched, `REFILL_NOW')
  setp.ne.u32 is, stage, 0;
  @is bra.uni NEXT_STAGE_TO_FILL;')

// POINT_AT_BATON(address, barrier, warp): where that warp is given the sums.
m4_define(`POINT_AT_BATON', `
  mov.u32 $1, shared_memory;
  ADD_ROWS($1, $3, CHAIN_WARP_BYTES, $1)
  ADD_ROWS($1, 1, CHAIN_WARP_BYTES, $1)
  mad.lo.u32 $1, lane, 16, $1;
  sub.u32 $1, $1, CHAIN_PART_BYTES;
  add.u32 $2, $3, 1;')

m4_define(`TAKE_SUMS', `{
  .reg .pred takes, again;
  .reg .b32 from, barrier;
  setp.ne.u32 takes, following, last_step;
  POINT_AT_BATON(from, barrier, warp)
AGAIN:
  .pragma "nounroll";
  @takes bar.sync barrier, 64;
  setp.eq.u32 again, stages, 0;
  @again bra.uni AGAIN;  // Never taken. It keeps ptxas from putting off the expansion.
  @takes ld.shared.v4.f32 REGS(sum, 0, 4), [from];
  }')

m4_define(`GIVE_SUMS', `{
  .reg .pred gives;
  .reg .b32 to, barrier, other;
  xor.b32 other, warp, 1;
  POINT_AT_BATON(to, barrier, other)
  setp.ne.u32 gives, following, 0;
  @gives st.shared.v4.f32 [to], REGS(sum, 0, 4);
  @gives bar.arrive barrier, 64;
  }')

m4_define(`TURN_UNITS', `mad.lo.s32 step_tokens, $1, 128, step_tokens;')

m4_define(`FETCH_OPERANDS', `
  ld.shared.v4.b32 REGS(operand, 8 * UNIT + 4 * WORD, 4), [step_tokens + EVAL(128 * UNIT + 64 * WORD)];')

m4_define(`OWN_COLUMN', `
  min.u32 $1, position, last_whole;
  add.u32 $1, $1, g;
  COLUMN_OF($1, $1)
  mov.b32 $2, 2;')

m4_define(`OWN_TOKENS', `
  shl.b32 $2, t, 1;
  add.u32 $1, first_row, $2;
  mov.b32 $3, tokens;')

// Only the first block goes on.
m4_define(`ADD_RANKS', `{
  .reg .b32 others;
  @!clustered bra.uni ADDED;
  mad.lo.u32 at, lane, 16, inbox;
  add.u32 at, at, CHAIN_BARRIER_BYTES;
  setp.eq.u32 is, rank, 0;
  @is bra.uni RECEIVE;
  sub.u32 others, rank, 1;
  mad.lo.u32 at, others, CHAIN_PART_BYTES, at;
  SEND(sum, 0, 4, at, 0, inbox, 0)
  ret;
RECEIVE:
  WAIT(inbox, 0)
  IS_SET(is, CHAIN_FOLDS)
  @!is bra.uni IN_TURN;
  ADD_FOLDED(sum, 0, 4, at, 0, CHAIN_PART_BYTES)
  bra.uni ADDED;
IN_TURN:
  sub.u32 others, ranks, 1;
  ADD_IN_TURN(sum, 0, 4, .shared, at, 0, CHAIN_PART_BYTES, others)
ADDED:
  }')

m4_define(`STORE_PATCH', `{
  .reg .pred kept<2>;
  .reg .b32 column, row, token, count;
  .reg .b64 result_at<2>;
  min.u32 at, position, last_whole;
  add.u32 at, at, g;
  setp.ge.u32 is, at, position;
  COLUMN_OF(column, at)
  OWN_TOKENS(row, token, count)
  FOR(`E', 2, `
  setp.lt.and.u32 REG(kept, E), token, count, is;
  POINT_AT_REAL(REG(result_at, E), FINISH_C, row, column)
  add.u32 row, row, 1;
  add.u32 token, token, 1;')
  STORE_TOKENS(sum, 2, result_at, kept, `ret;')
  }')

.extern .shared .align 1024 .b8 shared_memory[];

// KERNEL(name, weight type, operand type, whether it takes experts, whether warps go in pairs, most warps)
m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
DEF(`ROUTED', $4)
DEF(`ACROSS_WORDS', ROUTED) DEF(`TILES', 1) DEF(`IN_PAIRS', $5) DEF(`SHARES_SUMS', IN_PAIRS)
.visible .entry $1(.param .align 16 .b8 arguments[CHAIN_BYTES])
.maxnreg EVAL(2048 / $6 / 8 * 8)
{
  .reg .pred is, clustered, constant, present, has_tile, refills, finishes;
  .reg .b32 thread, threads, warp, lane, g, t, rank, ranks, entry, first_row, source, tokens, at, inbox;
  .reg .b32 k, k_slice, step_k, steps, last_step, following, unfetched, stage, stages, lane_span, unit_gap;
  .reg .b32 position, last_position, last_whole, own_slice, own_row, own_bytes, own_tokens, step_tokens, tokens_at, token_pitch, operand<32>;
  .reg .f32 sum<4>;
  .reg .b64 origin<4>, read_once;
  LOCATE
  IS_SET(constant, PAIRED_CONSTANT_WEIGHTS)
  OPEN_CLUSTER
  createpolicy.fractional.L2::evict_normal.b64 read_once, 1.0;  // a line of scales serves several steps
  START_FETCHING
  FIND_OWN_BYTES
  sub.u32 last_step, steps, 1;
  xor.b32 following, last_step, warp;
  and.b32 following, following, IN_PAIRS;
  sub.s32 following, last_step, following;
  selp.b32 following, following, -1, has_tile;
  mov.pred present, 1;
  AWAIT_WEIGHTS(constant, `IF(ROUTED, `', `PREFETCH_ROWS')')
  IF(ROUTED, `FIND_ROW', `mov.b32 entry, 0;
  mov.b32 first_row, 0;
  mov.b32 source, 0;')
  FOR(`PLANE', 4, `
  WIDE_ARGUMENT(REG(origin, PLANE), 8 * PLANE)
  ADD_STRIDES(REG(origin, PLANE), entry, .param, arguments + CHAIN_ENTRY_STRIDES + 8 * PLANE)')
  OPEN_FINISH(.param, arguments + PAIRED_FINISH, IF(ROUTED, entry, 0), 2, `ROW', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  @!constant bra.uni ASK_FOR_TOKENS;
FILL:
  FILL_RING
  @!constant bra.uni ASKED;
  AWAIT_PREDECESSOR
ASK_FOR_TOKENS:
  COPY_TOKENS
  @!constant bra.uni FILL;
ASKED:
  FETCH_MULTIPLIERS
  FETCH_BIASES
  @constant cp.async.wait_group 0;
  AWAIT_COPIES(0)
  IF(ROUTED, `NOTE_SLOT(first_row)')
  ARRANGE_TOKENS
  @clustered barrier.cluster.wait;
  setp.lt.s32 is, following, 0;
  @is ret;
  and.b32 at, warp, IN_PAIRS;
  setp.eq.u32 finishes, at, 0;
  @!finishes bra.uni JOINED;
  JOIN_MULTIPLIERS
  WIDEN_BIASES
JOINED:
  CLEAR(sum, 0, 4)
  setp.lt.u32 is, g, tokens;
  selp.b32 at, g, 0, is;  // a lane without a token reads the first, and its sums are not stored
  mad.lo.u32 own_tokens, at, token_pitch, tokens_at;
  mad.lo.u32 own_tokens, t, 16, own_tokens;
NEXT_STEP:
  .pragma "nounroll";
  shl.b32 unfetched, stages, IN_PAIRS;
  sub.s32 unfetched, following, unfetched;
  setp.lt.s32 is, unfetched, 0;
  @is RELEASE_SUCCESSOR
  STEP_K(step_k, following)
  mad.lo.u32 step_tokens, step_k, 2, own_tokens;
  AWAIT_COPIES(1)
  bar.warp.sync ALL_LANES;
  FETCH_STEP(unfetched, `MULTIPLY(1)')
  sub.s32 following, following, 1 + IN_PAIRS;
  setp.ge.s32 is, following, 0;
  @is bra.uni NEXT_STEP;
  @!finishes ret;
  ADD_RANKS
  STORE_PATCH
}')

CHAIN_KERNELS(`KERNEL')
