m4_divert(-1)
// What the direct and resident kernels share. They take weight rows in pairs: a position has two sides, which are neighbours
// in b, or one row each of b and b2. So a thread can store two results together, or gate one by the other.
//
// Contract. K is a multiple of 32; layouts are linear; codes and activations are aligned to 16 bytes. No operand spans
// 4 GiB. A plain product has an even N, and rows of c that are aligned to two values.

m4_include(`ptx/frame/frame.m4')
m4_divert(-1)
DEF(`PAIRED_A', PAIRED_INPUT + INPUT_A + VIEW_DATA)
DEF(`PAIRED_A_STRIDE', PAIRED_INPUT + INPUT_A + VIEW_PITCH)

// POINT(address, field of a pointer, offset)
m4_define(`POINT', `{
  .reg .b64 point_offset;
  WIDE_ARGUMENT($1, $2)
  cvt.u64.u32 point_offset, $3;
  add.u64 $1, $1, point_offset;
  }')

// ADD_ROWS(result, rows, field of their 32-bit stride, offset)
m4_define(`ADD_ROWS', `{
  .reg .b32 rows_stride;
  ARGUMENT(rows_stride, $3)
  mad.lo.u32 $1, $2, rows_stride, $4;
  }')

// COLUMN_OF(column, position)
m4_define(`COLUMN_OF', `{
  .reg .pred column_gated;
  FINISH_HAS(column_gated, FINISH_GATED)
  mov.b32 $1, $2;
  @!column_gated shl.b32 $1, $1, 1;
  }')

// STORE_TOKENS(totals, count, addresses, predicates, `how to go on'): totals<count * side + e> go to address e, if
// predicate e holds.
m4_define(`STORE_TOKENS', `{
  .reg .pred plain, gated, is_f16, is_f32;
  .reg .b32 pair;
  mov.b32 pair, 0;  // or it would hold a register throughout
  FINISH_KIND(plain, gated, is_f16, is_f32)
  @!plain bra.uni NOT_PLAIN;
  SCALE($1)
STORE_PAIRS:
  @is_f32 bra.uni STORE_F32;
  FOR(`E', $2, `ROUND_PAIR(pair, REG($1, E), REG($1, E + $2), is_f16)
  @REG($4, E) st.global.b32 [REG($3, E)], pair;')
  $5
STORE_F32:
  FOR(`E', $2, `
  @REG($4, E) st.global.v2.f32 [REG($3, E)], {REG($1, E), REG($1, E + $2)};')
  $5
STORE_GATED:
  FOR(`E', $2, `STORE_REAL(REG($3, E), REG($1, E), is_f16, is_f32, REG($4, E))')
  $5
NOT_PLAIN:
  FINISH_FULLY($1, STORE_PAIRS, STORE_GATED)
  }')
m4_divert(0)m4_dnl
