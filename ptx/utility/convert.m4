// The quantiser and the layout conversion.
// A thread converts a unit of 16 values, a warp 32 units of one row, and a block the same units of CONVERT_TILE_ROWS
// rows. Blocks are numbered along rows, then down, then through the batch, over the padded extent of the destination's
// scales, so that the threads outside the matrix zero the padding. The two units of an MXFP4 block lie in neighbouring
// lanes. No shared memory, and no barrier.

ASSERT(CONVERT_TILE_ROWS * 32 == UTILITY_THREADS, `a warp for each row')

// Sets entry, row, unit, block, byte, `inside' (the matrix) and `owns_scale'. Threads past the end stay, for shuffles.
m4_define(`CONVERT_BEGIN', `
  .reg .pred inside, owns_scale;
  .reg .b32 entry, row, unit, block, byte, scale_byte, word<2>;
  .reg .b64 address;
  {
  .reg .pred in_range;
  .reg .b32 tiles, thread, part, block_shift, rows, units, padded_rows, padded_units;
  RELEASE_SUCCESSOR
  mov.u32 unit, %ctaid.x;
  ARGUMENT(tiles, CONVERT_COLUMN_TILES)
  TAKE_MULTIPLES(row, unit, tiles)
  ARGUMENT(tiles, CONVERT_ROW_TILES)
  TAKE_MULTIPLES(entry, row, tiles)
  mov.u32 thread, %tid.x;
  bfi.b32 unit, unit, thread, 5, 27;
  shr.u32 part, thread, 5;
  mad.lo.u32 row, row, CONVERT_TILE_ROWS, part;
  ld.param.v2.u32 {rows, units}, [arguments + CONVERT_ROWS];
  ld.param.v2.u32 {padded_rows, padded_units}, [arguments + CONVERT_PADDED_ROWS];
  setp.lt.u32 in_range, row, padded_rows;
  setp.lt.and.u32 in_range, unit, padded_units, in_range;
  setp.lt.and.u32 inside, row, rows, in_range;
  setp.lt.and.u32 inside, unit, units, inside;
  ARGUMENT(block_shift, CONVERT_BLOCK_SHIFT)
  SPLIT_BITS(block, part, unit, block_shift)
  setp.eq.and.u32 owns_scale, part, 0, in_range;
  shl.b32 byte, unit, 3;
  }')

// CONVERT_STORE_CODES(wanted)
m4_define(`CONVERT_STORE_CODES', `{
  .reg .pred whole, loose;
  .reg .b32 part;
  VIEW_ROW(address, .param, arguments + CONVERT_TO, entry, row, CODES, byte)
  IS_ALIGNED(whole, loose, address, 8, $1)
  @whole st.global.v2.b32 [address], {word0, word1};
  @!loose bra STORED;
  FOR(`AT', 8, `
  shr.u32 part, REG(word, AT / 4), EVAL(AT % 4 * 8);
  st.global.u8 [address + AT], part;')
STORED:
  }')

m4_define(`CONVERT_STORE_SCALE', `
  VIEW_ROW(address, .param, arguments + CONVERT_TO, entry, row, SCALES, block)
  selp.b32 scale_byte, scale_byte, 0, inside;
  @owns_scale st.global.u8 [address], scale_byte;')

// Declares and fetches the unit's values, which are zeros outside the matrix.
m4_define(`CONVERT_FETCH_VALUES', `
  .reg .pred is_f16, is_f32;
  .reg .b32 value<16>;
  REAL_TYPE(is_f16, is_f32, .param, arguments + CONVERT_FROM + VIEW_TYPE)
  WIDE_ARGUMENT(address, CONVERT_FROM + VIEW_DATA)
  ADD_STRIDES(address, entry, .param, arguments + CONVERT_FROM + VIEW_ENTRY_STRIDE)
  ADD_STRIDES(address, row, .param, arguments + CONVERT_FROM + VIEW_PITCH)
  FETCH_UNIT(value, address, unit, is_f32, inside)')

// CONVERT_POINT_AT_GLOBAL(entry)
m4_define(`CONVERT_POINT_AT_GLOBAL', `{
  .reg .b32 stride;
  WIDE_ARGUMENT(address, CONVERT_GLOBAL + GLOBAL_AT)
  ARGUMENT(stride, CONVERT_GLOBAL + GLOBAL_ENTRY_STRIDE)
  mad.wide.u32 address, stride, $1, address;
  }')

// An unusable global scale makes a NaN of each block.
m4_define(`CONVERT_SPOIL_IF_UNUSABLE', `{
  .reg .pred unusable;
  setp.ltu.f32 unusable, rule, 0f00800000;
  setp.eq.or.f32 unusable, rule, 0f7F800000, unusable;
  @unusable mov.b32 value0, 0x7FC00000;
  }')

// QUANTIZE_KERNEL(name, NV or MX)
m4_define(`QUANTIZE_KERNEL', `
.visible .entry $1(.param .align 8 .b8 arguments[CONVERT_BYTES])
.maxntid UTILITY_THREADS
{
  .reg .b32 rule;
  CONVERT_BEGIN
  CONVERT_FETCH_VALUES
  m4_ifelse($2, NV, `LOAD_GLOBAL(rule, .param, arguments + CONVERT_GLOBAL, entry)', `ARGUMENT(rule, CONVERT_CARRY)')
  WIDEN_UNIT(value, is_f16, is_f32)
  m4_ifelse($2, NV, `CONVERT_SPOIL_IF_UNUSABLE')
  QUANTIZE_UNIT($2, word, scale_byte, value, rule)
  CONVERT_STORE_CODES(inside)
  CONVERT_STORE_SCALE
  ret;
}')

QUANTIZE_KERNEL(quantize_nvfp4, NV)
QUANTIZE_KERNEL(quantize_mxfp4, MX)

// Computed global scales start at their least value, a block for each entry, and then each warp may raise its entry's.
// They are positive, so their bits order as they do.
.visible .entry reset_globals(.param .align 8 .b8 arguments[CONVERT_BYTES])
.maxntid 32
{
  .reg .b32 entry;
  .reg .b64 address;
  mov.u32 entry, %ctaid.x;
  CONVERT_POINT_AT_GLOBAL(entry)
  st.global.b32 [address], 0x00800000;
  ret;
}

.visible .entry raise_globals(.param .align 8 .b8 arguments[CONVERT_BYTES])
.maxntid UTILITY_THREADS
{
  .reg .pred wanted;
  .reg .b32 peak, size;
  CONVERT_BEGIN
  CONVERT_FETCH_VALUES
  WIDEN_UNIT(value, is_f16, is_f32)
  mov.b32 peak, 0;
  FOR(`AT', 16, `
  and.b32 size, REG(value, AT), 0x7FFFFFFF;
  setp.lt.u32 wanted, size, 0x7F800000;
  @wanted max.u32 peak, peak, size;')
  redux.sync.max.u32 peak, peak, ALL_LANES;
  and.b32 size, unit, 31;
  setp.eq.u32 wanted, size, 0;
  @!wanted ret;
  div.rn.f32 peak, peak, 0f45280000;  // 6 * 448
  CONVERT_POINT_AT_GLOBAL(entry)
  ld.relaxed.gpu.global.b32 size, [address];  // most warps need not queue for the atomic
  setp.gt.u32 wanted, peak, size;
  @wanted red.global.max.u32 [address], peak;
  ret;
}

// A half whose address is null is skipped.
.visible .entry relayout(.param .align 8 .b8 arguments[CONVERT_BYTES])
.maxntid UTILITY_THREADS
{
  .reg .pred wanted;
  CONVERT_BEGIN
  WIDE_ARGUMENT(address, CONVERT_TO + VIEW_DATA)
  setp.ne.and.u64 wanted, address, 0, inside;
  VIEW_ROW(address, .param, arguments + CONVERT_FROM, entry, row, CODES, byte)
  READ_WORDS(word, 2, address, 8, wanted)
  CONVERT_STORE_CODES(wanted)
  WIDE_ARGUMENT(address, CONVERT_TO + VIEW_SCALES)
  setp.ne.and.u64 wanted, address, 0, owns_scale;
  @!wanted ret;
  VIEW_ROW(address, .param, arguments + CONVERT_FROM, entry, row, SCALES, block)
  mov.b32 scale_byte, 0;
  @inside ld.global.u8 scale_byte, [address];
  CONVERT_STORE_SCALE
  ret;
}
