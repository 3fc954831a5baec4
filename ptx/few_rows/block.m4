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

m4_include(`ptx/frame/frame.m4')
m4_include(`ptx/few_rows/multiply.m4')
m4_include(`ptx/few_rows/store.m4')

// POINT_AT_OWN_WEIGHTS(address, predicate): the fields of b2 where it holds, else of b.
m4_define(`POINT_AT_OWN_WEIGHTS', `{
  .reg .b64 own_field;
  mov.u64 $1, arguments;
  selp.b64 own_field, ARG_WEIGHTS + WEIGHTS_BYTES, ARG_WEIGHTS, $2;
  add.u64 $1, $1, own_field;
  }')

// SET_TYPES(weight type, operand type, tokens)
m4_define(`SET_TYPES', `
SET_OPERANDS($1, $2)
DEF(`ROW_OCTETS', GROUP_ROWS / 8)
DEF(`TOKENS', $3)
DEF(`TOKEN_TILES', TOKENS / 8)')

// LOCATE(warps before the workers): where this block and warp stand in the product. Those warps stand as worker 0.
m4_define(`LOCATE', `
  .reg .pred is_up;
  .reg .b32 thread, worker, lane, slice, group, slice_shift, slices, groups, column_groups, split_shift, rank;
  .reg .b32 first_column, last_column, first_k, k_left, step_k, first_row, tokens, entry, ring;
  {
  .reg .pred dense;
  .reg .b32 warp, block, k_share, tile_tokens, tile, end_row, m, experts;
  .reg .b64 offsets;
  mov.u32 ring, shared_memory;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
  UNIFORM(warp)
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
  SPLIT_BITS(group, slice, warp, slice_shift)
  mov.u32 block, %ctaid.x;
  SPLIT_BITS(first_column, rank, block, split_shift)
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
  mov.u32 tile, %ctaid.y;
  mov.b32 first_row, 0;
  ARGUMENT(m, ARG_M)
  mov.b32 end_row, m;
  WIDE_ARGUMENT(offsets, ARG_OFFSETS)
  setp.eq.u64 dense, offsets, 0;
  @dense bra.uni FOUND;
  AWAIT_PREDECESSOR
  ARGUMENT(experts, ARG_EXPERTS)
  FIND_EXPERT(entry, first_row, end_row, tile, offsets, experts, m, TOKENS)
FOUND:
  ld.param.u16 tile_tokens, [arguments + ARG_TILE_TOKENS];
  mad.lo.u32 first_row, tile, tile_tokens, first_row;
  sub.u32 tokens, end_row, first_row;
  min.u32 tokens, tokens, tile_tokens;
  }')
m4_divert(0)m4_dnl

.extern .shared .align 1024 .b8 shared_memory[];
