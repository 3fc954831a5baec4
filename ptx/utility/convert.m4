// The quantiser and the layout conversion.
// A thread converts a unit of 16 values, a warp 32 units of one row, and a block the same units of CONVERT_TILE_ROWS
// rows. Blocks are numbered along rows, then down, then through the batch, over the padded extent of the destination's
// scales, so that the threads outside the matrix zero the padding. The two units of an MXFP4 block lie in neighbouring
// lanes. No shared memory, and no barrier.

ASSERT(CONVERT_TILE_ROWS * 32 == UTILITY_THREADS, `a warp for each row')

// Sets entry, row, unit, block, byte, `inside' (the matrix) and `owns_scale'. Threads past the end stay, for shuffles.
m4_define(`CONVERT_BEGIN', `
  .reg .pred in_range, inside, owns_scale, aligned;
  .reg .b32 row, unit, block, byte, block_shift, scale_byte, word<2>, number, layout;
  .reg .b32 tile, band, batch_entry;
  .reg .b64 entry, extent, address, stride;
  RELEASE_DEPENDENTS
  ld.param.u32 block_shift, [arguments + CONVERT_BLOCK_SHIFT];
  mov.u32 tile, %ctaid.x;
  CONVERT_SPLIT(unit, band, tile, CONVERT_COLUMN_TILES)
  CONVERT_SPLIT(row, batch_entry, band, CONVERT_ROW_TILES)
  cvt.u64.u32 entry, batch_entry;
  mov.u32 tile, %tid.x;
  and.b32 number, tile, 31;
  mad.lo.u32 unit, unit, 32, number;
  shr.u32 number, tile, 5;
  mad.lo.u32 row, row, CONVERT_TILE_ROWS, number;
  ld.param.u32 number, [arguments + CONVERT_PADDED_ROWS];
  setp.lt.u32 in_range, row, number;
  ld.param.u32 number, [arguments + CONVERT_PADDED_UNITS];
  setp.lt.and.u32 in_range, unit, number, in_range;
  ld.param.u32 number, [arguments + CONVERT_ROWS];
  setp.lt.and.u32 inside, row, number, in_range;
  ld.param.u32 number, [arguments + CONVERT_UNITS];
  setp.lt.and.u32 inside, unit, number, inside;
  shr.u32 block, unit, block_shift;
  and.b32 number, unit, block_shift;
  setp.eq.and.u32 owns_scale, number, 0, in_range;
  shl.b32 byte, unit, 3;')

// CONVERT_SPLIT(remainder, quotient, dividend, FIELD)
m4_define(`CONVERT_SPLIT', `
  ld.param.u32 number, [arguments + $4];
  div.u32 $2, $3, number;
  mul.lo.u32 number, number, $2;
  sub.u32 $1, $3, number;')

// CONVERT_ADDRESS(PLANE, CODE or SCALE, column): the address of this row there.
m4_define(`CONVERT_ADDRESS', `
  ld.param.u32 layout, [arguments + $1 + PLANE_LAYOUT];
  ld.param.u64 stride, [arguments + $1 + PLANE_PITCH];
  LAYOUT_$2_ROW(address, row, layout, stride)
  LAYOUT_ADD_$2_COLUMN(address, $3, layout)
  ld.param.u64 stride, [arguments + $1 + PLANE_BATCH_STRIDE];
  mad.lo.u64 address, entry, stride, address;
  ld.param.u64 stride, [arguments + $1 + PLANE_BASE];
  add.u64 address, address, stride;')

// CONVERT_TEST_ALIGNMENT(bytes)
m4_define(`CONVERT_TEST_ALIGNMENT', `
  cvt.u32.u64 number, address;
  and.b32 number, number, $1 - 1;
  setp.eq.u32 aligned, number, 0;')

m4_define(`CONVERT_STORE_CODES', `{
  CONVERT_ADDRESS(CONVERT_TO_DATA, `CODE', byte)
  CONVERT_TEST_ALIGNMENT(8)
  @aligned st.global.v2.b32 [address], {word0, word1};
  @aligned bra STORED;
  FOR(`AT', 8, `
  shr.u32 number, REG(word, AT / 4), EVAL(AT % 4 * 8);
  st.global.u8 [address + AT], number;')
STORED:
  }')

m4_define(`CONVERT_STORE_SCALE', `
  CONVERT_ADDRESS(CONVERT_TO_SCALES, `SCALE', block)
  selp.b32 scale_byte, scale_byte, 0, inside;
  @owns_scale st.global.u8 [address], scale_byte;')

// QUANTIZE_KERNEL(name, is NVFP4)
m4_define(`QUANTIZE_KERNEL', `
.visible .entry $1(.param .align 8 .b8 arguments[CONVERT_SIZE])
.maxntid UTILITY_THREADS
{
  .reg .pred is_bf16, usable, has_pointer;
  .reg .b16 half<2>;
  .reg .b32 pair<8>, value<16>, peak, other, multiplier, scale, divisor<3>, carry, inverse;
  CONVERT_BEGIN
  FOR(`AT', 8, `
  mov.b32 REG(pair, AT), 0;')
  @!inside bra LOADED;
  ld.param.u64 address, [arguments + CONVERT_FROM_DATA + PLANE_BASE];
  ld.param.u64 stride, [arguments + CONVERT_FROM_DATA + PLANE_BATCH_STRIDE];
  mad.lo.u64 address, entry, stride, address;
  ld.param.u64 stride, [arguments + CONVERT_FROM_DATA + PLANE_PITCH];
  cvt.u64.u32 extent, row;
  mad.lo.u64 address, extent, stride, address;
  mad.wide.u32 address, unit, 2 * CONVERT_UNIT, address;
  CONVERT_TEST_ALIGNMENT(16)
  @aligned ld.global.v4.b32 REGS(pair, 0, 4), [address];
  @aligned ld.global.v4.b32 REGS(pair, 4, 4), [address + 16];
  @aligned bra LOADED;
  FOR(`AT', 8, `
  ld.global.b16 half0, [address + EVAL(4 * AT)];
  ld.global.b16 half1, [address + EVAL(4 * AT + 2)];
  mov.b32 REG(pair, AT), {half0, half1};')
LOADED:
  ld.param.u32 number, [arguments + CONVERT_FROM_TYPE];
  setp.eq.u32 is_bf16, number, TYPE_BF16;
  @is_bf16 bra.uni WIDEN_BF16;
  FOR(`AT', 8, `
  mov.b32 {half0, half1}, REG(pair, AT);
  cvt.f32.f16 REG(value, 2 * AT), half0;
  cvt.f32.f16 REG(value, 2 * AT + 1), half1;')
  bra.uni WIDENED;
WIDEN_BF16:
  FOR(`AT', 8, `
  shl.b32 REG(value, 2 * AT), REG(pair, AT), 16;
  and.b32 REG(value, 2 * AT + 1), REG(pair, AT), 0xFFFF0000;')
WIDENED:
  mov.b32 peak, 0;
  QUANTIZE_PEAK(peak, value, 0, 16)
  IF($2, `
  ld.param.f32 multiplier, [arguments + CONVERT_GLOBAL];
  ld.param.u64 address, [arguments + CONVERT_GLOBAL_PTR];
  setp.ne.u64 has_pointer, address, 0;
  @has_pointer ld.global.f32 other, [address];
  @has_pointer mul.rn.f32 multiplier, multiplier, other;
  QUANTIZE_NV_SCALE(scale_byte, scale, divisor, usable, peak, multiplier)
  QUANTIZE_NV_CODES(word0, value, 0, divisor, usable)
  QUANTIZE_NV_CODES(word1, value, 8, divisor, usable)', `
  shfl.sync.bfly.b32 other, peak, 1, 31, 0xFFFFFFFF;
  max.NaN.f32 peak, peak, other;
  ld.param.u32 number, [arguments + CONVERT_RULE];
  QUANTIZE_MX_CARRY(carry, number)
  QUANTIZE_MX_SCALE(scale_byte, inverse, usable, peak, carry)
  QUANTIZE_MX_CODES(word0, value, 0, inverse, usable)
  QUANTIZE_MX_CODES(word1, value, 8, inverse, usable)')
  @!inside bra CODES_DONE;
  CONVERT_STORE_CODES
CODES_DONE:
  CONVERT_STORE_SCALE
  ret;
}')

QUANTIZE_KERNEL(quantize_nvfp4, 1)
QUANTIZE_KERNEL(quantize_mxfp4, 0)

// A half whose base is null is skipped.
.visible .entry relayout(.param .align 8 .b8 arguments[CONVERT_SIZE])
.maxntid UTILITY_THREADS
{
  .reg .pred wanted;
  CONVERT_BEGIN
  ld.param.u64 address, [arguments + CONVERT_TO_DATA + PLANE_BASE];
  setp.ne.and.u64 wanted, address, 0, inside;
  @!wanted bra CODES_DONE;
  CONVERT_ADDRESS(CONVERT_FROM_DATA, `CODE', byte)
  CONVERT_TEST_ALIGNMENT(8)
  @aligned ld.global.v2.b32 {word0, word1}, [address];
  @aligned bra LOADED;
  mov.b32 word0, 0;
  mov.b32 word1, 0;
  FOR(`AT', 8, `
  ld.global.u8 number, [address + AT];
  mad.lo.u32 REG(word, AT / 4), number, EVAL(1 << (AT % 4 * 8)), REG(word, AT / 4);')
LOADED:
  CONVERT_STORE_CODES
CODES_DONE:
  ld.param.u64 address, [arguments + CONVERT_TO_SCALES + PLANE_BASE];
  setp.ne.and.u64 wanted, address, 0, owns_scale;
  @!wanted bra SCALE_DONE;
  CONVERT_ADDRESS(CONVERT_FROM_SCALES, `SCALE', block)
  mov.b32 scale_byte, 0;
  @inside ld.global.u8 scale_byte, [address];
  CONVERT_STORE_SCALE
SCALE_DONE:
  ret;
}
