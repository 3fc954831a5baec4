// Products with few rows of activations (tokens), bound by the speed at which the weights can be read.
//
// Contract. K is a multiple of 32; codes and 16-bit activations are aligned to 16 bytes. Any M, N, layout and epilogue.
//
// Tiling, chosen at run time. Weights are the A operand of mma.m16n8k16 and tokens its N dimension. A block takes up to
// TOKENS tokens and `groups' groups of 32 weight rows; if gated, the later half of the groups is from b2. Each step
// covers `slices' (2 to 16) slices of 128 values of K, and warp (group, slice) multiplies one group by one slice.
// The blocks of a cluster share out K.
//   grid x: column tile, and within it the rank in the cluster;  y: token tile, of any expert;  z: batch entry
//
// Shared memory. A ring of `stages' stages, filled by cp.async:
//   codes        [group][pair of slices][32 rows][128 bytes], the halves of odd rows exchanged
//   activations  [slice][token][16 chunks of 8 values], the chunks permuted by CHUNK_POSITION
//   scales       [group][32 rows][the words of a step, and one more for unaligned rows]
// After the last step the warps' sums overlay the ring. Past both lie an mbarrier and the inbox for the cluster's sums.
//
// Who waits on what. In each step a thread waits for its own copies, turns the activations that it copied into operands,
// and meets the others at one barrier, which also frees the stage of the step before. finish.m4 orders the sums.

m4_include(`ptx/common/epilogue.m4')
m4_include(`ptx/common/layout.m4')
m4_include(`ptx/common/quantize.m4')
m4_include(`ptx/decode/expand.m4')
m4_include(`ptx/decode/experts.m4')
m4_include(`ptx/decode/weights.m4')
m4_include(`ptx/decode/activations.m4')
m4_include(`ptx/decode/multiply.m4')
m4_include(`ptx/decode/finish.m4')

m4_define(`ALL_LANES', `0xFFFFFFFF')

// ARGUMENT(register, FIELD): a 32-bit or 64-bit field of the argument block.
m4_define(`ARGUMENT', `ld.param.b32 $1, [arguments + $2];')
m4_define(`WIDE_ARGUMENT', `ld.param.b64 $1, [arguments + $2];')

// AWAIT_COPIES(later groups): waits for the current step. Each step commits its activations, then its weights.
m4_define(`AWAIT_COPIES', `{
  .reg .pred shallow;
  cp.async.wait_group EVAL(2 * (DECODE_MAX_STAGES - 2) + $1);
  FOR(`AHEAD', DECODE_MAX_STAGES - 2, `
  setp.eq.u32 shallow, stages, EVAL(AHEAD + 2);
  @shallow cp.async.wait_group EVAL(2 * AHEAD + $1);')
  }')

// Where this block and warp stand in the product.
m4_define(`LOCATE', `
  .reg .pred is_up;
  .reg .b32 thread, lane, slice, group, slice_shift, slices, groups, column_groups, split_shift, rank;
  .reg .b32 first_column, last_column, first_k, k_left, step_k, first_row, tokens, entry, weight_entry, ring;
  {
  .reg .b32 warp, number, k_share;
  mov.u32 ring, shared_memory;
  mov.u32 thread, %tid.x;
  and.b32 lane, thread, 31;
  shr.u32 warp, thread, 5;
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
  mul.lo.u32 first_row, first_row, TOKENS;
  ARGUMENT(tokens, ARG_M)
  FIND_EXPERT
  sub.u32 tokens, tokens, first_row;
  min.u32 tokens, tokens, TOKENS;
  }')

// DIVIDE(quotient, remainder, value, shift): by a power of two.
m4_define(`DIVIDE', `
  shr.u32 $1, $3, $4;
  shl.b32 $2, $1, $4;
  sub.u32 $2, $3, $2;')

// Requests all stages but one. The first `early_steps' of weights do not wait for the preceding kernel.
m4_define(`FILL_RING', `{
  .reg .pred done, requested;
  .reg .b32 step, early_steps;
  ARGUMENT(early_steps, ARG_EARLY_STEPS)
  mov.b32 write_stage, ring;
  mov.b32 step, 0;
  setp.eq.u32 done, early_steps, 0;
  @done bra.uni EARLY_DONE;
EARLY:
  .pragma "nounroll";
  REQUEST_WEIGHTS
  add.u32 write_stage, write_stage, stage_bytes;
  add.u32 step, step, 1;
  setp.eq.u32 done, step, early_steps;
  @!done bra.uni EARLY;
EARLY_DONE:
  IF(SM >= 90, `griddepcontrol.wait;')
  POINT_AT_ACTIVATIONS
  mov.b32 write_stage, ring;
  mov.b32 step, 1;
FILL:
  .pragma "nounroll";
  REQUEST_ACTIVATIONS
  cp.async.commit_group;
  setp.le.u32 requested, step, early_steps;
  @requested bra.uni FILLED;
  REQUEST_WEIGHTS
FILLED:
  cp.async.commit_group;
  add.u32 write_stage, write_stage, stage_bytes;
  add.u32 step, step, 1;
  setp.eq.u32 done, step, stages;
  @!done bra.uni FILL;
  }')

// KERNEL(name, weight type, operand type, tokens, registers)
m4_define(`KERNEL', `
DEF(`IS_NV', $2 == TYPE_NVFP4)
DEF(`IS_BF16', $3 == TYPE_BF16)
DEF(`TOKENS', $4)
DEF(`TOKEN_TILES', TOKENS / 8)
DEF(`BLOCK_SHIFT', IF(IS_NV, 4, 5))
DEF(`NATIVE', SM >= 100 && !IS_BF16)
m4_define(`HALF', IF(IS_BF16, `bf16', `f16'))
m4_define(`HALF2', IF(IS_BF16, `bf16x2', `f16x2'))
.visible .entry $1(.param .align 16 .b8 arguments[ARG_SIZE])
.maxnreg $5
{
  .reg .pred more, wraps;
  .reg .b32 stages, stage_bytes, ring_end, read_stage, write_stage;
  .reg .f32 sum<EVAL(8 * TOKEN_TILES)>;
  DECLARE_ACTIVATIONS
  LOCATE
  ARGUMENT(stages, ARG_STAGES)
  ARGUMENT(stage_bytes, ARG_STAGE_BYTES)
  POINT_AT_WEIGHTS
  FILL_RING
  IF(SM >= 90, `griddepcontrol.launch_dependents;
  OPEN_INBOX')
  LOAD_FACTORS
  POINT_AT_OPERANDS
  FOR(`AT', 8 * TOKEN_TILES, `
  mov.b32 REG(sum, AT), 0;')
  mov.b32 read_stage, ring;
  mad.lo.u32 ring_end, stages, stage_bytes, ring;
STEP:
  .pragma "nounroll";
  PREPARE_ACTIVATIONS
  bar.sync 0;
  REQUEST_ACTIVATIONS
  cp.async.commit_group;
  REQUEST_WEIGHTS
  cp.async.commit_group;
  MULTIPLY
  mov.b32 write_stage, read_stage;
  add.u32 read_stage, read_stage, stage_bytes;
  setp.eq.u32 wraps, read_stage, ring_end;
  @wraps mov.b32 read_stage, ring;
  sub.s32 k_left, k_left, step_k;
  setp.gt.s32 more, k_left, 0;
  @more bra.uni STEP;
  FINISH
  ret;
}')

.extern .shared .align 128 .b8 shared_memory[];

DECODE_KERNELS(`KERNEL')
