m4_include(`ptx/common/quantize.m4')m4_dnl
m4_divert(-1)
// The first kernel of a tiled product. It makes each problem's `a` in the workspace from its `source`, quantising or
// expanding on the way, and copies a grouped call's problems to the table where the product kernel looks for them.
//
// A thread takes 16 values, and a warp a span of one row. The grid's x strides over rows, y over spans, and z is the
// group, or strides over the batch. It does not release the product kernel early: blocks that start while these hold
// the SMs crowd onto the first few that fall free.

// READ_FP4: codes0, codes1 and scale_byte from FP4 activations.
m4_define(`READ_FP4', `{
  .reg .b64 scale_at, scale_offset;
  .reg .b32 block, step;
  .reg .pred whole, loose;
  shr.u32 block, column, 1;
  mad.wide.u32 from, block, 1, from;
  setp.ge.and.u32 whole|loose, alignment, 8, inside;
  LOAD_BYTES(codes0, from, 0, loose)
  LOAD_BYTES(codes1, from, 4, loose)
  @whole ld.global.v2.b32 {codes0, codes1}, [from];
  ROW_START(scale_at, param, problem + PROBLEM_SOURCE, entry, row, SCALE)
  shr.u32 block, column, block_shift;
  SCALE_COLUMN(scale_offset, step, param, problem + PROBLEM_SOURCE, block)
  add.u64 scale_at, scale_at, scale_offset;
  mov.b32 scale_byte, 0;
  @inside ld.global.u8 scale_byte, [scale_at];
  }')

// READ_AND_QUANTIZE: the same from 16-bit activations. Two neighbouring lanes share an MXFP4 block.
m4_define(`READ_AND_QUANTIZE', `{
  .reg .b32 pair<8>, value<16>, peak, other_peak, rule, carry, inverse, global, scale, divisor<3>;
  .reg .b16 half<2>;
  .reg .pred whole, loose, is_bf16, usable;
  mad.wide.u32 from, column, 2, from;
  setp.eq.and.u32 whole|loose, alignment, 16, inside;
  FOR(`PAIR', 8, `
  mov.b16 half0, 0;
  mov.b16 half1, 0;
  @loose ld.global.b16 half0, [from + EVAL(4 * PAIR)];
  @loose ld.global.b16 half1, [from + EVAL(4 * PAIR + 2)];
  mov.b32 pair`'PAIR, {half0, half1};')
  @whole ld.global.v4.b32 REGS(pair, 0, 4), [from];
  @whole ld.global.v4.b32 REGS(pair, 4, 4), [from + 16];
  setp.eq.u32 is_bf16, source_type, TYPE_BF16;
  FOR(`PAIR', 8, `
  QUANTIZE_WIDEN(REG(value, 2 * PAIR), REG(value, 2 * PAIR + 1), pair`'PAIR, is_bf16)')
  mov.b32 peak, 0;
  QUANTIZE_PEAK(peak, value, 0, 16)
  @!is_mx bra.uni to_nvfp4;
  shfl.sync.bfly.b32 other_peak, peak, 1, 31, 0xffffffff;
  max.NaN.f32 peak, peak, other_peak;
  ld.param.u32 rule, [args + PREPARE_QUANTIZER];
  QUANTIZE_MX_CARRY(carry, rule)
  QUANTIZE_MX_SCALE(scale_byte, inverse, usable, peak, carry)
  QUANTIZE_MX_CODES(codes0, value, 0, inverse, usable)
  QUANTIZE_MX_CODES(codes1, value, 8, inverse, usable)
  bra.uni quantized;
to_nvfp4:
  VIEW_MULTIPLIER(global, param, problem + PROBLEM_SOURCE, 0)
  QUANTIZE_NV_SCALE(scale_byte, scale, divisor, usable, peak, global)
  QUANTIZE_NV_CODES(codes0, value, 0, divisor, usable)
  QUANTIZE_NV_CODES(codes1, value, 8, divisor, usable)
quantized:
  }')

// STAGE_WIDENED: from either source to f16 or bf16, which hold every value exactly. Needs widen.m4.
m4_define(`STAGE_WIDENED', `{
  .reg .b32 pair<8>, multiplier, shortfall;
  .reg .f32 scale;
  .reg .pred is_packed, to_f16;
  setp.le.u32 is_packed, source_type, TYPE_MXFP4;
  @is_packed bra.uni from_fp4;
  READ_AND_QUANTIZE
  bra.uni have_codes;
from_fp4:
  READ_FP4
have_codes:
  SCALE_VALUE(scale, scale_byte, is_mx)
  setp.eq.u32 to_f16, staged_type, TYPE_F16;
  @to_f16 bra.uni as_f16;
  MULTIPLIER_PAIR(bf16, multiplier, scale)
  WIDEN_bf16(pair0, pair1, pair2, pair3, codes0, multiplier)
  WIDEN_bf16(pair4, pair5, pair6, pair7, codes1, multiplier)
  bra.uni widened;
as_f16:
  MULTIPLIER_PAIR(f16, multiplier, scale)
  WIDEN_f16(pair0, pair1, pair2, pair3, codes0, multiplier)
  WIDEN_f16(pair4, pair5, pair6, pair7, codes1, multiplier)
  MULTIPLIER_PAIR(f16, shortfall, 0f3F800000)
  FOR(`PAIR', 8, `
  mul.rn.f16x2 pair`'PAIR, pair`'PAIR, shortfall;')
widened:
  mad.wide.u32 to, column, 2, to;
  @inside st.global.v4.b32 [to], REGS(pair, 0, 4);
  @inside st.global.v4.b32 [to + 16], REGS(pair, 4, 4);
  }')

// STAGE_PACKED: from 16-bit values to codes and linear scales.
m4_define(`STAGE_PACKED', `{
  .reg .b32 byte;
  .reg .pred starts_block;
  READ_AND_QUANTIZE
  shr.u32 byte, column, 1;
  mad.wide.u32 to, byte, 1, to;
  @inside st.global.v2.b32 [to], {codes0, codes1};
  ROW_START(to, param, problem + PROBLEM_A, entry, row, SCALE)
  shr.u32 byte, column, block_shift;
  mad.wide.u32 to, byte, 1, to;
  shl.b32 byte, byte, block_shift;
  setp.eq.and.u32 starts_block, byte, column, inside;
  @starts_block st.global.u8 [to], scale_byte;
  }')

// PUBLISH_PROBLEM: the first block of a group copies its problem to the table.
m4_define(`PUBLISH_PROBLEM', `{
  .reg .b32 block_x, block_y;
  .reg .b64 piece_at, first, second;
  .reg .pred copies;
  mov.u32 block_x, %ctaid.x;
  mov.u32 block_y, %ctaid.y;
  or.b32 block_x, block_x, block_y;
  setp.eq.and.u32 copies, block_x, 0, grouped;
  setp.lt.and.u32 copies, thread, EVAL(PROBLEM_BYTES / 16), copies;
  mad.wide.u32 piece_at, thread, 16, problem;
  @copies ld.param.v2.u64 {first, second}, [piece_at];
  mad.wide.u32 piece_at, group, PROBLEM_BYTES, table;
  mad.wide.u32 piece_at, thread, 16, piece_at;
  @copies st.global.v2.u64 [piece_at], {first, second};
  }')

// PREPARE_KERNEL(name, problems in its argument block, `STAGE_WIDENED' or `STAGE_PACKED')
m4_define(`PREPARE_KERNEL', `
.visible .entry $1(.param .align 16 .b8 args[EVAL(PREPARE_PROBLEMS + $2 * PROBLEM_BYTES)])
.maxntid EVAL(32 * PREPARE_WARPS)
{
  .reg .b32 thread, group, entry, entries, row, first_row, rows, span, column, k, grid;
  .reg .b32 format, source_type, staged_type, block_shift, alignment, codes<2>, scale_byte;
  .reg .b64 table, problem, from, to;
  .reg .pred grouped, is_mx, inside, done;
  mov.u32 thread, %tid.x;
  ld.param.u64 table, [args + PREPARE_TABLE];
  setp.ne.u64 grouped, table, 0;
  mov.u32 entry, %ctaid.z;
  selp.b32 group, entry, 0, grouped;
  selp.b32 entry, 0, entry, grouped;
  mov.u64 problem, args;
  add.u64 problem, problem, PREPARE_PROBLEMS;
  mad.wide.u32 problem, group, PROBLEM_BYTES, problem;
  PUBLISH_PROBLEM
  ld.param.u32 staged_type, [args + PREPARE_STAGED_TYPE];
  setp.eq.u32 done, staged_type, 0;
  @done ret;

  ld.param.u32 source_type, [args + PREPARE_SOURCE_TYPE];
  ld.param.u32 format, [args + PREPARE_FORMAT];
  setp.eq.u32 is_mx, format, TYPE_MXFP4;
  selp.b32 block_shift, 5, 4, is_mx;
  ld.param.u8 alignment, [problem + PROBLEM_SOURCE + VIEW_ALIGNMENT];
  ld.param.u32 k, [problem + PROBLEM_K];
  ld.param.u32 rows, [problem + PROBLEM_A_ROWS];
  ld.param.u32 entries, [problem + PROBLEM_A_BATCH];
  mov.u32 grid, %ctaid.x;
  shr.u32 first_row, thread, 5;
  mad.lo.u32 first_row, grid, PREPARE_WARPS, first_row;
  setp.ge.u32 done, first_row, rows;
  @done ret;
next_entry:
  .pragma "nounroll";
  mov.b32 row, first_row;
next_row:
  .pragma "nounroll";
  mov.u32 span, %ctaid.y;
  mul.lo.u32 span, span, PREPARE_SPAN;
next_span:
  .pragma "nounroll";
  and.b32 column, thread, 31;
  mad.lo.u32 column, column, 16, span;
  setp.lt.u32 inside, column, k;
  ROW_START(from, param, problem + PROBLEM_SOURCE, entry, row, DATA)
  ROW_START(to, param, problem + PROBLEM_A, entry, row, DATA)
  $3
  mov.u32 grid, %nctaid.y;
  mad.lo.u32 span, grid, PREPARE_SPAN, span;
  setp.ge.u32 done, span, k;
  @!done bra.uni next_span;
  mov.u32 grid, %nctaid.x;
  mad.lo.u32 row, grid, PREPARE_WARPS, row;
  setp.ge.u32 done, row, rows;
  @!done bra.uni next_row;
  mov.u32 grid, %nctaid.z;
  add.u32 entry, entry, grid;
  setp.ge.u32 done, entry, entries;
  @!done bra.uni next_entry;
  ret;
}')
m4_divert(0)m4_dnl
