m4_divert(-1)
// Integers, addresses and warps.

m4_define(`ALL_LANES', `0xFFFFFFFF')
m4_define(`ONE', `0f3F800000')

// ARGUMENT(register, offset): a 32-bit or 64-bit field of the kernel's parameter, which is always named `arguments'.
m4_define(`ARGUMENT', `ld.param.b32 $1, [arguments + $2];')
m4_define(`WIDE_ARGUMENT', `ld.param.b64 $1, [arguments + $2];')

// CLEAR(registers, first, count) and COPY(registers, first, from, first, count)
m4_define(`CLEAR', `FOR(`CLEAR_AT', $3, `
  mov.b32 REG($1, ($2) + CLEAR_AT), 0;')')
m4_define(`COPY', `FOR(`COPY_AT', $5, `
  mov.b32 REG($1, ($2) + COPY_AT), REG($3, ($4) + COPY_AT);')')

// HAS_BITS(predicate, space, address of a word, bits): any of them.
m4_define(`HAS_BITS', `{
  .reg .b32 has_bits;
  ld$2.b32 has_bits, [$3];
  and.b32 has_bits, has_bits, $4;
  setp.ne.u32 $1, has_bits, 0;
  }')

// IS_SET(predicate, offset of a bool among the arguments)
m4_define(`IS_SET', `{
  .reg .b32 is_set;
  ld.param.u8 is_set, [arguments + $2];
  setp.ne.u32 $1, is_set, 0;
  }')

// DIVIDE(quotient, value up to 2^31, constant), DIVIDE_UP and REMAINDER. ptxas would divide at run time.
m4_define(`DIVIDE', `IF(($3) & (($3) - 1), `mul.hi.u32 $1, $2, (1 << EVAL(32 + LOG2($3))) / EVAL($3) + 1;
  shr.u32 $1, $1, LOG2($3);', `shr.u32 $1, $2, LOG2($3);')')
m4_define(`DIVIDE_UP', `add.u32 $1, $2, EVAL(($3) - 1);
  DIVIDE($1, $1, $3)')
m4_define(`REMAINDER', `IF(($3) & (($3) - 1), `rem.u32 $1, $2, EVAL($3);', `and.b32 $1, $2, EVAL(($3) - 1);')')

// SPLIT_BITS(high, low, value, how many bits are low)
m4_define(`SPLIT_BITS', `
  shr.u32 $1, $3, $4;
  shl.b32 $2, $1, $4;
  sub.u32 $2, $3, $2;')

// TAKE_MULTIPLES(how many, number and then what is left, divisor, optionally (2^32 - 1) / divisor)
m4_define(`TAKE_MULTIPLES', `{
  .reg .pred take_more;
  .reg .b32 take_whole;
  m4_ifelse($4, `', `div.u32 $1, $2, $3;', `mul.hi.u32 $1, $2, $4;  // short by 1 at most')
  mul.lo.u32 take_whole, $1, $3;
  sub.u32 $2, $2, take_whole;
  m4_ifelse($4, `', `', `setp.ge.u32 take_more, $2, $3;
  @take_more add.u32 $1, $1, 1;
  @take_more sub.u32 $2, $2, $3;')
  }')

// ADD_STRIDES(address, count, space, address of a 64-bit stride)
m4_define(`ADD_STRIDES', `{
  .reg .b32 strides_count;
  .reg .b64 strides_wide, strides_stride;
  mov.b32 strides_count, $2;
  cvt.u64.u32 strides_wide, strides_count;
  ld$3.b64 strides_stride, [$4];
  mad.lo.u64 $1, strides_wide, strides_stride, $1;
  }')

// UNIFORM(value): tells ptxas that every lane has the same value, so that what follows runs on uniform registers.
m4_define(`UNIFORM', `shfl.sync.idx.b32 $1, $1, 0, 31, ALL_LANES;')

// WARP_SCAN(operation, value): the inclusive scan over a warp's lanes, in place.
m4_define(`WARP_SCAN', `{
  .reg .b32 scan_other;
  .reg .pred scan_inside;
  FOR(`SCAN_STEP', 5, `
  shfl.sync.up.b32 scan_other|scan_inside, $2, EVAL(1 << SCAN_STEP), 0, ALL_LANES;
  @scan_inside $1 $2, $2, scan_other;')
  }')

// LANES_UP_TO(count, value, bound): how many lanes have a value that is at most the bound.
m4_define(`LANES_UP_TO', `{
  .reg .pred lanes_within;
  setp.le.u32 lanes_within, $2, $3;
  vote.sync.ballot.b32 $1, lanes_within, ALL_LANES;
  popc.b32 $1, $1;
  }')
m4_divert(0)m4_dnl
