m4_divert(-1)
// Input: finding a row of activations, and reading a unit of it, which is 16 values.

// GATHER_BY(row, present, a row index or null, the rows of a): turns a row of the product into one of a, and clears
// `present' where a has no such row.
m4_define(`GATHER_BY', `{
  .reg .pred gather_indexed;
  .reg .b64 gather_at;
  setp.ne.and.u64 gather_indexed, $3, 0, $2;
  mad.wide.u32 gather_at, $1, 4, $3;
  @gather_indexed ld.global.u32 $1, [gather_at];
  setp.lt.and.u32 $2, $1, $4, $2;
  }')

// GATHER(row, present, space, address of an fp4_input_args)
m4_define(`GATHER', `{
  .reg .b32 gather_rows;
  .reg .b64 gather_index;
  ld$3.b64 gather_index, [$4 + INPUT_ROW_INDEX];
  ld$3.b32 gather_rows, [$4 + INPUT_ROWS];
  GATHER_BY($1, $2, gather_index, gather_rows)
  }')

// INPUT_ROW(address, space, address of an fp4_input_args, entry, row of a)
m4_define(`INPUT_ROW', `
  ld$2.b64 $1, [$3 + INPUT_A + VIEW_DATA];
  ADD_STRIDES($1, $4, $2, $3 + INPUT_A + VIEW_ENTRY_STRIDE)
  ADD_STRIDES($1, $5, $2, $3 + INPUT_A + VIEW_PITCH)')

// IS_ALIGNED(aligned, not aligned, address, bytes, wanted): neither where not wanted.
m4_define(`IS_ALIGNED', `{
  .reg .b32 aligned_bits;
  cvt.u32.u64 aligned_bits, $3;
  and.b32 aligned_bits, aligned_bits, $4 - 1;
  setp.eq.and.u32 $1|$2, aligned_bits, 0, $5;
  }')

// READ_WORDS(words, count, address, the bits that it is aligned to at least, wanted): zeros where not wanted.
m4_define(`READ_WORDS', `{
  .reg .pred read_whole, read_loose;
  .reg .b32 read_part;
  CLEAR($1, 0, $2)
  IS_ALIGNED(read_whole, read_loose, $3, MIN(4 * $2, 16), $5)
  FOR(`READ_AT', CEIL_DIV($2, 4), `
  @read_whole ld.global.v`'MIN($2, 4).b32 REGS($1, 4 * READ_AT, MIN($2, 4)), [$3 + EVAL(16 * READ_AT)];')
  @!read_loose bra read_done;
  FOR(`READ_AT', $2 * 32 / $4, `
  ld.global.u$4 read_part, [$3 + EVAL(READ_AT * $4 / 8)];
  mad.lo.u32 REG($1, READ_AT * $4 / 32), read_part, EVAL(1 << READ_AT * $4 % 32), REG($1, READ_AT * $4 / 32);')
read_done:
  }')

// FETCH_UNIT(16 words, address of the row, unit, is f32, wanted), from any alignment. The warp need not wait until
// WIDEN_UNIT(the words, is f16, is f32) makes float32 values of them.
m4_define(`FETCH_UNIT', `{
  .reg .b64 unit_at;
  @$4 bra.uni unit_wide;
  mad.wide.u32 unit_at, $3, 32, $2;
  CLEAR($1, 8, 8)
  READ_WORDS($1, 8, unit_at, 16, $5)
  bra.uni unit_fetched;
unit_wide:
  mad.wide.u32 unit_at, $3, 64, $2;
  READ_WORDS($1, 16, unit_at, 32, $5)
unit_fetched:
  }')

m4_define(`WIDEN_UNIT', `{
  .reg .b32 unit_pair<8>;
  @$3 bra.uni unit_widened;
  COPY(unit_pair, 0, $1, 0, 8)
  FOR(`UNIT_AT', 8, `WIDEN_PAIR(REG($1, 2 * UNIT_AT), REG($1, 2 * UNIT_AT + 1), REG(unit_pair, UNIT_AT), $2)')
unit_widened:
  }')
m4_divert(0)m4_dnl
