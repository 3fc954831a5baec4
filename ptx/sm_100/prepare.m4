// The first kernel of a call whose tokens are to be quantised, gathered by a row index, or both.
//
// It writes every problem's tokens to the workspace: dense codes, and tiled scales whose padding is zero. Source rows are
// aligned to 16 bytes. A thread takes one block, a warp a strip of 32 blocks in one row, and grid row y the problems y,
// y + height, and so on.
DEF(`CODE_WORDS', BLOCK / 8)
.visible .entry NAME`'(.param .align 128 .b8 job[EVAL(JOB_PROBLEMS + INLINE_PROBLEMS * PROBLEM_BYTES)])
.maxntid PREPARE_THREADS
{
  .reg .pred test, in_table, indexed, packed, is_bf16, has_codes, readable, usable;
  .reg .b64 problems, problem, row_index, data, row_stride, entry_stride, from_scales, from_pitch, codes;
  .reg .b64 scales, scale_pitch, scale_entry_stride, address, wide, wide_entry, wide_source;
  .reg .b32 index, problem_count, grid_rows, source_rows, source_type, rule, carry, lane, first_item, warps, other;
  .reg .b32 m, blocks, padded_rows, padded_blocks, code_pitch, entries, strips, items, item, entry, row, source, block;
  .reg .b32 tiled, scale_byte, code<CODE_WORDS>, pair<EVAL(BLOCK / 2)>, value<BLOCK>, peak, scale, divisor<3>, global;

  griddepcontrol.wait;
  griddepcontrol.launch_dependents;
  FIND_PROBLEMS(problems, in_table)
  ld.param.u64 row_index, [job + JOB_ROW_INDEX];
  ld.param.u32 source_rows, [job + JOB_SOURCE_ROWS];
  ld.param.u32 source_type, [job + JOB_SOURCE_TYPE];
  ld.param.u32 rule, [job + JOB_RULE];
  ld.param.u32 problem_count, [job + JOB_PROBLEM_COUNT];
  setp.ne.u64 indexed, row_index, 0;
  setp.eq.u32 packed, rule, QUANTIZE_NONE;
  setp.eq.u32 is_bf16, source_type, TYPE_BF16;
  IF(BLOCK == 32, `QUANTIZE_MX_CARRY(carry, rule)')
  mov.u32 tiled, LAYOUT_TILED;
  mov.u32 other, %tid.x;
  and.b32 lane, other, 31;
  shr.u32 other, other, 5;
  mov.u32 first_item, %ctaid.x;
  mad.lo.u32 first_item, first_item, EVAL(PREPARE_THREADS / 32), other;
  mov.u32 warps, %nctaid.x;
  mul.lo.u32 warps, warps, EVAL(PREPARE_THREADS / 32);
  mov.u32 index, %ctaid.y;
  mov.u32 grid_rows, %nctaid.y;

next_problem:
  mad.wide.u32 problem, index, PROBLEM_BYTES, problems;
  ld.u32 m, [problem + EVAL(PROBLEM_FACTS + FACTS_M)];
  ld.u32 blocks, [problem + EVAL(PROBLEM_FACTS + FACTS_K)];
  ld.v2.u64 {scales, scale_pitch}, [problem + EVAL(PROBLEM_FACTS + OPERAND(0, SCALES))];
  ld.u64 scale_entry_stride, [problem + EVAL(PROBLEM_FACTS + OPERAND(0, SCALE_ENTRY_STRIDE))];
  ld.v2.u64 {data, row_stride}, [problem + EVAL(PROBLEM_SOURCE + SOURCE_DATA)];
  ld.v2.u64 {entry_stride, from_scales}, [problem + EVAL(PROBLEM_SOURCE + SOURCE_ENTRY_STRIDE)];
  ld.v2.u64 {from_pitch, codes}, [problem + EVAL(PROBLEM_SOURCE + SOURCE_SCALE_PITCH)];
  ld.v2.u32 {code_pitch, entries}, [problem + EVAL(PROBLEM_SOURCE + SOURCE_CODE_PITCH)];
  IF(BLOCK == 16, `
  ld.f32 global, [problem + EVAL(PROBLEM_FACTS + OPERAND(0, GLOBAL))];
  ld.u64 address, [problem + EVAL(PROBLEM_FACTS + OPERAND(0, GLOBAL_PTR))];
  APPLY_GLOBAL(global, address, 0)')
  DIVIDE(blocks, blocks, BLOCK)
  cvt.u32.u64 padded_blocks, scale_pitch;
  DIVIDE_UP(strips, padded_blocks, 32)
  DIVIDE_UP(padded_rows, m, PANEL_ROWS)
  mul.lo.u32 padded_rows, padded_rows, PANEL_ROWS;
  mul.lo.u32 items, padded_rows, strips;
  mul.lo.u32 items, items, entries;
  mov.u32 item, first_item;

next_item:
  setp.ge.u32 test, item, items;
  @test bra problem_done;
  div.u32 row, item, strips;
  rem.u32 block, item, strips;
  mad.lo.u32 block, block, 32, lane;
  div.u32 entry, row, padded_rows;
  rem.u32 row, row, padded_rows;
  cvt.u64.u32 wide_entry, entry;
  setp.lt.u32 has_codes, row, m;
  setp.lt.and.u32 has_codes, block, blocks, has_codes;
  mov.u32 scale_byte, 0;
  FOR(`I', CODE_WORDS, `
  mov.u32 REG(code, I), 0;')
  @!has_codes bra store_scale;

  mov.u32 source, row;
  mad.wide.u32 address, row, 4, row_index;
  @indexed ld.global.u32 source, [address];
  setp.lt.or.u32 readable, source, source_rows, !indexed;
  @!readable bra store_codes;
  cvt.u64.u32 wide_source, source;
  mad.lo.u64 address, wide_entry, entry_stride, data;
  mad.lo.u64 address, wide_source, row_stride, address;
  @!packed bra quantize;

  mad.wide.u32 address, block, EVAL(BLOCK / 2), address;
  ld.global.REG(v, CODE_WORDS).u32 REGS(code, 0, CODE_WORDS), [address];
  mad.lo.u64 address, wide_source, from_pitch, from_scales;
  mad.wide.u32 address, block, 1, address;
  ld.global.u8 scale_byte, [address];
  bra store_codes;

quantize:
  mad.wide.u32 address, block, EVAL(2 * BLOCK), address;
  FOR(`I', CODE_WORDS, `
  ld.global.v4.u32 REGS(pair, 4 * I, 4), [address + EVAL(16 * I)];')
  FOR(`I', BLOCK / 2, `
  QUANTIZE_WIDEN(REG(value, 2 * I), REG(value, 2 * I + 1), REG(pair, I), is_bf16)')
  mov.b32 peak, 0;
  QUANTIZE_PEAK(peak, value, 0, BLOCK)
  IF(BLOCK == 16, `
  QUANTIZE_NV_SCALE(scale_byte, scale, divisor, usable, peak, global)
  FOR(`I', CODE_WORDS, `
  QUANTIZE_NV_CODES(REG(code, I), value, 8 * I, divisor, usable)')', `
  QUANTIZE_MX_SCALE(scale_byte, scale, usable, peak, carry)
  FOR(`I', CODE_WORDS, `
  QUANTIZE_MX_CODES(REG(code, I), value, 8 * I, scale, usable)')')

store_codes:
  mad.lo.u32 other, entry, m, row;
  mad.wide.u32 address, other, code_pitch, codes;
  mad.wide.u32 address, block, EVAL(BLOCK / 2), address;
  st.global.REG(v, CODE_WORDS).u32 [address], REGS(code, 0, CODE_WORDS);
store_scale:
  LAYOUT_SCALE_ROW(wide, row, tiled, scale_pitch)
  LAYOUT_ADD_SCALE_COLUMN(wide, block, tiled)
  mad.lo.u64 address, wide_entry, scale_entry_stride, scales;
  add.u64 address, address, wide;
  setp.lt.u32 test, block, padded_blocks;
  @test st.global.u8 [address], scale_byte;
  add.u32 item, item, warps;
  bra next_item;

problem_done:
  add.u32 index, index, grid_rows;
  setp.lt.u32 test, index, problem_count;
  @test bra next_problem;
  ret;
}
