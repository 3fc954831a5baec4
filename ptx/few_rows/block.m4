m4_divert(-1)
// What the lookahead and tma_ring kernels share: products with few rows of activations (tokens), which are bound by the
// speed at which the weights can be read.
//
// Tiling, chosen at run time. Weights are the A operand of mma.m16n8k16 and tokens its N dimension. A block takes up to
// TOKENS tokens (without experts, an even share) and `groups' groups of 32 weight rows; if gated, the later half of the
// groups is from b2. Each step covers `slices' (2 to 8) slices of 128 values of K, and worker warp (group, slice)
// multiplies one group by one slice. The blocks of a cluster share out K.
//   grid x: column tile, and within it the rank in the cluster;  y: token tile, of any expert;  z: batch entry
//
// Shared memory starts with the warps' sums, which overlay the tma_ring kernels' ring after its last step.
// Past both lie the mbarriers, and the inbox for the sums of a cluster.

m4_include(`ptx/common/epilogue.m4')
m4_include(`ptx/common/quantize.m4')
m4_include(`ptx/common/round.m4')
m4_include(`ptx/few_rows/basics.m4')
m4_include(`ptx/few_rows/expand.m4')
m4_include(`ptx/few_rows/experts.m4')
m4_include(`ptx/few_rows/multiply.m4')
m4_include(`ptx/few_rows/finish.m4')

// POINT_AT_OWN_WEIGHTS(predicate): sets own_weights to the fields of b2 where it holds, else of b. It uses `wide'.
m4_define(`POINT_AT_OWN_WEIGHTS', `
  mov.u64 own_weights, arguments;
  selp.b64 wide, ARG_WEIGHTS + WEIGHTS_SIZE, ARG_WEIGHTS, $1;
  add.u64 own_weights, own_weights, wide;')

// DIVIDE(quotient, remainder, value, shift): by a power of two.
m4_define(`DIVIDE', `
  shr.u32 $1, $3, $4;
  shl.b32 $2, $1, $4;
  sub.u32 $2, $3, $2;')

// SET_TYPES(weight type, operand type, tokens)
m4_define(`SET_TYPES', `
SET_OPERANDS($1, $2)
DEF(`ROW_OCTETS', GROUP_ROWS / 8)
DEF(`TOKENS', $3)
DEF(`TOKEN_TILES', TOKENS / 8)
DEF(`BLOCK_SHIFT', IF(IS_NV, 4, 5))')

// LOCATE(warps before the workers): where this block and warp stand in the product. Those warps stand as worker 0.
m4_define(`LOCATE', `
  .reg .pred is_up;
  .reg .b32 thread, worker, lane, slice, group, slice_shift, slices, groups, column_groups, split_shift, rank;
  .reg .b32 first_column, last_column, first_k, k_left, step_k, first_row, tokens, entry, weight_entry, ring;
  {
  .reg .b32 warp, number, k_share, tile_tokens;
  mov.u32 ring, shared_memory;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  // The shuffle tells ptxas that the warp is of one mind, so that it uses uniform registers.
  shfl.sync.idx.b32 warp, warp, 0, 31, ALL_LANES;
  IF($1, `
  sub.s32 worker, warp, $1;
  max.s32 warp, worker, 0;
  sub.s32 thread, thread, EVAL(32 * $1);')
  ARGUMENT(slice_shift, ARG_SLICE_SHIFT)
  ARGUMENT(split_shift, ARG_SPLIT_SHIFT)
  ARGUMENT(groups, ARG_GROUPS)
  ARGUMENT(column_groups, ARG_COLUMN_GROUPS)
  ARGUMENT(last_column, ARG_LAST_COLUMN)
  shl.b32 slices, 1, slice_shift;
  shl.b32 step_k, SLICE_K, slice_shift;
  DIVIDE(group, slice, warp, slice_shift)
  mov.u32 number, %ctaid.x;
  DIVIDE(first_column, rank, number, split_shift)
  mad.lo.u32 first_column, first_column, column_groups, group;
  setp.ge.u32 is_up, group, column_groups;
  @is_up sub.u32 first_column, first_column, column_groups;
  mul.lo.u32 first_column, first_column, GROUP_ROWS;
  ARGUMENT(k_share, ARG_K_SHARE)
  ARGUMENT(k_left, ARG_K)
  mul.lo.u32 first_k, rank, k_share;
  sub.u32 k_left, k_left, first_k;
  min.u32 k_left, k_left, k_share;
  mov.u32 entry, %ctaid.z;
  mov.u32 weight_entry, entry;
  mov.u32 first_row, %ctaid.y;
  ld.param.u16 tile_tokens, [arguments + ARG_TILE_TOKENS];
  mul.lo.u32 first_row, first_row, tile_tokens;
  ARGUMENT(tokens, ARG_M)
  FIND_EXPERT
  sub.u32 tokens, tokens, first_row;
  min.u32 tokens, tokens, tile_tokens;
  }')
m4_divert(0)m4_dnl

.extern .shared .align 1024 .b8 shared_memory[];
