m4_divert(-1)
// RMSNorm. The stage kernel norms any row. A product's block norms a few bf16 rows for itself, which saves a launch:
// each row has a run of warps, whose threads hold vectors of 8 values in turn. fp4_norm_args is the contract.

m4_define(`NORM_SHRINK', `0f1C800000') // 2^-70

// ADD_SQUARE(squares, small squares, value): the small ones stand in where the others overflow.
m4_define(`ADD_SQUARE', `{
  .reg .f32 square_small;
  fma.rn.f32 $1, $3, $3, $1;
  mul.rn.f32 square_small, $3, NORM_SHRINK;
  fma.rn.f32 $2, square_small, square_small, $2;
  }')

// INVERSE_RMS(result, squares, small squares, how many, epsilon)
m4_define(`INVERSE_RMS', `{
  .reg .pred rms_fits;
  .reg .f32 rms_mean, rms_count;
  setp.neu.f32 rms_fits, $2, 0f7F800000;
  selp.b32 rms_mean, $2, $3, rms_fits;
  cvt.rn.f32.u32 rms_count, $4;
  div.full.f32 rms_mean, rms_mean, rms_count;
  @rms_fits add.rn.f32 rms_mean, rms_mean, $5;
  rsqrt.approx.f32 $1, rms_mean;
  @!rms_fits mul.rn.f32 $1, $1, NORM_SHRINK;
  }')

// OPEN_NORM(offset of an fp4_norm_args among the arguments, vectors to a thread, whether there is a norm): declares the
// registers of the fragments below, and asks L2 for the weights, which come from far. It may precede AWAIT_PREDECESSOR.
m4_define(`OPEN_NORM', `DEF(`N_AT', $1) DEF(`N_VECTORS', $2)
  .reg .b32 norm_row, norm_column, norm_weight<EVAL(4 * $2)>;
  {
  .reg .pred n_wanted;
  .reg .b32 n_thread, n_k, n_sweep;
  .reg .b64 n_at;
  mov.u32 n_thread, %tid.x;
  ld.param.v2.u32 {n_k, n_sweep}, [arguments + N_AT + NORM_K];
  shl.b32 norm_column, n_thread, 3;
  TAKE_MULTIPLES(norm_row, norm_column, n_sweep)
  WIDE_ARGUMENT(n_at, N_AT + NORM_WEIGHTS)
  shl.b32 n_thread, n_thread, 5;
  mad.wide.u32 n_at, n_thread, 2, n_at;
  setp.lt.and.u32 n_wanted, n_thread, n_k, $3;
  @n_wanted prefetch.global.L2 [n_at];
  }')

// EACH_VECTOR(`what to do with vector N_V, which starts at `n_column' and exists where `n_inside'')
m4_define(`EACH_VECTOR', `{
  .reg .pred n_inside;
  .reg .b32 n_column, n_swept, n_k, n_sweep;
  ld.param.v2.u32 {n_k, n_sweep}, [arguments + N_AT + NORM_K];
  FOR(`N_V', N_VECTORS, `
  mul.lo.u32 n_swept, n_sweep, N_V;
  IF(N_V, `setp.ge.u32 n_inside, n_swept, n_k;
  @n_inside bra.uni n_done;')
  add.u32 n_column, n_swept, norm_column;
  setp.lt.u32 n_inside, n_column, n_k;
  {$1
  }')
n_done:
  }')

// FETCH_VECTORS(words, address of a row, wanted): zeros where it is not.
m4_define(`FETCH_VECTORS', `CLEAR($1, 0, 4 * N_VECTORS)
  EACH_VECTOR(`.reg .b64 n_at;
  and.pred n_inside, n_inside, $3;
  mad.wide.u32 n_at, n_column, 2, $2;
  @n_inside ld.global.v4.b32 REGS($1, 4 * N_V, 4), [n_at];')')

// FETCH_NORM_WEIGHTS(wanted)
m4_define(`FETCH_NORM_WEIGHTS', `{
  .reg .b64 n_weights;
  WIDE_ARGUMENT(n_weights, N_AT + NORM_WEIGHTS)
  FETCH_VECTORS(norm_weight, n_weights, $1)
  }')

m4_define(`N_WIDEN', `
  shl.b32 REG($1, 0), $2, 16;
  and.b32 REG($1, 1), $2, 0xFFFF0000;')

m4_define(`N_ADD_LANES', `FOR(`N_BIT', $1, `FOR(`N_SUM', 2, `
  shfl.sync.bfly.b32 n_other, REG(n_squares, N_SUM), EVAL(1 << N_BIT), 31, ALL_LANES;
  add.rn.f32 REG(n_squares, N_SUM), REG(n_squares, N_SUM), n_other;')')')

// NORM_VECTORS(words, shared address of NORM_SUMS_BYTES): in place. The whole block passes barrier 0.
m4_define(`NORM_VECTORS', `{
  .reg .pred n_is;
  .reg .b32 n_squares<2>, n_value<2>, n_factor<2>, n_other, n_lane, n_warps, n_cell, n_inverse;
  CLEAR(n_squares, 0, 2)
  EACH_VECTOR(`FOR(`N_W', 4, `N_WIDEN(n_value, REG($1, 4 * N_V + N_W))
  FOR(`N_H', 2, `ADD_SQUARE(n_squares0, n_squares1, REG(n_value, N_H))')')')
  N_ADD_LANES(5)
  mov.u32 n_other, %tid.x;
  SPLIT_BITS(n_cell, n_lane, n_other, 5)
  mad.lo.u32 n_cell, n_cell, 8, $2;
  setp.eq.u32 n_is, n_lane, 0;
  @n_is st.shared.v2.f32 [n_cell], {n_squares0, n_squares1};
  ARGUMENT(n_warps, N_AT + NORM_SWEEP)
  shr.u32 n_warps, n_warps, 8;
  and.b32 n_lane, n_lane, NORM_MOST_WARPS - 1;
  mad.lo.u32 n_cell, norm_row, n_warps, n_lane;
  mov.u32 n_other, %ntid.x;
  shr.u32 n_other, n_other, 5;
  setp.lt.u32 n_is, n_cell, n_other;
  setp.lt.and.u32 n_is, n_lane, n_warps, n_is;
  mad.lo.u32 n_cell, n_cell, 8, $2;
  CLEAR(n_squares, 0, 2)
  bar.sync 0;
  @n_is ld.shared.v2.f32 {n_squares0, n_squares1}, [n_cell];
  N_ADD_LANES(LOG2(NORM_MOST_WARPS))
  ARGUMENT(n_other, N_AT + NORM_K)
  ARGUMENT(n_inverse, N_AT + NORM_EPSILON)
  INVERSE_RMS(n_inverse, n_squares0, n_squares1, n_other, n_inverse)
  EACH_VECTOR(`FOR(`N_W', 4, `DEF(`N_WORD', 4 * N_V + N_W)
  N_WIDEN(n_value, REG($1, N_WORD))
  N_WIDEN(n_factor, REG(norm_weight, N_WORD))
  FOR(`N_H', 2, `
  @n_inside mul.rn.f32 REG(n_value, N_H), REG(n_value, N_H), n_inverse;
  mul.rn.f32 REG(n_value, N_H), REG(n_value, N_H), REG(n_factor, N_H);')
  cvt.rn.bf16x2.f32 REG($1, N_WORD), n_value1, n_value0;')')
  }')

// For a main loop that then reads the rows from shared memory, where they follow the sums.
// FETCH_ROWS_TO_NORM(offset of an fp4_input_args), after which the warp need not wait until
// NORM_TO_SHARED(where the rows begin, address of the block's shared memory), which passes barrier 0 twice.
m4_define(`FETCH_ROWS_TO_NORM', `
  .reg .pred norm_has_row;
  .reg .b32 norm_value<EVAL(4 * N_VECTORS)>;
  {
  .reg .b32 n_rows;
  .reg .b64 n_row_at;
  ARGUMENT(n_rows, $1 + INPUT_ROWS)
  setp.lt.u32 norm_has_row, norm_row, n_rows;
  INPUT_ROW(n_row_at, .param, arguments + $1, 0, norm_row)
  FETCH_VECTORS(norm_value, n_row_at, norm_has_row)
  }
  FETCH_NORM_WEIGHTS(norm_has_row)')

m4_define(`NORM_TO_SHARED', `
  ARGUMENT($1, N_AT + NORM_SHARED_AT)
  add.u32 $1, $1, $2;
  NORM_VECTORS(norm_value, $1)
  add.u32 $1, $1, NORM_SUMS_BYTES;
  EACH_VECTOR(`.reg .b32 n_to;
  and.pred n_inside, n_inside, norm_has_row;
  mad.lo.u32 n_to, norm_row, n_k, n_column;
  mad.lo.u32 n_to, n_to, 2, $1;
  @n_inside st.shared.v4.b32 [n_to], REGS(norm_value, 4 * N_V, 4);')
  bar.sync 0;')
m4_divert(0)m4_dnl
