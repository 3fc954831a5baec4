// The lookahead kernels, for every target, layout and kind of activations. block.m4 gives the tiling.
//
// Contract. K is a multiple of 32; codes and activations are aligned to 16 bytes, and NVFP4 scales to 2.
//
// There is no ring: each lane reads its operands from global memory into registers, one step ahead of their use. Lane
// 4g + t reads chunk t (32 values) of its warp's slice, of the weight rows g + 8i and of token g of each tile. No
// warp waits for another until store.m4 adds their sums.

m4_include(`ptx/few_rows/block.m4')
m4_include(`ptx/few_rows/weights.m4')
m4_include(`ptx/few_rows/activations.m4')

m4_define(`HAS_RING', 0)
m4_define(`NORMS', 0)
m4_define(`OWN_ROW', `mov.b32 $1, $2;')

m4_define(`FETCH_OPERAND', `COPY($1, 0, ready, 16 * $2 + 4 * $3, 4)')

m4_define(`TURN_OPERANDS', `MOVE_WORDS_DOWN(ready, TOKEN_TILES, 4)')

// KERNEL(name, weight type, operand type, tokens, registers)
m4_define(`KERNEL', `
SET_TYPES($2, $3, $4)
.visible .entry $1(.param .align 16 .b8 arguments[ARG_BYTES])
.maxnreg $5
{
  .reg .pred within_k, more, constant;
  .reg .b32 g, chunk, first_chunk, own_k, slice_k, codes<16>, bytes<4>, ready<EVAL(16 * TOKEN_TILES)>;
  .reg .f32 sum<EVAL(8 * TOKEN_TILES)>;
  LOCATE(0)
  SPLIT_BITS(g, chunk, lane, 2)
  mad.lo.u32 chunk, slice, 4, chunk;
  shl.b32 own_k, chunk, 5;
  setp.gt.s32 within_k, k_left, own_k;
  shr.u32 first_chunk, first_k, 5;
  add.u32 chunk, chunk, first_chunk;
  POINT_AT_WEIGHTS
  HAS_BITS(constant, .param, arguments + ARG_OPTIONS, OPTION_CONSTANT)
  AWAIT_WEIGHTS(constant)
  READ_WEIGHTS
  AWAIT_PREDECESSOR
  POINT_AT_ACTIVATIONS
  READ_ACTIVATIONS
  RELEASE_SUCCESSOR
  IF(SM >= 90, `OPEN_CLUSTER')
  START_FINISH
  POINT_AT_RESULTS
  CLEAR(sum, 0, 8 * TOKEN_TILES)
  mul.lo.u32 slice_k, slice, SLICE_K;
  setp.gt.s32 more, k_left, slice_k;
  @!more bra.uni WORKED;
STEP:
  .pragma "nounroll";
  PREPARE_ACTIVATIONS
  COPY(codes, 0, next_codes, 0, 16)
  COPY(bytes, 0, next_bytes, 0, 4)
  sub.s32 k_left, k_left, step_k;
  setp.gt.s32 more, k_left, slice_k;
  @!more bra.uni REQUESTED;
  setp.gt.s32 within_k, k_left, own_k;
  @within_k bra CLEARED;
  CLEAR_WEIGHTS
  CLEAR_ACTIVATIONS
CLEARED:
  ADVANCE_WEIGHTS
  READ_WEIGHTS
  ADVANCE_ACTIVATIONS
  READ_ACTIVATIONS
REQUESTED:
  MULTIPLY
  @more bra.uni STEP;
WORKED:
  STORE_SUMS
}')

LOOKAHEAD_KERNELS(`KERNEL')
