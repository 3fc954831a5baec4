// The decode kernels, for every target: all layouts and kinds of activations. block.m4 gives the tiling.
//
// Contract. K is a multiple of 32; codes and 16-bit activations are aligned to 16 bytes. Any M, N, layout and epilogue.
//
// A stage, which every warp helps to fill by cp.async:
//   codes        [group][pair of slices][32 rows][128 bytes], the halves of odd rows exchanged
//   activations  [slice][token][16 chunks of 8 values], the chunks permuted by CHUNK_POSITION
//   scales       [group][32 rows][the words of a step, and one more for unaligned rows]
//
// Who waits on what. In each step a thread waits for its own copies, turns the activations that it copied into operands,
// and meets the others at one barrier, which also frees the stage of the step before. finish.m4 orders the sums.

m4_include(`ptx/common/layout.m4')
m4_include(`ptx/decode/block.m4')
m4_include(`ptx/decode/weights.m4')
m4_include(`ptx/decode/activations.m4')

// AWAIT_COPIES(later groups): waits for the current step. Each step commits its activations, then its weights.
m4_define(`AWAIT_COPIES', `{
  .reg .pred shallow;
  cp.async.wait_group EVAL(2 * (DECODE_MAX_STAGES - 2) + $1);
  FOR(`AHEAD', DECODE_MAX_STAGES - 2, `
  setp.eq.u32 shallow, stages, EVAL(AHEAD + 2);
  @shallow cp.async.wait_group EVAL(2 * AHEAD + $1);')
  }')

// Requests all stages but one. With OPTION_OVERLAP the weights do not wait for the preceding kernel.
m4_define(`FILL_RING', `{
  .reg .pred done, requested;
  .reg .b32 step, early_steps;
  ARGUMENT(early_steps, ARG_OPTIONS)
  and.b32 early_steps, early_steps, OPTION_OVERLAP;
  sub.u32 step, stages, 1;
  mul.lo.u32 early_steps, early_steps, step;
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

// Lane 4g + t reads chunk t of rows g, g + 8, g + 16 and g + 24.
m4_define(`OWN_ROW', `mov.b32 $1, $2;')

m4_define(`POINT_AT_OPERANDS', `
  .reg .b32 code_at, own_k, scale_at<4>, token_at<TOKEN_TILES>;
  {
  .reg .pred is_aiter;
  .reg .b32 g, t, chunk, row, word, byte, number, last_token;
  .reg .b64 address;
  DIVIDE(g, t, lane, 2)
  mad.lo.u32 chunk, slice, 4, t;
  shl.b32 own_k, chunk, 5;
  CODE_POSITION(code_at, g, chunk)
  setp.eq.u32 is_aiter, scale_form, SCALES_AITER;
  FOR(`AT', 4, `
  add.u32 row, g, EVAL(8 * AT);
  SCALE_ROW(address, row)
  cvt.u32.u64 byte, address;
  and.b32 byte, byte, 3;
  mad.lo.u32 byte, chunk, SCALE_WORDS, byte;
  mov.b32 word, 0;
  IF(IS_NV, `', `
  // An AITER word holds rows r and r + 16 of columns c and c + 4, and its 64 words lie here as two for each row.
  and.b32 number, t, 1;
  @is_aiter mad.lo.u32 row, number, 16, g;
  @is_aiter add.u32 row, row, EVAL(AT % 2 * 8);
  shr.u32 number, t, 1;
  @is_aiter lop3.b32 word, slice, ~1, number, 0xEA;
  and.b32 number, slice, 1;
  @is_aiter mad.lo.u32 byte, number, 2, EVAL(AT / 2);')
  SCALE_POSITION(REG(scale_at, AT), row, word)
  add.u32 REG(scale_at, AT), REG(scale_at, AT), byte;')
  // Absent tokens repeat the last one.
  sub.u32 last_token, tokens, 1;
  shl.b32 chunk, t, 2;
  FOR(`TILE', TOKEN_TILES, `
  add.u32 number, g, EVAL(8 * TILE);
  min.u32 number, number, last_token;
  CHUNK_POSITION(REG(token_at, TILE), slice, number, chunk)')
  }')

m4_define(`FETCH_OPERAND', `
  add.u32 at, read_stage, REG(token_at, TILE);
  xor.b32 at, at, EVAL(16 * WORD);
  ld.shared.v4.b32 REGS(operand, 0, 4), [at];')

m4_define(`READ_AND_MULTIPLY', `{
  .reg .pred idle, within_k;
  .reg .b32 at, bytes<4>, codes<16>;
  mul.lo.u32 at, slice, SLICE_K;
  setp.le.s32 idle, k_left, at;
  @idle bra.uni MULTIPLIED;
  // Padding may hold NaN scales.
  setp.gt.s32 within_k, k_left, own_k;
  FOR(`ROW', 4, `
  add.u32 at, read_stage, REG(scale_at, ROW);
  mov.b32 REG(bytes, ROW), 0;
  @within_k ld.shared.IF(IS_NV, u16, u8) REG(bytes, ROW), [at];')
  add.u32 at, read_stage, code_at;
  FOR(`ROW', 4, `
  ld.shared.v4.b32 REGS(codes, 4 * ROW, 4), [at + EVAL(1024 * ROW)];')
  MULTIPLY
MULTIPLIED:
  }')

// KERNEL(name, weight type, operand type, tokens, registers)
m4_define(`KERNEL', `
SET_TYPES($2, $3, $4)
.visible .entry $1(.param .align 16 .b8 arguments[ARG_SIZE])
.maxnreg $5
{
  .reg .pred more, wraps;
  .reg .b32 stages, stage_bytes, ring_end, read_stage, write_stage;
  .reg .f32 sum<EVAL(8 * TOKEN_TILES)>;
  DECLARE_ACTIVATIONS
  LOCATE(0)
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
  READ_AND_MULTIPLY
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

DECODE_KERNELS(`KERNEL')
