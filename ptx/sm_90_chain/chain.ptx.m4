// The chain kernels: a few rows under batch invariance, with the bits that the sm_90 kernels give them. An mma.sync adds
// as a wgmma does, so a warp takes the same 16 values of K at a time, in the same order, into one running sum.
//
// Contract: that of ptx/few_rows/resident.ptx.m4, for any K, with up to 8 tokens or with experts.
//
// Tiling. A warp takes a tile of 8 positions, of which the last moves back to be whole, and all the tokens or one row of
// an expert. A step is 256 values of K, and the blocks of a cluster take `rank_steps' each. Lanes stand as in the
// resident kernels. Grid: (rank, run of tiles, row of an expert).
//
// Shared memory, for each warp: a ring of weights; a ring of tokens, as [stage][lane that has one]; and an inbox, as
// [mbarrier][other block][lane].
//
// Who waits on what. A warp waits for the preceding kernel, and for its own copies. In the first block it waits for the
// other blocks' sums, and adds them by rank.

m4_include(`ptx/few_rows/paired.m4')
m4_include(`ptx/few_rows/resident_multiply.m4')
m4_include(`ptx/few_rows/resident_weights.m4')

DEF(`STAGES', CHAIN_STAGES)
ASSERT(STAGE_BYTES == CHAIN_WEIGHT_BYTES && PAIRED_CODES == 0 && PAIRED_SCALES == 16, `the planes come first')
m4_define(`PLANE_ORIGIN', `mov.b64 $1, REG(origin, ($2) / 8);')

// To the fragments that fetch weights, K ends where the block's share does.
m4_define(`LOCATE', `
  mov.u32 at, %tid.x;
  SPLIT_BITS(warp, lane, at, 5)
  UNIFORM(warp)
  SPLIT_BITS(g, t, lane, 2)
  mov.u32 rank, %ctaid.x;
  mov.u32 ranks, %nctaid.x;
  mov.u32 position, %ctaid.y;
  mov.u32 at, %ntid.x;
  shr.u32 at, at, 5;
  mad.lo.u32 position, position, at, warp;
  mul.lo.u32 position, position, RESIDENT_POSITIONS;
  ARGUMENT(last_position, PAIRED_LAST_POSITION)
  setp.gt.u32 is, position, last_position;
  @is ret;
  sub.u32 last_whole, last_position, RESIDENT_POSITIONS - 1;
  add.u32 position_step, last_position, 1;
  mov.u32 own_slice, shared_memory;
  ADD_ROWS(own_slice, warp, CHAIN_WARP_BYTES, own_slice)
  mad.lo.u32 own_row, g, ROW_PITCH, own_slice;
  mov.b32 chunk_k, RESIDENT_SLICE_K;
  ARGUMENT(steps, CHAIN_RANK_STEPS)
  mul.lo.u32 k_slice, rank, steps;
  ld.param.u16 k, [arguments + PAIRED_LAST_BLOCK];
  mad.lo.u32 k, k, 32, 32;
  add.u32 at, k_slice, steps;
  mul.lo.u32 at, at, RESIDENT_SLICE_K;
  min.u32 k, k, at;
  DIVIDE_UP(steps, k, RESIDENT_SLICE_K)
  sub.u32 steps, steps, k_slice;
  ARGUMENT(tokens, CHAIN_TILE_TOKENS)
  mul.lo.u32 token_stage_bytes, tokens, 4 * CHAIN_LANE_BYTES;
  mad.lo.u32 inbox, token_stage_bytes, STAGES, own_slice;
  add.u32 inbox, inbox, STAGES * STAGE_BYTES;
  setp.gt.u32 clustered, ranks, 1;')

m4_define(`OPEN_CLUSTER', `{
  .reg .b32 bytes;
  @!clustered bra.uni OPENED;
  setp.eq.u32 is, lane, 0;
  mad.lo.u32 bytes, ranks, CHAIN_PART_BYTES, -CHAIN_PART_BYTES;
  OPEN_INBOX(inbox, bytes, is)
  fence.mbarrier_init.release.cluster;
  barrier.cluster.arrive.relaxed;
OPENED:
  }')

m4_define(`FIND_ROWS', `{
  .reg .b32 tile, end_row, experts, m;
  .reg .b64 offsets;
  mov.b32 entry, 0;
  mov.b32 first_row, 0;
  WIDE_ARGUMENT(offsets, CHAIN_OFFSETS)
  setp.eq.u64 is, offsets, 0;
  @is bra.uni FOUND;
  mov.u32 tile, %ctaid.z;
  ARGUMENT(m, CHAIN_M)
  ARGUMENT(experts, CHAIN_EXPERTS)
  FIND_EXPERT(entry, first_row, end_row, tile, offsets, experts, m, 1)
  add.u32 first_row, first_row, tile;
FOUND:
  FOR(`PLANE', 4, `
  WIDE_ARGUMENT(REG(origin, PLANE), 8 * PLANE)
  ADD_STRIDES(REG(origin, PLANE), entry, .param, arguments + CHAIN_ENTRY_STRIDES + 8 * PLANE)')
  }')

// A lane copies what it will multiply. One without a token reads the first's, and its sums are not stored.
m4_define(`POINT_AT_TOKENS', `{
  .reg .b32 row, own_k;
  setp.lt.u32 has_token, g, tokens;
  mov.pred is, has_token;
  add.u32 row, first_row, g;
  GATHER(row, is, .param, arguments + PAIRED_INPUT)
  selp.b32 row, row, 0, is;
  INPUT_ROW(tokens_from, .param, arguments + PAIRED_INPUT, 0, row)
  mad.lo.u32 own_k, k_slice, RESIDENT_SLICE_K / 16, t;
  mad.wide.u32 tokens_from, own_k, 32, tokens_from;
  mad.lo.s32 token_k_left, own_k, -16, k;
  selp.b32 token_k_left, token_k_left, 0, is;
  selp.b32 own_tokens, lane, t, has_token;
  mad.lo.u32 own_tokens, own_tokens, CHAIN_LANE_BYTES, own_slice;
  add.u32 own_tokens, own_tokens, STAGES * STAGE_BYTES;
  }')

// Asks for the next step into `stage', if there is one.
m4_define(`FETCH_STEP', `{
  setp.le.s32 is, unfetched, 0;
  @is bra.uni NONE_LEFT;
  @!has_token bra COPIED;
  mad.lo.u32 at, stage, token_stage_bytes, own_tokens;
  FOR(`UNIT', 4, `
  setp.le.s32 is, token_k_left, 64 * UNIT;
  FOR(`WORD', 2, `
  cp.async.ca.shared.global [at + EVAL(32 * UNIT + 16 * WORD)], [tokens_from + EVAL(128 * UNIT + 16 * WORD)], 16, is;')')
COPIED:
  add.u64 tokens_from, tokens_from, 2 * RESIDENT_SLICE_K;
  sub.s32 token_k_left, token_k_left, RESIDENT_SLICE_K;
  sub.s32 unfetched, unfetched, 1;
  FETCH
  bra.uni ASKED;
NONE_LEFT:
  cp.async.commit_group;
ASKED:
  add.u32 stage, stage, 1;
  REMAINDER(stage, stage, STAGES)
  }')

m4_define(`READ_TOKENS', `{
  .reg .b32 loaded<4>;
  mad.lo.u32 at, stage, token_stage_bytes, own_tokens;
  FOR(`WORD', 8, `
  ld.shared.v4.b32 REGS(loaded, 0, 4), [at + 16 * WORD];
  REORDER(operand, 4 * WORD, loaded, 0)')
  }')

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
  barrier.cluster.wait;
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

// KERNEL(name, weight type, operand type)
m4_define(`KERNEL', `
SET_OPERANDS($2, $3)
.visible .entry $1(.param .align 16 .b8 arguments[CHAIN_BYTES])
.maxnreg CHAIN_REGISTERS
{
  .reg .pred is, clustered, has_token;
  .reg .b32 warp, lane, g, t, rank, ranks, entry, first_row, tokens, at, inbox;
  .reg .b32 k, k_slice, chunk_k, steps, unfetched, stage, position, position_step, last_position, last_whole;
  .reg .b32 own_slice, own_row, own_bytes, own_tokens, token_stage_bytes, token_k_left, operand<32>;
  .reg .f32 sum<4>;
  .reg .b64 origin<4>, tokens_from, read_once;
  LOCATE
  OPEN_CLUSTER
  createpolicy.fractional.L2::evict_normal.b64 read_once, 1.0;  // a line of scales serves several steps
  START_FETCHING
  FIND_OWN_BYTES
  AWAIT_PREDECESSOR
  FIND_ROWS
  POINT_AT_TOKENS
  OPEN_FINISH(.param, arguments + PAIRED_FINISH, entry, 2, `ROW', 1, PAIRED_SIDES, `OWN_COLUMN', `OWN_TOKENS')
  FETCH_MULTIPLIERS
  FETCH_BIASES
  mov.b32 unfetched, steps;
  mov.b32 stage, 0;
FILL:
  .pragma "nounroll";
  FETCH_STEP
  setp.ne.u32 is, stage, 0;
  @is bra.uni FILL;
  JOIN_MULTIPLIERS
  WIDEN_BIASES
  CLEAR(sum, 0, 4)
NEXT_STEP:
  .pragma "nounroll";
  setp.le.u32 is, steps, STAGES;
  @is RELEASE_SUCCESSOR
  cp.async.wait_group EVAL(STAGES - 1);
  bar.warp.sync ALL_LANES;
  READ_TOKENS
  MULTIPLY(1)
  bar.warp.sync ALL_LANES;
  FETCH_STEP
  sub.u32 steps, steps, 1;
  setp.ne.u32 is, steps, 0;
  @is bra.uni NEXT_STEP;
  ADD_RANKS
  STORE_PATCH
}')

CHAIN_KERNELS(`KERNEL')
